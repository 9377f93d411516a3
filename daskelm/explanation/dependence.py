"""Partial dependence: a model's mean output when every row is given one value in a column."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np

from daskelm.data.tables.schema import Column
from daskelm.engine.rows import Batch
from daskelm.estimators.trained import TrainedModel
from daskelm.explanation.columns import UserColumn
from daskelm.maths.features.targets import RegressionTargets

_MAX_VALUES = 20  # of a number or a date
_TAIL = 0.02  # the share of the rows at each end of those that is left out
_MAX_LEVELS = 12  # of a category; the commonest are taken
_MAX_CURVES = 6  # of many classes or targets; those that vary most are taken

_EPOCH = datetime(1970, 1, 1)
_DATE_FORMATS = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%dT%H:%M", "time": "%H:%M"}


def partial_dependence(model: TrainedModel, sample: Batch, user: UserColumn) -> dict[str, Any]:
    """Return a column's "kind", some of its "values", and the mean outputs at them as "curves".

    Each value is one that a row of the sample has, so all the column's inputs agree with it.
    """
    column, inputs = user
    cells = sample.X[:, inputs]
    pick = _pick_levels if column.kind == "category" else _pick_quantiles
    examples, values = pick(column, cells)
    X = sample.X.copy()
    means = []
    for row in examples:
        X[:, inputs] = cells[row]
        means.append(np.average(_outputs(model, X), axis=0, weights=sample.weight))
    names = model.score_names
    curves = np.reshape(means, (len(values), len(names))).T
    spans = np.ptp(curves, axis=1) if values else np.zeros(0)
    shown = np.sort(np.argsort(-spans, kind="stable")[:_MAX_CURVES])
    return {
        "kind": column.kind,
        "values": values,
        "curves": {names[j]: curves[j].tolist() for j in shown},
    }


def output_kind(model: TrainedModel) -> str:
    """Return what the curves are the means of."""
    if not model.classifies:
        return "prediction"
    return "probability" if model.calibration else "score"


def _outputs(model: TrainedModel, X: np.ndarray) -> np.ndarray:
    """Return each row's outputs, with a column for each score."""
    scores = model.predictor.unchecked_scores(X)
    if isinstance(model.targets, RegressionTargets):
        return model.targets.inverse_link(scores)
    return model.calibration.probabilities(scores, 1) if model.calibration else scores


def _pick_levels(column: Column, cells: np.ndarray) -> tuple[list[int], list[Any]]:
    """Return a row that has each of a category's commonest levels, and those levels."""
    names = [*column.levels, *["(other)"] * bool(column.pooled), "(empty)"]
    counts = np.count_nonzero(cells, axis=0)
    commonest = np.argsort(-counts, kind="stable")[: min(_MAX_LEVELS, np.count_nonzero(counts))]
    return cells.argmax(axis=0)[commonest].tolist(), [names[level] for level in commonest]


def _pick_quantiles(column: Column, cells: np.ndarray) -> tuple[list[int], list[Any]]:
    """Return rows whose values are spread over a column's range, and those values in order."""
    is_filled = np.isfinite(cells[:, 0])
    if column.indicator:
        is_filled &= cells[:, -1] == 0
    filled = np.flatnonzero(is_filled)
    numbers = cells[filled, 0]
    values, firsts = np.unique(numbers, return_index=True)
    if len(values) > _MAX_VALUES:
        shares = np.linspace(_TAIL, 1 - _TAIL, _MAX_VALUES)
        quantiles = np.unique(np.quantile(numbers, shares, method="inverted_cdf"))
        firsts = firsts[np.searchsorted(values, quantiles)]
    return filled[firsts].tolist(), [_describe(column, float(x)) for x in numbers[firsts]]


def _describe(column: Column, number: float) -> Any:
    """Return a column's first input as the user knows it. That of a date counts days."""
    if column.kind == "boolean":
        return bool(number)
    if column.kind in _DATE_FORMATS:
        moment = _EPOCH + timedelta(seconds=round(number * 86_400))
        return moment.strftime(_DATE_FORMATS[column.kind])
    return number

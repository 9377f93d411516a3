"""Partial dependence: a model's mean output when every row is given one value in a column."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

from daskelm.data.tables.coded import CodedBatch
from daskelm.data.tables.schema import DAY, Column, Schema
from daskelm.engine.rows import Batch
from daskelm.estimators.trained import TrainedModel
from daskelm.explanation.columns import UserColumn
from daskelm.maths.features.targets import RegressionTargets

_MAX_VALUES = 20  # of a number or a date
_TAIL = 0.02  # the share of the rows at each end of those that is left out
_MAX_LEVELS = 12  # of a category; the commonest are taken
_MAX_CURVES = 6  # of many classes or targets; those that vary most are taken

_EPOCH = date(1970, 1, 1)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class _Sweep(NamedTuple):
    """Some values to give a column, and the column's inputs at each: for all rows, or for each."""

    kind: str
    values: list[Any]
    inputs: Iterable[np.ndarray]


def partial_dependence(model: TrainedModel, sample: Batch, user: UserColumn) -> dict[str, Any]:
    """Return some of a column's "values", their "kind", and the mean outputs at them as "curves".

    A date can be swept by its day, its weekday or its hour. The one with most effect is taken.
    """
    X = sample.X.copy()
    names = model.score_names
    results = []
    for kind, values, inputs in _sweeps(user.column, sample.X[:, user.inputs]):
        means = []
        for cells in inputs:
            X[:, user.inputs] = cells
            means.append(np.average(_outputs(model, X), axis=0, weights=sample.weight))
        curves = np.reshape(means, (len(values), len(names))).T
        spans = np.ptp(curves, axis=1) / output_scales(model) if values else np.zeros(0)
        shown = np.sort(np.argsort(-spans, kind="stable")[:_MAX_CURVES])
        by_name = {names[j]: curves[j].tolist() for j in shown}
        results.append((spans.max(initial=0), {"kind": kind, "values": values, "curves": by_name}))
    return max(results, key=lambda result: result[0])[1]


def output_kind(model: TrainedModel) -> str:
    """Return what the curves are the means of."""
    if not model.classifies:
        return "prediction"
    return "probability" if model.calibration else "score"


def output_scales(model: TrainedModel) -> np.ndarray:
    """Return the units in which the outputs can be compared: the targets' standard deviations."""
    if model.classifies or model.target_std is None:
        return np.ones(len(model.score_names))
    return np.where(model.target_std > 0, model.target_std, 1)


def _outputs(model: TrainedModel, X: np.ndarray) -> np.ndarray:
    """Return each row's outputs, with a column for each score."""
    scores = model.predictor.unchecked_scores(X)
    if isinstance(model.targets, RegressionTargets):
        return model.targets.inverse_link(scores)
    return model.calibration.probabilities(scores, 1) if model.calibration else scores


def _sweeps(column: Column, cells: np.ndarray) -> Iterator[_Sweep]:
    """Yield the ways to vary a column, whose inputs in the sample are `cells`."""
    if column.kind == "category":
        names = [*column.levels, *["(other)"] * bool(column.pooled), "(empty)"]
        counts = np.count_nonzero(cells, axis=0)
        levels = np.argsort(-counts, kind="stable")[: min(_MAX_LEVELS, np.count_nonzero(counts))]
        yield _Sweep(column.kind, [names[j] for j in levels], np.eye(cells.shape[1])[levels])
        return
    examples = cells[_spread_rows(column, cells)]
    numbers = examples[:, 0].astype(float)
    if column.kind == "boolean":
        yield _Sweep(column.kind, (numbers > 0).tolist(), examples)
    elif column.kind == "number":
        yield _Sweep(column.kind, numbers.tolist(), examples)
    elif column.kind == "time":
        yield _Sweep("hour", (24 * numbers).tolist(), examples)
    else:
        yield from _date_sweeps(column, cells[:, 0].astype(float), numbers)


def _spread_rows(column: Column, cells: np.ndarray) -> np.ndarray:
    """Return rows whose values are spread over a column's range, in the order of those values."""
    is_filled = np.isfinite(cells[:, 0])
    if column.indicator:
        is_filled &= cells[:, -1] == 0
    filled = np.flatnonzero(is_filled)
    values, firsts = np.unique(cells[filled, 0], return_index=True)
    if len(values) > _MAX_VALUES:
        shares = np.linspace(_TAIL, 1 - _TAIL, _MAX_VALUES)
        quantiles = np.unique(np.quantile(cells[filled, 0], shares, method="inverted_cdf"))
        firsts = firsts[np.searchsorted(values, quantiles)]
    return filled[firsts]


def _date_sweeps(column: Column, days: np.ndarray, spread_days: np.ndarray) -> Iterator[_Sweep]:
    """Yield the sweeps of dates, which count days. Each moves a row's date in one respect alone."""
    schema = Schema((column,), (column.name,))

    def expand(moved: np.ndarray) -> np.ndarray:
        return schema.expand(CodedBatch(DAY * moved[:, None]))

    days = np.where(np.isfinite(days), days, column.fill / DAY)
    first, last = ((end - _EPOCH).days for end in (date.min, date.max))
    targets = np.unique(np.floor(spread_days).clip(first, last))
    names = [(_EPOCH + timedelta(day)).isoformat() for day in targets.tolist()]
    yield _Sweep("date", names, (expand(days + 7 * np.rint((day - days) / 7)) for day in targets))

    weekdays = (np.floor(days) + _EPOCH.weekday()) % 7
    present = np.unique(weekdays).astype(int).tolist()
    moves = (expand(days + weekday - weekdays) for weekday in present)
    yield _Sweep("weekday", [_WEEKDAYS[weekday] for weekday in present], moves)

    if "day" in column.cycles:
        hours = np.unique(np.rint(24 * days) % 24).tolist()
        moves = (expand(np.floor(days) + hour / 24) for hour in hours)
        yield _Sweep("hour in UTC" if column.zone else "hour", hours, moves)

"""Conformal intervals and sets: the pass that calibrates them, and how a batch gets them.

A row's nonconformity says how badly a target fits the model's scores. An interval or a set holds
every target whose nonconformity is within a limit, which is a quantile of that of held-out rows.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.mapping import RowMap
from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import ClassTargets, RegressionTargets, label_positions
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.conformal import Conformal
from daskelm.passes.checks import RowCounts
from daskelm.passes.evaluate import rows_with_targets
from daskelm.passes.predict import Predictor
from daskelm.passes.statistics import indicators, require_rows

# Calibration keeps a random sample of the rows, which is as valid as all of them.
_MAX_SAMPLE_SCORES = 2**17  # unless that would leave too few rows
_MIN_SAMPLE_ROWS = 2**12
_MAX_CLASS_SCORES = 2**14  # of every class, from which the mean size of the sets is estimated


def calibration_cost(predictor: Predictor, rows: Rows) -> Cost:
    """Return the cost of the pass that `calibrate` runs on these rows."""
    max_rows, n_columns = _sample_shape(predictor)
    size = 8 * min(max_rows, len(rows)) * (n_columns + 1)
    cost = predictor.cost(rows["X"].n_entries)
    # Each merge joins two samples before it cuts them down, and the last is copied to be sorted.
    return replace(
        cost, summary_bytes=size, task_bytes=cost.task_bytes + 3 * size, finish_bytes=size
    )


def _sample_shape(predictor: Predictor) -> tuple[int, int]:
    """Return the most rows in the sample, and the number of nonconformity scores of each."""
    targets = predictor.targets
    n_columns = targets.n_columns if isinstance(targets, RegressionTargets) else 1
    return max(_MAX_SAMPLE_SCORES // n_columns, _MIN_SAMPLE_ROWS), n_columns


def calibrate(predictor: Predictor, rows: Rows) -> tuple[Conformal, RowCounts]:
    """Measure the nonconformity of a sample of held-out rows, in one pass that also counts them."""
    max_rows, _ = _sample_shape(predictor)
    summarise = partial(_CalibrationSample.of, predictor, max_rows)
    sample = run_pass(Pass("calibrating", summarise, calibration_cost(predictor, rows)), rows)
    require_rows(sample.row_counts)
    conformal = Conformal(np.sort(sample.of_truth.values, axis=0), sample.of_classes.values)
    return conformal, sample.row_counts


def intervals_or_sets(predictor: Predictor, limit: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the answers whose nonconformity with these scores is at most `limit`.

    They are intervals of shape (rows, [targets,] 2), or whether each class is in each row's set.
    """
    limit = limit + _rounding_allowance(predictor, limit)
    targets = predictor.targets
    if isinstance(targets, RegressionTargets):
        return np.stack([targets.decode(scores + sign * limit) for sign in (-1, 1)], axis=-1)
    return _class_nonconformity(predictor, scores) <= limit


def intervals_or_sets_map(predictor: Predictor, limit: np.ndarray) -> RowMap:
    """Return the map from rows of X to their intervals or sets."""
    example = intervals_or_sets(predictor, limit, np.empty((0, len(predictor.intercept))))
    return RowMap(
        "predicting",
        apply=partial(_intervals_or_sets_of_batch, predictor, limit),
        row_shape=example.shape[1:],
        dtype=example.dtype,
        cost=predictor.cost,
    )


def _rounding_allowance(predictor: Predictor, limit: np.ndarray) -> np.ndarray:
    """Return what to add to the limit, so that rounding leaves out no answer that ties with it.

    With discrete inputs many rows tie with the limit, and a score's last bits vary by batch.
    """
    eps = max(float(np.finfo(predictor.features.precision).eps), 1e-13)
    error = 8 * eps * np.linalg.norm(predictor.coef, axis=0) + 1e-14 * np.abs(predictor.intercept)
    if not isinstance(predictor.targets, RegressionTargets):
        error = error.max()
        if predictor.calibration:
            error = error * (predictor.calibration.steepest_slope + 1)
    return error + 8 * eps * np.abs(np.nan_to_num(limit, posinf=0, neginf=0))


def _intervals_or_sets_of_batch(
    predictor: Predictor, limit: np.ndarray, batch: Batch
) -> np.ndarray:
    return intervals_or_sets(predictor, limit, predictor.scores(batch))


def _class_nonconformity(predictor: Predictor, scores: np.ndarray) -> np.ndarray:
    """Return the nonconformity that each row would have with each class.

    It is minus the class's score or, for a calibrated multiclass model, minus its probability.
    """
    if scores.shape[1] < predictor.targets.n_columns:  # two classes share one score
        return np.c_[scores, -scores]
    if predictor.calibration and predictor.calibration.exclusive:
        return -predictor.calibration.probabilities(scores, scores.shape[1])
    return -scores


def _nonconformity(predictor: Predictor, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nonconformity with its true target, and with every class if it has any.

    The first is the absolute error in regression, inf for a class that the model does not know,
    and the greatest of the true labels' for a multilabel row.
    """
    targets = predictor.targets
    scores = predictor.unchecked_scores(batch.X)
    if isinstance(targets, RegressionTargets):
        return np.abs(targets.encode(batch.y, batch.weight)[0] - scores), scores[:, :0]
    of_classes = _class_nonconformity(predictor, scores)
    if isinstance(targets, ClassTargets):
        codes = label_positions(batch.y.ravel(), targets.labels)
        of_truth = np.where(codes < 0, np.inf, of_classes[np.arange(len(codes)), codes])[:, None]
    else:
        of_truth = np.where(indicators(batch.y), of_classes, -np.inf).max(axis=1, keepdims=True)
    return of_truth, of_classes


class _BottomKSample(NamedTuple):
    """A random sample that can be merged: the values of the rows with the least random keys."""

    max_rows: int
    keys: np.ndarray  # in ascending order
    values: np.ndarray

    @classmethod
    def of(cls, max_rows: int, keys: np.ndarray, values: np.ndarray) -> Self:
        """Keep the `max_rows` of these rows that have the least keys."""
        chosen = keys.argsort(kind="stable")[:max_rows]
        return cls(max_rows, keys[chosen], values[chosen])

    def merge(self, other: Self) -> Self:
        keys = np.r_[self.keys, other.keys]
        return self.of(self.max_rows, keys, np.r_[self.values, other.values])


class _CalibrationSample(NamedTuple):
    """The summary of some rows: a sample of each of the two results of `_nonconformity`."""

    of_truth: _BottomKSample
    of_classes: _BottomKSample
    row_counts: RowCounts

    @classmethod
    def of(cls, predictor: Predictor, max_rows: int, batches: Batches) -> "_CalibrationSample":
        """Sample the rows of one leaf."""

        def sample_batch(batch: Batch) -> _CalibrationSample:
            batch, row_counts = rows_with_targets(predictor, batch.with_row_numbers())
            keys = uniform_from_hash(batch.row_numbers, 3)
            of_truth, of_classes = _nonconformity(predictor, batch)
            max_class_rows = _MAX_CLASS_SCORES // max(of_classes.shape[1], 1)
            return cls(
                _BottomKSample.of(max_rows, keys, of_truth),
                _BottomKSample.of(max_class_rows, keys, of_classes),
                row_counts,
            )

        return merge_all(map(sample_batch, batches))

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.of_truth.merge(other.of_truth),
            self.of_classes.merge(other.of_classes),
            self.row_counts.merge(other.row_counts),
        )

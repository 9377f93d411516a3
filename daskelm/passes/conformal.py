"""Conformal intervals and sets: the pass that calibrates them, and their functions of a tile."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.mapping import RowMap
from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import ClassTargets, RegressionTargets, positions
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.conformal import Conformal
from daskelm.passes.checks import RowCounts
from daskelm.passes.evaluate import rows_with_targets
from daskelm.passes.predict import Predictor
from daskelm.passes.statistics import indicators, require_rows

_KEPT_SCORES, _FEWEST_KEPT = 2**17, 2**12  # a random sample of the rows is as valid as them all
_KEPT_OTHERS = 2**14


def calibration_cost(predictor: Predictor, n_rows: int) -> Cost:
    max_rows, columns = _kept_shape(predictor)
    size = 8 * min(max_rows, n_rows) * (columns + 1)
    cost = predictor.cost
    # Each merge joins two samples before it cuts them down, and the last is copied to be sorted.
    return replace(
        cost, summary_bytes=size, task_bytes=cost.task_bytes + 3 * size, finish_bytes=size
    )


def _kept_shape(predictor: Predictor) -> tuple[int, int]:
    """Return the most rows whose scores are kept, and the scores of each."""
    columns = predictor.targets.n_columns if isinstance(predictor.targets, RegressionTargets) else 1
    return max(_KEPT_SCORES // columns, _FEWEST_KEPT), columns


def calibrate(predictor: Predictor, rows: Rows) -> tuple[Conformal, RowCounts]:
    max_rows, cost = _kept_shape(predictor)[0], calibration_cost(predictor, len(rows))
    found = run_pass(Pass("calibrating", partial(_Sample.of, predictor, max_rows), cost), rows)
    require_rows(found.row_counts)
    return Conformal(np.sort(found.own.values, axis=0), found.others.values), found.row_counts


def intervals_or_sets(predictor: Predictor, limit: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Intervals, of shape (rows, [targets,] 2), or whether each class is in each row's set."""
    limit = limit + _rounding(predictor, limit)
    if isinstance(targets := predictor.targets, RegressionTargets):
        return np.stack([targets.decode(scores + sign * limit) for sign in (-1, 1)], axis=-1)
    return _of_classes(predictor, scores) <= limit


def intervals_or_sets_map(predictor: Predictor, limit: np.ndarray) -> RowMap:
    example = intervals_or_sets(predictor, limit, np.empty((0, len(predictor.intercept))))
    apply = partial(_cover_batch, predictor, limit)
    return RowMap("predicting", apply, example.shape[1:], example.dtype, predictor.cost)


def _rounding(predictor: Predictor, limit: np.ndarray) -> np.ndarray:
    """With discrete inputs many rows tie with the limit, and a score's last bits vary by batch."""
    eps = max(float(np.finfo(predictor.features.precision).eps), 1e-13)
    slack = 8 * eps * np.linalg.norm(predictor.coef, axis=0) + 1e-14 * np.abs(predictor.intercept)
    if not isinstance(predictor.targets, RegressionTargets):
        slack = slack.max() * (
            predictor.calibration.steepest_slope + 1 if predictor.calibration else 1
        )
    return slack + 8 * eps * np.abs(np.nan_to_num(limit, posinf=0, neginf=0))


def _cover_batch(predictor: Predictor, limit: np.ndarray, batch: Batch) -> np.ndarray:
    return intervals_or_sets(predictor, limit, predictor.scores(batch))


def _of_classes(predictor: Predictor, scores: np.ndarray) -> np.ndarray:
    """How strange each class would be: minus its score or, if it has rivals, its probability."""
    if scores.shape[1] < predictor.targets.n_columns:
        return np.c_[scores, -scores]
    if predictor.calibration and predictor.calibration.exclusive:
        return -predictor.calibration.probabilities(scores, scores.shape[1])
    return -scores


def _nonconformity(predictor: Predictor, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's truth and, for classes, of every class."""
    targets, scores = predictor.targets, predictor.unchecked_scores(batch.X)
    if isinstance(targets, RegressionTargets):
        return np.abs(targets.encode(batch.y, batch.weight)[0] - scores), scores[:, :0]
    each = _of_classes(predictor, scores)
    if isinstance(targets, ClassTargets):
        codes = positions(batch.y.ravel(), targets.labels)
        return np.where(codes < 0, np.inf, each[np.arange(len(codes)), codes])[:, None], each
    return np.where(indicators(batch.y), each, -np.inf).max(axis=1, keepdims=True), each


class _Lowest(NamedTuple):
    """The values of the rows that drew the lowest lots, in the order of those."""

    max_rows: int
    lots: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, max_rows: int, lots: np.ndarray, values: np.ndarray) -> Self:
        kept = lots.argsort(kind="stable")[:max_rows]
        return cls(max_rows, lots[kept], values[kept])

    def merge(self, other: Self) -> Self:
        return self.of(
            self.max_rows, np.r_[self.lots, other.lots], np.r_[self.values, other.values]
        )


class _Sample(NamedTuple):
    own: _Lowest
    others: _Lowest
    row_counts: RowCounts

    @classmethod
    def of(cls, predictor: Predictor, max_rows: int, batches: Batches) -> "_Sample":
        def of_batch(batch: Batch) -> _Sample:
            batch, row_counts = rows_with_targets(predictor, batch.with_row_numbers())
            lots, (own, others) = (
                uniform_from_hash(batch.row_numbers, 3),
                _nonconformity(predictor, batch),
            )
            few = _KEPT_OTHERS // max(others.shape[1], 1)
            return cls(_Lowest.of(max_rows, lots, own), _Lowest.of(few, lots, others), row_counts)

        return merge_all(map(of_batch, batches))

    def merge(self, other: Self) -> Self:
        return type(self)(*(mine.merge(theirs) for mine, theirs in zip(self, other, strict=True)))  # type: ignore[attr-defined]

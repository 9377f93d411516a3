"""Tells regression from classification by the values of y."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.engine.sources import Source
from daskelm.errors import format_count
from daskelm.maths.features.targets import MAX_CLASSES
from daskelm.passes.checks import find_missing

# Whole numbers are classes if there are few of them. More are allowed where they are numbered
# from 0 or 1 with no gap, as codes are and as ages, years and prices are not.
_MAX_NUMERIC_CLASSES = 20
_MAX_CODED_CLASSES = 1000
_MIN_ROWS_PER_CLASS = 5  # on average, if there are more than two


@dataclass(frozen=True)
class TaskGuess:
    """The task that y seems to call for, and why."""

    task: str  # "classification" or "regression"
    reason: str  # completes "the target ..."
    n_labels: int  # the distinct values of y; they are not all counted if there are too many
    n_columns: int
    may_be_counts: bool  # whether y is taken for classes, but could as well hold small counts


@dataclass(frozen=True)
class _DistinctValues:
    """A summary of the distinct values of y, which stops growing at too many to be classes."""

    values: frozenset[Any]

    @classmethod
    def of(cls, batches: Batches) -> Self:
        """Collect the values of one leaf, apart from missing ones."""
        return merge_all(cls._of_array(_weighted_targets(batch).ravel()) for batch in batches)

    @classmethod
    def _of_array(cls, y: np.ndarray) -> Self:
        is_missing = find_missing(y)
        if is_missing is not None:
            y = y[~is_missing]
        if y.dtype != object:
            y = np.unique(y)[: MAX_CLASSES + 1]
        return cls(frozenset(y.tolist()))

    def merge(self, other: Self) -> Self:
        return self if len(self.values) > MAX_CLASSES else type(self)(self.values | other.values)


def _weighted_targets(batch: Batch) -> np.ndarray:
    return batch.y if batch.weight is None else batch.y[batch.weight != 0]


def guess_task(y: Any, weight: Any = None) -> TaskGuess:
    """Guess in one pass whether y holds classes or quantities. Rows of weight 0 have no say."""
    rows = Rows.of(y=y, weight=weight)
    source = rows["y"]
    values: frozenset[Any] = frozenset()
    if len(rows):
        cost = Cost(flops=2000, row_bytes=4 * source.row_bytes, batch_rows=2**17)
        values = run_pass(Pass("reading targets", _DistinctValues.of, cost), rows).values
    are_classes, reason = _judge_values(values, source)
    task = "classification" if are_classes else "regression"
    has_many_numerals = source.dtype.kind in "iuf" and len(values) > 2
    return TaskGuess(
        task,
        reason,
        n_labels=len(values),
        n_columns=source.n_columns,
        may_be_counts=are_classes and has_many_numerals and min(values) >= 0,
    )


def _judge_values(values: frozenset[Any], y: Source) -> tuple[bool, str]:
    """Return whether the distinct values of y are classes, and the reason to give the user."""
    k = len(values)
    if y.dtype.kind not in "iuf":
        return True, f"holds {format_count(k, 'different label')}"
    if y.n_columns > 1:
        is_multilabel = values <= {0, 1}
        contents = "0 and 1" if is_multilabel else "numbers"
        return is_multilabel, f"has {y.n_columns} columns of {contents}"
    if not values or any(value != round(value) for value in values):
        return False, "holds fractional numbers"

    are_codes = min(values) in (0, 1) and max(values) - min(values) == k - 1
    max_classes = _MAX_CODED_CLASSES if are_codes and y.dtype.kind != "f" else _MAX_NUMERIC_CLASSES
    are_classes = k <= 2 or (k <= max_classes and y.shape[0] >= _MIN_ROWS_PER_CLASS * k)
    count = format_count(min(k, MAX_CLASSES), "different whole number")
    if k > MAX_CLASSES:
        count = f"over {count}"
    return are_classes, f"holds {count}"

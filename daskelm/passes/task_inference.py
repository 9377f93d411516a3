"""Tells regression from classification by the values of y."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.errors import format_count
from daskelm.maths.features.targets import MAX_CLASSES
from daskelm.passes.checks import find_missing

# Whole numbers are classes if there are few of them. More are allowed where they are numbered
# from 0 or 1 with no gap, as codes are and as ages, years and prices are not.
_FEW, _FEW_CODES, _ROWS_PER_CLASS = 20, 1000, 5


@dataclass(frozen=True)
class TaskGuess:
    task: str
    reason: str  # completes "the target ..."
    n_labels: int
    n_columns: int


@dataclass(frozen=True)
class _Values:
    """The distinct values, until there are too many to be classes."""

    seen: frozenset[Any]

    @classmethod
    def of(cls, batches: Batches) -> Self:
        return merge_all(cls._of_array(batch.y.ravel()) for batch in batches)

    @classmethod
    def _of_array(cls, y: np.ndarray) -> Self:
        y = y if (absent := find_missing(y)) is None else y[~absent]
        return cls(
            frozenset((y if y.dtype == object else np.unique(y)[: MAX_CLASSES + 1]).tolist())
        )

    def merge(self, other: Self) -> Self:
        return self if len(self.seen) > MAX_CLASSES else type(self)(self.seen | other.seen)


def guess_task(y: Any) -> TaskGuess:
    rows = Rows.of(y=y)
    source = rows["y"]
    cost = Cost(flops=2000, row_bytes=4 * source.row_bytes, batch_rows=2**17)
    values = (
        run_pass(Pass("reading targets", _Values.of, cost), rows).seen if len(rows) else frozenset()
    )
    k, n_columns = len(values), source.n_columns

    def guess(classes: bool, reason: str) -> TaskGuess:
        return TaskGuess("classification" if classes else "regression", reason, k, n_columns)

    if source.dtype.kind not in "iuf":
        return guess(True, f"holds {format_count(k, 'different label')}")
    if n_columns > 1:
        tags = values <= {0, 1}
        return guess(tags, f"has {n_columns} columns of {'0 and 1' if tags else 'numbers'}")
    if not values or any(value != round(value) for value in values):
        return guess(False, "holds fractional numbers")
    codes = min(values) in (0, 1) and max(values) - min(values) == k - 1
    few = k <= (_FEW_CODES if codes and source.dtype.kind != "f" else _FEW)
    count = format_count(min(k, MAX_CLASSES), "different whole number")
    classes = k <= 2 or (few and len(rows) >= _ROWS_PER_CLASS * k)
    return guess(classes, f"holds {'over ' * (k > MAX_CLASSES)}{count}")

"""The pass before training, which finds the columns' statistics and the classes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost, PlannedPass, make_plan
from daskelm.engine.reduce import Batches, Memo, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError, format_count, format_values
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import LabelCounts
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.storage.stored_names import stored_as


@stored_as(
    "Survey",
    "tally weight columns labels tags",
    renamed={"tally": "row_counts", "tags": "label_weights"},
)
@dataclass(frozen=True)
class Statistics:
    row_counts: RowCounts
    weight: float
    columns: ColumnStats | None  # of X, if it was read
    labels: LabelCounts | None  # of a vector y, if it holds classes
    label_weights: np.ndarray | None  # for a matrix y of classes: the weight of each column's ones

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.row_counts.merge(other.row_counts),
            self.weight + other.weight,
            self.columns and other.columns and self.columns.merge(other.columns),
            self.labels and other.labels and self.labels.merge(other.labels),
            None if self.label_weights is None else self.label_weights + other.label_weights,
        )


def compute_statistics(
    rows: Rows, missing: str, *, classes: bool, columns: bool, known: ColumnStats | None = None
) -> Statistics:
    """Survey the usable rows, and read X only if there is no other way.

    `known` holds statistics of all of X's rows, unweighted, as a store keeps them.
    """
    job = partial(statistics_pass, missing=missing, classes=classes)
    found = None
    if "y" in rows and not must_read_inputs(rows, missing, columns, known):
        found = replace(run_pass(job(rows.without("X")), rows.without("X")), columns=known)
    elif known and not must_read_inputs(rows, missing, columns, known):
        found = Statistics(RowCounts(len(rows)), len(rows), known, None, None)
    if found is None or (columns and found.row_counts.dropped):
        found = run_pass(job(rows), rows)
    require_rows(found.row_counts)
    return found


def plan_statistics(
    rows: Rows, missing: str, *, classes: bool, columns: bool, known: ColumnStats | None
) -> PlannedPass:
    """Plan the pass that `compute_statistics` makes with these arguments."""
    if not must_read_inputs(rows, missing, columns, known):
        rows = rows.without("X")
    job = statistics_pass(rows, missing, classes)
    return PlannedPass("survey", rows, make_plan(job.name, rows, job.cost))


def must_read_inputs(rows: Rows, missing: str, columns: bool, known: ColumnStats | None) -> bool:
    if known is None or (columns and "weight" in rows):
        return columns or missing == "drop"  # a dropped row may take the last of a class with it
    return bool(known.n_missing) and missing != "impute"


def require_rows(row_counts: RowCounts) -> None:
    if not row_counts.rows:
        raise InputError(
            f"No rows are left after dropping the {format_count(row_counts.dropped, 'row')} with missing "
            "values."
            if row_counts.dropped
            else "All sample weights are zero. At least one row must have a weight above zero."
        )


def statistics_pass(rows: Rows, missing: str, classes: bool) -> Pass[Statistics]:
    d = rows["X"].shape[1] if "X" in rows else 0
    cost = Cost(
        flops=100 * d + 2000,
        row_bytes=10 * d + 64,
        summary_bytes=40 * d,
        batch_rows=8192 if d else 2**17,
    )
    memo = Memo("surveying", (Statistics, RowCounts, ColumnStats, LabelCounts))
    return Pass("surveying", partial(_summarise, missing, classes), cost, memo)


@stored_as("_summarise")
def _summarise(missing: str, classes: bool, batches: Batches) -> Statistics:
    return merge_all(_summarise_batch(batch, missing, classes) for batch in batches)


def _summarise_batch(batch: Batch, missing: str, classes: bool) -> Statistics:
    batch, row_counts = filter_rows(batch, missing)
    columns = None if batch.X is None else ColumnStats.of(batch.X, batch.weight)
    labels = tags = None
    if classes and batch.y.shape[1:] in ((), (1,)):
        labels = LabelCounts.of(_discrete(batch.y.ravel()), batch.weight)
    elif classes:
        tags = batch.weight @ indicators(batch.y)
    return Statistics(row_counts, float(batch.weight.sum()), columns, labels, tags)


def _discrete(y: np.ndarray) -> np.ndarray:
    values = y
    if y.dtype == object:
        values = np.array([value for value in set(y.tolist()) if isinstance(value, float)])
    if values.dtype.kind == "f" and (fractional := values != np.rint(values)).any():
        raise InputError(
            f"Unknown label type: y is continuous, with values such as "
            f"{format_values(values[fractional][:2])}. Use regression, or give classes as whole numbers "
            "or text."
        )
    return y


def indicators(y: np.ndarray) -> np.ndarray:
    """A multilabel y, once it is seen to hold only 0 and 1."""
    if (other := (y != 0) & (y != 1)).any():
        raise InputError(
            f"y has {y.shape[1]} columns, so it is taken as multilabel and may hold only 0 and 1, "
            f"but it holds {format_values(y[other][:1])}. Train one classifier for each column instead."
        )
    return y != 0

"""The pass before training, which finds the columns' statistics and the classes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Memo, Pass, Tiles, merged
from daskelm.engine.rows import Rows, Tile
from daskelm.engine.running import run
from daskelm.errors import InputError, counted, listed
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import LabelCounts
from daskelm.passes.checks import Tally, screen
from daskelm.storage.stored_names import stored_as


@stored_as("Survey", "tally weight columns labels tags")
@dataclass(frozen=True)
class Survey:
    tally: Tally
    weight: float
    columns: ColumnStats | None  # of X, if it was read
    labels: LabelCounts | None  # of a vector y, if it holds classes
    tags: np.ndarray | None  # for a matrix y of classes: the weight of each column's ones

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.tally.merge(other.tally),
            self.weight + other.weight,
            self.columns and other.columns and self.columns.merge(other.columns),
            self.labels and other.labels and self.labels.merge(other.labels),
            None if self.tags is None else self.tags + other.tags,
        )


def survey(
    rows: Rows, missing: str, *, classes: bool, columns: bool, known: ColumnStats | None = None
) -> Survey:
    """Survey the usable rows, and read X only if there is no other way.

    `known` holds statistics of all of X's rows, unweighted, as a store keeps them.
    """
    job = partial(survey_pass, missing=missing, classes=classes)
    found = None
    if "y" in rows and not must_read_inputs(rows, missing, columns, known):
        found = replace(run(job(rows.without("X")), rows.without("X")), columns=known)
    elif known and not must_read_inputs(rows, missing, columns, known):
        found = Survey(Tally(len(rows)), len(rows), known, None, None)
    if found is None or (columns and found.tally.dropped):
        found = run(job(rows), rows)
    require_rows(found.tally)
    return found


def must_read_inputs(rows: Rows, missing: str, columns: bool, known: ColumnStats | None) -> bool:
    if known is None or (columns and "weight" in rows):
        return columns or missing == "drop"  # a dropped row may take the last of a class with it
    return bool(known.n_missing) and missing != "impute"


def require_rows(tally: Tally) -> None:
    if not tally.rows:
        raise InputError(
            f"No rows are left after dropping the {counted(tally.dropped, 'row')} with missing "
            "values."
            if tally.dropped
            else "All sample weights are zero. At least one row must have a weight above zero."
        )


def survey_pass(rows: Rows, missing: str, classes: bool) -> Pass[Survey]:
    d = rows["X"].shape[1] if "X" in rows else 0
    cost = Cost(
        flops=100 * d + 2000,
        row_bytes=10 * d + 64,
        summary_bytes=40 * d,
        tile_rows=8192 if d else 2**17,
    )
    memo = Memo("surveying", (Survey, Tally, ColumnStats, LabelCounts))
    return Pass("surveying", partial(_summarise, missing, classes), cost, memo)


@stored_as("_summarise")
def _summarise(missing: str, classes: bool, tiles: Tiles) -> Survey:
    return merged(_survey_tile(tile, missing, classes) for tile in tiles)


def _survey_tile(tile: Tile, missing: str, classes: bool) -> Survey:
    tile, tally = screen(tile, missing)
    columns = None if tile.X is None else ColumnStats.of(tile.X, tile.weight)
    labels = tags = None
    if classes and tile.y.shape[1:] in ((), (1,)):
        labels = LabelCounts.of(_discrete(tile.y.ravel()), tile.weight)
    elif classes:
        tags = tile.weight @ indicators(tile.y)
    return Survey(tally, float(tile.weight.sum()), columns, labels, tags)


def _discrete(y: np.ndarray) -> np.ndarray:
    values = y
    if y.dtype == object:
        values = np.array([value for value in set(y.tolist()) if isinstance(value, float)])
    if values.dtype.kind == "f" and (fractional := values != np.rint(values)).any():
        raise InputError(
            f"Unknown label type: y is continuous, with values such as "
            f"{listed(values[fractional][:2])}. Use regression, or give classes as whole numbers "
            "or text."
        )
    return y


def indicators(y: np.ndarray) -> np.ndarray:
    """A multilabel y, once it is seen to hold only 0 and 1."""
    if (other := (y != 0) & (y != 1)).any():
        raise InputError(
            f"y has {y.shape[1]} columns, so it is taken as multilabel and may hold only 0 and 1, "
            f"but it holds {listed(y[other][:1])}. Train one classifier for each column instead."
        )
    return y != 0

"""Finds a batch's missing values before any arithmetic, since an activation would hide an inf."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskelm.engine.rows import Batch
from daskelm.engine.sparse import SparseBatch, to_dense
from daskelm.errors import InputError
from daskelm.maths.stats.sketch import RowSketch
from daskelm.storage.stored_names import stored_as

MISSING_POLICIES = ("error", "impute", "drop")  # the policies for missing values


@stored_as("Tally", "rows dropped imputed sketch")
@dataclass(frozen=True)
class RowCounts:
    """How many rows were usable or dropped, and how many values were imputed.

    Rows of weight 0 are in none of the counts.
    """

    rows: int = 0  # that are usable
    dropped: int = 0  # rows, for their missing values
    imputed: int = 0  # values of X
    sketch: RowSketch | None = None  # of the usable rows of X, if it was asked for

    def merge(self, other: Self) -> Self:
        if self.sketch and other.sketch:
            sketch: RowSketch | None = self.sketch.merge(other.sketch)
        else:
            sketch = self.sketch or other.sketch
        return type(self)(
            rows=self.rows + other.rows,
            dropped=self.dropped + other.dropped,
            imputed=self.imputed + other.imputed,
            sketch=sketch,
        )


def filter_rows(batch: Batch, missing: str, sketch: bool = False) -> tuple[Batch, RowCounts]:
    """Return the usable rows of a batch, with their weights as float64, and their counts.

    A row of weight 0 is as if absent. In any other, a value that is not finite is missing: "error"
    refuses it, "drop" drops its row, and "impute" leaves it in X for the scaler to fill. No target
    is ever imputed: its row is dropped. With `sketch`, the counts include a sketch of X.
    """
    weight = _read_weights(batch)
    is_usable = weight > 0
    n_weighted = int(is_usable.sum())
    n_imputed = 0
    for name in ("y", "X"):
        values = getattr(batch, name)
        if values is None or (n_missing := _count_missing(values)) is None:
            continue
        n_missing *= is_usable
        if missing == "error" and n_missing.any():
            raise _missing_error(name, values, n_missing, batch.start)
        if name == "X" and missing == "impute":
            n_imputed = int(n_missing.sum())
        else:
            is_usable &= n_missing == 0

    n_usable = int(is_usable.sum())
    batch = replace(batch, weight=weight)
    if n_usable < len(batch):
        batch = batch.select(is_usable)
    return batch, RowCounts(
        rows=n_usable,
        dropped=n_weighted - n_usable,
        imputed=n_imputed,
        sketch=RowSketch.of(batch.X) if sketch else None,
    )


def refuse_missing(batch: Batch) -> None:
    """Raise an InputError if X has a missing value. It is for prediction, which drops no row."""
    if (n_missing := _count_missing(batch.X)) is not None:
        raise _missing_error("X", batch.X, n_missing, batch.start)


def _count_missing(values: Any) -> np.ndarray | None:
    """Return the number of missing values in each row, or None if there are none."""
    is_sparse = isinstance(values, SparseBatch)
    is_missing = find_missing(values.data if is_sparse else values)
    if is_missing is None:
        return None
    if is_sparse:
        return np.diff(np.r_[0, is_missing.cumsum()][values.indptr])
    return np.count_nonzero(is_missing.reshape(len(values), -1), axis=1)


def find_missing(values: np.ndarray) -> np.ndarray | None:
    """Return a mask of the values that are missing, or None if none is."""
    if values.dtype.kind in "fmM":
        present = np.isfinite(values)
    elif values.dtype == object:
        flat = values.ravel().tolist()
        if not any(map(_is_missing, set(flat))):
            return None
        present = ~np.array([_is_missing(value) for value in flat]).reshape(values.shape)
    else:
        return None
    return None if present.all() else ~present


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value) or value in (np.inf, -np.inf)
    except TypeError:  # pandas.NA has no truth value
        return True


def _read_weights(batch: Batch) -> np.ndarray:
    """Return a batch's weights as float64, or ones if it has none. Bad ones are refused."""
    if batch.weight is None:
        return np.ones(len(batch))
    weight = np.array(batch.weight, dtype=float)
    is_valid = np.isfinite(weight) & (weight >= 0)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        raise InputError(
            f"sample_weight is {weight[row]} in row {batch.start + row:,} (counting from 0). "
            "Weights must be finite and not negative."
        )
    return weight


def _missing_error(name: str, values: Any, n_missing: np.ndarray, start: int) -> InputError:
    """Return the error that names the first missing value of a batch and its place."""
    row = int(np.flatnonzero(n_missing)[0])
    cells = to_dense(values[row : row + 1]).ravel()
    column = int(np.argmax(find_missing(cells)))  # type: ignore[arg-type]
    value = cells[column]
    shown = "NaN" if str(value) == "nan" else value
    place = f"row {start + row:,}"
    if values.ndim > 1:
        place += f", column {column}"
    remedy = "'drop' or 'impute'" if name == "X" else "'drop'"
    return InputError(
        f"{name} contains {shown} in {place} (counting from 0). "
        f"Correct the data, or train with missing={remedy}."
    )

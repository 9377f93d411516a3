"""Every tile is checked here before any arithmetic, since an activation would hide an inf."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskelm.engine.rows import Batch
from daskelm.errors import InputError
from daskelm.maths.stats.sketch import RowSketch
from daskelm.storage.stored_names import stored_as

MISSING = ("error", "impute", "drop")


@stored_as("Tally", "rows dropped imputed sketch")
@dataclass(frozen=True)
class RowCounts:
    """What became of the rows. Those of weight 0 are in none of the counts."""

    rows: int = 0
    dropped: int = 0
    imputed: int = 0  # cells
    sketch: RowSketch | None = None  # of the usable rows of X, if it was asked for

    def merge(self, other: Self) -> Self:
        mine, theirs = self.sketch, other.sketch
        counts = self.rows + other.rows, self.dropped + other.dropped, self.imputed + other.imputed
        return type(self)(*counts, mine.merge(theirs) if mine and theirs else mine or theirs)


def filter_rows(batch: Batch, missing: str, sketch: bool = False) -> tuple[Batch, RowCounts]:
    """The usable rows of a tile, with their weights as float64.

    A row of weight 0 is as if absent. Otherwise a value that is not finite is missing: "error"
    refuses it, "drop" drops its row, and "impute" leaves it in X for the scaler to fill. No
    target is ever imputed: its row is dropped.
    """
    weight = _weights(batch)
    keep = weight > 0
    n_weighted, holes = int(keep.sum()), None
    for name in ("y", "X"):
        values = getattr(batch, name)
        if values is None or (absent := find_missing(values)) is None:
            continue
        absent = absent.reshape(len(batch), -1) & keep[:, None]
        if missing == "error" and absent.any():
            raise _missing_error(name, values, absent, batch.start)
        if name == "X" and missing == "impute":
            holes = absent
        else:
            keep &= ~absent.any(axis=1)

    n_kept = int(keep.sum())
    batch = replace(batch, weight=weight)
    batch = batch if n_kept == len(batch) else batch.select(keep)
    imputed = 0 if holes is None else int(holes.sum())
    return batch, RowCounts(
        n_kept, n_weighted - n_kept, imputed, RowSketch.of(batch.X) if sketch else None
    )


def refuse_missing(batch: Batch) -> None:
    """The check for prediction, where no row may be dropped."""
    if (absent := find_missing(batch.X)) is not None:
        raise _missing_error("X", batch.X, absent, batch.start)


def find_missing(values: np.ndarray) -> np.ndarray | None:
    """Where values are missing, or None if none is."""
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


def _weights(batch: Batch) -> np.ndarray:
    if batch.weight is None:
        return np.ones(len(batch))
    weight = np.array(batch.weight, dtype=float)
    if not (valid := np.isfinite(weight) & (weight >= 0)).all():
        row = int(np.argmin(valid))
        raise InputError(
            f"sample_weight is {weight[row]} in row {batch.start + row:,} (counting from 0). "
            "Weights must be finite and not negative."
        )
    return weight


def _missing_error(name: str, values: np.ndarray, absent: np.ndarray, start: int) -> InputError:
    row, column = np.argwhere(absent)[0]
    value = values.reshape(len(values), -1)[row, column]
    place = f"row {start + row:,}" + (f", column {column}" if values.ndim > 1 else "")
    remedy = "'drop' or 'impute'" if name == "X" else "'drop'"
    return InputError(
        f"{name} contains {'NaN' if str(value) == 'nan' else value} in {place} (counting from 0). "
        f"Correct the data, or train with missing={remedy}."
    )

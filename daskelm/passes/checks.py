"""Every tile is checked here before any arithmetic, since an activation would hide an inf."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskelm.engine.rows import Tile
from daskelm.errors import InputError
from daskelm.maths.stats.sketch import Sketch
from daskelm.storage.stored_names import stored_as

MISSING = ("error", "impute", "drop")


@stored_as("Tally", "rows dropped imputed sketch")
@dataclass(frozen=True)
class Tally:
    """What became of the rows. Those of weight 0 are in none of the counts."""

    rows: int = 0
    dropped: int = 0
    imputed: int = 0  # cells
    sketch: Sketch | None = None  # of the usable rows of X, if it was asked for

    def merge(self, other: Self) -> Self:
        mine, theirs = self.sketch, other.sketch
        counts = self.rows + other.rows, self.dropped + other.dropped, self.imputed + other.imputed
        return type(self)(*counts, mine.merge(theirs) if mine and theirs else mine or theirs)


def screen(tile: Tile, missing: str, sketch: bool = False) -> tuple[Tile, Tally]:
    """The usable rows of a tile, with their weights as float64.

    A row of weight 0 is as if absent. Otherwise a value that is not finite is missing: "error"
    refuses it, "drop" drops its row, and "impute" leaves it in X for the scaler to fill. No
    target is ever imputed: its row is dropped.
    """
    weight = _weights(tile)
    keep = weight > 0
    n_weighted, holes = int(keep.sum()), None
    for name in ("y", "X"):
        values = getattr(tile, name)
        if values is None or (absent := find_missing(values)) is None:
            continue
        absent = absent.reshape(len(tile), -1) & keep[:, None]
        if missing == "error" and absent.any():
            raise _missing_error(name, values, absent, tile.start)
        if name == "X" and missing == "impute":
            holes = absent
        else:
            keep &= ~absent.any(axis=1)

    n_kept = int(keep.sum())
    tile = replace(tile, weight=weight)
    tile = tile if n_kept == len(tile) else tile.select(keep)
    imputed = 0 if holes is None else int(holes.sum())
    return tile, Tally(n_kept, n_weighted - n_kept, imputed, Sketch.of(tile.X) if sketch else None)


def refuse_missing(tile: Tile) -> None:
    """The check for prediction, where no row may be dropped."""
    if (absent := find_missing(tile.X)) is not None:
        raise _missing_error("X", tile.X, absent, tile.start)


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


def _weights(tile: Tile) -> np.ndarray:
    if tile.weight is None:
        return np.ones(len(tile))
    weight = np.array(tile.weight, dtype=float)
    if not (valid := np.isfinite(weight) & (weight >= 0)).all():
        row = int(np.argmin(valid))
        raise InputError(
            f"sample_weight is {weight[row]} in row {tile.start + row:,} (counting from 0). "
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

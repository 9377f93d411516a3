"""Warns of a column of X in which a few extreme cells make the scaler flatten all the others."""

import numpy as np

from daskelm.data.tables.schema import Schema
from daskelm.engine.mapping import first_rows
from daskelm.engine.rows import Rows
from daskelm.engine.sparse import to_dense
from daskelm.errors import warn
from daskelm.maths.features.scaling import ColumnStats

# A column is flattened if its standard deviation is this many times the range of the middle nine
# tenths of its values.
_FLATTENING_RATIO = 30

# A column is suspect if the distance from its mean to the nearer of its minimum and its maximum, in
# standard deviations, is below the first (outliers on one side) or above the second (on both).
_MIN_USUAL_DISTANCE = 0.3
_MAX_USUAL_DISTANCE = 8

# The size of the sample of first rows in which the suspects are examined.
_SAMPLE_CELLS = 2**20
_MIN_SAMPLE_ROWS = 40
_MAX_SAMPLE_ROWS = 1000

_MAX_WARNINGS = 3


def warn_of_outliers(
    rows: Rows, stats: ColumnStats | None, scaling: object, schema: Schema | None
) -> None:
    """Warn of the columns whose usual values would be nearly equal after scaling.

    The statistics single out the suspects, and the first rows are read only if there are any.
    """
    if stats is None or scaling not in ("standard", "minmax"):
        return
    with np.errstate(all="ignore"):
        stds = np.sqrt(stats.squares / stats.weight)
        suspects = _find_suspects(stats, stds)
    if not len(suspects):
        return
    n_values = rows["X"].n_entries or len(stds)
    n_rows = np.clip(_SAMPLE_CELLS // n_values, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    first = first_rows(rows["X"], int(n_rows))
    if rows["X"].n_entries:  # a column with few entries has only zeros in its middle nine tenths
        counts = np.bincount(first.indices, minlength=len(stds))
        suspects = suspects[counts[suspects] >= max(len(first) // 20, 1)]
    sample = to_dense(first[:, suspects]).astype(float)
    n_warnings = 0
    for column, values in zip(suspects.tolist(), sample.T, strict=True):
        values = values[np.isfinite(values)]
        if len(values) < _MIN_SAMPLE_ROWS or n_warnings == _MAX_WARNINGS:
            continue
        low, high = np.quantile(values, [0.05, 0.95], method="nearest")
        if 0 < _FLATTENING_RATIO * (high - low) < stds[column]:
            is_high = stats.high[column] - high > low - stats.low[column]
            extreme = stats.high[column] if is_high else stats.low[column]
            name = repr(schema.inputs[column]) if schema else f"{column} of X"
            warn(
                f"Column {name} holds {extreme:.6g}, but most of its values lie from {low:.4g} to "
                f"{high:.4g}. Scaling leaves those nearly equal, so the model can hardly use them. "
                "Correct such cells, mark them as missing, or take the column's logarithm."
            )
            n_warnings += 1


def _find_suspects(stats: ColumnStats, stds: np.ndarray) -> np.ndarray:
    """Return the numbers of the columns whose statistics suggest outliers."""
    distance = np.minimum(stats.mean - stats.low, stats.high - stats.mean) / stds
    is_unusual = (distance < _MIN_USUAL_DISTANCE) | (distance > _MAX_USUAL_DISTANCE)
    is_indicator = (stats.low == 0) & (stats.high == 1)
    return np.flatnonzero(is_unusual & ~is_indicator)

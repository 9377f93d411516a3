"""Notices a column of X that a few extreme cells would erase, by way of the scaler."""

import numpy as np

from daskelm.data.tables.schema import Schema
from daskelm.engine.mapping import first_rows
from daskelm.engine.rows import Rows
from daskelm.errors import warn
from daskelm.maths.features.scaling import ColumnStats

_ERASING = 30  # the standard deviation, over the range of the middle nine tenths of the values
_LOPSIDED, _FAR = 0.3, 8  # distances from the mean to an end, in standard deviations
_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_ROWS = 1000, 2**20, 40
_MOST_WARNINGS = 3


def warn_of_outliers(
    rows: Rows, stats: ColumnStats | None, scaling: object, schema: Schema | None
) -> None:
    """The statistics single out the suspects, and only then are the first rows read."""
    if stats is None or scaling not in ("standard", "minmax"):
        return
    with np.errstate(all="ignore"):
        deviation = np.sqrt(stats.squares / stats.weight)
        below, above = stats.mean - stats.low, stats.high - stats.mean
        nearer = np.minimum(below, above) / deviation
        is_indicator = (stats.low == 0) & (stats.high == 1)
        suspects = np.flatnonzero(((nearer < _LOPSIDED) | (nearer > _FAR)) & ~is_indicator)
    if not len(suspects):
        return
    count = np.clip(_SAMPLE_CELLS // len(deviation), _FEWEST_ROWS, _SAMPLE_ROWS)
    sample, warned = first_rows(rows["X"], int(count))[:, suspects].astype(float), 0
    for column, values in zip(suspects.tolist(), sample.T, strict=True):
        values = values[np.isfinite(values)]
        if len(values) < _FEWEST_ROWS or warned == _MOST_WARNINGS:
            continue
        low, high = np.quantile(values, [0.05, 0.95], method="nearest")
        if 0 < _ERASING * (high - low) < deviation[column]:
            is_high = stats.high[column] - high > low - stats.low[column]
            extreme = stats.high[column] if is_high else stats.low[column]
            name = repr(schema.inputs[column]) if schema else f"{column} of X"
            warn(
                f"Column {name} holds {extreme:.6g}, but most of its values lie from {low:.4g} to "
                f"{high:.4g}. Scaling leaves those nearly equal, so the model can hardly use them. "
                "Correct such cells, mark them as missing, or take the column's logarithm."
            )
            warned += 1

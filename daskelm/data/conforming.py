"""Gives an array that has named columns the columns of a model, or refuses it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa

from daskelm.data.tables import frames, names
from daskelm.data.tables.schema import Column, Schema
from daskelm.engine.sources import StoredSource, to_dense
from daskelm.errors import InputError, format_values

Conversion = Callable[[np.ndarray], np.ndarray]


def conformed(array: Any, own: Schema, model: Schema) -> Any:
    """Return the model's inputs, from an array whose columns the schema `own` describes."""
    if model.names_only and not own.named:
        return array
    if own.names_only:
        places = frames.places_of(own.header, model)
        is_ready = len(model.inputs) == len(places) and model.missing != "impute"
        if not is_ready or model.missing_values or any(c.kind != "number" for c in model.columns):
            return _converted(array, partial(_encoded, model, places), len(model.inputs), float)
    else:
        places = _places_of_inputs(own, model)
    if places == list(range(array.shape[1])):
        return array
    return with_columns(array, places)


def with_columns(array: Any, places: list[int]) -> Any:
    return _converted(array, partial(np.take, indices=places, axis=1), len(places), array.dtype)


def _places_of_inputs(own: Schema, model: Schema) -> list[int]:
    """Return where the model's inputs are among an imported table's, if it was encoded alike."""
    found = names.match([c.name for c in model.columns], [c.name for c in own.columns])
    starts = np.cumsum([0, *(len(column.inputs) for column in own.columns)]).tolist()
    places: list[int] = []
    differing = []
    for column, j in zip(model.columns, found, strict=True):
        if j is not None and _encodes_alike(column, own.columns[j]):
            places += range(starts[j], starts[j + 1])
        else:
            differing.append(column.name)
    if differing:
        raise InputError(
            f"The data was imported with another schema than the model's: they differ in "
            f"{format_values(differing, 4)}. Give the table itself or, if the model was trained on a "
            "store, import it again with like= and that store."
        )
    return places


def _encodes_alike(first: Column, second: Column) -> bool:
    """A fill value matters only if some cell was filled, and then the column has an indicator."""
    layouts = [
        (c.kind, c.levels, bool(c.pooled), c.indicator, bool(c.zone)) for c in (first, second)
    ]
    same_fill = math.isclose(first.fill, second.fill, rel_tol=1e-9, abs_tol=1e-12)
    return layouts[0] == layouts[1] and (same_fill or not first.indicator)


def _encoded(model: Schema, places: list[int], block: np.ndarray) -> np.ndarray:
    columns = [pa.array(block[:, place].astype(float), from_pandas=True) for place in places]
    return model.expand(frames.coded_by(model, columns, report=True))


class _Converted(StoredSource):
    """Stored rows whose columns are converted as they are read."""

    def __init__(self, source: StoredSource, convert: Conversion, width: int, dtype: Any) -> None:
        super().__init__((source.shape[0], width), np.dtype(dtype), source.chunk_rows)
        self.source, self.convert = source, convert
        self.path, self.schema = source.path, None
        self.copies = 1 + math.ceil(source.copies * source.row_bytes / self.row_bytes)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.convert(self.source.read(start, stop))


def _converted(array: Any, convert: Conversion, width: int, dtype: Any) -> Any:
    if source := StoredSource.find_behind(array):
        return _Converted(source, convert, width, dtype).to_dask()
    if not isinstance(array, da.Array):
        return convert(to_dense(array))
    chunks, meta = (array.chunks[0], (width,)), np.empty((0, 0), dtype)
    return array.rechunk({1: -1}).map_blocks(convert, chunks=chunks, meta=meta)

"""pandas and dask data frames, through the same schema as table files."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pyarrow as pa

from daskelm.data.tables import names
from daskelm.data.tables.coding import Coder, ColumnCoder
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import Profile, learn_columns, report_cells
from daskelm.data.tables.schema import Schema
from daskelm.engine.reduce import merged
from daskelm.errors import InputError, listed

_FAN_IN, _PART_CELLS = 8, 2**21
_KINDS_OF_DTYPES = {"M": "date", "O": "category", "b": "category"}


@dataclass(frozen=True)
class CodedRows:
    """Rows that expand into the model's inputs only once a tile has been cut from them."""

    coded: np.ndarray
    schema: Schema
    ndim = 2
    dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.coded), len(self.schema.inputs)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.coded[rows], self.schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.schema.expand(self.coded)


def learn(frame: Any, missing: str) -> tuple[Schema, Any]:
    """A frame's schema, and the frame as the model's inputs. A dask frame takes one pass."""
    header = names.tidy(frame.columns, "X")
    if not header:
        raise InputError("X is empty: it has no columns.")
    coder = Coder([ColumnCoder(name) for name in header], ReadOptions())
    lengths = None
    if dask.is_dask_collection(frame):
        profile, lengths = _profile_partitions(frame, coder)
    else:
        profile = _profile(frame, coder)
    if not profile.rows:
        raise InputError("X is empty: it has no rows.")

    used = learn_columns(profile, coder.columns, missing, ())
    named = all(isinstance(name, str) for name in frame.columns)
    schema = Schema(tuple(used.values()), tuple(header), named, None, missing, *coder.conventions)
    report_cells(profile, coder.columns, used, schema)
    return schema, encode(frame, schema, report=False, lengths=lengths)


def encode(frame: Any, schema: Schema, *, report: bool = True, lengths: Any = None) -> Any:
    """The model's inputs: lazy for a dask frame. Columns are matched by name."""
    header, wanted = frame.columns.tolist(), [column.name for column in schema.columns]
    present = names.tidy(header, "X")
    named = schema.named and all(isinstance(name, str) for name in header)
    if not named and None in names.match(wanted, present):
        orders = (list(schema.header), schema.table_columns)
        present = next((order for order in orders if len(order) == len(present)), present)
    places = names.match(wanted, present)
    if absent := [name for name, place in zip(wanted, places, strict=True) if place is None]:
        raise InputError(f"X lacks columns that the model needs: {listed(absent)}.")
    if not dask.is_dask_collection(frame):
        return _encode(frame, places, schema, report)

    shared, width = dask.delayed(schema, traverse=False), len(schema.inputs)
    blocks = [
        da.from_delayed(
            dask.delayed(_encode_partition)(part, places, shared, report),
            (lengths[i] if lengths else np.nan, width),
            meta=np.empty((0, 0)),
        )
        for i, part in enumerate(frame.to_delayed())
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def _encode(frame: Any, places: list[Any], schema: Schema, report: bool) -> CodedRows:
    used = frame if places == list(range(frame.shape[1])) else frame.iloc[:, places]
    if all(c.kind == "number" for c in schema.columns) and all(map(_is_plain, set(used.dtypes))):
        coded = np.array(used.to_numpy(float), order="C")
        if np.isfinite(coded).all():
            return CodedRows(coded, schema)
    coder = Coder([ColumnCoder.of(column) for column in schema.columns], ReadOptions(), schema)
    coded, start = np.empty(used.shape), 0
    for part in _coded_parts(used, coder):
        coded[start : start + len(part)], start = part, start + len(part)
    if report and (not np.isfinite(coded).all() or any(c.new_levels for c in coder.columns)):
        profile = Profile.of(coded, coder.columns)
        report_cells(profile, coder.columns, dict(enumerate(schema.columns)), schema)
    return CodedRows(coded, schema)


def _encode_partition(frame: Any, places: list[Any], schema: Schema, report: bool) -> np.ndarray:
    return np.asarray(_encode(frame, places, schema, report))


def _profile_partitions(frame: Any, coder: Coder) -> tuple[Profile, list[int]]:
    """The profile of a dask frame, and its partitions' lengths. The first settles the kinds."""
    next(_coded_parts(frame.get_partition(0).compute(), coder))
    for column, dtype in zip(coder.columns, frame.dtypes, strict=True):
        column.kind = column.kind or _KINDS_OF_DTYPES.get(dtype.kind, "number")
    settled = dask.delayed(coder, traverse=False)
    profile_of = dask.delayed(_profile_partition)
    parts = [profile_of(part, settled, i) for i, part in enumerate(frame.to_delayed())]
    lengths = [part.rows for part in parts]
    while len(parts) > 1:
        groups = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
        parts = [dask.delayed(merged)(group) for group in groups]
    return dask.compute(parts[0], lengths)


def _profile_partition(frame: Any, settled: Coder, index: int) -> Profile:
    coder = deepcopy(settled)
    coder.source, coder.row = f"partition {index}", 0
    return _profile(frame, coder)


def _profile(frame: Any, coder: Coder) -> Profile:
    return merged(Profile.of(part, coder.columns) for part in _coded_parts(frame, coder))


def _coded_parts(frame: Any, coder: Coder) -> Iterator[np.ndarray]:
    step = max(_PART_CELLS // frame.shape[1], 1024)
    for start in range(0, max(len(frame), 1), step):
        yield coder.code([_array(series) for _, series in frame.iloc[start : start + step].items()])


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _array(series: Any) -> Any:
    if _is_plain(series.dtype):
        return pa.array(series.to_numpy(), from_pandas=True)
    if series.dtype.kind == "c":
        raise InputError(f"Column {series.name!r} holds complex numbers, which cannot be used.")
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types, read as a file's cells are
        array = pa.array(series.astype(str), pa.string(), mask=series.isna().to_numpy())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

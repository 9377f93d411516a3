"""Data frames, through the same schema as table files.

A pandas, polars or Arrow frame, or a partition of a dask frame, first becomes Arrow columns.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from daskelm.data.frame_columns import arrow_columns, column_labels, plain_numbers
from daskelm.data.tables import names
from daskelm.data.tables.batches import BATCH_BYTES, require_room
from daskelm.data.tables.column_coder import ColumnCoder
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import Profile, learn_columns, report_cells
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.table_coder import Coder, KindChanged
from daskelm.engine.reduce import merge_all
from daskelm.engine.sources import RowArray
from daskelm.errors import InputError, format_values

_FAN_IN, _PART_CELLS = 8, 2**21
_PART_COPIES = 4  # while it is coded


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
    """Return a frame's schema, and the frame as the model's inputs. A dask frame takes a pass."""
    labels = column_labels(frame)
    if not (header := names.tidy(labels, "X")):
        raise InputError("X is empty: it has no columns.")
    coder = Coder([ColumnCoder(name) for name in header], ReadOptions())
    lengths = None
    if dask.is_dask_collection(frame):
        coder, profile, lengths = _profile_partitions(frame, coder)
    else:
        _require_room_for(frame, len(header))
        coder, profile = _profile_whole(frame, coder)
    if not profile.rows:
        raise InputError("X is empty: it has no rows.")

    used = learn_columns(profile, coder.columns, missing, ())
    named = all(isinstance(label, str) for label in labels)
    layout = tuple(used.values()), tuple(header), named, None, missing
    schema = Schema(*layout, **coder.conventions, learned_here=True)
    report_cells(profile, coder.columns, used, schema)
    return schema, encode(frame, schema, report=False, lengths=lengths)


def encode(frame: Any, schema: Schema, *, report: bool = True, lengths: Any = None) -> Any:
    """Return the model's inputs, lazily for a dask frame. Columns are matched by name."""
    places = places_of(column_labels(frame), schema)
    if not dask.is_dask_collection(frame):
        _require_room_for(frame, len(places))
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
    array = da.concatenate(blocks, allow_unknown_chunksizes=True)
    return array if report else RowArray.of(array, schema)


def places_of(labels: Sequence[Any], schema: Schema) -> list[int]:
    """Return where each of the schema's columns is among those that have these labels."""
    wanted, present = [column.name for column in schema.columns], names.tidy(labels, "X")
    named = schema.named and all(isinstance(label, str) for label in labels)
    if not named and None in names.match(wanted, present):
        orders = (list(schema.header), schema.table_columns)
        present = next((order for order in orders if len(order) == len(present)), present)
    places = names.match(wanted, present)
    if absent := [name for name, place in zip(wanted, places, strict=True) if place is None]:
        raise InputError(f"X lacks columns that the model needs: {format_values(absent)}.")
    return [place for place in places if place is not None]


def coded_by(schema: Schema, columns: list[Any], report: bool) -> np.ndarray:
    """Return the coded rows of Arrow columns that are in the schema's order."""
    coder = Coder([ColumnCoder.of(column) for column in schema.columns], ReadOptions(), schema)
    coded, start = np.empty((len(columns[0]), len(columns))), 0
    for part in _coded_parts(columns, coder):
        coded[start : start + len(part)], start = part, start + len(part)
    has_news = any(column.new_levels or column.zone_notice for column in coder.columns)
    if report and (has_news or not np.isfinite(coded).all()):
        profile = Profile.of(coded, coder.columns)
        report_cells(profile, coder.columns, dict(enumerate(schema.columns)), schema)
    return coded


def _require_room_for(frame: Any, n_columns: int) -> None:
    """A frame in memory is coded whole, at 8 bytes a cell."""
    if (size := 8 * len(frame) * n_columns) > BATCH_BYTES:
        needed = size + _PART_COPIES * min(size, 8 * _PART_CELLS)
        require_room(needed, "the data frame", "give it as a dask frame or a file")


def _encode(frame: Any, places: list[int], schema: Schema, report: bool) -> CodedRows:
    if not schema.missing_values and all(column.kind == "number" for column in schema.columns):
        numbers = plain_numbers(frame, places)
        if numbers is not None and np.isfinite(numbers).all():
            return CodedRows(numbers, schema)
    return CodedRows(coded_by(schema, arrow_columns(frame, places), report), schema)


def _encode_partition(frame: Any, places: list[int], schema: Schema, report: bool) -> np.ndarray:
    return np.asarray(_encode(frame, places, schema, report))


def _profile_whole(frame: Any, coder: Coder) -> tuple[Coder, Profile]:
    """Return the frame's profile, and a copy of the coder that has seen its cells."""
    columns = arrow_columns(frame, range(len(coder.columns)))
    kinds: dict[str, str] = {}
    while True:
        attempt = deepcopy(coder)
        for column in attempt.columns:
            if column.name in kinds:
                column.kind, column.is_settled = kinds[column.name], True
        try:
            parts = _coded_parts(columns, attempt)
            return attempt, merge_all(Profile.of(part, attempt.columns) for part in parts)
        except KindChanged as change:
            kinds |= change.kinds


@dataclass(frozen=True)
class _Profiled:
    """The profile of some partitions, and the columns whose kind they changed or first showed."""

    profile: Profile
    revised: dict[int, ColumnCoder]

    @classmethod
    def of(cls, frame: Any, start: Coder, index: int) -> Self:
        start = deepcopy(start)
        start.source = f"partition {index}"
        coder, profile = _profile_whole(frame, start)
        revised = {
            j: column.without_levels()
            for j, column in enumerate(coder.columns)
            if column.kind != start.columns[j].kind
        }
        return cls(profile, revised)

    def merge(self, other: Self) -> Self:
        return replace(
            self, profile=self.profile.merge(other.profile), revised=other.revised | self.revised
        )


def _profile_partitions(frame: Any, coder: Coder) -> tuple[Coder, Profile, list[int]]:
    """Return the coder and the profile of a dask frame, and its partitions' lengths.

    The first partition usually shows every column's kind. If another shows more, the pass is run
    again, so that all are read alike.
    """
    partitions, profile_of = frame.to_delayed(), dask.delayed(_Profiled.of)
    revised = profile_of(partitions[0], dask.delayed(coder, traverse=False), 0).revised.compute()
    while True:
        for j, column in revised.items():
            coder.columns[j] = column
        settled = dask.delayed(coder, traverse=False)
        parts = [profile_of(part, settled, i) for i, part in enumerate(partitions)]
        lengths = [part.profile.rows for part in parts]
        while len(parts) > 1:
            groups = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
            parts = [dask.delayed(merge_all)(group) for group in groups]
        found, lengths = dask.compute(parts[0], lengths)
        if not (revised := found.revised):
            return coder, found.profile, lengths


def _coded_parts(columns: list[Any], coder: Coder) -> Iterator[np.ndarray]:
    step = max(_PART_CELLS // len(columns), 1024)
    for start in range(0, max(len(columns[0]), 1), step):
        yield coder.code([column[start : start + step] for column in columns])

"""Opens a table's files, and matches their columns with the first file's or with a model's."""

import logging
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from daskelm.data.tables import names
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.dialect import NoRows
from daskelm.data.tables.formats import TableFile, open_file
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.parts import Part
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError, format_count, format_values
from daskelm.storage import remote

log = logging.getLogger("daskelm")


class OpenPart:
    """A file's own columns, followed by those of its partition."""

    def __init__(self, file: TableFile, part: Part, asked_for: Collection[str]) -> None:
        self.reader, self.path, self.named = file, file.path, file.named
        self._partition = {
            key: value
            for key, value in part.partition.items()
            if key not in file.names and (key not in part.outer or key in asked_for)
        }
        self.partition_names = list(self._partition)
        self.names = [*file.names, *self.partition_names]

    def place_of(self, column: ColumnName) -> int:
        """Return a picked column's position. A negative number counts from the file's own end."""
        from_the_end = str(column).startswith("-") and column not in self.partition_names
        return names.find(column, self.reader.names if from_the_end else self.names, self.path.name)

    def held_bytes(self, places: Sequence[int]) -> int:
        return self.reader.held_bytes(self._in_file(places))

    def columns(self, places: Sequence[int], batching: Batching) -> Iterator[list[Any]]:
        """Yield the columns at these positions, a batch of rows at a time. No other is read.

        The first batch comes on its own, so that the rest can be read in the light of it.
        """
        in_file = self._in_file(range(len(self.names)) if batching.as_in_first_release else places)
        batches = self.reader.batches(in_file, batching)
        for group in (islice(batches, 1), batches):
            for batch in batching.regrouped(group):
                found = dict(zip(in_file, batch.columns, strict=True))
                first = pa.array(np.zeros(len(batch), np.int8))
                for place, value in enumerate(self._partition.values(), len(self.reader.names)):
                    found[place] = value.take(first)
                yield [found[place] for place in places]

    def _in_file(self, places: Sequence[int]) -> list[int]:
        """Some column must be read, to count the rows."""
        return sorted({place for place in places if place < len(self.reader.names)}) or [0]


def open_parts(
    parts: list[Part], options: ReadOptions, known: list[str], trained: Schema | None, folder: Path
) -> Iterator[OpenPart]:
    """Open each file in turn. Empty ones are passed over, unless there is no other.

    `known` are names that a header may have. A remote file is copied into `folder` for its turn.
    """
    header, empty = None, None
    for part in parts:
        path = local_copy(part.path, folder)
        try:
            file = open_file(path, options, header or known, trained)
        except NoRows as error:
            empty = empty or error
            continue
        header = header or file.names
        yield OpenPart(file, part, known)
        if path != part.path:
            path.unlink()
    if header is None and empty:
        raise empty


def local_copy(path: Path, folder: Path) -> Path:
    if not remote.is_remote(path):
        return path
    return remote.download(path, Path(tempfile.mkdtemp(dir=folder), path.name))


@dataclass(frozen=True)
class Matched:
    """A file, with the name by which each of its columns is known."""

    file: OpenPart
    header: list[str]

    @classmethod
    def of(cls, file: OpenPart, schema: Schema | None) -> Self:
        """By the file's own names or, if it or the schema has none, by position.

        A partition's column always has a name, and takes no position.
        """
        if schema is None or (file.named and schema.named):
            return cls(file, file.names)
        for header in (list(schema.header), schema.table_columns, [c.name for c in schema.columns]):
            own = [name for name in header if name not in file.partition_names]
            if len(own) == len(file.reader.names):
                if schema.named or file.named:
                    log.info("The columns of %s are matched by position.", file.path.name)
                return cls(file, own + file.partition_names)
        expected = len(set(schema.table_columns).difference(file.partition_names))
        with_target = ", or one more with the target," * bool(schema.target)
        raise InputError(
            f"{file.path.name} has {format_count(len(file.reader.names), 'column')} where "
            f"{expected:,}{with_target} are expected. Without names on both "
            "sides, columns are matched by position."
        )

    def name_of(self, column: ColumnName) -> str:
        """The known name of a column that the user has picked from this file."""
        by_number = str(column).lstrip("-").isdigit()
        if self.file.named or by_number:
            return self.header[self.file.place_of(column)]
        return self.header[names.find(column, self.header, self.file.path.name)]

    def target(self, column: ColumnName | None, schema: Schema | None) -> str:
        if column is not None:
            return self.name_of(column)
        if schema and schema.target:
            return self.header[self.places([schema.target])[0]]
        numbers = f"a number from 0 to {len(self.header) - 1}"
        choices = format_values(self.file.names, 20) if self.file.named else numbers
        raise InputError(f"Name the column to predict with target=: {choices}.")

    def places(self, wanted: list[str]) -> list[int]:
        found = names.match(wanted, self.header)
        if absent := [name for name, place in zip(wanted, found, strict=True) if place is None]:
            raise InputError(
                f"{self.file.path.name} lacks the column{'s' * (len(absent) > 1)} "
                f"{format_values(absent)}. It has {format_values(self.header, 20)}."
            )
        return [place for place in found if place is not None]


def with_target(schema: Schema, file: OpenPart, target: ColumnName) -> Schema:
    """A schema that has no target column, with one where this file has it."""
    if schema.target or (schema.named and file.named):
        return schema
    header = list(schema.header)
    header.insert(file.place_of(target), name := f"target {target}")
    return replace(schema, header=tuple(header), target=name)

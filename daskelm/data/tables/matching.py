"""Matches a file's columns with those of the first file, or of the table that a model knows."""

import logging
from dataclasses import dataclass, replace
from typing import Self

from daskelm.data.tables import names
from daskelm.data.tables.formats import TableFile
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError, counted, listed

log = logging.getLogger("daskelm")


@dataclass(frozen=True)
class Matched:
    """A file, with the name by which each of its columns is known."""

    file: TableFile
    header: list[str]

    @classmethod
    def of(cls, file: TableFile, schema: Schema | None) -> Self:
        """By the file's own names or, if it or the schema has none, by position."""
        if schema is None or (file.named and schema.named):
            return cls(file, file.names)
        for header in (list(schema.header), schema.table_columns, [c.name for c in schema.columns]):
            if len(header) == len(file.names):
                if schema.named or file.named:
                    log.info("The columns of %s are matched by position.", file.path.name)
                return cls(file, header)
        with_target = ", or one more with the target," * bool(schema.target)
        raise InputError(
            f"{file.path.name} has {counted(len(file.names), 'column')} where "
            f"{len(schema.table_columns):,}{with_target} are expected. Without names on both "
            "sides, columns are matched by position."
        )

    def name_of(self, column: ColumnName) -> str:
        """The known name of a column that the user has picked from this file."""
        by_number = str(column).lstrip("-").isdigit()
        among = self.file.names if self.file.named or by_number else self.header
        return self.header[names.find(column, among, self.file.path.name)]

    def target(self, column: ColumnName | None, schema: Schema | None) -> str:
        if column is not None:
            return self.name_of(column)
        if schema and schema.target:
            return self.header[self.places([schema.target])[0]]
        numbers = f"a number from 0 to {len(self.header) - 1}"
        choices = listed(self.file.names, 20) if self.file.named else numbers
        raise InputError(f"Name the column to predict with target=: {choices}.")

    def places(self, wanted: list[str]) -> list[int]:
        found = names.match(wanted, self.header)
        if absent := [name for name, place in zip(wanted, found, strict=True) if place is None]:
            raise InputError(
                f"{self.file.path.name} lacks the column{'s' * (len(absent) > 1)} "
                f"{listed(absent)}. It has {listed(self.header, 20)}."
            )
        return [place for place in found if place is not None]


def with_target(schema: Schema, file: TableFile, target: ColumnName) -> Schema:
    """A schema that has no target column, with one where this file has it."""
    if schema.target or (schema.named and file.named):
        return schema
    header = list(schema.header)
    header.insert(names.find(target, file.names, file.path.name), name := f"target {target}")
    return replace(schema, header=tuple(header), target=name)

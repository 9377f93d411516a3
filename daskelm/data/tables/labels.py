"""Targets that are in a file of their own, handed out in step with the rows."""

from typing import Any

import pyarrow as pa

from daskelm.data.tables import names
from daskelm.data.tables.formats import open_file
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.errors import InputError
from daskelm.storage.files import PathLike, existing


class LabelFile:
    def __init__(self, path: PathLike, target: ColumnName | None, encoding: str | None) -> None:
        path = existing(path)
        self._file = open_file(path, ReadOptions(encoding=encoding))
        if len(self._file.names) > 1 and target is None:
            raise InputError(f"{path.name} has several columns. Name the labels' with target=.")
        column = names.find(target or 0, self._file.names, path.name)
        self._arrays = (batch.column(column) for batch in self._file.batches())
        self._rest, self._taken = next(self._arrays, pa.nulls(0)), 0

    def take(self, count: int) -> Any:
        while len(self._rest) < count and (more := next(self._arrays, None)) is not None:
            self._rest = pa.concat_arrays([self._rest, more])
        if len(self._rest) < count:
            total = self._taken + len(self._rest)
            raise InputError(
                f"{self._file.path.name} has {total:,} labels, but the table has more rows."
            )
        taken, self._rest, self._taken = self._rest[:count], self._rest[count:], self._taken + count
        return taken

    def finish(self) -> None:
        if extra := len(self._rest) + sum(map(len, self._arrays)):
            raise InputError(
                f"{self._file.path.name} has {self._taken + extra:,} labels, but the table has "
                f"{self._taken:,} rows."
            )

"""Targets that are in a file of their own, handed out in step with the rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import names
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.column_coder import as_text, decoded, kind_of_type
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.formats import open_file
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import ID_NAME
from daskelm.errors import InputError, warn


class LabelFile:
    """Labels are paired with rows by position. An id that both files have is checked on the way."""

    def __init__(self, path: Path, target: ColumnName | None, encoding: str | None) -> None:
        self._file = open_file(path, ReadOptions(encoding=encoding))
        if len(self._file.names) > 1 and target is None:
            raise InputError(f"{path.name} has several columns. Name the labels' with target=.")
        self._column = names.find(target or 0, self._file.names, path.name)
        self._batches: Iterator[Any] = self._file.batches(
            range(len(self._file.names)), Batching.current()
        )
        self._rest, self._taken, self._warned = next(self._batches, None), 0, False
        self.is_typed = not isinstance(self._file, DelimitedFile)
        self.shared: list[str] = []  # the column to check, if there is one

    def share_column_with(self, header: list[str]) -> None:
        """Choose the column to check among those that the table has too."""
        others = [name for i, name in enumerate(self._file.names) if i != self._column]
        pairs = zip(others, names.match(others, header), strict=True)
        both = [name for name, place in pairs if place is not None and self._file.named]
        self.shared = sorted(both, key=lambda name: not ID_NAME.fullmatch(name))[:1]

    def take(self, count: int, ids: list[Any]) -> Any:
        """Return the next labels. `ids` are the table's cells of the shared column."""
        while self._waiting < count and (more := next(self._batches, None)) is not None:
            self._rest = pa.concat_batches([self._rest, more])
        if self._rest is None or self._waiting < count:
            raise InputError(
                f"{self._file.path.name} has {self._taken + self._waiting:,} labels, but the table "
                "has more rows."
            )
        taken, self._rest = self._rest[:count], self._rest[count:]
        if self.shared and not self._warned:
            self._compare(ids[0], taken.column(self._file.names.index(self.shared[0])))
        self._taken += count
        return taken.column(self._column)

    def finish(self) -> None:
        if extra := self._waiting + sum(map(len, self._batches)):
            raise InputError(
                f"{self._file.path.name} has {self._taken + extra:,} labels, but the table has "
                f"{self._taken:,} rows."
            )

    @property
    def _waiting(self) -> int:
        return 0 if self._rest is None else len(self._rest)

    def _compare(self, *columns: Any) -> None:
        arrays = [decoded(column) for column in columns]
        if any(kind_of_type(a.type) == "other" or pa.types.is_binary(a.type) for a in arrays):
            return
        theirs, ours = map(as_text, arrays)
        if (row := pc.index(pc.not_equal(theirs, ours), True).as_py()) >= 0:
            self._warned = True
            warn(
                f"The labels are paired with the rows by position, but in row "
                f"{self._taken + row + 1:,} the table has the {self.shared[0]!r} "
                f"{theirs[row].as_py()!r} and {self._file.path.name} has {ours[row].as_py()!r}. "
                "Put both files in one order, or join them."
            )

"""Targets that are in a file of their own, handed out in step with the rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import names
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.column_coder import as_text, decode, kind_of_type
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.formats import open_file
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import ID_NAME
from daskelm.errors import InputError, warn


class LabelFile:
    """A file of labels, which are paired with the table's rows by position.

    An id that both files have is checked on the way.
    """

    def __init__(self, path: Path, targets: Sequence[ColumnName], encoding: str | None) -> None:
        self._file = open_file(path, ReadOptions(encoding=encoding))
        if len(self._file.names) > 1 and not targets:
            raise InputError(f"{path.name} has several columns. Name the labels' with target=.")
        picked = names.split_lists(targets, self._file.names) or [0]
        self._columns = [names.find(column, self._file.names, path.name) for column in picked]
        self._batches: Iterator[Any] = self._file.batches(
            range(len(self._file.names)), Batching.current()
        )
        self._pending = next(self._batches, None)  # the rows that are read, and not yet taken
        self._n_taken = 0
        self._has_warned = False
        self.is_typed = not isinstance(self._file, DelimitedFile)
        self.shared: list[str] = []  # the column to check, if there is one

    @property
    def target_names(self) -> list[str]:
        """The names of the columns that are targets."""
        return [self._file.names[i] for i in self._columns]

    def share_column_with(self, header: list[str]) -> None:
        """Choose the column to check among those that the table has too."""
        others = [name for i, name in enumerate(self._file.names) if i not in self._columns]
        pairs = zip(others, names.match(others, header), strict=True)
        both = [name for name, position in pairs if position is not None and self._file.named]
        self.shared = sorted(both, key=lambda name: not ID_NAME.fullmatch(name))[:1]

    def take(self, count: int, ids: list[Any]) -> list[Any]:
        """Return each target's next labels. `ids` are the table's cells of the shared column."""
        while self._n_pending < count:
            batch = next(self._batches, None)
            if batch is None:
                break
            self._pending = pa.concat_batches([self._pending, batch])
        if self._pending is None or self._n_pending < count:
            raise InputError(
                f"{self._file.path.name} has {self._n_taken + self._n_pending:,} labels, but the "
                "table has more rows."
            )
        taken, self._pending = self._pending[:count], self._pending[count:]
        if self.shared and not self._has_warned:
            self._compare_ids(ids[0], taken.column(self._file.names.index(self.shared[0])))
        self._n_taken += count
        return [taken.column(i) for i in self._columns]

    def finish(self) -> None:
        """Refuse labels that are left over after the table's last row."""
        if extra := self._n_pending + sum(map(len, self._batches)):
            raise InputError(
                f"{self._file.path.name} has {self._n_taken + extra:,} labels, but the table has "
                f"{self._n_taken:,} rows."
            )

    @property
    def _n_pending(self) -> int:
        return 0 if self._pending is None else len(self._pending)

    def _compare_ids(self, *columns: Any) -> None:
        """Warn of the first row in which the table's id differs from this file's."""
        arrays = [decode(column) for column in columns]
        if any(kind_of_type(a.type) == "other" or pa.types.is_binary(a.type) for a in arrays):
            return
        table_ids, label_ids = map(as_text, arrays)
        row = pc.index(pc.not_equal(table_ids, label_ids), True).as_py()
        if row >= 0:
            self._has_warned = True
            warn(
                f"The labels are paired with the rows by position, but in row "
                f"{self._n_taken + row + 1:,} the table has the {self.shared[0]!r} "
                f"{table_ids[row].as_py()!r} and {self._file.path.name} has "
                f"{label_ids[row].as_py()!r}. Put both files in one order, or join them."
            )

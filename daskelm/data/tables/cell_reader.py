"""A table's cells, for what no schema can turn into numbers."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from daskelm.data.tables.batches import Batching
from daskelm.data.tables.names import ColumnName, as_list
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.part_reader import Matched, open_parts
from daskelm.data.tables.parts import Part, Paths, table_parts, unchanged
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError


def read_table(
    source: Paths, columns: ColumnName | Iterable[ColumnName] | None = None, **options: Any
) -> Iterator[Any]:
    """Stream tables as `pyarrow.RecordBatch`es, with their layout detected as by `import_table`.

    It is for columns that need work of your own, such as texts to embed. No cell is converted: a
    text table's are all strings, and a Parquet file's have its types.

    Parameters
    ----------
    source : path, or list of paths
    columns : column, or list of columns, optional
        By name or by number, in the order wanted. The default is all of them.
    **options
        format, encoding, separator, header, quoting, skip_rows and skip_footer, as for
        `import_table`.
    """
    if unused := options.keys() & {"decimal", "date_order", "missing_values", "types", "labels"}:
        raise InputError(f"read_table converts no cells, so it does not take {min(unused)}=.")
    return _batches(table_parts(source), as_list(columns), ReadOptions.only(options))


def _batches(parts: list[Part], columns: list[ColumnName], options: ReadOptions) -> Iterator[Any]:
    like: Schema | None = None
    with unchanged([part.path for part in parts]), TemporaryDirectory(prefix="daskelm-") as folder:
        for file in open_parts(parts, options, [str(c) for c in columns], None, Path(folder)):
            found = Matched.of(file, like)
            if like is None:
                like = Schema((), tuple(found.header), file.named)
                wanted = list(map(found.name_of, columns)) or found.header
            for arrays in file.columns(found.places(wanted), Batching()):
                yield pa.record_batch(arrays, names=wanted)

"""A table's cells, for what no schema can turn into numbers."""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from daskelm.data.tables.formats import Paths, open_file, table_files
from daskelm.data.tables.matching import Matched
from daskelm.data.tables.names import ColumnName, as_list
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.table import local_copy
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
    return _batches(table_files(source), as_list(columns), ReadOptions.only(options))


def _batches(paths: list[Any], columns: list[ColumnName], options: ReadOptions) -> Iterator[Any]:
    like: Schema | None = None
    for path in paths:
        with TemporaryDirectory(prefix="daskelm-") as folder:
            known = like.header if like else [str(column) for column in columns]
            found = Matched.of(open_file(local_copy(path, folder), options, known), like)
            if like is None:
                like = Schema((), tuple(found.header), found.file.named)
                wanted = list(map(found.name_of, columns)) or found.header
            places = found.places(wanted)
            for batch in found.file.batches():
                yield pa.record_batch([batch.column(i) for i in places], names=wanted)

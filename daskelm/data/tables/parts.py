"""The files that make up a table: folders, patterns and hive partitions."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa

from daskelm.data.tables import booleans, cells
from daskelm.errors import DamagedFileError, InputError
from daskelm.storage import remote
from daskelm.storage.files import PathLike, exists, is_folder, is_path, locate, require_existing

Paths = PathLike | Iterable[PathLike]

# A table in one of these formats keeps its deleted rows on disk, and a log says which are live.
_LOGGED_FORMATS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "an Apache Hudi",
    "metadata/*.metadata.json": "an Apache Iceberg",
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@dataclass(frozen=True)
class Part:
    """One file of a table, with the columns that the names of its folders give it.

    Each such column is an Arrow array of one value. Those in `outer` are from folders above the
    ones that the user named, so they are columns only to a job that asks for them.
    """

    path: Path
    partition: dict[str, Any] = field(default_factory=dict)
    outer: frozenset[str] = frozenset()


def list_parts(sources: Paths) -> list[Part]:
    """Return the files that paths, folders and patterns such as "part-*.csv" stand for.

    As in `pyarrow.dataset`, a folder is read with all that it holds, but for names that begin with
    a dot or an underscore, and a folder named key=value gives its files that column.
    """
    if hasattr(sources, "shape"):
        raise InputError(
            f"This takes paths, not a {type(sources).__name__}. Give arrays and data frames to an "
            "estimator, such as ELMRegressorCV."
        )
    roots = []
    files = []
    for source in [sources] if is_path(sources) else sources:  # type: ignore[union-attr]
        root, source_files = _list_source(source)  # type: ignore[arg-type]
        roots.append(root)
        files += source_files
    if not files:
        raise InputError("No file was given to read.")
    depth = _common_depth(roots)
    columns = _partition_columns([file.parts[:-1] for file in files])
    inner = {part.partition("=")[0] for file in files for part in file.parts[depth:-1]}
    outer = frozenset(key for key in columns if key not in inner)
    return [
        Part(file, {key: values[i : i + 1] for key, values in columns.items()}, outer)
        for i, file in enumerate(files)
    ]


@contextmanager
def require_unchanged(paths: Sequence[Path]) -> Iterator[None]:
    """Refuse local files that change within the block, since a cut text file looks whole."""
    before = list(map(_size_and_mtime, paths))

    def check() -> None:
        for path, state in zip(paths, before, strict=True):
            if _size_and_mtime(path) != state:
                raise DamagedFileError(
                    f"{path} was changed or removed while it was being read. Run the job again "
                    "once the file is complete."
                )

    try:
        yield
    except (ValueError, OSError):
        check()  # A file that changed is the likelier cause.
        raise
    check()


def _common_depth(folders: list[Path]) -> int:
    """Return how many leading components all the paths share."""
    levels = zip(*(folder.parts for folder in folders), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _size_and_mtime(path: Path) -> tuple[int, int] | None:
    if remote.is_remote(path) or not path.exists():
        return None
    return path.stat().st_size, path.stat().st_mtime_ns


def _list_source(source: PathLike) -> tuple[Path, list[Path]]:
    """Return the folder that a source starts from, and its files in order."""
    path = locate(source)
    matches = _expand_pattern(path)
    if not matches:
        require_existing(source)
        path = _make_absolute(path)
        if not is_folder(path):
            if not (remote.is_remote(path) or path.is_file()):
                raise InputError(f"{source} is a pipe or a device. Save the table to a file first.")
            return path.parent, [path]
    root = path
    while matches and glob.has_magic(str(root)):
        root = root.parent
    root = _make_absolute(root)
    files = {file for match in matches or [path] for file in _list_files(_make_absolute(match))}
    names_hidden = bool(matches) and path.name.startswith((".", "_"))
    visible = [file for file in files if names_hidden or not _is_hidden(file, root)]
    _refuse_logged_table(root, visible)
    if not visible:
        raise InputError(f"{source} is neither a zarr store nor a folder of tables.")
    return root, sorted(visible, key=_natural_sort_key)


def _make_absolute(path: Path) -> Path:
    """Return the absolute path. Links are not followed: a link's folder may name its partition."""
    return path if remote.is_remote(path) else Path(os.path.abspath(path))  # noqa: PTH100


def _expand_pattern(pattern: Any) -> list[Any]:
    """Return the paths that match a glob pattern, or none if it is not a pattern.

    An HTTP address, and a path that exists as it is written, are not patterns.
    """
    if remote.is_http(pattern) or not glob.has_magic(str(pattern)) or exists(pattern):
        return []
    if not remote.is_remote(pattern):
        return [Path(name) for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207
    root = next(folder for folder in pattern.parents if not glob.has_magic(str(folder)))
    rest = "/".join(pattern.parts[len(root.parts) :])
    return remote.with_retries(root, lambda: list(root.glob(rest)))


def _list_files(path: Any) -> list[Path]:
    """Return the files at or under a path."""
    if not remote.is_remote(path) and not path.is_dir():
        return [path]
    prefix = path.path if remote.is_remote(path) else path.as_posix()
    names = [name for name, *_ in remote.list_files(path) if not name.endswith("/")]
    return [
        path / name.removeprefix(prefix).strip("/") if name != prefix else path for name in names
    ]


def _is_hidden(file: Path, root: Path) -> bool:
    """Return whether to pass over a file. Excel keeps ~$name.xlsx beside an open workbook."""
    return any(part.startswith((".", "_", "~$")) for part in file.parts[len(root.parts) :])


def _refuse_logged_table(root: Path, files: list[Path]) -> None:
    """Refuse a Delta Lake, Hudi or Iceberg table.

    Its log is looked for in each folder that holds files, or partitions with files.
    """
    tables = {root}
    for folder in {file.parent for file in files}:
        partitions = list(takewhile(lambda p: "=" in p.name, [folder, *folder.parents]))
        tables.add(partitions[-1].parent if partitions else folder)
    # Iceberg keeps its files in a folder called "data", beside the log.
    tables |= {table.parent for table in tables if table.name == "data"}
    for table in tables:
        for log, name in _LOGGED_FORMATS.items():
            if _expand_pattern(table / log) or exists(table / log):
                raise InputError(
                    f"{table} is {name} table, whose files include deleted and overwritten rows. "
                    "Export it as plain Parquet, or give the list of its live files."
                )


def _partition_columns(folders: list[tuple[str, ...]]) -> dict[str, Any]:
    """Return each hive key's value for every file, with the type that all its values share."""
    keys = [part.partition("=")[0] for parts in folders for part in parts if "=" in part[1:]]
    if not keys:
        return {}
    import pyarrow.dataset as ds

    schema = pa.schema((key, pa.string()) for key in dict.fromkeys(keys))
    hive = ds.HivePartitioning(schema)
    try:
        rows = [ds.get_partition_keys(hive.parse("/".join([*parts, ""]))) for parts in folders]
    except pa.ArrowException as error:
        raise InputError(f"The folders' names cannot be read as partitions: {error}") from error
    table = pa.Table.from_pylist(rows, schema)
    return {key: _infer_type(table[key].combine_chunks()) for key in schema.names}


def _infer_type(values: Any) -> Any:
    """Return a hive key's values as integers, booleans or a category, if that is what they are.

    Other numbers, dates and times stay text, to be parsed as a file's cells are.
    """
    names = values.drop_null().unique()
    if all(map(_INTEGER.fullmatch, names.to_pylist())):
        with suppress(pa.ArrowInvalid):  # They may be beyond 64 bits.
            return values.cast(pa.int64())
    if booleans.are_true_or_false(names.to_pylist()):
        return values.cast(pa.bool_())
    kinds = set(map(cells.kind_of_cell, names.to_pylist()))
    if len(kinds) > 1 or kinds == {"category"} or cells.are_padded_codes(names):
        return values.dictionary_encode()
    return values


def _natural_sort_key(path: PathLike) -> list[Any]:
    """Return a key that sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]

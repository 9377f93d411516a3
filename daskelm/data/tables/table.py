"""Table files as a dataset."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from daskelm.data.dataset import Dataset
from daskelm.data.raw import RawFile
from daskelm.data.tables import svmlight
from daskelm.data.tables.coding import Coder, ColumnCoder
from daskelm.data.tables.expanding import TableGroups, TableInputs, TableTarget
from daskelm.data.tables.formats import format_of, open_file
from daskelm.data.tables.labels import LabelFile
from daskelm.data.tables.matching import Matched, with_target
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import learn_columns, report_cells
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.spool import Carried, spool
from daskelm.errors import InputError, counted
from daskelm.storage import remote
from daskelm.storage.files import existing

log = logging.getLogger("daskelm")


@dataclass(frozen=True)
class Request:
    """What is wanted of a table. With a schema its columns are matched; without, it is learned."""

    options: ReadOptions = field(default_factory=ReadOptions)
    schema: Schema | None = None
    labelled: bool = True
    target: ColumnName | None = None
    target_kind: str | None = None
    drop: Sequence[ColumnName] = ()
    keep: Sequence[ColumnName] = ()
    missing: str = "impute"
    groups: ColumnName | None = None  # carried in place of `keep`, and no input


@dataclass(frozen=True)
class Table:
    dataset: Dataset
    carried: Carried | None = None


@contextmanager
def open_table(paths: list[Path], request: Request, near: Path | None = None) -> Iterator[Table]:
    """Read the files into scratch space, in the folder `near` if given, for a `with` block."""
    near = None if near is None or remote.is_remote(near) else near
    with tempfile.TemporaryDirectory(prefix="daskelm-", suffix=".partial", dir=near) as folder:
        paths = [local_copy(path, folder) for path in paths]
        if labels := request.options.labels:
            options = replace(request.options, labels=local_copy(existing(labels), folder))
            request = replace(request, options=options)
        sparse = format_of(paths[0], request.options) == "svmlight"
        table = (_read_svmlight if sparse else _read)(paths, request, Path(folder))
        pa.default_memory_pool().release_unused()
        yield table


def local_copy(path: Path, folder: str) -> Path:
    if not remote.is_remote(path):
        return path
    return remote.download(path, Path(tempfile.mkdtemp(dir=folder), path.name))


def _read_svmlight(paths: list[Path], request: Request, folder: Path) -> Table:
    if request.drop or request.keep or request.options.labels or request.groups is not None:
        raise InputError("An svmlight file has no columns to drop or keep, and its own labels.")
    if request.schema and request.schema.named:
        raise InputError("The model was trained on named columns, which an svmlight file lacks.")
    return Table(
        svmlight.read(paths, folder, len(request.schema.inputs) if request.schema else None)
    )


def _read(paths: list[Path], request: Request, folder: Path) -> Table:
    options, schema = request.options, request.schema
    labels = None
    if request.labelled and options.labels:
        labels = LabelFile(options.labels, request.target, options.encoding)
    in_table = request.labelled and not labels

    keep, drop = request.keep, request.drop
    if request.groups is not None:
        keep, drop = [request.groups], [*drop, request.groups]
    picked = [str(c) for c in (request.target, *drop, *keep) if c is not None]
    file = open_file(paths[0], options, [*picked, *(schema.header if schema else ())])
    if schema and in_table and request.target is not None:
        schema = with_target(schema, file, request.target)
    first = Matched.of(file, schema)
    target = first.target(request.target, schema) if in_table else None
    types = {first.name_of(column): kind for column, kind in options.types.items()}
    inputs = _input_coders(first, schema, {target, *map(first.name_of, drop)}, types)
    outcome = ColumnCoder(target or "labels", request.target_kind or types.get(target or ""))
    coder = Coder([*inputs, outcome] if request.labelled else inputs, options, schema)

    wanted = [column.name for column in coder.columns[: len(inputs) + in_table]]
    kept = list(dict.fromkeys(map(first.name_of, keep)))
    titles = [
        file.names[place] if file.named else first.header[place] for place in first.places(kept)
    ]
    carried = Carried(folder / "carried", titles) if kept else None
    like = schema or Schema((), tuple(first.header), file.named)
    others = (Matched.of(open_file(path, options, first.header), like) for path in paths[1:])
    profile = spool(
        ((m.file, m.places(wanted), m.places(kept)) for m in chain([first], others)),
        coder,
        folder / "rows",
        total_bytes=sum(path.stat().st_size for path in paths),
        has_target=request.labelled,
        labels=labels.take if labels else None,
        carried=carried,
    )
    if labels:
        labels.finish()

    if schema:
        used = dict(enumerate(schema.columns))
    else:
        used = learn_columns(profile, inputs, request.missing, types)
        layout = tuple(used.values()), tuple(first.header), file.named
        schema = Schema(*layout, target, request.missing, *coder.conventions)
        log.info("  %s, %s", counted(profile.rows, "row"), counted(len(schema.inputs), "input"))
    report_cells(profile, inputs, used, schema)

    coded = RawFile(folder / "rows", (profile.rows, len(coder.columns)), np.dtype(float))
    X = TableInputs(coded, schema, used, inputs).to_dask()
    y = TableTarget(coded, outcome, profile).to_dask() if request.labelled else None
    if carried and request.groups is not None:
        return Table(Dataset(paths[0], X, y, None, TableGroups(carried).to_dask()))
    return Table(Dataset(paths[0], X, y, None), carried)


def _input_coders(
    first: Matched, schema: Schema | None, left_out: set[str | None], types: dict[str, str]
) -> list[ColumnCoder]:
    if schema:
        return [ColumnCoder.of(column) for column in schema.columns]
    if not (names := [name for name in first.header if name not in left_out]):
        raise InputError(
            f"{first.file.path.name} has no column but the target and those dropped. If it should "
            "have, set separator=."
        )
    return [ColumnCoder(name, types.get(name)) for name in names]

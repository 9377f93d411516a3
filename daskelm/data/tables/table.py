"""Table files as a dataset."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.data.dataset import Dataset
from daskelm.data.raw import RawFile
from daskelm.data.tables import names, svmlight
from daskelm.data.tables.coding import Coder, ColumnCoder
from daskelm.data.tables.formats import TableFile, format_of, open_file
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.profile import Profile, learn_columns, report_cells
from daskelm.data.tables.schema import Column, Schema
from daskelm.data.tables.spool import Carried, spool
from daskelm.engine.sources import Stored
from daskelm.errors import InputError, counted, listed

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


@dataclass(frozen=True)
class Table:
    dataset: Dataset
    carried: Carried | None = None


@contextmanager
def open_table(paths: list[Path], request: Request, near: Path | None = None) -> Iterator[Table]:
    """Read the files into scratch space, in the folder `near` if given, for a `with` block."""
    with tempfile.TemporaryDirectory(prefix="daskelm-", suffix=".partial", dir=near) as folder:
        if format_of(paths[0], request.options) != "svmlight":
            table = _read(paths, request, Path(folder))
        elif request.drop or request.keep or request.options.labels:
            raise InputError("An svmlight file has no columns to drop or keep, and its own labels.")
        else:
            width = len(request.schema.inputs) if request.schema else None
            table = Table(svmlight.read(paths, Path(folder), width))
        pa.default_memory_pool().release_unused()
        yield table


def _read(paths: list[Path], request: Request, folder: Path) -> Table:
    options, schema = request.options, request.schema
    known = [
        str(name) for name in (request.target, *request.drop, *request.keep) if name is not None
    ]
    first = open_file(paths[0], options, [*known, *(schema.header if schema else ())])
    if schema and request.labelled and request.target is not None and not options.labels:
        schema = _with_target(schema, first, request.target)
    header = _names_in(first, schema)
    target = _target(first, header, replace(request, schema=schema))
    types = {
        header[names.find(c, header, paths[0].name)]: kind for c, kind in options.types.items()
    }
    if schema:
        coders = [ColumnCoder.of(column) for column in schema.columns]
    else:
        out = {header[names.find(column, header, paths[0].name)] for column in request.drop} | {
            target
        }
        coders = [ColumnCoder(name, types.get(name)) for name in header if name not in out]
    if not (n_inputs := len(coders)):
        raise InputError(f"{paths[0].name} has no column but the target. Is its separator= right?")
    labels = _Labels(options, request) if options.labels and request.labelled else None
    if target is not None or labels:
        coders.append(
            ColumnCoder(target or "labels", request.target_kind or types.get(target or ""))
        )
    kept = [
        header[names.find(column, first.names if first.named else header, paths[0].name)]
        for column in request.keep
    ]
    carried = Carried(folder / "carried", kept) if kept else None
    wanted = [coder.name for coder in coders[: n_inputs + (target is not None)]]

    def located() -> Iterator[tuple[TableFile, list[int], list[int]]]:
        like_first = schema or Schema((), tuple(header), first.named)
        for file in chain([first], (open_file(path, options, header) for path in paths[1:])):
            present = header if file is first else _names_in(file, like_first)
            yield file, _locate(wanted, present, file), _locate(kept, present, file)

    coder, scratch = Coder(coders, options, schema), folder / "rows"
    profile = spool(
        located(),
        coder,
        scratch,
        total_bytes=sum(path.stat().st_size for path in paths),
        has_target=len(coders) > n_inputs,
        labels=labels.take if labels else None,
        carried=carried,
    )
    if labels:
        labels.finish()
    if schema:
        used = dict(enumerate(schema.columns))
    else:
        used = learn_columns(profile, coders[:n_inputs], request.missing, types)
        decimal, order = (next(iter(coder.styles(kind)), None) for kind in ("number", "date"))
        columns = tuple(used.values())
        schema = Schema(
            columns, tuple(header), first.named, target, request.missing, decimal, order
        )
        log.info("  %s, %s", counted(profile.rows, "row"), counted(len(schema.inputs), "input"))
    report_cells(profile, coders, used, schema)

    coded = RawFile(scratch, (profile.rows, len(coders)), np.dtype(float))
    X = _Inputs(coded, schema, used, coders).to_dask()
    y = _Target(coded, coders[-1], profile).to_dask() if len(coders) > n_inputs else None
    return Table(Dataset(paths[0], X, y, None), carried)


def _names_in(file: TableFile, schema: Schema | None) -> list[str]:
    """The file's column names or, if it or the training table has none, those by position."""
    if schema is None or (file.named and schema.named):
        return file.names
    for header in (list(schema.header), schema.table_columns, [c.name for c in schema.columns]):
        if len(header) == len(file.names):
            if schema.named:
                log.info(
                    "%s has no header, so its columns are taken in the order of training.",
                    file.path.name,
                )
            return header
    expected = f"{len(schema.table_columns):,}" + ", or one more with the target," * bool(
        schema.target
    )
    raise InputError(
        f"{file.path.name} has {counted(len(file.names), 'column')} where {expected} are expected. "
        "Without names on both sides, columns are matched by position."
    )


def _with_target(schema: Schema, file: TableFile, target: ColumnName) -> Schema:
    """For a model that was trained without a target column: where this file has one."""
    if schema.target or (schema.named and file.named):
        return schema
    place, header = names.find(target, file.names, file.path.name), list(schema.header)
    header.insert(place, name := file.names[place] if file.named else "target")
    return replace(schema, header=tuple(header), target=name)


def _target(file: TableFile, header: list[str], request: Request) -> str | None:
    if not request.labelled or request.options.labels:
        return None
    column = request.target
    if column is not None and header is not file.names:  # the user means the file's own column
        return header[
            names.find(
                column,
                file.names if file.named or str(column).lstrip("-").isdigit() else header,
                file.path.name,
            )
        ]
    if column is None and request.schema:
        column = request.schema.target
        if column is not None and names.match([column], header) == [None]:
            raise InputError(f"{file.path.name} lacks the target column {column!r}.")
    if column is None:
        choices = listed(header, 20) if file.named else f"a number from 0 to {len(header) - 1}"
        raise InputError(f"Name the column to predict with target=: {choices}.")
    return header[names.find(column, header, file.path.name)]


def _locate(wanted: list[str], present: list[str], file: TableFile) -> list[int]:
    places = names.match(wanted, present)
    if absent := [name for name, place in zip(wanted, places, strict=True) if place is None]:
        raise InputError(
            f"{file.path.name} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}. It has "
            f"{listed(present, 20)}."
        )
    return [place for place in places if place is not None]


class _Labels:
    """Targets that are in a file of their own, handed out in step with the rows."""

    def __init__(self, options: ReadOptions, request: Request) -> None:
        path = Path(str(options.labels)).expanduser()
        self._file = open_file(path, ReadOptions(encoding=options.encoding))
        if len(self._file.names) > 1 and request.target is None:
            raise InputError(f"{path.name} has several columns. Name the labels' with target=.")
        column = names.find(request.target or 0, self._file.names, path.name)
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


class _Inputs(Stored):
    """Coded rows, expanded a tile at a time."""

    def __init__(
        self, coded: RawFile, schema: Schema, used: dict[int, Column], coders: list[ColumnCoder]
    ) -> None:
        super().__init__((coded.shape[0], len(schema.inputs)), np.dtype(float), 1)
        self.coded, self.schema, self.columns = coded, schema, list(used)
        # Levels were numbered as they were met, before it was known which would be kept.
        self.renumbering = {
            place: np.array([*map(ColumnCoder.of(column).code_of, coders[j].codes), np.nan])
            for place, (j, column) in enumerate(used.items())
            if coders[j].kind == "category" and not coders[j].fixed
        }

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.coded.read(start, stop).take(self.columns, axis=1)
        for j, final in self.renumbering.items():
            rows[:, j] = final[np.nan_to_num(rows[:, j], nan=-1).astype(np.intp)]
        return self.schema.expand(rows)


class _Target(Stored):
    def __init__(self, coded: RawFile, coder: ColumnCoder, profile: Profile) -> None:
        self.coded, self.labels = coded, None
        largest = max(abs(profile.stats.low[-1]), abs(profile.stats.high[-1]))
        if coder.kind == "category":
            self.labels = _as_given(list(coder.codes), coder.arrow_type)
            dtype = self.labels.dtype
        elif coder.kind == "number":
            dtype = np.dtype(float if profile.fractional[-1] or largest >= 2**53 else np.int64)
        else:
            raise InputError(
                f"The target {coder.name!r} holds {coder.kind}s. To take them as classes, make it "
                "a category with types=."
            )
        super().__init__(coded.shape[:1], dtype, 1)

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.concatenate([b[:, -1].copy() for b in self.coded.small_blocks(start, stop)])
        return (
            values.astype(self.dtype)
            if self.labels is None
            else self.labels[values.astype(np.intp)]
        )


def _as_given(levels: list[str], arrow_type: Any) -> np.ndarray:
    if pa.types.is_boolean(arrow_type) or pa.types.is_integer(arrow_type):
        return pa.array(levels).cast(arrow_type).to_numpy(zero_copy_only=False)
    return np.array(levels, dtype=object)

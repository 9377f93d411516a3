"""Table files as a dataset."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.carried import Carried
from daskelm.data.tables.column_coder import ColumnCoder
from daskelm.data.tables.formats import format_of
from daskelm.data.tables.labels import LabelFile
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.part_reader import Matched, OpenPart, local_copy, open_parts, with_target
from daskelm.data.tables.parts import Part, unchanged
from daskelm.data.tables.profile import Profile, learn_columns, report_cells
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.scratch import Selected, spool
from daskelm.data.tables.sources import TableGroups, TableInputs
from daskelm.data.tables.table_coder import Coder, KindChanged
from daskelm.data.tables.targets import target_coders, target_source
from daskelm.engine.reduce import merge_all
from daskelm.engine.sources import StoredSource
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.scaling import ColumnStats
from daskelm.storage import remote
from daskelm.storage.files import require_existing

log = logging.getLogger("daskelm")

_PROFILED_CELLS = 2**19  # at a time


@dataclass(frozen=True)
class Request:
    """What is wanted of a table. With a schema its columns are matched; without, it is learned."""

    options: ReadOptions = field(default_factory=ReadOptions)
    schema: Schema | None = None
    labelled: bool = True
    target: ColumnName | None = None
    task: str | None = None
    classes: np.ndarray | None = None  # of a model, whose labels the target is to have
    drop: Sequence[ColumnName] = ()
    keep: Sequence[ColumnName] = ()
    missing: str = "impute"
    groups: ColumnName | None = None  # carried in place of `keep`, and no input
    # From the number of rows and their groups to a source that is 0 for each row that is held out.
    # The schema learns nothing from those.
    training_rows: Callable[[int, Any], StoredSource] | None = None


@dataclass(frozen=True)
class Table:
    dataset: Dataset
    carried: Carried | None = None


@contextmanager
def open_table(parts: list[Part], request: Request, near: Path | None = None) -> Iterator[Table]:
    """Read the files into scratch space, in the folder `near` if given, for a `with` block."""
    near = None if near is None or remote.is_remote(near) else near
    with tempfile.TemporaryDirectory(".partial", "daskelm-", near, True) as name:
        folder = Path(name)
        parts = [replace(part, path=local_copy(part.path, folder)) for part in parts]
        paths = [part.path for part in parts]
        if labels := request.options.labels:
            paths.append(labels := local_copy(require_existing(labels), folder))
            request = replace(request, options=replace(request.options, labels=labels))
        with unchanged(paths):
            first = next((path for path in paths if path.stat().st_size), paths[0])
            if format_of(first, request.options) == "svmlight":
                table = _read_svmlight([part.path for part in parts], request, folder)
            else:
                table = _read_until_settled(parts, request, folder)
        pa.default_memory_pool().release_unused()
        yield table


def _read_svmlight(paths: list[Path], request: Request, folder: Path) -> Table:
    if request.drop or request.keep or request.options.labels or request.groups is not None:
        raise InputError("An svmlight file has no columns to drop or keep, and its own labels.")
    if request.schema and request.schema.named and not request.schema.names_only:
        raise InputError("The model was trained on named columns, which an svmlight file lacks.")
    return Table(
        svmlight.read(paths, folder, len(request.schema.inputs) if request.schema else None)
    )


def _read_until_settled(parts: list[Part], request: Request, folder: Path) -> Table:
    """Start again if a column turns out to be of another kind, so that no order of rows matters."""
    revised: dict[str, str] = {}
    while True:
        try:
            return _read(parts, request, revised, folder)
        except KindChanged as change:
            revised |= change.kinds
            (folder / "carried").unlink(missing_ok=True)


def _read(parts: list[Part], request: Request, revised: dict[str, str], folder: Path) -> Table:
    options, schema = request.options, request.schema
    labels = None
    if request.labelled and options.labels:
        labels = LabelFile(Path(options.labels), request.target, options.encoding)
    in_table = request.labelled and not labels

    keep, drop = request.keep, request.drop
    if request.groups is not None:
        keep, drop = [request.groups], [*drop, request.groups]
    picked = [str(c) for c in (request.target, *drop, *keep) if c is not None]
    files = open_parts(
        parts, options, [*picked, *(schema.header if schema else ())], schema, folder
    )
    file = next(files)
    if schema and in_table and request.target is not None:
        schema = with_target(schema, file, request.target)
    first = Matched.of(file, schema)
    target = first.target(request.target, schema) if in_table else None
    types = {first.name_of(column): kind for column, kind in options.types.items()}
    kinds = revised | types
    inputs = _input_coders(first, schema, {target, *map(first.name_of, drop)}, kinds)
    outcomes = []
    if request.labelled:
        name = target or "labels"
        outcomes = target_coders(name, kinds.get(name), request.task, request.classes)
    if labels:
        labels.share_column_with(first.header if file.named else [])
        outcomes = [replace(column, has_nulls=labels.is_typed) for column in outcomes]
    coder = Coder([*inputs, *outcomes], options, schema)

    wanted = [column.name for column in (coder.columns if in_table else inputs)]
    kept = list(dict.fromkeys(map(first.name_of, keep)))
    titles = [
        file.names[place] if file.named else first.header[place] for place in first.places(kept)
    ]
    carried = Carried(folder / "carried", titles) if kept else None
    checked = labels.shared if labels else []
    selected = (
        Selected(found.file, found.places(wanted), found.places(kept), found.places(checked))
        for found in chain([first], _matched(files, first, schema))
    )
    sizes = [part.path.stat().st_size for part in parts]
    profile = spool(selected, coder, folder / "rows", sizes=sizes, labels=labels, carried=carried)
    if labels:
        labels.finish()

    coded = RawFile(folder / "rows", (profile.rows, len(coder.columns)), np.dtype(float))
    y = spellings = groups = None
    if request.labelled:
        source, spellings = target_source(
            coded, coder.columns, profile, request.task, request.classes
        )
        y = source.to_dask()
    if carried and request.groups is not None:
        groups, carried = TableGroups(carried).to_dask(), None

    if schema:
        used, schema = dict(enumerate(schema.columns)), replace(schema, learned_here=False)
    else:
        learned = profile
        if request.training_rows:
            learned = _profile_of(coded, coder, request.training_rows(profile.rows, groups))
        elif (
            any(map(profile.empty_cells, range(len(inputs))))
            and not Batching.current().as_in_first_release
        ):
            # The batches vary with the free memory, and the fill values' last bits must not.
            blocks = coded.small_blocks(0, profile.rows)
            learned = replace(profile, stats=merge_all(map(ColumnStats.of, blocks)))
        used = learn_columns(learned, inputs, request.missing, types)
        layout = tuple(used.values()), tuple(first.header), file.named, target, request.missing
        schema = Schema(
            *layout, **coder.conventions, labels=spellings, learned_here=not request.training_rows
        )
        log.info(
            "  %s, %s", format_count(profile.rows, "row"), format_count(len(schema.inputs), "input")
        )
    report_cells(profile, inputs, used, schema)
    X = TableInputs(coded, schema, used, inputs).to_dask()
    return Table(Dataset(parts[0].path, X, y, None, groups), carried)


def _matched(files: Iterable[OpenPart], first: Matched, schema: Schema | None) -> Iterator[Matched]:
    """Match the later files. In training, a column that only they have gets a warning."""
    like = schema or Schema((), tuple(first.header), first.file.named)
    reported: set[str] = set()
    for file in files:
        found = Matched.of(file, like)
        taken = set(names.match(first.header, found.header))
        extra = {name for place, name in enumerate(found.header) if place not in taken} - reported
        if extra and not schema:
            reported |= extra
            warn(
                f"Columns left out: {format_values(sorted(extra))}, which {file.path.name} has but "
                f"{first.file.path.name} lacks."
            )
        yield found


def _profile_of(coded: RawFile, coder: Coder, chosen: StoredSource) -> Profile:
    """Return the profile of the rows for which `chosen` is not 0."""
    n_rows, step = coded.shape[0], max(_PROFILED_CELLS // coded.shape[1], 1)
    spans = ((start, min(start + step, n_rows)) for start in range(0, n_rows, step))
    return merge_all(
        Profile.of(coded.read(*span)[chosen.read(*span) > 0], coder.columns) for span in spans
    )


def _input_coders(
    first: Matched, schema: Schema | None, left_out: set[str | None], kinds: dict[str, str]
) -> list[ColumnCoder]:
    if schema:
        return [ColumnCoder.of(column) for column in schema.columns]
    if not (offered := [name for name in first.header if name not in left_out]):
        raise InputError(
            f"{first.file.path.name} has no column but the target and those dropped. If it should "
            "have, set separator=."
        )
    return [ColumnCoder(name, kinds.get(name)) for name in offered]

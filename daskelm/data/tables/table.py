"""Opens table files as a dataset: matches their columns, codes their rows, learns their schema."""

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
from daskelm.data.tables import names, svmlight
from daskelm.data.tables.batches import Batching
from daskelm.data.tables.coded import CodedFiles
from daskelm.data.tables.column_coder import ColumnCoder
from daskelm.data.tables.formats import detect_format
from daskelm.data.tables.labels import LabelFile
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.options import MAX_COLUMNS, ReadOptions
from daskelm.data.tables.part_reader import (
    MatchedPart,
    PartReader,
    ensure_local,
    open_parts,
    with_targets,
)
from daskelm.data.tables.parts import Part, require_unchanged
from daskelm.data.tables.passthrough import PassthroughColumns
from daskelm.data.tables.profile import Profile, learn_columns, report_cells
from daskelm.data.tables.schema import Schema
from daskelm.data.tables.scratch import SelectedColumns, write_coded_rows
from daskelm.data.tables.sources import TableColumn, TableGroups, TableInputs
from daskelm.data.tables.table_coder import KindChanged, TableCoder
from daskelm.data.tables.targets import make_target_coders, make_target_source
from daskelm.data.tables.vectors import VectorSums
from daskelm.engine.reduce import merge_all
from daskelm.engine.sources import StoredSource
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.scaling import ColumnStats
from daskelm.storage import remote
from daskelm.storage.files import require_existing

log = logging.getLogger("daskelm")

_PROFILED_BYTES = 2**22  # of the coded rows that are read back at a time for a profile


@dataclass(frozen=True)
class TableRequest:
    """What is wanted of a table. With a schema its columns are matched; without, it is learned."""

    options: ReadOptions = field(default_factory=ReadOptions)
    schema: Schema | None = None
    n_inputs: int | None = None  # of a model. With no schema, it takes the columns by position.
    labelled: bool = True  # whether a target is to be read
    targets: Sequence[ColumnName] = ()  # by default the schema's; "a,b" may stand for two
    sample_weight: ColumnName | None = None
    task: str | None = None
    classes: np.ndarray | None = None  # a model's classes, whose labels the target is to have
    drop: Sequence[ColumnName] = ()
    keep: Sequence[ColumnName] = ()  # the columns to carry to the output
    missing: str | None = None  # By default a table's empty cells are imputed, and a map's masked.
    in_time_order: bool = False  # whether a map's rows must be
    groups: ColumnName | None = None  # This is carried in place of `keep`, and is not an input.
    # Given the number of rows and their groups, this returns a source that is 0 for each row that
    # is held out. The schema learns nothing from those.
    training_rows: Callable[[int, Any], StoredSource] | None = None


@dataclass(frozen=True)
class Table:
    """A table that has been read: its dataset, and the columns that were asked for with `keep`."""

    dataset: Dataset
    passthrough: PassthroughColumns | None = None


@contextmanager
def open_table(
    parts: list[Part], request: TableRequest, near: Path | None = None
) -> Iterator[Table]:
    """Read the files into scratch space, in the folder `near` if given, for a `with` block."""
    if near is not None and remote.is_remote(near):
        near = None
    with tempfile.TemporaryDirectory(
        suffix=".partial", prefix="daskelm-", dir=near, ignore_cleanup_errors=True
    ) as name:
        folder = Path(name)
        parts = [replace(part, path=ensure_local(part.path, folder)) for part in parts]
        paths = [part.path for part in parts]
        if request.options.labels:
            labels = ensure_local(require_existing(request.options.labels), folder)
            paths.append(labels)
            request = replace(request, options=replace(request.options, labels=labels))
        with require_unchanged(paths):
            first = next((path for path in paths if path.stat().st_size), paths[0])
            if detect_format(first, request.options) == "svmlight":
                table = _read_svmlight([part.path for part in parts], request, folder)
            else:
                table = _read_until_settled(parts, request, folder)
        pa.default_memory_pool().release_unused()
        yield table


def _read_svmlight(paths: list[Path], request: TableRequest, folder: Path) -> Table:
    """Read svmlight files, refusing a request that needs named columns."""
    if request.drop or request.keep or request.options.labels or request.groups is not None:
        raise InputError("An svmlight file has no columns to drop or keep, and its own labels.")
    if request.sample_weight is not None:
        raise InputError("An svmlight file has no column of weights.")
    if request.schema and request.schema.named and not request.schema.names_only:
        raise InputError("The model was trained on named columns, which an svmlight file lacks.")
    width = len(request.schema.inputs) if request.schema else request.n_inputs
    return Table(svmlight.read(paths, folder, width))


def _read_until_settled(parts: list[Part], request: TableRequest, folder: Path) -> Table:
    """Read the files, and start again whenever a column turns out to be of another kind.

    The order of the rows therefore does not decide any column's kind.
    """
    if request.n_inputs and not request.schema:
        if request.n_inputs > MAX_COLUMNS:
            raise InputError(
                f"The model takes {request.n_inputs:,} inputs, but a table such as "
                f"{parts[0].path.name} can have at most {MAX_COLUMNS:,} columns. Give the rows as "
                "an svmlight file or a store."
            )
        by_position = Schema.of_names(names.positional_names(request.n_inputs), named=False)
        request = replace(request, schema=by_position)
    revised: dict[str, str] = {}
    while True:
        try:
            return _read(parts, request, revised, folder)
        except KindChanged as change:
            revised |= change.kinds
            (folder / "carried").unlink(missing_ok=True)


@dataclass(frozen=True)
class _Roles:
    """What each column is for, in the names by which the table knows them."""

    target_names: list[str]  # none if there is no target, or if it is in a file of labels
    declared: dict[str, str]  # the kinds that the user has set
    inputs: list[ColumnCoder]
    weights: list[ColumnCoder]  # one, or none
    targets: list[ColumnCoder]  # two for each target
    passthrough: list[str]


def _read(parts: list[Part], request: TableRequest, revised: dict[str, str], folder: Path) -> Table:
    """Read the files once. `revised` are the kinds of column that earlier attempts have found."""
    options = request.options
    labels = None
    if request.labelled and options.labels:
        labels = LabelFile(Path(options.labels), request.targets, options.encoding)
    if request.groups is not None:
        request = replace(request, keep=[request.groups], drop=[*request.drop, request.groups])

    schema = request.schema
    targets = [*request.targets, *names.split_lists(request.targets, ())]
    picked = (*targets, request.sample_weight, *request.drop, *request.keep)
    known_names = [str(column) for column in picked if column is not None]
    if schema:
        known_names += schema.header
    readers = open_parts(parts, options, known_names=known_names, trained=schema, folder=folder)
    first_reader = next(readers)
    if schema and request.labelled and not labels and request.targets:
        schema = with_targets(schema, first_reader, request.targets)
    first = MatchedPart.match(first_reader, schema)
    roles = _assign_roles(first, request, schema=schema, labels=labels, revised=revised)
    coder = TableCoder([*roles.inputs, *roles.weights, *roles.targets], options, schema)

    passthrough = _make_carried(first, roles.passthrough, folder)
    coded = CodedFiles(folder, len(coder.columns))
    profile = write_coded_rows(
        _select_columns(chain([first], _match_later_parts(readers, first, schema)), roles, labels),
        coder,
        coded,
        sizes=[part.path.stat().st_size for part in parts],
        labels=labels,
        passthrough=passthrough,
    )
    if labels:
        labels.finish()

    y = spellings = weight = groups = None
    if request.labelled:
        source, spellings = make_target_source(
            coded.cells, coder.columns, profile, task=request.task, classes=request.classes
        )
        y = source.to_dask()
    if roles.weights:
        weight = TableColumn(coded.cells, len(roles.inputs), float).to_dask()
    if passthrough and request.groups is not None:
        groups = TableGroups(passthrough).to_dask()
        passthrough = None

    if schema:
        used = dict(enumerate(schema.columns))
        schema = replace(schema, learned_here=False)
    else:
        if request.training_rows:
            training = request.training_rows(profile.n_rows, groups)
            training_profile = _profile_rows(coded, coder, training)
        else:
            training_profile = _with_reproducible_means(profile, coded, len(roles.inputs))
        missing = request.missing or "impute"
        used = learn_columns(training_profile, roles.inputs, missing, roles.declared)
        schema = Schema(
            columns=tuple(used.values()),
            header=tuple(first.header),
            named=first_reader.named,
            sample_weight=roles.weights[0].name if roles.weights else None,
            missing=missing,
            labels=spellings,
            learned_here=not request.training_rows,
            **coder.conventions,
        ).with_targets(roles.target_names)
        n_inputs = len(schema.inputs)
        log.info("  %s, %s", format_count(profile.n_rows, "row"), format_count(n_inputs, "input"))
    report_cells(profile, roles.inputs, used, schema)
    X = TableInputs(coded, schema, used, roles.inputs).to_dask()
    return Table(Dataset(parts[0].path, X, y, weight, groups=groups), passthrough)


def _assign_roles(
    first: MatchedPart,
    request: TableRequest,
    *,
    schema: Schema | None,
    labels: LabelFile | None,
    revised: dict[str, str],
) -> _Roles:
    """Find the request's columns in the first file, and make the inputs' and target's coders."""
    target_names = []
    if request.labelled and not labels:
        target_names = first.target_names(request.targets, schema)
    weights = []
    if request.sample_weight is not None:
        weights = [ColumnCoder(first.name_of(request.sample_weight), "number", is_weight=True)]
        if weights[0].name in target_names:
            raise InputError(f"Column {weights[0].name!r} cannot be both a target and the weight.")
    declared = {first.name_of(column): kind for column, kind in request.options.types.items()}
    kinds = revised | declared
    left_out = {*target_names, *(c.name for c in weights), *map(first.name_of, request.drop)}
    inputs = _make_input_coders(first, schema, left_out, kinds)
    targets = make_target_coders(target_names, kinds, request.task, request.classes)
    if labels:
        labels.share_column_with(first.header if first.reader.named else [])
        label_names = labels.target_names if len(labels.target_names) > 1 else ["labels"]
        targets = make_target_coders(label_names, kinds, request.task, request.classes)
        targets = [replace(column, has_typed_source=labels.is_typed) for column in targets]
    passthrough = list(dict.fromkeys(map(first.name_of, request.keep)))
    return _Roles(
        target_names=target_names,
        declared=declared,
        inputs=inputs,
        weights=weights,
        targets=targets,
        passthrough=passthrough,
    )


def _make_carried(
    first: MatchedPart, columns: list[str], folder: Path
) -> PassthroughColumns | None:
    """Return the scratch file for any carried columns, under the file's names if it has them."""
    if not columns:
        return None
    header = first.reader.names if first.reader.named else first.header
    return PassthroughColumns(folder / "carried", [header[i] for i in first.positions_of(columns)])


def _select_columns(
    parts: Iterable[MatchedPart], roles: _Roles, labels: LabelFile | None
) -> Iterator[SelectedColumns]:
    """Yield each part with the positions of the columns to code, to carry and to check."""
    coders = [*roles.inputs, *roles.weights, *([] if labels else roles.targets)]
    coded = [column.name for column in coders]
    checked = labels.shared if labels else []
    for part in parts:
        yield SelectedColumns(
            reader=part.reader,
            coded=part.positions_of(coded),
            passthrough=part.positions_of(roles.passthrough),
            checked=part.positions_of(checked),
        )


def _match_later_parts(
    readers: Iterable[PartReader], first: MatchedPart, schema: Schema | None
) -> Iterator[MatchedPart]:
    """Match the later files. In training, a column that only they have gets a warning."""
    layout = schema or Schema((), tuple(first.header), first.reader.named)
    reported: set[str] = set()
    for reader in readers:
        matched = MatchedPart.match(reader, layout)
        shared = set(names.match(first.header, matched.header))
        extra = {name for i, name in enumerate(matched.header) if i not in shared} - reported
        if extra and not schema:
            reported |= extra
            warn(
                f"Columns left out: {format_values(sorted(extra))}, which {reader.path.name} has "
                f"but {first.reader.path.name} lacks."
            )
        yield matched


def _profile_rows(coded: CodedFiles, coder: TableCoder, chosen: StoredSource) -> Profile:
    """Return the profile of the rows for which `chosen` is not 0."""
    batches = (coded.read(*span)[chosen.read(*span) > 0] for span in coded.ranges(_PROFILED_BYTES))
    return merge_all(Profile.of(batch, coder.columns) for batch in batches)


def _with_reproducible_means(profile: Profile, coded: CodedFiles, n_columns: int) -> Profile:
    """Return the profile with its statistics summed again in fixed blocks, if cells need filling.

    The batches vary with the free memory, and the fill values' last bits must not. Only the first
    `n_columns`, which are the inputs, are looked at for empty cells.
    """
    has_empty_cells = any(map(profile.count_empty, range(n_columns)))
    if not has_empty_cells or Batching.current().as_in_first_release:
        return profile
    stats = merge_all(map(ColumnStats.of, coded.cells.small_blocks(0, len(coded))))
    vectors = {
        j: merge_all(map(VectorSums.of, file.small_blocks(0, len(coded))))
        for j, file in coded.vectors.items()
    }
    return replace(profile, stats=stats, vectors=vectors)


def _make_input_coders(
    first: MatchedPart, schema: Schema | None, left_out: set[str], kinds: dict[str, str]
) -> list[ColumnCoder]:
    """Return a coder for each of the schema's columns or, with none, each that is not left out."""
    if schema:
        return [ColumnCoder.from_column(column) for column in schema.columns]
    offered = [name for name in first.header if name not in left_out]
    if not offered:
        raise InputError(
            f"{first.reader.path.name} has no column but the target and those dropped. If it "
            "should have, set separator=."
        )
    return [ColumnCoder(name, kinds.get(name)) for name in offered]

"""Reads table files once, into a scratch file of coded rows that any task can read a part of."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from daskelm.data.tables.batches import Batching, require_room
from daskelm.data.tables.coded import CodedFiles
from daskelm.data.tables.column_coder import ColumnCoder, decode
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.labels import LabelFile
from daskelm.data.tables.part_reader import PartReader
from daskelm.data.tables.passthrough import PassthroughColumns
from daskelm.data.tables.profile import Profile
from daskelm.data.tables.table_coder import TableCoder
from daskelm.data.tables.targets import value_positions
from daskelm.engine.progress import Progress
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.targets import MAX_CLASSES

log = logging.getLogger("daskelm")

_ADVICE = "leave out long or many-valued columns with drop="  # ends a MemoryLimitError's message
_CODED_COLUMN_BYTES = 2000  # the memory of a coder, and of a column's arrays beside their cells


class SelectedColumns(NamedTuple):
    """An open part, and the positions of the columns that are needed from it."""

    reader: PartReader
    coded: list[int]  # one for each coder, but for the target if that is in a file of labels
    passthrough: list[int]
    checked: list[int]  # the id to compare with that in the file of labels, if there is one


def write_coded_rows(
    files: Iterable[SelectedColumns],
    coder: TableCoder,
    out: CodedFiles,
    *,
    sizes: list[int],
    labels: LabelFile | None,
    passthrough: PassthroughColumns | None,
) -> Profile:
    """Write the coded rows to `out`, less those with no target, and return their profile.

    `sizes` are the files' sizes in bytes. Each target has two columns (see `targets.py`).
    """
    profile = None
    target_positions = value_positions(coder.columns)
    targets = [coder.columns[j] for j in target_positions]
    n_dropped = finished_bytes = 0
    batching = Batching.current()
    # It takes this many rows to see that a target has too many values for its spelling to matter.
    deciding_rows = 0 if batching.as_in_first_release else 2 * MAX_CLASSES
    with Progress("reading", sum(sizes), None, unit="B") as progress:
        for selected in files:
            reader = selected.reader
            text = reader.file if isinstance(reader.file, DelimitedFile) else None
            coder.begin(reader.path.name, text.dialect.separator if text else None)
            positions = [*selected.coded, *selected.passthrough, *selected.checked]
            needed = reader.reader_bytes(positions) + _CODED_COLUMN_BYTES * len(positions)
            require_room(batching.working_bytes + needed, reader.path.name, _ADVICE)
            for columns in _cut_for_vectors(
                reader.read_columns(positions, batching), coder, batching
            ):
                to_code, to_carry = _split_columns(columns, selected, labels)
                first_row = coder.n_coded
                coded = coder.code(to_code)
                if text and first_row <= deciding_rows:
                    text.to_convert = _choose_conversions(coder, selected, batching)
                has_targets = np.isfinite(coded.cells[:, target_positions]).all(axis=1)
                _check_weights(coder, coded.cells, has_targets, first_row)
                if not has_targets.all():
                    coded = coded[has_targets]
                    n_dropped += int(np.sum(~has_targets))
                    to_carry = [decode(array).filter(has_targets) for array in to_carry]
                if passthrough:
                    passthrough.append(to_carry)
                out.append(coded)
                batch_profile = Profile.of(coded, coder.columns)
                profile = profile.merge(batch_profile) if profile else batch_profile
                progress.report(0, finished_bytes + reader.file.bytes_read, sum(sizes))
                del columns, to_code, coded
                # The allocator still holds some of that batch's memory, which the next one reuses.
                require_room(batching.working_bytes * 2 // 3, reader.path.name, _ADVICE)
            if not finished_bytes:
                description = [str(reader.file), *_describe_conventions(coder)]
                log.info("%s: %s.", reader.path.name, ", ".join(description))
            finished_bytes += reader.path.stat().st_size
    for target in targets:
        if target.levels.overflowed:
            raise InputError(f"The target {target.name!r} has too many values to be classes.")
    if profile is None or not profile.n_rows:
        rows = "rows with a target" if n_dropped else "rows"
        raise InputError(f"{coder.source} has no {rows}.")
    if n_dropped:
        _warn_of_dropped_rows(n_dropped, targets)
    return profile


def _cut_for_vectors(
    batches: Iterable[list[Any]], coder: TableCoder, batching: Batching
) -> Iterator[list[Any]]:
    """Yield the batches, in slices if their vectors would be too large once coded.

    A null takes no room in a batch, and as much as any vector in the coded rows.
    """
    for columns in batches:
        n_rows = len(columns[0])
        row_bytes = 4 * coder.count_vector_numbers(columns)
        step = max(batching.size // row_bytes if row_bytes else n_rows, 1)
        for start in range(0, max(n_rows, 1), step):
            yield (
                columns if step >= n_rows else [column[start : start + step] for column in columns]
            )
        del columns  # before the next batch is read


def _split_columns(
    columns: list[Any], selected: SelectedColumns, labels: LabelFile | None
) -> tuple[list[Any], list[Any]]:
    """Return a batch's arrays to code, with the next labels if those have a file, and to carry."""
    first_carried = len(selected.coded)
    first_checked = first_carried + len(selected.passthrough)
    to_code = columns[:first_carried]
    if labels:
        for target in labels.take(len(to_code[0]), ids=columns[first_checked:]):
            to_code += [target, target]  # It is coded as a spelling and as a value.
    return to_code, columns[first_carried:first_checked]


def _check_weights(
    coder: TableCoder, cells: np.ndarray, has_targets: np.ndarray, first_row: int
) -> None:
    """Refuse a weight that is empty, negative or infinite, unless its row is dropped anyway."""
    for column, weights in zip(coder.columns, cells.T, strict=True):
        if not column.is_weight:
            continue
        is_invalid = has_targets & ~(np.isfinite(weights) & (weights >= 0))
        if is_invalid.any():
            row = int(is_invalid.argmax())
            value = "empty" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise InputError(
                f"The weight {column.name!r} of {coder.source} is {value} in row "
                f"{first_row + row + 1:,} of its data (counting from 1). Weights must be finite "
                "and not negative, and 0 leaves a row out."
            )


def _warn_of_dropped_rows(n_dropped: int, targets: list[ColumnCoder]) -> None:
    lack = "no target" if len(targets) == 1 else "an empty cell among the targets"
    message = f"Dropped {format_count(n_dropped, 'row')} with {lack}."
    words = sorted({w for t in targets if t.kind == "category" for w in t.marks_met} - {""})
    if words:
        message += (
            f" If {format_values(words)} is a label, say what is missing with missing_values=."
        )
    warn(message)


def _choose_conversions(
    coder: TableCoder, selected: SelectedColumns, batching: Batching
) -> dict[int, str]:
    """Return the decimal mark of each column of numbers that pyarrow can convert as it parses.

    Whole numbers that have shown no mark are left as text if a later 1.234 would be ambiguous. So
    are those whose spelling may yet matter: a target, and numerals of one width, such as codes.
    """
    default_mark = "." if coder.expects_decimal_point else None
    usual_mark = next(iter(coder.count_styles("number")), default_mark)
    marks = {}
    left_as_text = {*selected.passthrough, *selected.checked}
    for position, column in zip(selected.coded, coder.columns, strict=False):
        if column.kind == "number":
            marks[position] = column.style or usual_mark
        keeps_spellings = column.kind == "category" and not column.levels.overflowed
        if (keeps_spellings or column.has_fixed_width) and not batching.as_in_first_release:
            left_as_text.add(position)
    return {i: mark for i, mark in marks.items() if mark and i not in left_as_text}


def _describe_conventions(coder: TableCoder) -> list[str]:
    """Return phrases for the log on how a file writes numbers, dates and missing values."""
    mark_names = {".": "decimal point", ",": "decimal comma"}
    phrases = [mark_names[mark] for mark in coder.count_styles("number")]
    phrases += [f"dates as {'/'.join(order)}" for order in coder.count_styles("date")]
    if marks := sorted({mark for column in coder.columns for mark in column.marks_met} - {""}):
        phrases.append(f"missing values as {' and '.join(map(repr, marks))}")
    return phrases

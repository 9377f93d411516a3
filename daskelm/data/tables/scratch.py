"""Reads table files once, into a scratch file of coded rows that any task can read a part of."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from daskelm.data.tables.batches import Batching, require_room
from daskelm.data.tables.carried import Carried
from daskelm.data.tables.column_coder import decoded
from daskelm.data.tables.delimited import DelimitedFile
from daskelm.data.tables.labels import LabelFile
from daskelm.data.tables.part_reader import OpenPart
from daskelm.data.tables.profile import Profile
from daskelm.data.tables.table_coder import Coder
from daskelm.engine.progress import Progress
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import MAX_CLASSES

log = logging.getLogger("daskelm")

_ADVICE = "leave out long or many-valued columns with drop="
_CODED_COLUMN_BYTES = 2000  # of a coder, and of a column's arrays beside their cells


class Selected(NamedTuple):
    """A file, and the positions of the columns that are needed from it."""

    file: OpenPart
    coded: list[int]  # one for each coder, but for the target if that is in a file of labels
    kept: list[int]
    checked: list[int]  # against the file of labels


def spool(
    files: Iterable[Selected],
    coder: Coder,
    out: Path,
    *,
    sizes: list[int],
    labels: LabelFile | None,
    carried: Carried | None,
) -> Profile:
    """Write the coded rows to `out`, less those with no target.

    `sizes` are the files' sizes in bytes. A target is the last two columns.
    """
    profile, dropped, finished, target = None, 0, 0, coder.columns[-1]
    ColumnStats.of(np.zeros((1, 1)))  # loads the compiler, whose memory must be counted
    batching = Batching.current()
    # It takes this many rows to see that a target has too many values for its spelling to matter.
    deciding_rows = 0 if batching.as_in_first_release else 2 * MAX_CLASSES
    with out.open("wb") as scratch, Progress("reading", sum(sizes), None, unit="B") as progress:
        for file, wanted, kept, checked in files:
            text = file.reader if isinstance(file.reader, DelimitedFile) else None
            coder.begin(file.path.name, text.dialect.separator if text else None)
            places = [*wanted, *kept, *checked]
            needed = file.held_bytes(places) + _CODED_COLUMN_BYTES * len(places)
            require_room(batching.working_bytes + needed, file.path.name, _ADVICE)
            for columns in file.columns(places, batching):
                arrays, others = columns[: len(wanted)], columns[len(wanted) :]
                if labels:
                    arrays += [labels.take(len(arrays[0]), others[len(kept) :])] * 2
                first_row = coder.row
                coded, to_carry = coder.code(arrays), others[: len(kept)]
                if text and first_row <= deciding_rows:
                    text.plain = _plain_columns(coder, wanted, kept + checked, batching)
                if target.is_target and not (usable := np.isfinite(coded[:, -1])).all():
                    coded, dropped = coded[usable], dropped + int(np.sum(~usable))
                    to_carry = [decoded(array).filter(usable) for array in to_carry]
                if carried:
                    carried.append(to_carry)
                scratch.write(coded.data)
                part = Profile.of(coded, coder.columns)
                profile = profile.merge(part) if profile else part
                progress.report(0, finished + file.reader.bytes_read, sum(sizes))
                del columns, arrays, others, coded
                # The allocator still holds some of that batch's memory, which the next one reuses.
                require_room(batching.working_bytes * 2 // 3, file.path.name, _ADVICE)
            if not finished:
                described = [str(file.reader), *_conventions(coder)]
                log.info("%s: %s.", file.path.name, ", ".join(described))
            finished += file.path.stat().st_size
    if target.is_target and target.levels.overflowed:
        raise InputError(f"The target {target.name!r} has too many values to be classes.")
    if profile is None or not profile.rows:
        raise InputError(f"{coder.source} has no rows{' with a target' * bool(dropped)}.")
    if dropped:
        message = f"Dropped {format_count(dropped, 'row')} with no target."
        if target.kind == "category" and (words := sorted(target.marks_met - {""})):
            message += (
                f" If {format_values(words)} is a label, say what is missing with missing_values=."
            )
        warn(message)
    return profile


def _plain_columns(
    coder: Coder, wanted: list[int], as_text: list[int], batching: Batching
) -> dict[int, str]:
    """Return the numbers that pyarrow can convert as it parses, with their decimal marks.

    Whole numbers that have shown no mark are left as text if a later 1.234 would be ambiguous. So
    are those whose spelling may yet matter: a target, and numerals of one width, such as codes.
    """
    usual = next(iter(coder.styles("number")), "." if coder.expects_decimal_point else None)
    marks, spelled = {}, set(as_text)
    for place, column in zip(wanted, coder.columns, strict=False):
        if column.kind == "number":
            marks[place] = column.style or usual
        keeps_spellings = column.kind == "category" and not column.levels.overflowed
        if (keeps_spellings or column.has_fixed_width) and not batching.as_in_first_release:
            spelled.add(place)
    return {place: mark for place, mark in marks.items() if mark and place not in spelled}


def _conventions(coder: Coder) -> list[str]:
    found = [{".": "decimal point", ",": "decimal comma"}[mark] for mark in coder.styles("number")]
    found += [f"dates as {'/'.join(order)}" for order in coder.styles("date")]
    if marks := sorted({mark for column in coder.columns for mark in column.marks_met} - {""}):
        found.append(f"missing values as {' and '.join(map(repr, marks))}")
    return found

"""Works out how a text table is laid out, from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from daskelm.data.tables import names
from daskelm.data.tables.cells import Marks, kind_of, kind_of_cell
from daskelm.data.tables.options import MAX_COLUMNS, MAX_ROW_BYTES, WHITESPACE, ReadOptions
from daskelm.errors import InputError, format_count, format_values

# On a tie the earlier wins: commas also occur in numbers and names, and spaces everywhere.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SAMPLE_ROWS, _JUDGED_COLUMNS = 300, 200
_FIELD = re.compile(r'"(?:[^"\r\n]|"")*"(?![^ \t\r\n])|[^ \t\r\n]+')
_SPOKEN = {"\t": "tabs", ",": "commas", ";": "semicolons", WHITESPACE: WHITESPACE}


class NoRows(InputError):
    """A file is empty, which is no fault in one of several."""


class Row(NamedTuple):
    line: int  # how many lines come before it
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool
    titles: int  # lines above the header, or above the data
    data_line: int  # lines above the data
    names: list[str]
    named: bool
    n_fields: int  # more than the names, if every row ends in a separator

    def __str__(self) -> str:
        parts = [f"separated by {_SPOKEN.get(self.separator, repr(self.separator))}"]
        parts += ["no quoting"] * (not self.quoting)
        parts += [f"{format_count(self.titles, 'line')} skipped at the top"] * (self.titles > 0)
        return ", ".join([*parts, "a header" if self.named else "no header"])


def detect(
    text: str,
    whole: bool,
    path: Path,
    options: ReadOptions,
    known: Collection[str],
    also_try: str | None,
) -> Dialect:
    """`whole` says that the text is all of the file. `known` are names that a header may have."""
    skip = options.skip_rows or 0
    separators = (
        [options.separator] if options.separator else [*filter(None, [also_try]), *_SEPARATORS]
    )
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's first line
        skip, separators = max(skip, 1), [options.separator or declared[1]]
    elif not options.separator and _is_one_named_column(text, known):
        separators = ["\t"]  # its cells may be sentences, with commas and spaces
    quotings = (True, False) if options.quoting is None else (options.quoting,)
    tried = [
        (separator, quoting, _split(text, whole, skip, separator, quoting))
        for separator in separators
        for quoting in quotings
        if quoting or '"' in text or options.quoting is False
    ]
    best = max(tried, key=lambda attempt: _regularity(*attempt))
    if not best[2]:
        raise NoRows(f"{path.name} has no rows.")
    separator, quoting, rows = next((a for a in tried if _splits_header(a, best[2])), best)
    n_fields = _usual_length(rows)
    if n_fields > MAX_COLUMNS:
        raise InputError(f"{path.name} has {n_fields:,} columns; the limit is {MAX_COLUMNS:,}.")

    marks, wanted = Marks.of(options.missing_values), {names.folded(name) for name in known}
    if options.skip_rows is None:
        rows = rows[_count_titles(rows, n_fields, marks, wanted) :]
    first, body = rows[0], [row.cells for row in rows[1:] if len(row.cells) == n_fields]
    used = n_fields
    while used > 1 and not any(
        cells[used - 1 : used] not in ([], [""]) for cells in [first.cells, *body]
    ):
        used -= 1
    heading = first.cells
    if len(heading) == used - 1:  # R leaves out the name of the column of row names
        heading = ["", *heading]
    named = options.header
    if named is None and len(rows) == 1 and wanted and wanted <= set(map(names.folded, heading)):
        named = True
    if named is None:
        named = _is_header(heading[:used], body, marks, wanted, path)
    if not named:
        return Dialect(
            separator, quoting, first.line, first.line, names.positional(used), False, n_fields
        )
    if len(heading) < used or any(heading[n_fields:]):
        raise InputError(
            f"The header of {path.name} has {len(first.cells):,} names, but its rows have "
            f"{n_fields:,} fields. If a number's decimal comma is splitting it, quote the numbers."
        )
    if len(rows) == 1:
        raise NoRows(f"{path.name} has a header but no rows.")
    header = names.tidy(heading[:used], path.name)
    return Dialect(separator, quoting, first.line, rows[1].line, header, True, n_fields)


def _is_one_named_column(text: str, known: Collection[str]) -> bool:
    """Whether the first line is the one name that is wanted, and not a title above a header."""
    wanted = {names.folded(name) for name in known}
    first, *later = (
        [names.folded(cell.strip(' "')) for cell in re.split(r"[,;|\t]", line)]
        for line in text[:10_000].splitlines()[:20] or [""]
    )
    heads_more = any(len(cells) > 1 and wanted.intersection(cells) for cells in later)
    return len(first) == 1 and wanted == set(first) and not first[0].isdigit() and not heads_more


def tabs_for_spaces(lines: str, quoting: bool) -> str:
    """A table that is aligned with spaces, with one tab between its fields."""
    split = _FIELD.findall if quoting and '"' in lines else re.compile(r"[^ \t\r\n]+").findall
    return "".join("\t".join(split(line)) + "\n" for line in io.StringIO(lines, newline=""))


def _split(text: str, whole: bool, skip: int, separator: str, quoting: bool) -> list[Row]:
    """The first rows that are not empty; none if the quotation marks make no sense."""
    if separator == WHITESPACE:
        text, separator = tabs_for_spaces(text, quoting), "\t"
    reader = csv.reader(
        islice(io.StringIO(text, newline=""), skip, None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
    )
    rows, line, limit = [], skip, csv.field_size_limit(4 * MAX_ROW_BYTES)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(line, stripped))
            line = skip + reader.line_num
            if len(rows) > _SAMPLE_ROWS:
                break
    finally:
        csv.field_size_limit(limit)
    return rows if whole or len(rows) < 3 else rows[:-1]  # the last may be cut short


def _usual_length(rows: list[Row]) -> int:
    lengths = Counter(len(row.cells) for row in reversed(rows))
    return max(lengths, key=lambda length: (lengths[length] * (2 if length > 1 else 1), length))


def _regularity(separator: str, quoting: bool, rows: list[Row]) -> tuple[bool, float, bool]:
    """Whether a split gives a table, and how many of its later rows have the usual length."""
    if not rows:
        return False, 0, False
    length, later = _usual_length(rows), rows[len(rows) // 3 :]
    share = sum(len(row.cells) == length for row in later) / len(later)
    cells = [
        cell for row in later if len(row.cells) == length for cell in row.cells[:_JUDGED_COLUMNS]
    ]
    if not quoting:  # reading quotation marks as text must do clearly better
        share -= (
            0.5 if any(len(c) > 1 and c[0] == c[-1] == '"' for c in cells[: 2 * length]) else 0.001
        )
    if quoting and any(has_swallowed_rows(cell, separator, length) for cell in cells):
        share -= 0.01
    if separator in (",", WHITESPACE):  # one ragged row must not hand the table to these
        share -= 0.2 if separator == "," else 0.35
    return length > 1 and share > 0.25, share, separator == ","


def _splits_header(attempt: tuple[str, bool, list[Row]], best: list[Row]) -> bool:
    """Return whether an attempt also splits the line that the best one leaves whole above its rows.

    The best one's separator is then only text within a column, as in "a;b", and that line is the
    header.
    """
    separator, _, rows = attempt
    first = next((i for i, row in enumerate(best) if len(row.cells) > 1), 0)
    if not first or separator == WHITESPACE:
        return False
    table = [row for row in rows if row.line >= best[first - 1].line]
    lengths = {len(row.cells) for row in table}
    return len(table) == len(best) - first + 1 and len(lengths) == 1 and min(lengths) > 1


def has_swallowed_rows(cell: str, separator: str, length: int) -> bool:
    lines = cell.splitlines()[1:]
    return length > 1 and bool(lines) and all(line.count(separator) == length - 1 for line in lines)


def _count_titles(rows: list[Row], n_fields: int, marks: Marks, wanted: set[str]) -> int:
    """Titles and comments are shorter than the rows below, and do not look like data."""
    for index, (_, cells) in enumerate(rows[:-1]):
        filled = [cell for cell in cells if cell]
        if (
            len(filled) > 1
            and wanted & {names.folded(cell) for cell in filled}
            and len(cells) >= n_fields - 1
        ):
            return index
        wordy = kind_of_cell(filled[0]) == "category" and filled[0] not in marks.in_values
        following = rows[index + 1].cells
        if len(cells) == n_fields:  # a spreadsheet pads its title rows with separators
            sparse = len(filled) == 1 < n_fields or len(filled) == 2 < n_fields - 1
            title = sparse and bool(cells[0]) and _heads_a_table(rows[index + 1 :], n_fields)
        elif filled[0].startswith(("#", "%", "//")):
            title = True
        else:
            near = (
                len(filled) > 1 and abs(len(cells) - n_fields) == 1 and len(following) == n_fields
            )
            title = not near or _heads_a_table(rows[index + 1 :], n_fields)
        if not (title and (wordy or _heads_a_table(rows[index + 1 :], n_fields))):
            return index
    return len(rows) - 1


def _heads_a_table(rows: list[Row], n_fields: int) -> bool:
    """Whether a full row of words that do not recur comes soon, after nothing but short rows."""
    for index, (_, cells) in enumerate(rows[:20]):
        filled = [cell for cell in cells if cell]
        if len(cells) >= n_fields - 1 and len(filled) >= max(n_fields - 1, min(n_fields, 3)):
            below = {cell for row in rows[index + 1 :] for cell in row.cells[:_JUDGED_COLUMNS]}
            return all(
                kind_of_cell(c) == "category" and c not in below for c in filled[:_JUDGED_COLUMNS]
            )
    return False


def _is_header(
    first: list[str], body: list[list[str]], marks: Marks, wanted: set[str], path: Path
) -> bool:
    """Each column votes: a word above numbers is a name, and a value like those below is not."""
    numbered = (names.positional(len(first)), ["", *names.positional(len(first) - 1)])
    if len(first) > 2 and first in numbered and first not in body:
        return True  # as pandas writes columns that have no names
    votes: Counter[str] = Counter()
    for index, cell in enumerate(first[:_JUDGED_COLUMNS]):
        below = [row[index] for row in body if row[index] not in marks.in_values]
        kind, own = kind_of(below), kind_of_cell(cell)
        if cell in marks.in_values:
            continue
        if kind is None:
            votes["value" if own != "category" else "lone word"] += 1
        elif kind != "category":
            votes["value" if own == kind else "name"] += 1
        elif cell in below:
            votes["recurs"] += 1
        elif len(set(below)) <= len(below) / 2:
            votes["unlike"] += 1

    expected = any(
        names.folded(cell) in wanted for cell in first if kind_of_cell(cell) == "category"
    )
    against = votes["value"] + votes["recurs"]
    if votes["name"] > against or (expected and (votes["name"] or not against)):
        return True
    if not votes["name"] and against and against >= votes["unlike"]:
        return False
    if votes["unlike"] + votes["name"] > 2 * against:
        return True
    raise InputError(
        f"Cannot tell whether the first row of {path.name} ({format_values(first, 5)}) is a header. Say "
        "header=True or header=False."
    )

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
from daskelm.data.tables.cells import MissingMarks, kind_of_cell, kind_of_cells
from daskelm.data.tables.options import MAX_COLUMNS, MAX_ROW_BYTES, WHITESPACE, ReadOptions
from daskelm.errors import InputError, format_count, format_values

# On a tie the earlier wins: commas also occur in numbers and names, and spaces everywhere.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SAMPLE_ROWS = 300  # The dialect is judged from this many rows,
_JUDGED_COLUMNS = 200  # and from the cells of this many columns.

# This matches one field of a table that is aligned with spaces: quoted text, or a run of non-space.
_FIELD = re.compile(r'"(?:[^"\r\n]|"")*"(?![^ \t\r\n])|[^ \t\r\n]+')
_SEPARATOR_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", WHITESPACE: WHITESPACE}


class NoRows(InputError):
    """A file is empty, which is no fault in one of several."""


class Row(NamedTuple):
    """One row of the sample, split into trimmed cells."""

    line: int  # how many lines come before it
    cells: list[str]


class _Split(NamedTuple):
    """The rows of the sample, as one choice of separator and quoting splits them."""

    separator: str
    quoting: bool
    rows: list[Row]


@dataclass(frozen=True)
class Dialect:
    """How a text table is laid out: its separator, its quoting and what is above its data."""

    separator: str
    quoting: bool
    n_titles: int  # the lines above the header or, if there is none, above the data
    data_line: int  # the lines above the data
    names: list[str]
    named: bool  # whether the names come from a header
    n_fields: int  # more than the names, if every row ends in a separator

    def __str__(self) -> str:
        parts = [f"separated by {_SEPARATOR_NAMES.get(self.separator, repr(self.separator))}"]
        if not self.quoting:
            parts.append("no quoting")
        return ", ".join(parts + self.describe_top())

    def describe_top(self) -> list[str]:
        """Return phrases for what is above the data."""
        parts = []
        if self.n_titles > 0:
            parts.append(f"{format_count(self.n_titles, 'line')} skipped at the top")
        parts.append("a header" if self.named else "no header")
        return parts


def detect(
    text: str,
    path: Path,
    options: ReadOptions,
    *,
    is_whole_file: bool,
    known_names: Collection[str],
    trained_separator: str | None,
) -> Dialect:
    """Return the dialect of a file that begins with `text`, guessing what the options leave open.

    A header may have `known_names`. `trained_separator` is tried before the usual ones.
    """
    expected_names = {names.fold(name) for name in known_names}
    n_skipped, separators = _list_separators(text, options, expected_names, trained_separator)
    splits = [
        _split_sample(text, separator, quoting, n_skipped=n_skipped, is_whole_file=is_whole_file)
        for separator in separators
        for quoting in _list_quotings(text, options)
    ]
    separator, quoting, rows = _choose_split(splits, path)
    n_fields = _usual_length(rows)
    if n_fields > MAX_COLUMNS:
        raise InputError(f"{path.name} has {n_fields:,} columns; the limit is {MAX_COLUMNS:,}.")

    marks = MissingMarks.of(options.missing_values)
    if options.skip_rows is None:
        rows = rows[_count_titles(rows, n_fields, marks, expected_names) :]
    first = rows[0]
    body = [row.cells for row in rows[1:] if len(row.cells) == n_fields]
    n_columns = _count_columns([first.cells, *body], n_fields)
    heading = first.cells
    if len(heading) == n_columns - 1:  # R leaves out the name of the column of row names.
        heading = ["", *heading]

    named = options.header
    if named is None and len(rows) == 1 and _has_all_names(heading, expected_names):
        named = True
    if named is None:
        named = _is_header(
            heading[:n_columns], body, marks=marks, expected_names=expected_names, path=path
        )
    if named and (len(heading) < n_columns or any(heading[n_fields:])):
        raise InputError(
            f"The header of {path.name} has {len(first.cells):,} names, but its rows have "
            f"{n_fields:,} fields. If a number's decimal comma is splitting it, quote the numbers."
        )
    if named and len(rows) == 1:
        raise NoRows(f"{path.name} has a header but no rows.")
    return Dialect(
        separator=separator,
        quoting=quoting,
        n_titles=first.line,
        data_line=rows[1].line if named else first.line,
        names=names.tidy(heading[:n_columns], path.name)
        if named
        else names.positional_names(n_columns),
        named=bool(named),
        n_fields=n_fields,
    )


def _list_separators(
    text: str, options: ReadOptions, expected_names: set[str], trained_separator: str | None
) -> tuple[int, list[str]]:
    """Return how many lines to skip at the top, and the separators to try, the likeliest first."""
    n_skipped = options.skip_rows or 0
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel writes such a first line.
        return max(n_skipped, 1), [options.separator or declared[1]]
    if options.separator:
        return n_skipped, [options.separator]
    if _is_one_named_column(text, expected_names):
        return n_skipped, ["\t"]  # Its cells may be sentences, with commas and spaces.
    if trained_separator:
        return n_skipped, [trained_separator, *_SEPARATORS]
    return n_skipped, list(_SEPARATORS)


def _list_quotings(text: str, options: ReadOptions) -> list[bool]:
    """Return the values of `quoting` to try. They differ only if there is a quotation mark."""
    quotings = [True, False] if options.quoting is None else [options.quoting]
    if '"' in text or options.quoting is False:
        return quotings
    return [quoting for quoting in quotings if quoting]


def _choose_split(splits: list[_Split], path: Path) -> _Split:
    """Return the most regular split, unless another also splits the header above its rows."""
    best = max(splits, key=_score_regularity)
    if not best.rows:
        raise NoRows(f"{path.name} has no rows.")
    return next((split for split in splits if _is_header_split(split, best.rows)), best)


def _count_columns(rows: list[list[str]], n_fields: int) -> int:
    """Return the number of fields, less those at the end that are empty in every row."""
    for n_columns in range(n_fields, 1, -1):
        if any(len(cells) >= n_columns and cells[n_columns - 1] for cells in rows):
            return n_columns
    return 1


def _has_all_names(cells: list[str], expected_names: set[str]) -> bool:
    """Return whether some names are expected, and a row has them all."""
    return bool(expected_names) and expected_names <= set(map(names.fold, cells))


def _is_one_named_column(text: str, expected_names: set[str]) -> bool:
    """Return whether the first line is the one expected name, and not a title above a header."""
    first, *later = (
        [names.fold(cell.strip(' "')) for cell in re.split(r"[,;|\t]", line)]
        for line in text[:10_000].splitlines()[:20] or [""]
    )
    is_the_name = len(first) == 1 and expected_names == set(first) and not first[0].isdigit()
    has_header_below = any(len(cells) > 1 and expected_names.intersection(cells) for cells in later)
    return is_the_name and not has_header_below


def tabs_for_spaces(lines: str, quoting: bool) -> str:
    """Return the lines of a table that is aligned with spaces, with one tab between fields."""
    split = _FIELD.findall if quoting and '"' in lines else re.compile(r"[^ \t\r\n]+").findall
    return "".join("\t".join(split(line)) + "\n" for line in io.StringIO(lines, newline=""))


def _split_sample(
    text: str, separator: str, quoting: bool, *, n_skipped: int, is_whole_file: bool
) -> _Split:
    """Split the first rows that are not empty into cells, with this separator and quoting."""
    delimiter = separator
    if separator == WHITESPACE:
        text = tabs_for_spaces(text, quoting)
        delimiter = "\t"
    reader = csv.reader(
        islice(io.StringIO(text, newline=""), n_skipped, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
    )
    rows = []
    line = n_skipped
    previous_limit = csv.field_size_limit(4 * MAX_ROW_BYTES)
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                rows.append(Row(line, stripped))
            line = n_skipped + reader.line_num
            if len(rows) > _SAMPLE_ROWS:
                break
    finally:
        csv.field_size_limit(previous_limit)
    if not is_whole_file and len(rows) >= 3:
        rows.pop()  # The last may be cut short.
    return _Split(separator, quoting, rows)


def _usual_length(rows: list[Row]) -> int:
    """Return the commonest number of cells in a row. A row of a single cell counts for half."""
    counts = Counter(len(row.cells) for row in reversed(rows))

    def rank(length: int) -> tuple[int, int]:
        weight = 2 if length > 1 else 1
        return weight * counts[length], length

    return max(counts, key=rank)


def _score_regularity(split: _Split) -> tuple[bool, float, bool]:
    """Return a sort key that is highest for the split that looks most like a table.

    It holds whether the split gives a table at all; the share of its later rows that have the
    usual length, less penalties; and, to break a tie, whether its separator is the comma.
    """
    separator, quoting, rows = split
    if not rows:
        return False, 0, False
    length = _usual_length(rows)
    later = rows[len(rows) // 3 :]
    share = sum(len(row.cells) == length for row in later) / len(later)
    cells = [
        cell for row in later if len(row.cells) == length for cell in row.cells[:_JUDGED_COLUMNS]
    ]
    if not quoting:  # Reading quotation marks as text must do clearly better.
        has_quoted_cells = any(len(c) > 1 and c[0] == c[-1] == '"' for c in cells[: 2 * length])
        share -= 0.5 if has_quoted_cells else 0.001
    if quoting and any(has_swallowed_rows(cell, separator, length) for cell in cells):
        share -= 0.01
    if separator in (",", WHITESPACE):  # One ragged row must not hand the table to these.
        share -= 0.2 if separator == "," else 0.35
    return length > 1 and share > 0.25, share, separator == ","


def _is_header_split(split: _Split, best: list[Row]) -> bool:
    """Return whether `split` also divides the line that the best one leaves whole above its rows.

    The best one's separator is then only text within a column, as in "a;b", and that line is the
    header.
    """
    separator, _, rows = split
    first = next((i for i, row in enumerate(best) if len(row.cells) > 1), 0)
    if not first or separator == WHITESPACE:
        return False
    table = [row for row in rows if row.line >= best[first - 1].line]
    lengths = {len(row.cells) for row in table}
    return len(table) == len(best) - first + 1 and len(lengths) == 1 and min(lengths) > 1


def has_swallowed_rows(cell: str, separator: str, length: int) -> bool:
    """Return whether a cell's later lines all look like rows, as after an unclosed quote."""
    lines = cell.splitlines()[1:]
    return length > 1 and bool(lines) and all(line.count(separator) == length - 1 for line in lines)


def _count_titles(
    rows: list[Row], n_fields: int, marks: MissingMarks, expected_names: set[str]
) -> int:
    """Return how many rows at the top are titles or comments.

    Those are shorter than the rows below, and do not look like data.
    """
    if n_titles := _count_titles_above_known_header(rows, n_fields, expected_names):
        return n_titles
    for index, (_, cells) in enumerate(rows[:-1]):
        filled = [cell for cell in cells if cell]
        has_expected_name = any(names.fold(cell) in expected_names for cell in filled)
        if len(filled) > 1 and has_expected_name and len(cells) >= n_fields - 1:
            return index
        below = rows[index + 1 :]
        if not _has_title_shape(cells, below, n_fields):
            return index
        is_word = kind_of_cell(filled[0]) == "category" and filled[0] not in marks.in_values
        if not (is_word or _has_header_ahead(below, n_fields)):
            return index
    return len(rows) - 1


def _count_titles_above_known_header(
    rows: list[Row], n_fields: int, expected_names: set[str]
) -> int:
    """Return how many rows of one cell each come before a row with an expected name, or else 0.

    That name shows the header even if its other names are numbers, such as years.
    """
    index = next((i for i, row in enumerate(rows[:20]) if sum(map(bool, row.cells)) > 1), 0)
    if not index or len(rows[index].cells) != n_fields:
        return 0
    below = {cell for row in rows[index + 1 :] for cell in row.cells}
    words = (c for c in rows[index].cells if names.fold(c) in expected_names and c not in below)
    return index if any(kind_of_cell(word) == "category" for word in words) else 0


def _has_title_shape(cells: list[str], below: list[Row], n_fields: int) -> bool:
    """Return whether a row is a comment, or is shaped too unlike the table to belong to it."""
    filled = [cell for cell in cells if cell]
    if len(cells) == n_fields:  # A spreadsheet pads its title rows with separators.
        is_sparse = (len(filled) == 1 and n_fields > 1) or (len(filled) == 2 and n_fields > 3)
        return is_sparse and bool(cells[0]) and _has_header_ahead(below, n_fields)
    if filled[0].startswith(("#", "%", "//")):
        return True
    is_one_off = len(filled) > 1 and abs(len(cells) - n_fields) == 1
    may_be_first_row = is_one_off and len(below[0].cells) == n_fields
    return not may_be_first_row or _has_header_ahead(below, n_fields)


def _has_header_ahead(rows: list[Row], n_fields: int) -> bool:
    """Return whether a full row of words that do not recur comes soon, after only short rows."""
    for index, (_, cells) in enumerate(rows[:20]):
        filled = [cell for cell in cells if cell]
        if len(cells) >= n_fields - 1 and len(filled) >= max(n_fields - 1, min(n_fields, 3)):
            below = {cell for row in rows[index + 1 :] for cell in row.cells[:_JUDGED_COLUMNS]}
            return all(
                kind_of_cell(c) == "category" and c not in below for c in filled[:_JUDGED_COLUMNS]
            )
    return False


def _is_header(
    first: list[str],
    body: list[list[str]],
    *,
    marks: MissingMarks,
    expected_names: set[str],
    path: Path,
) -> bool:
    """Return whether the first row is a header, or raise an InputError if that cannot be told."""
    numbered = (names.positional_names(len(first)), ["", *names.positional_names(len(first) - 1)])
    if len(first) > 2 and first in numbered and first not in body:
        return True  # This is how pandas writes columns that have no names.
    votes = _count_header_votes(first, body, marks)
    has_expected_name = any(
        names.fold(cell) in expected_names for cell in first if kind_of_cell(cell) == "category"
    )
    against = votes["value"] + votes["recurs"]
    if votes["name"] > against or (has_expected_name and (votes["name"] or not against)):
        return True
    if not votes["name"] and against and against >= votes["unlike"]:
        return False
    if votes["unlike"] + votes["name"] > 2 * against:
        return True
    raise InputError(
        f"Cannot tell whether the first row of {path.name} ({format_values(first, 5)}) is a "
        "header. Say header=True or header=False."
    )


def _count_header_votes(
    first: list[str], body: list[list[str]], marks: MissingMarks
) -> Counter[str]:
    """Count what each column says of its cell in the first row.

    Two votes are for a header: "name" is a cell of another kind above numbers, dates or times, and
    "unlike" is absent from a category whose levels repeat. Two are against: "value" is a number,
    date or time that nothing below contradicts, and "recurs" is a level that comes again.
    """
    votes: Counter[str] = Counter()
    for index, cell in enumerate(first[:_JUDGED_COLUMNS]):
        if cell in marks.in_values:
            continue
        below = [row[index] for row in body if row[index] not in marks.in_values]
        column_kind = kind_of_cells(below)
        cell_kind = kind_of_cell(cell)
        if column_kind is None:
            if cell_kind != "category":
                votes["value"] += 1
        elif column_kind != "category":
            votes["value" if cell_kind == column_kind else "name"] += 1
        elif cell in below:
            votes["recurs"] += 1
        elif len(set(below)) <= len(below) / 2:
            votes["unlike"] += 1
    return votes

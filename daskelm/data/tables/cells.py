"""What a column of text holds, judged by a sample of its cells."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import dates, numbers

_ALWAYS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
_AMONG_VALUES = ("-", "--", "–", "—", ".", "na", "n.a.", "None", "none", "Null", "NAN", "NaT")


@dataclass(frozen=True)
class Marks:
    """The cells that stand for a missing value. Among words, "None" and "-" are words too."""

    in_text: frozenset[str]
    in_values: frozenset[str]

    @classmethod
    def of(cls, given: Collection[str] | None) -> Self:
        if given is None:
            return cls(frozenset(_ALWAYS), frozenset(_ALWAYS + _AMONG_VALUES))
        marks = frozenset({"", *(str(mark).strip() for mark in given)})
        return cls(marks, marks)


def trimmed(cells: Any) -> Any:
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def without(cells: Any, marks: frozenset[str]) -> tuple[Any, list[str]]:
    """The cells with nulls in place of those marks, and the marks that were met."""
    marked = pc.is_in(cells, pa.array(marks, pa.string()))
    if not marked.true_count:
        return cells, []
    return pc.if_else(marked, None, cells), cells.filter(marked).unique().to_pylist()


def kind_of_cell(cell: str) -> str:
    if numbers.is_number(cell):
        return "number"
    if dates.is_date(cell):
        return "date"
    return "category" if dates.read_time(cell) is None else "time"


def kind_of(cells: Sequence[str]) -> str | None:
    """The kind of cells that are not missing.

    A column that is plainly of numbers or dates stays so despite a few strays, which are then
    reported. One such as 1, 2, 3, "4+" is of categories.
    """
    if not cells:
        return None
    if all(map(numbers.is_number, cells)):
        return "number"
    rows: Counter[str] = Counter()
    distinct: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        rows[kind := kind_of_cell(cell)] += count
        distinct[kind] += 1
    kind, count = rows.most_common(1)[0]
    plain = count >= 0.9 * len(cells) or (len(cells) - count == 1 and count >= 2)
    if plain or (count > len(cells) / 2 and distinct[kind] > max(10, distinct.total() / 2)):
        return kind
    # Many different numbers beside one or two words, however frequent: those words mean "missing".
    return (
        "number"
        if distinct["number"] > 10 and distinct.total() - distinct["number"] <= 2
        else "category"
    )

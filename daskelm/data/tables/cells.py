"""What a column of text holds, judged by a sample of its cells."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import dates, numbers

_ALWAYS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
_AMONG_VALUES = ("-", "--", "–", "—", ".", "na", "n.a.", "None", "none", "Null", "NAN", "NaT")
_MIN_PADDED_SHARE = 0.01

FEW_LABELS = 20


@dataclass(frozen=True)
class Marks:
    """The cells that stand for a missing value. Among words, "None" and "-" are words too."""

    in_text: frozenset[str]
    in_values: frozenset[str]
    stated: tuple[str, ...] = ()  # by the user; these count by value, and in any source

    @classmethod
    def of(cls, given: Collection[str] | None, trained: Collection[str] | None = None) -> Self:
        """`given` replaces the usual marks. `trained` is what was given for the training table."""
        if given is None and trained is None:
            return cls(frozenset(_ALWAYS), frozenset(_ALWAYS + _AMONG_VALUES))
        stated = tuple(sorted({str(mark).strip() for mark in (*(given or ()), *(trained or ()))}))
        marks = frozenset({"", *stated})
        usual = _ALWAYS + _AMONG_VALUES if given is None else ()
        return cls(marks, marks.union(usual), stated)

    def blanked(self, values: np.ndarray, precision: Any, decimal: str) -> np.ndarray:
        """Return numbers with NaN for those that equal a stated mark, at their own precision.

        A mark that can be read in two ways, such as 9,999, is read with that decimal mark.
        """
        marks = _numeric_marks(self.stated, decimal)
        if not marks:
            return values
        with np.errstate(over="ignore"):
            return np.where(
                np.isin(values, np.array(marks, float).astype(precision)), np.nan, values
            )


@lru_cache
def _numeric_marks(marks: tuple[str, ...], decimal: str) -> tuple[float, ...]:
    """Return the values of the marks that are numbers. Each column of each batch asks for them."""
    found = []
    for mark in filter(numbers.is_number, marks):
        values, _ = numbers.parse(pa.array([mark]), numbers.decimal_mark([mark]) or decimal)
        found.append(values[0])
    return tuple(found)


def are_padded_codes(cells: Any) -> bool:
    """Return whether some cells are like 01234, as postcodes are, and none has a decimal mark.

    If the numerals differ in length, 1% of them must be padded, so that one typo does not count.
    """
    padded = pc.match_substring_regex(cells, "^0[0-9]+$").true_count
    if not padded or pc.match_substring_regex(cells, "^[+-]?[0-9]+[.,][0-9]+$").true_count:
        return False
    numerals = cells.filter(pc.ascii_is_decimal(cells))
    if padded >= _MIN_PADDED_SHARE * len(numerals):
        return True
    lengths = pc.binary_length(numerals).unique()
    return len(lengths) == 1


def are_mostly_distinct(n_distinct: int, n_cells: int) -> bool:
    """Return whether values repeat too little to be labels."""
    return n_distinct > max(FEW_LABELS, n_cells / 2)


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

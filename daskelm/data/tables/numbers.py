"""Numbers as people write them: 1.5, 1,5, 1 234,5, $1,234.50, (12), 3%."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY = "[$€£¥₹]"
_SPACES = "[ \u00a0\u202f\u2009]"


@cache
def _pattern(decimal: str) -> str:
    """Return the regular expression of a number with this decimal mark, for Python and Arrow."""
    point, other = (r"\.", ",") if decimal == "." else (",", r"\.")
    group = f"(?:{other}|['’]|{_SPACES})"
    # Indian grouping is as in 12,34,567.
    lakhs = f"[1-9][0-9]?(?:{other}[0-9]{{2}})+{other}[0-9]{{3}}"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|{lakhs})"
    digits = f"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    amount = f"(?:{_CURRENCY}{_SPACES}?)?{digits}(?:{_SPACES}?(?:{_CURRENCY}|%))?"
    signed = f"[+−-]?{amount}|{_CURRENCY}{_SPACES}?[−-]{digits}|\\({amount}\\)"
    return f"^(?:{signed}|[+-]?(?i:inf|infinity))$"


_WITH_POINT, _WITH_COMMA = (re.compile(_pattern(mark)).match for mark in ".,")


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT(cell) or _WITH_COMMA(cell))


def detect_decimal_mark(cells: Collection[str]) -> str | None:
    """Return the decimal mark with which more of the cells can be read, or None on a tie."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    n_with_point = sum(map(bool, map(_WITH_POINT, marked)))
    n_with_comma = sum(map(bool, map(_WITH_COMMA, marked)))
    if n_with_point == n_with_comma:
        return None
    return "." if n_with_point > n_with_comma else ","


def find_ambiguous(cells: Iterable[str]) -> str | None:
    """Return the first cell such as 1,234, whose value depends on the decimal mark, or None."""
    marked = (cell for cell in cells if "," in cell or "." in cell)
    return next((cell for cell in marked if _WITH_POINT(cell) and _WITH_COMMA(cell)), None)


def parse(cells: Any, decimal: str) -> tuple[np.ndarray, int | None]:
    """Return the values of trimmed cells, NaN for nulls, and the first row that is not a number.

    If there is such a row, there are no values.
    """
    if decimal == ".":
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False), None
        except pa.ArrowInvalid:
            pass
    stray = pc.index(pc.match_substring_regex(cells, _pattern(decimal)), False).as_py()
    if stray >= 0:
        return np.empty(0), stray
    bare = pc.replace_substring_regex(cells, "[(−]", "-")
    bare = pc.replace_substring_regex(bare, f"[^0-9A-Za-z+{decimal}-]", "")
    values = pc.replace_substring(bare, decimal, ".").cast(pa.float64())
    percent = pc.match_substring(cells, "%")
    return pc.if_else(percent, pc.divide(values, 100), values).to_numpy(zero_copy_only=False), None

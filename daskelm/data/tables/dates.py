"""Dates and times as people write them, read as seconds on the clock that they were written by."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables.schema import DAY

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    short: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for short in (name, name[:3], name[:4])
}
_ZONE = r"(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_CLOCK = rf"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?{_ZONE}"
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATE = re.compile(
    rf"{_WEEKDAY}{_PART}([-/.,] ?| ){_PART}(?:[-/.,] ?| ){_PART}(?:(?:t|,? +){_CLOCK})?", re.ASCII
)
_TIME = re.compile(_CLOCK, re.ASCII)
_ORDERS = ("ymd", "dmy", "mdy")
_EPOCH = date(1970, 1, 1).toordinal()


def read_time(cell: str) -> float | None:
    found = _TIME.fullmatch(cell.lower())
    return _seconds(*found.groups()) if found else None


def read_date(cell: str, order: str) -> float | None:
    """`order` counts only where the cell itself leaves it open, as 01/02/2024 does."""
    if not (found := _DATE.fullmatch(cell.lower())):
        return None
    first, mark, second, third, *clock = found.groups()
    if mark.strip() in ("", ",") and first.isdigit() and second.isdigit():
        return None
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha() and (order == "mdy" or len(third) == 4):
        order = "dmy"
    part = dict(zip(order, (first, second, third), strict=True))
    try:
        year, month = int(part["y"]), _MONTHS.get(part["m"]) or int(part["m"])
        if len(part["y"]) == 2:
            year += 2000 if year < 69 else 1900  # as strptime has it
        days = date(year, month, int(part["d"])).toordinal() - _EPOCH
    except ValueError:
        return None
    seconds = _seconds(*clock) if clock[0] else 0.0
    return None if seconds is None or len(part["y"]) not in (2, 4) else days * DAY + seconds


def is_date(cell: str) -> bool:
    return any(read_date(cell, order) is not None for order in _ORDERS)


def possible_orders(cells: Iterable[str]) -> tuple[list[str], str | None]:
    """The orders that read the most cells, and a cell on which they disagree.

    A year in two digits is taken to come last, unless no such reading works.
    """
    cells = sorted(set(cells))
    readings = {order: [read_date(cell, order) for cell in cells] for order in _ORDERS}
    fewest = min(values.count(None) for values in readings.values())
    orders = [order for order in ("dmy", "mdy") if readings[order].count(None) == fewest] or ["ymd"]
    pairs = zip(cells, readings[orders[0]], readings[orders[-1]], strict=True)
    return orders, next((cell for cell, one, other in pairs if one != other), None)


def parse_dates(cells: Any, order: str | None) -> tuple[np.ndarray, int | None]:
    """Seconds, NaN for nulls, and the first row that is unreadable or, with no order, ambiguous."""

    def read(cell: str) -> float | None:
        value = read_date(cell, order or "dmy")
        return value if order or value == read_date(cell, "mdy") else None

    try:
        return from_arrow(cells.cast(pa.timestamp("us"))), None  # ISO 8601
    except pa.ArrowInvalid:
        return _parse(cells, read)


def parse_times(cells: Any) -> tuple[np.ndarray, int | None]:
    return _parse(cells, read_time)


def _parse(cells: Any, read: Callable[[str], float | None]) -> tuple[np.ndarray, int | None]:
    coded = cells.dictionary_encode()
    values = pa.array(map(read, coded.dictionary.to_pylist()), pa.float64()).take(coded.indices)
    stray = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
    return values.to_numpy(zero_copy_only=False), stray if stray >= 0 else None


def from_arrow(values: Any) -> np.ndarray:
    if pa.types.is_timestamp(values.type) and values.type.tz:
        values = pc.local_timestamp(values)
    unit = pa.time64 if pa.types.is_time(values.type) else pa.timestamp
    unit = pa.duration if pa.types.is_duration(values.type) else unit
    micro = values.cast(unit("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)
    return micro.to_numpy(zero_copy_only=False) / 1e6


def _seconds(hour: str, minute: str, second: str | None, half: str | None) -> float | None:
    hours, seconds = int(hour), float((second or "0").replace(",", "."))
    if hours > (12 if half else 24) or int(minute) > 59 or seconds >= 61:
        return None
    if half:
        hours = hours % 12 + 12 * (half == "p")
    return hours * 3600 + int(minute) * 60 + seconds

"""Dates and times as people write them, read as seconds since 1970 or since midnight."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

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
_ZONE = r"z|utc|gmt|[+-]\d\d(?::?\d\d)?"
_ENDS_IN_ZONE = rf"(?i)^(?P<clock>.*:\d\d(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?) ?(?P<zone>{_ZONE})$"
_CLOCK = rf"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?(?:{_ZONE})?"
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATE = re.compile(
    rf"{_WEEKDAY}{_PART}([-/.,] ?| ){_PART}(?:[-/.,] ?| ){_PART}(?:(?:t|,? +){_CLOCK})?", re.ASCII
)
_TIME = re.compile(_CLOCK, re.ASCII)
_ORDERS = ("ymd", "dmy", "mdy")
_EPOCH = date(1970, 1, 1).toordinal()


class Timestamps(NamedTuple):
    """A column of dates, in seconds. NaN stands for a null."""

    clock: np.ndarray  # as the clock on the wall showed them
    offset: np.ndarray  # of that clock from UTC, or NaN where no time zone was given
    zone: str  # the first time zone that was given, or ""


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


def parse_dates(cells: Any, order: str | None) -> tuple[Timestamps, int | None]:
    """Return the dates, and the first row that is unreadable or, with no order, ambiguous."""

    def read(cell: str) -> float | None:
        value = read_date(cell, order or "dmy")
        return value if order or value == read_date(cell, "mdy") else None

    with suppress(pa.ArrowInvalid):
        return from_timestamps(cells.cast(pa.timestamp("us"))), None  # ISO 8601 with no zone

    split = pc.extract_regex(cells, _ENDS_IN_ZONE)
    zones, clocks = pc.struct_field(split, "zone"), pc.struct_field(split, "clock")
    clocks, offsets = pc.coalesce(clocks, cells), _parse(zones, _offset)[0]
    try:
        seconds, stray = from_arrow(clocks.cast(pa.timestamp("us"))), None
    except pa.ArrowInvalid:
        seconds, stray = _parse(clocks, read)
    zone = ""
    if len(given := offsets[~np.isnan(offsets)]):
        hours, minutes = divmod(round(abs(given[0])) // 60, 60)
        zone = f"{'-' if given[0] < 0 else '+'}{hours:02}:{minutes:02}"
    return Timestamps(seconds, offsets, zone), stray


def from_timestamps(values: Any) -> Timestamps:
    """Return the dates of an Arrow array of dates or timestamps."""
    if not (zone := getattr(values.type, "tz", None)):
        return Timestamps(from_arrow(values), np.full(len(values), np.nan), "")
    clock = from_arrow(pc.local_timestamp(values))
    return Timestamps(clock, np.round(clock - from_arrow(values)), zone)


def in_utc(clock: np.ndarray, zone: str) -> np.ndarray:
    """Return the instants at which the clocks of a time zone showed these times."""
    naive = pa.array(np.round(clock * 1e6).astype(np.int64), pa.timestamp("us"))
    return from_arrow(pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest"))


def _offset(zone: str) -> float:
    digits = zone[1:].replace(":", "")
    if not digits.isdigit():
        return 0.0
    return (-60 if zone[0] == "-" else 60) * (60 * int(digits[:2]) + int(digits[2:] or 0))


def parse_times(cells: Any) -> tuple[np.ndarray, int | None]:
    return _parse(cells, read_time)


def _parse(cells: Any, read: Callable[[str], float | None]) -> tuple[np.ndarray, int | None]:
    coded = cells.dictionary_encode()
    values = pa.array(map(read, coded.dictionary.to_pylist()), pa.float64()).take(coded.indices)
    stray = pc.index(pc.and_(values.is_null(), cells.is_valid()), True).as_py()
    return values.to_numpy(zero_copy_only=False), stray if stray >= 0 else None


def from_arrow(values: Any) -> np.ndarray:
    """Return any temporal values as seconds. Those with a time zone are in UTC."""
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

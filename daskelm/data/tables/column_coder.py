"""Turns one column's cells into numbers, and remembers what it has found out about the column."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import dates
from daskelm.data.tables.levels import Levels, as_written, canonical, respelled
from daskelm.data.tables.options import SUBKINDS
from daskelm.data.tables.schema import OTHER, Column

BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}

_BOOLEAN_CODES = BOOLEANS | {"1": 1, "0": 0}
_SHOWN_LEVELS = 5


@dataclass
class ColumnCoder:
    """One column while a table is read. Its first cells decide its kind, unless that is given."""

    name: str
    kind: str | None = None  # number, category, date, time, or "other" for what cannot be used
    fixed: Column | None = None  # given a schema, no levels are added
    is_target: bool = False  # whose levels are labels, and keep their spelling
    known: dict[str, int] = field(default_factory=dict)  # the levels that training has seen
    levels: Levels = field(default_factory=Levels)
    zone: str | None = None  # as in a `Column`
    style: str | None = None  # the decimal mark or the order of dates, in the file being read
    has_nulls: bool | None = None  # whether its source has types, if that is not the table
    is_typed_text: bool = False  # whether a source with types has declared it to be text
    has_fixed_width: bool = False  # whether its first cells were whole numbers of one length
    may_become_category: bool = False  # whether a later word changes its kind, or is an error
    new_levels: list[str] = field(default_factory=list)  # a few, to show in a warning
    marks_met: set[str] = field(default_factory=set)
    zone_notice: str | None = None

    def __post_init__(self) -> None:
        self.is_settled = self.kind is not None  # if not, later cells may still change the kind

    @classmethod
    def of(cls, column: Column) -> Self:
        known = {level: code for code, level in enumerate(column.levels)}
        known = {canonical(level): code for level, code in known.items()} | known
        known = _without_padding(known) | known
        kind = SUBKINDS.get(column.kind, column.kind)
        return cls(column.name, kind, column, known=known, zone=column.zone)

    def without_levels(self) -> Self:
        """Return a coder that reads other rows as this one does, and numbers their levels anew."""
        twin = copy(self)
        twin.levels = Levels(self.levels.limit)
        return twin

    def level_codes(self, cells: Any, marks: frozenset[str]) -> np.ndarray:
        """Return the code of each cell of a category, with NaN for nulls and for those marks."""
        encoded = cells.dictionary_encode()
        names = respelled(encoded.dictionary, as_written if self.is_target else canonical)
        plain = respelled(names, canonical) if self.is_target else names
        marked = pc.is_in(plain, pa.array(marks, pa.string()))
        if marked.true_count:
            self.marks_met.update(names.filter(marked).to_pylist())
        present, codes = ~marked.to_numpy(zero_copy_only=False), np.full(len(names) + 1, np.nan)
        if self.fixed:
            written = encoded.dictionary.filter(present).to_pylist()
            codes[:-1][present] = self.known_codes(list(map(as_written, written)))
        else:
            codes[:-1][present] = self.levels.codes(names.filter(present))
        return codes[encoded.indices.fill_null(-1).to_numpy()]

    def known_codes(self, names: list[str]) -> list[int]:
        """Return the codes that the schema gives to these levels, with OTHER for new ones."""
        is_boolean = self.fixed is not None and self.fixed.kind == "boolean"
        codes = []
        for name in names:
            if is_boolean:
                code = _BOOLEAN_CODES.get(canonical(name).lower(), OTHER)
            else:
                code = self.known.get(name, self.known.get(canonical(name), OTHER))
            is_news = code == OTHER and name not in self.new_levels
            if is_news and len(self.new_levels) < _SHOWN_LEVELS:
                self.new_levels.append(name)
            codes.append(code)
        return codes

    def seconds(self, found: dates.Timestamps) -> np.ndarray:
        """Return dates as seconds: in UTC if the column has a time zone, else by the clock."""
        if self.zone is None and not self.fixed and not np.isnan(found.clock).all():
            self.zone = found.zone
        if not self.zone:
            if found.zone and self.zone == "":
                self.zone_notice = (
                    f"Column {self.name!r} has times with a time zone, where it first had none. "
                    "They are taken by the clock that they were written by."
                )
            return found.clock
        seconds = found.clock - found.offset
        if (naive := np.isnan(found.offset) & ~np.isnan(found.clock)).any():
            seconds[naive] = dates.in_utc(found.clock[naive], self.zone)
            is_fixed_offset = self.zone.startswith(("+", "-"))
            zone = f"{self.zone} all year" if is_fixed_offset else self.zone
            self.zone_notice = (
                f"Column {self.name!r} has times with no time zone, where it first had one. They "
                f"are taken to be in {zone}."
            )
        return seconds


def _without_padding(known: dict[str, int]) -> dict[str, int]:
    """Return the numeral levels without their leading zeros, or none if two would then be equal."""
    numerals = [level for level in known if level.isascii() and level.isdigit()]
    bare = {level.lstrip("0") or "0": known[level] for level in numerals}
    return bare if len(bare) == len({known[level] for level in numerals}) else {}


def decoded(array: Any) -> Any:
    """Return an array's values in a plain layout, on which all of Arrow's functions work."""
    if pa.types.is_string_view(array.type):  # as polars has its text
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(array.type):
        return array.cast(pa.large_binary())
    if not pa.types.is_dictionary(array.type):
        return array
    return decoded(array.dictionary).take(array.indices)


def as_text(array: Any) -> Any:
    """Return values as trimmed text. Whole numbers are written alike whatever their type."""
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
        with suppress(pa.ArrowInvalid):
            array = array.cast(pa.int64())
    return pc.utf8_trim_whitespace(array.cast(pa.string()))


def kind_of_type(kind: Any) -> str | None:
    """Return the kind of column that an Arrow type holds, or None for text, which may hold any."""
    types = pa.types
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration)
    if any(test(kind) for test in numeric):
        return "number"
    if types.is_temporal(kind) and not types.is_interval(kind):
        return "time" if types.is_time(kind) else "date"
    if types.is_boolean(kind):
        return "category"
    text = (types.is_string, types.is_large_string, types.is_binary, types.is_large_binary)
    return None if any(test(kind) for test in text) else "other"

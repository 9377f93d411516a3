"""The distinct values of a category. They are kept in Arrow arrays, at a few bytes each."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import booleans
from daskelm.data.tables.schema import OTHER

MAX_LEVELS = 100_000  # the number of distinct values that are remembered for one column
MAX_LEVEL_BYTES = 2**23  # the total size of their names

_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0")

# This matches every cell that `normalize_text` or `canonicalize` could change.
_MAY_BE_RESPELLED = rf'[^[:ascii:]]|^"|\.0$|^({"|".join(booleans.CAPITALISED)})$'


def normalize_text(cell: str) -> str:
    """Return a cell in Unicode's composed form, without quotes that followed a padded separator."""
    cell = unicodedata.normalize("NFC", cell)
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def canonicalize(cell: str) -> str:
    """Return the one spelling of a value that programs write in several.

    pandas writes 3 as "3.0" once its column has an empty cell, and each program has its own case
    for true and false.
    """
    cell = normalize_text(cell)
    if cell in booleans.CAPITALISED:
        return cell.lower()
    return cell[:-2] if _WHOLE_WITH_POINT.fullmatch(cell) else cell


def respell(names: Any, spell: Callable[[str], str]) -> Any:
    """Apply `normalize_text` or `canonicalize` to an Arrow array of names.

    Few names can change, and only those go through Python, so this is quick.
    """
    unusual = pc.match_substring_regex(names, _MAY_BE_RESPELLED)
    if not unusual.true_count:
        return names
    spelled = pa.array(map(spell, names.filter(unusual).to_pylist()), pa.string())
    return pc.replace_with_mask(names, unusual, spelled)


def find_near_duplicates(names: Iterable[str]) -> list[str]:
    """Return the first names that differ only in case or spacing. Single letters do not count."""
    alike = defaultdict(list)
    for name in names:
        if len(name) > 1:
            alike["".join(name.casefold().split())].append(name)
    return next((group for group in alike.values() if len(group) > 1), [])


class Levels:
    """Numbers the levels of a category as they are met, until there are too many to keep."""

    def __init__(self, limit: int = MAX_LEVELS) -> None:
        self.names = pa.array([], pa.string())  # A level's code is its position here.
        self.overflowed = False
        self.limit = limit

    def encode(self, names: Any) -> np.ndarray:
        """Return the code of each name, adding the new names. Past the limit, all are OTHER."""
        self.overflowed |= _text_bytes(names) > MAX_LEVEL_BYTES  # Check before making any copy.
        if not self.overflowed:
            both = pa.concat_arrays([self.names, names]).dictionary_encode()
            too_long = _text_bytes(both.dictionary) > MAX_LEVEL_BYTES
            self.overflowed = too_long or len(both.dictionary) > self.limit
        if self.overflowed:
            return np.full(len(names), OTHER)
        codes = both.indices[len(self.names) :].to_numpy()
        if len(both.dictionary) > len(self.names):
            self.names = pa.concat_arrays([both.dictionary])  # The copy has no spare capacity.
        return codes


@dataclass(frozen=True)
class LevelCounts:
    """The number of rows that have each level of a category."""

    levels: Levels
    by_code: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, levels: Levels) -> Self:
        """Count a column's codes, which `levels` has given out. OTHER is not counted."""
        return cls(levels, np.bincount(codes[codes != OTHER].astype(np.intp)).astype(np.int64))

    @property
    def names(self) -> Any:
        """The levels that occur, as an Arrow array."""
        return self.levels.names.take(np.flatnonzero(self.by_code))

    @property
    def counts(self) -> np.ndarray:
        """The number of rows of each level in `names`."""
        return self.by_code[self.by_code > 0]

    def __len__(self) -> int:
        return int(np.count_nonzero(self.by_code))

    def merge(self, other: Self) -> Self:
        """Return the counts of both sets of rows together."""
        levels = self.levels
        codes = np.flatnonzero(other.by_code)
        if other.levels is not levels:  # Each partition of a frame numbers its levels separately.
            levels = copy(levels)
            levels.overflowed |= other.levels.overflowed
            codes = levels.encode(other.names)
            if levels.overflowed:
                return type(self)(levels, self.by_code)
        counts = np.zeros(max(len(self.by_code), codes.max(initial=-1) + 1), np.int64)
        counts[: len(self.by_code)] = self.by_code
        counts[codes] += other.counts
        return type(self)(levels, counts)

    def most_common(self, limit: int) -> dict[str, int]:
        """Return the `limit` commonest levels and their counts. Ties go in alphabetical order."""
        table = pa.table({"name": self.names, "rows": self.counts})
        first = table.sort_by([("rows", "descending"), ("name", "ascending")])[:limit]
        return dict(zip(first["name"].to_pylist(), first["rows"].to_pylist(), strict=True))


def _text_bytes(names: Any) -> int:
    return pc.sum(pc.binary_length(names), min_count=0).as_py()

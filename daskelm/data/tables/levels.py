"""The distinct values of a category. They are kept in Arrow arrays, at a few bytes each."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables.schema import OTHER

MAX_LEVELS, MAX_LEVEL_BYTES = 100_000, 2**23

_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0")
_TRUTH_VALUES = frozenset({"True", "TRUE", "False", "FALSE"})


def as_written(cell: str) -> str:
    """Return a cell in Unicode's composed form, without quotes that followed a padded separator."""
    cell = unicodedata.normalize("NFC", cell)
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def canonical(cell: str) -> str:
    """Return the one spelling of a value that programs write in several.

    pandas writes 3 as "3.0" once its column has an empty cell, and each program has its own case
    for true and false.
    """
    cell = as_written(cell)
    if cell in _TRUTH_VALUES:
        return cell.lower()
    return cell[:-2] if _WHOLE_WITH_POINT.fullmatch(cell) else cell


def near_twins(names: Iterable[str]) -> list[str]:
    """Return the first names that differ only in case or spacing. Single letters do not count."""
    alike = defaultdict(list)
    for name in names:
        if len(name) > 1:
            alike["".join(name.casefold().split())].append(name)
    return next((group for group in alike.values() if len(group) > 1), [])


class Levels:
    """Numbers the levels of a category as they are met, until there are too many to keep."""

    def __init__(self, most: int = MAX_LEVELS) -> None:
        self.names, self.overflowed, self.most = pa.array([], pa.string()), False, most

    def codes(self, names: list[str]) -> np.ndarray:
        """Return each name's number. Past the limit, all are OTHER."""
        wanted = pa.array(names, pa.string())
        if not self.overflowed:
            self.names = pa.concat_arrays([self.names, wanted]).unique()
            text_bytes = pc.sum(pc.binary_length(self.names), min_count=0).as_py()
            self.overflowed = len(self.names) > self.most or text_bytes > MAX_LEVEL_BYTES
        if self.overflowed:
            return np.full(len(names), float(OTHER))
        return pc.index_in(wanted, self.names).to_numpy().astype(float)


@dataclass(frozen=True)
class LevelCounts:
    """The levels that some rows have, and how many rows have each."""

    names: Any  # an Arrow array of text
    rows: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, levels: Levels) -> Self:
        present, rows = np.unique(codes[codes != OTHER].astype(np.int64), return_counts=True)
        return cls(levels.names.take(present), rows)

    def __len__(self) -> int:
        return len(self.rows)

    def merge(self, other: Self) -> Self:
        if len(self) > MAX_LEVELS or not len(other):
            return self
        both = pa.concat_arrays([self.names, other.names]).dictionary_encode()
        rows = np.bincount(both.indices.to_numpy(), np.r_[self.rows, other.rows])
        return type(self)(both.dictionary, rows.astype(np.int64))

    def commonest(self, most: int) -> dict[str, int]:
        """Return that many levels with their rows. A tie goes to the first in the alphabet."""
        table = pa.table({"name": self.names, "rows": self.rows})
        first = table.sort_by([("rows", "descending"), ("name", "ascending")])[:most]
        return dict(zip(first["name"].to_pylist(), first["rows"].to_pylist(), strict=True))

"""Columns whose cells are lists of numbers of one length, such as embeddings.

Such a column is a *vector* column, and each place in its lists is an input. The lists may be any
of Arrow's, or be written as text: "[0.5, -1.25]" as JSON has it, or "[0.5 -1.25]" as NumPy does.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables.cells import are_mostly_distinct

_NUMBER = r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:nan|inf|infinity))"
_WRITTEN_LIST = rf"^\[\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*\s*\]$"
# What else pandas writes to text: an array cut short with "...", NumPy's scalars, or a tuple.
_UNREADABLE_LIST = rf"^\[.*\s\.\.\.\s|^\[np\.(?:float|int)|^\({_NUMBER}(?:, {_NUMBER})+\)$"
_MIN_REPEATED_SIZE = 8  # Shorter lists that repeat are labels, as the interval "[0, 10]" is.


class VectorSums(NamedTuple):
    """The sums of the finite numbers at each place of some vectors, and how many there are."""

    totals: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Self:
        is_finite = np.isfinite(matrix)
        if is_finite.all():
            counts = np.full(matrix.shape[1], len(matrix))
        else:
            matrix, counts = np.where(is_finite, matrix, 0), is_finite.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):  # The scaler reports an overflow.
            return cls(matrix.sum(axis=0, dtype=float), counts)

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: Self) -> Self:
        return type(self)(self.totals + other.totals, self.counts + other.counts)

    @property
    def means(self) -> np.ndarray:
        """The mean at each place, or 0 where there has been no number."""
        return self.totals / np.maximum(self.counts, 1)


def is_vector_type(arrow_type: Any) -> bool:
    """Return whether an Arrow type is a list of numbers or booleans."""
    types = pa.types
    lists = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    if not any(test(arrow_type) for test in lists):
        return False
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(arrow_type.value_type) for test in numeric)


def are_written_lists(cells: Sequence[str]) -> bool:
    """Return whether a sample of text cells are lists of numbers, nearly all of one length."""
    lists = [cell for cell in cells if cell.startswith("[") and re.match(_WRITTEN_LIST, cell)]
    if not lists:
        return False
    sizes = Counter(len(cell[1:-1].replace(",", " ").split()) for cell in lists)
    size, count = sizes.most_common(1)[0]
    are_labels = size < _MIN_REPEATED_SIZE and not are_mostly_distinct(len(set(lists)), len(lists))
    return count >= 0.9 * len(cells) and not are_labels


def are_unreadable_lists(cells: Any) -> bool:
    """Return whether most cells of an Arrow array of text were vectors before they were saved."""
    return pc.match_substring_regex(cells, _UNREADABLE_LIST).true_count > len(cells) / 2


def parse(cells: Any) -> tuple[Any, int | None]:
    """Return written lists as Arrow lists, and the first row that is not one, if there is any."""
    stray = pc.index(pc.match_substring_regex(cells, _WRITTEN_LIST), False).as_py()
    if stray >= 0:
        return None, stray
    words = pc.ascii_trim_whitespace(pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[]"))
    return pc.ascii_split_whitespace(words).cast(pa.list_(pa.float64())), None


def usual_size(lists: Any) -> int:
    """Return the commonest length of the lists, of which at least one is not null."""
    lengths = pc.list_value_length(lists).drop_null().to_pylist()
    return Counter(lengths).most_common(1)[0][0]


def find_ragged(lists: Any, size: int) -> int | None:
    """Return the first row whose list has another length than this, if there is one."""
    row = pc.index(pc.not_equal(pc.list_value_length(lists), size), True).as_py()
    return row if row >= 0 else None


def to_matrix(lists: Any, size: int) -> np.ndarray:
    """Return lists of this length as rows, with NaN for nulls, and as float32 if that is exact."""
    values = lists.flatten()
    is_narrow = values.type == pa.float32() or values.type.bit_width <= 16
    values = values.cast(pa.float32() if is_narrow else pa.float64(), safe=False)
    present = values.to_numpy(zero_copy_only=False).reshape(len(lists) - lists.null_count, size)
    if not lists.null_count:
        return present
    matrix = np.full((len(lists), size), np.nan, present.dtype)
    matrix[lists.is_valid().to_numpy(zero_copy_only=False)] = present
    return matrix


def bound_size(cells: Any) -> int:
    """Return the most numbers that a cell of an Arrow array may have as a vector, or else 0."""
    if is_vector_type(cells.type):
        return pc.max(pc.list_value_length(cells)).as_py() or 0
    if cells.type not in (pa.string(), pa.large_string()):
        return 0
    lists = cells.filter(pc.starts_with(cells, "["))
    return (pc.max(pc.binary_length(lists)).as_py() or 0) // 2

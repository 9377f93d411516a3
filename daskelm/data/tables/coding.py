"""Turns columns of cells into coded rows. Nothing is ever retyped to make a cell fit."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import cells, dates, numbers
from daskelm.data.tables.options import SUBKINDS, ReadOptions
from daskelm.data.tables.schema import OTHER, Column, Schema
from daskelm.errors import InputError

MAX_LEVELS, _MAX_LEVEL_TEXT = 100_000, 2**23
BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}

_SAMPLE_CELLS, _FEWEST_CELLS, _MOST_CELLS = 100_000, 50, 1000


@dataclass
class ColumnCoder:
    """One column's kind, decided by its first cells unless it is given, and its levels so far."""

    name: str
    kind: str | None = None  # number, category, date, time, or "other" for what cannot be used
    codes: dict[str, int] = field(default_factory=dict)
    fixed: Column | None = None  # given a schema, no levels are added
    overflowed: bool = False  # whether it has too many levels to keep count of
    style: str | None = None  # the decimal mark or the order of dates, in the file being read
    arrow_type: Any = None
    new_levels: list[str] = field(default_factory=list)
    _text: int = 0

    @classmethod
    def of(cls, column: Column) -> Self:
        kind = SUBKINDS.get(column.kind, column.kind)
        return cls(column.name, kind, {level: i for i, level in enumerate(column.levels)}, column)

    def code_of(self, level: str) -> int:
        level = unicodedata.normalize("NFC", level)
        if len(level) > 1 and level[0] == level[-1] == '"':  # quoted after a padded separator
            level = level[1:-1]
        if self.fixed:
            boolean = self.fixed.kind == "boolean"
            code = (
                (BOOLEANS | {"1": 1, "0": 0}).get(level.lower())
                if boolean
                else self.codes.get(level)
            )
            if code is None and len(self.new_levels) < 5 and level not in self.new_levels:
                self.new_levels.append(level)
            return OTHER if code is None else code
        if level not in self.codes:
            self._text += len(level)
            self.overflowed |= len(self.codes) >= MAX_LEVELS or self._text > _MAX_LEVEL_TEXT
            if self.overflowed:
                return OTHER
        return self.codes.setdefault(level, len(self.codes))


class Coder:
    def __init__(
        self, columns: list[ColumnCoder], options: ReadOptions, schema: Schema | None = None
    ) -> None:
        self.columns, self.options, self.schema = columns, options, schema
        self.marks = cells.Marks.of(options.missing_values)
        self.marks_met: set[str] = set()
        self.source, self.row, self.usual_decimal = "the table", 0, True

    def begin(self, source: str, separator: str = ",") -> None:
        """Start on another file, which may write its numbers and dates in another way."""
        self.source, self.row = source, 0
        self.usual_decimal = separator != ";"  # semicolons are a sign of decimal commas
        for column in self.columns:
            column.style = None

    def code(self, arrays: Sequence[Any]) -> np.ndarray:
        """Coded rows from one Arrow array for each column."""
        arrays = [
            self._typed(column, array) for column, array in zip(self.columns, arrays, strict=True)
        ]
        self._decide(arrays)
        coded = np.empty((len(arrays), len(arrays[0])))
        for j, (column, array) in enumerate(zip(self.columns, arrays, strict=True)):
            coded[j] = self._code_column(column, array)
        self.row += coded.shape[1]
        return np.ascontiguousarray(coded.T)

    def styles(self, kind: str) -> Counter[str]:
        return Counter(c.style for c in self.columns if c.kind == kind and c.style)

    @property
    def conventions(self) -> tuple[str | None, str | None]:
        """The decimal mark and the order of dates, where the table has shown them."""
        return next(iter(self.styles("number")), None), next(iter(self.styles("date")), None)

    def _typed(self, column: ColumnCoder, array: Any) -> Any:
        """The array as trimmed text, unless it is already of the column's kind."""
        if array.type == pa.float64() and column.kind == "number":
            return array
        if pa.types.is_dictionary(array.type):
            array, column.kind = array.dictionary_decode(), column.kind or "category"
        if array.null_count == len(array):
            return pa.nulls(len(array))
        column.arrow_type, found = array.type, _kind_of_type(array.type)
        column.kind = column.kind or found
        if column.kind == "other" or (found == column.kind and found not in (None, "category")):
            return array
        if found == "other":
            raise InputError(f"Column {column.name!r} of {self.source} holds {array.type}.")
        if pa.types.is_boolean(array.type) and column.kind == "number":
            return array
        try:
            return cells.trimmed(array)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column {column.name!r} of {self.source} is not text: {error}"
            ) from None

    def _decide(self, arrays: list[Any]) -> None:
        """Settle the kinds and styles that are open, from cells spread over this batch."""
        most = min(max(_SAMPLE_CELLS // len(arrays), _FEWEST_CELLS), _MOST_CELLS)
        open_styles = []
        for column, array in zip(self.columns, arrays, strict=True):
            if array.type != pa.string() or column.style or column.kind in ("category", "time"):
                continue
            present = cells.without(array, self.marks.in_values)[0].drop_null()
            spread = np.linspace(0, len(present) - 1, min(most, len(present))).astype(int)
            sample = present.take(spread).to_pylist()
            if not sample and len(cells.without(array, self.marks.in_text)[0].drop_null()):
                column.kind = column.kind or "category"  # only words such as "None" so far
            column.kind = column.kind or cells.kind_of(sample)
            if sample and column.kind == "number":
                column.style = self.options.decimal or numbers.decimal_mark(sample)
                open_styles += [(column, present)] * (column.style is None)
            elif sample and column.kind == "date":
                orders, doubtful = dates.possible_orders(sample)
                column.style = self.options.date_order or (orders[0] if len(orders) == 1 else None)
                open_styles += [(column, doubtful)] * (
                    column.style is None and doubtful is not None
                )
        shown = {kind: self.styles(kind) for kind in ("number", "date")} if open_styles else {}
        for column, evidence in open_styles:
            others = shown[column.kind or ""]
            column.style = self._borrowed_style(column, evidence, others)
            others.update(filter(None, [column.style]))

    def _borrowed_style(self, column: ColumnCoder, evidence: Any, others: Counter) -> str | None:
        """For a column that does not show its style: its neighbours', or the training table's."""
        number = column.kind == "number"
        if number:
            has_mark = pc.or_(pc.match_substring(evidence, "."), pc.match_substring(evidence, ","))
            marked = evidence.filter(has_mark).unique()
            sample = marked[:_MOST_CELLS].to_pylist()
            if mark := numbers.decimal_mark(sample):
                return mark
            evidence = numbers.ambiguous(sample)
        if len(others) == 1:
            return next(iter(others))
        if evidence is None:
            return None
        if number and self.usual_decimal and "," not in evidence:
            return "."
        if not number and "." in evidence[:3]:
            return "dmy"
        if trained := self.schema and (self.schema.decimal if number else self.schema.date_order):
            return trained
        choices = "decimal='.' or decimal=','" if number else "date_order='dmy' or date_order='mdy'"
        raise InputError(
            f"Column {column.name!r} of {self.source} holds {evidence!r}, which can be read in two "
            f"ways, and nothing near it tells which. Say {choices}."
        )

    def _code_column(self, column: ColumnCoder, array: Any) -> np.ndarray | float:
        if column.kind in (None, "other") or array.type == pa.null() or column.overflowed:
            return np.nan
        if array.type != pa.string():
            if pa.types.is_temporal(array.type):
                return dates.from_arrow(array)
            return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

        text = column.kind == "category"
        array, met = cells.without(array, self.marks.in_text if text else self.marks.in_values)
        self.marks_met.update(met)
        if text:
            coded = array.dictionary_encode()
            codes = pa.array(map(column.code_of, coded.dictionary.to_pylist()), pa.float64())
            return codes.take(coded.indices).to_numpy(zero_copy_only=False)
        if column.kind == "number":
            values, stray = numbers.parse(array, column.style or ".")
        elif column.kind == "date":
            values, stray = dates.parse_dates(array, column.style)
        else:
            values, stray = dates.parse_times(array)
        if stray is not None:
            raise self._stray_error(column, array[stray].as_py(), self.row + stray + 1)
        return values

    def _stray_error(self, column: ColumnCoder, cell: str, row: int) -> InputError:
        remedy = "If it stands for a missing value, list it with missing_values=."
        if cells.kind_of_cell(cell) == column.kind:
            setting = "decimal=" if column.kind == "number" else "date_order="
            remedy = f"The others are written in another way: correct it, or set {setting}."
        elif not column.fixed:
            remedy += " If the column holds categories, say so with types=."
        return InputError(
            f"Column {column.name!r} of {self.source} holds {column.kind}s, but row {row:,} of its "
            f"data (counting from 1) has {cell[:60]!r}. {remedy}"
        )


def _kind_of_type(kind: Any) -> str | None:
    """None for text, which may hold anything."""
    types = pa.types
    if (
        types.is_integer(kind)
        or types.is_floating(kind)
        or types.is_decimal(kind)
        or types.is_duration(kind)
    ):
        return "number"
    if types.is_temporal(kind):
        return "time" if types.is_time(kind) else "date"
    if types.is_boolean(kind):
        return "category"
    text = (types.is_string, types.is_large_string, types.is_string_view, types.is_binary)
    return None if any(test(kind) for test in text) else "other"

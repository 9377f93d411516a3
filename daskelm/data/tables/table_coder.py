"""Turns columns of cells into coded rows. No cell is ever bent to fit its column."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskelm.data.tables import cells, dates, numbers
from daskelm.data.tables.column_coder import (
    ColumnCoder,
    as_text,
    decoded,
    kind_of_type,
)
from daskelm.data.tables.levels import canonical
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError, warn

_SAMPLE_CELLS, _FEWEST_CELLS, _MOST_CELLS = 100_000, 50, 1000


class KindChanged(Exception):
    """Later rows have shown columns to be of another kind, so the table must be read again."""

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds


class Coder:
    """Codes the batches of one table, from one file or frame after another."""

    def __init__(
        self, columns: list[ColumnCoder], options: ReadOptions, schema: Schema | None = None
    ) -> None:
        self.columns, self.options, self.schema = columns, options, schema
        self.marks = cells.Marks.of(
            options.missing_values, schema.missing_values if schema else None
        )
        self._revised: dict[str, str] = {}
        self.source, self.row = "the table", 0
        self.separator: str | None = None  # of a text file; any other source has types
        self.all_typed = True

    def begin(self, source: str, separator: str | None) -> None:
        """Start on another file, which may write its numbers and dates in another way."""
        self.source, self.row, self.separator = source, 0, separator
        self.all_typed &= separator is None
        for column in self.columns:
            column.style = None

    def code(self, arrays: Sequence[Any]) -> np.ndarray:
        """Return coded rows, from one Arrow array for each column."""
        pairs = zip(self.columns, arrays, strict=True)
        arrays = [self._prepared(column, array) for column, array in pairs]
        self._decide(arrays)
        if self._revised:
            raise KindChanged(self._revised)
        coded = np.empty((len(arrays), len(arrays[0])))
        for j, (column, array) in enumerate(zip(self.columns, arrays, strict=True)):
            coded[j] = self._code_column(column, array)
        self.row += coded.shape[1]
        return np.ascontiguousarray(coded.T)

    def styles(self, kind: str) -> Counter[str]:
        return Counter(c.style for c in self.columns if c.kind == kind and c.style)

    @property
    def conventions(self) -> dict[str, Any]:
        """The fields of a schema that say how its table was read."""
        options = self.options
        return {
            "decimal": options.decimal or next(iter(self.styles("number")), None),
            "date_order": options.date_order or next(iter(self.styles("date")), None),
            "missing_values": None if options.missing_values is None else self.marks.stated,
            "encoding": options.encoding,
            "separator": options.separator,
            "typed": self.all_typed,
        }

    @property
    def expects_decimal_point(self) -> bool:
        """Whether 1.234 is a fraction when nothing near it tells."""
        trained_on_commas = self.schema is not None and self.schema.decimal == ","
        return self.separator != ";" and not trained_on_commas

    def _prepared(self, column: ColumnCoder, array: Any) -> Any:
        """Return the array as trimmed text, unless it is already of the column's kind."""
        if array.type == pa.float64() and column.kind == "number":
            return array
        is_categorical = pa.types.is_dictionary(array.type)
        if column.kind == "other" or column.levels.overflowed or array.null_count == len(array):
            return pa.nulls(len(array))
        array = decoded(array)
        found = kind_of_type(array.type)
        if is_categorical and found != "other":
            self._revise(column, "category")
        has_nulls = self.separator is None if column.has_nulls is None else column.has_nulls
        column.is_typed_text = found is None and (has_nulls or is_categorical)
        column.kind = column.kind or found
        if found == "other" and column.is_target:
            raise InputError(
                f"The target {column.name!r} holds {array.type}, which cannot be used."
            )
        if found and found != column.kind and (found == "other" or not column.is_settled):
            raise InputError(
                f"Column {column.name!r} of {self.source} has the type {array.type}, but its "
                f"earlier rows are of the kind {column.kind!r}. Give it one type throughout, or "
                "name its kind with types=."
            )
        if found == column.kind and found not in (None, "category"):
            return array
        if pa.types.is_boolean(array.type) and column.kind == "number":
            return array
        try:
            return as_text(array)
        except pa.ArrowInvalid as error:
            if column.is_settled or column.is_target:
                raise InputError(
                    f"Column {column.name!r} of {self.source} is not text: {error}"
                ) from None
            self._revise(column, "other")
            return pa.nulls(len(array))

    def _revise(self, column: ColumnCoder, kind: str) -> None:
        """Settle a column's kind on evidence that outweighs its earlier cells."""
        if column.is_settled:
            return
        if column.kind not in (None, kind):
            self._revised[column.name] = kind
        column.kind, column.is_settled = kind, True

    def _decide(self, arrays: list[Any]) -> None:
        """Settle the kinds and styles that are open, from cells spread over this batch."""
        limit = min(max(_SAMPLE_CELLS // len(arrays), _FEWEST_CELLS), _MOST_CELLS)
        open_styles = []
        for column, array in zip(self.columns, arrays, strict=True):
            if array.type != pa.string() or column.kind in ("category", "time"):
                continue
            may_be_codes = not (column.is_settled or column.is_target or column.kind == "date")
            if may_be_codes and cells.are_padded_codes(array):
                self._revise(column, "category")
                continue
            if column.style:
                continue
            present = cells.without(array, self.marks.in_values)[0].drop_null()
            spread = np.linspace(0, len(present) - 1, min(limit, len(present))).astype(int)
            sample = present.take(spread).to_pylist()
            if column.kind is None:
                self._first_kind(column, array, sample)
            if sample and column.kind == "number":
                column.style = self.options.decimal or numbers.decimal_mark(sample)
                if column.style is None:
                    open_styles.append((column, present))
            elif sample and column.kind == "date":
                orders, doubtful = dates.possible_orders(sample)
                column.style = self.options.date_order or (orders[0] if len(orders) == 1 else None)
                if column.style is None and doubtful is not None:
                    open_styles.append((column, doubtful))
        shown = {kind: self.styles(kind) for kind in ("number", "date")} if open_styles else {}
        for column, evidence in open_styles:
            others = shown[column.kind or ""]
            column.style = self._borrowed_style(column, evidence, others)
            others.update(filter(None, [column.style]))

    def _first_kind(self, column: ColumnCoder, array: Any, sample: list[str]) -> None:
        """Judge a column of text by a sample of its cells that are not missing."""
        column.kind = cells.kind_of(sample)
        if not sample and len(cells.without(array, self._marks_among_words(column))[0].drop_null()):
            column.kind = "category"  # only words such as "None" so far
        declared_labels = column.is_target and column.is_typed_text and column.kind == "number"
        if declared_labels and not cells.are_mostly_distinct(len(set(sample)), len(sample)):
            column.kind = "category"
        column.may_become_category = column.is_typed_text and len(set(sample)) <= cells.FEW_LABELS
        widths = {len(cell) if cell.isdigit() else 0 for cell in sample}
        column.has_fixed_width = len(widths) == 1 and min(widths) > 1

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
        trained = self.schema and (self.schema.decimal if number else self.schema.date_order)
        # A file that is separated by commas seldom has decimal commas, whatever training had.
        if number and trained == "," and self.separator == "," and "." in evidence:
            warn(
                f"Column {column.name!r} of {self.source} holds {evidence!r}, which is read as "
                "thousands, since the training table had decimal commas. Say decimal='.' if it is "
                "a fraction, or decimal=',' if not."
            )
        if trained:
            return trained
        if number and self.expects_decimal_point and "," not in evidence:
            return "."
        if not number and "." in evidence[:3]:
            return "dmy"
        choices = "decimal='.' or decimal=','" if number else "date_order='dmy' or date_order='mdy'"
        raise InputError(
            f"Column {column.name!r} of {self.source} holds {evidence!r}, which can be read in two "
            f"ways, and nothing near it tells which. Say {choices}."
        )

    def _marks_among_words(self, column: ColumnCoder) -> frozenset[str]:
        """Return what is missing in a category.

        A source with types has nulls, so its "NA" is text, unless the model was trained on a file
        in which it was not. A level that training has seen stays that level in any source.
        """
        stated = frozenset(map(canonical, ("", *self.marks.stated)))
        if column.is_typed_text and (self.schema is None or self.schema.typed):
            return stated
        return stated | self.marks.in_text.difference(column.known)

    def _code_column(self, column: ColumnCoder, array: Any) -> np.ndarray | float:
        if column.kind in (None, "other") or array.type == pa.null():
            return np.nan
        if column.kind == "category":
            marks = self._marks_among_words(column)
            return column.level_codes(array, marks)
        if array.type == pa.string():
            return self._parsed(column, array)
        if column.kind == "date":
            return column.seconds(self._unmarked_dates(dates.from_timestamps(array)))
        if pa.types.is_temporal(array.type):
            return dates.from_arrow(array)
        values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return self._unmarked(column, values, np.float32 if array.type == pa.float32() else float)

    def _parsed(self, column: ColumnCoder, array: Any) -> np.ndarray:
        array, met = cells.without(array, self.marks.in_values)
        column.marks_met.update(met)
        if column.kind == "number":
            values, stray = numbers.parse(array, column.style or ".")
            if (
                stray is not None and column.fixed
            ):  # it may have been trained on booleans as 0 and 1
                array = pc.replace_substring_regex(array, "(?i)^true$", "1")
                array = pc.replace_substring_regex(array, "(?i)^false$", "0")
                values, stray = numbers.parse(array, column.style or ".")
            values = self._unmarked(column, values, float)
        elif column.kind == "date":
            moments, stray = dates.parse_dates(array, column.style)
            values = column.seconds(self._unmarked_dates(moments))
        else:
            values, stray = dates.parse_times(array)
        if stray is not None and column.may_become_category and not column.is_settled:
            raise KindChanged({column.name: "category"})
        if stray is not None:
            raise self._stray_error(column, array[stray].as_py(), self.row + stray + 1)
        return values

    def _unmarked(self, column: ColumnCoder, values: np.ndarray, precision: Any) -> np.ndarray:
        """Blank the numbers that the user has listed as missing."""
        trained = self.schema.decimal if self.schema else None
        decimal = self.options.decimal or trained or column.style or "."
        return self.marks.blanked(values, precision, decimal)

    def _unmarked_dates(self, found: dates.Timestamps) -> dates.Timestamps:
        """Blank the dates that the user has listed as missing, such as 9999-12-31."""
        order = self.options.date_order or (self.schema and self.schema.date_order) or "dmy"
        marks = [dates.read_date(mark, order) for mark in self.marks.stated]
        marked = np.isin(found.clock, [mark for mark in marks if mark is not None])
        return found._replace(clock=np.where(marked, np.nan, found.clock))

    def _stray_error(self, column: ColumnCoder, cell: str, row: int) -> InputError:
        remedy = "If it stands for a missing value, list it with missing_values=."
        if cells.kind_of_cell(cell) == column.kind:
            setting = "decimal=" if column.kind == "number" else "date_order="
            remedy = f"The others are written in another way: correct it, or set {setting}."
        elif not column.fixed:
            remedy += (
                " If the column holds categories, say so with types= or, in a data frame, give it "
                "a categorical type."
            )
        return InputError(
            f"Column {column.name!r} of {self.source} holds {column.kind}s, but row {row:,} of its "
            f"data (counting from 1) has {cell[:60]!r}. {remedy}"
        )

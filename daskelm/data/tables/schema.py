"""The schema: which columns a model takes, and how each becomes numbers.

A table's rows are first *coded*, as one float64 for each column: a number itself, the seconds of a
date, the position of a level, or NaN. A column of vectors has its numbers in a matrix beside them.
`Schema.expand` turns coded rows into the model's inputs.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from daskelm.data.tables.coded import CodedBatch
from daskelm.data.tables.options import ReadOptions
from daskelm.errors import InputError
from daskelm.storage.typecheck import require_types

DAY = 86_400.0  # seconds
OTHER = -1  # the code of a level that is rare or new

# A date or a time has a sine and a cosine for each of its cycles. These are their lengths.
_CYCLES = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
_CYCLES_OF = {"date": ("year", "week"), "datetime": ("year", "week", "day"), "time": ("day",)}
_DATE_KINDS = ("date", "datetime")
_KINDS = ("number", "boolean", "category", "vector", *_CYCLES_OF)

# These fields came with format 2, and are written only where they differ from their defaults.
_LATER_FIELDS = {
    *("zone", "fills", "missing_values", "encoding", "separator", "targets", "sample_weight"),
    *("typed", "labels", "names_only", "learned_here", "spanning"),
}


@dataclass(frozen=True)
class Column:
    """One column that a model takes, with what was learned to turn its cells into inputs."""

    name: str
    kind: str  # one of _KINDS
    levels: tuple[str, ...] = ()  # the levels of a category that have an input each
    pooled: float = 0.0  # the share of rows with rare levels; if not 0, rare and new share an input
    indicator: bool = False  # whether an input marks the empty cells
    fill: float = 0.0  # the coded value that is imputed for an empty cell
    # The time zone of dates. With one, they are coded in UTC, and a date that has no zone is taken
    # to be in this. With "" they had none. With None, as in format 1, any zone is ignored.
    zone: str | None = None
    fills: tuple[float, ...] = ()  # in place of `fill`, for each of a vector's numbers

    @property
    def cycles(self) -> dict[str, float]:
        """The length in seconds of each cycle of a date or a time, by its name."""
        return {name: _CYCLES[name] for name in _CYCLES_OF.get(self.kind, ())}

    @property
    def inputs(self) -> list[str]:
        """The names of the model's inputs that this column expands into, in order."""
        if self.kind == "category":
            names = [f"{self.name}={level}" for level in self.levels]
            if self.pooled:
                names.append(f"{self.name} (other)")
        elif self.kind == "vector":
            names = [f"{self.name}[{i}]" for i in range(len(self.fills))]
        else:
            names = [self.name]
            for cycle in self.cycles:
                names += [f"{self.name} (sin of {cycle})", f"{self.name} (cos of {cycle})"]
        if self.indicator:
            names.append(f"{self.name} (empty)")
        return names


@dataclass(frozen=True)
class Schema:
    """The columns that a model takes, and how its training table was read."""

    columns: tuple[Column, ...]
    header: tuple[str, ...]  # all the columns of the training table, for files with no names
    named: bool = True  # whether the training table had names; if not, `header` holds numbers
    target: str | None = None
    missing: str = "impute"  # Under any other policy, empty numbers and dates stay NaN.
    # These two are as the training table had them, for files that are too short to tell.
    decimal: str | None = None
    date_order: str | None = None

    # The fields from here on came with format 2, and their defaults describe format 1.
    missing_values: tuple[str, ...] | None = None  # These three are as the user gave them.
    encoding: str | None = None
    separator: str | None = None
    typed: bool = False  # whether the table had real nulls, so that "NA" in it was text
    labels: tuple[str, ...] | None = None  # the spellings in a target of text or booleans
    names_only: bool = False  # whether the columns are an array's, and nothing was learned of them
    learned_here: bool | None = None  # whether it was learned from all the rows that it describes
    targets: tuple[str, ...] | None = None  # in place of `target`, if there were several
    sample_weight: str | None = None  # the column of the training rows' weights
    spanning: tuple[str, ...] | None = None  # the variables that had the most dimensions, in a map

    @classmethod
    def of_names(cls, names: Sequence[str], named: bool = True) -> Self:
        """Return the schema of an array's columns, which are numbers to be taken as they are."""
        columns = tuple(Column(name, "number") for name in names)
        return cls(columns, tuple(names), named, missing="drop", names_only=True)

    def with_targets(self, names: Sequence[str]) -> Self:
        """Return the schema of a table in which these columns are predicted."""
        if len(names) > 1:
            return replace(self, targets=tuple(names))
        return replace(self, target=next(iter(names), None))

    def to_json(self) -> str:
        """Return the schema as the JSON text that is stored in files."""
        record = _without_later_defaults(self)
        return json.dumps(record | {"columns": list(map(_without_later_defaults, self.columns))})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what `to_json` wrote, and check the fields' types and values."""
        record: dict[str, Any] = json.loads(text)
        columns = tuple(Column(**_with_tuples(column)) for column in record["columns"])
        schema = cls(**_with_tuples(record | {"columns": columns}))
        for part in (*columns, schema):
            require_types(part, vars(part))
        if any(column.kind not in _KINDS for column in columns):
            raise ValueError("a column is of no known kind")
        if any(bool(column.fills) != (column.kind == "vector") for column in columns):
            raise ValueError("a column's size does not suit its kind")
        try:
            ReadOptions(encoding=schema.encoding, separator=schema.separator)
        except InputError as error:
            raise ValueError(error) from None
        return schema

    @cached_property
    def inputs(self) -> list[str]:
        """The names of all the model's inputs, in order."""
        return [name for column in self.columns for name in column.inputs]

    @property
    def input_ranges(self) -> list[tuple[int, int]]:
        """Where the inputs of each column start and stop."""
        return list(pairwise(self._layout[0].tolist()))

    @property
    def one_hot_ranges(self) -> tuple[tuple[int, int], ...]:
        """Where the inputs of each category start and stop. A row sets at most one of them."""
        ranges = zip(self.columns, self.input_ranges, strict=True)
        return tuple(bounds for column, bounds in ranges if column.kind == "category")

    @property
    def date_inputs(self) -> dict[str, int]:
        """Where the inputs of each date column start: with its days, and then its first cycle."""
        starts = zip(self.columns, self._layout[0].tolist(), strict=False)
        return {column.name: start for column, start in starts if column.kind in _DATE_KINDS}

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The columns that were predicted: none, one or several."""
        return self.targets or ((self.target,) if self.target else ())

    @property
    def table_columns(self) -> list[str]:
        """The columns that were offered as inputs, used or not."""
        targets = set(self.target_columns)
        return [name for name in self.header if name not in targets]

    @property
    def pools_levels(self) -> bool:
        """Whether the rows that it was learned from decided which levels have an input."""
        return any(column.pooled for column in self.columns)

    @property
    def has_levels_or_fills(self) -> bool:
        """Whether any column has levels, or an input that marks its empty cells."""
        return any(column.levels or column.indicator for column in self.columns)

    def describe(self) -> dict[str, Any]:
        """Return the names of the targets and any weights, and each column's kind."""
        return {
            "target": list(self.targets) if self.targets else self.target,
            **({"sample_weight": self.sample_weight} if self.sample_weight else {}),
            "columns": {column.name: column.kind for column in self.columns},
        }

    def expand(self, batch: CodedBatch, dtype: Any = float) -> np.ndarray:
        """Return the model's inputs, from coded rows that have this schema's columns in its order.

        A category becomes one-hot inputs. A date or a time becomes its value in days, and a sine
        and a cosine for each cycle. A vector becomes its numbers.
        """
        coded = batch.cells
        starts, fills, copied, booleans, indicated = self._layout
        absent = ~np.isfinite(coded)
        absent[:, booleans] |= coded[:, booleans] == OTHER  # That word is neither yes nor no.
        values = np.where(absent, fills, coded) if absent.any() else coded
        if len(copied) == len(self.inputs):
            return values.astype(dtype, copy=False)
        if len(self.columns) == 1 and batch.vectors and not len(indicated) and not absent.any():
            return batch.vectors[0].astype(dtype, copy=False)
        out = np.zeros((len(coded), len(self.inputs)), dtype)
        out[:, starts[copied]] = values[:, copied]
        out[:, starts[indicated + 1] - 1] = absent[:, indicated]  # It is a column's last input.
        for j in np.setdiff1d(np.arange(len(self.columns)), copied):
            column, start = self.columns[j], starts[j]
            if column.kind == "category":
                # An empty cell gets -2, which is neither a level nor OTHER, so it sets no input.
                codes = np.where(absent[:, j], -2, coded[:, j]).astype(np.intp)
                if column.pooled:
                    codes[codes == OTHER] = len(column.levels)
                out[codes >= 0, start + codes[codes >= 0]] = 1
                continue
            if column.kind == "vector":
                numbers = out[:, start : start + len(column.fills)]
                numbers[:] = batch.vectors[j]
                if self.missing == "impute" and absent[:, j].any():
                    np.copyto(numbers, column.fills, where=~np.isfinite(numbers))
                continue
            out[:, start] = values[:, j] / DAY
            for k, seconds in enumerate(column.cycles.values()):
                angle = 2 * np.pi * (values[:, j] / seconds % 1)
                pair = np.column_stack([np.sin(angle), np.cos(angle)])
                out[:, start + 1 + 2 * k : start + 3 + 2 * k] = pair * ~absent[:, j, None]
        return out

    @cached_property
    def _layout(self) -> tuple[np.ndarray, ...]:
        """The arrays that `expand` works from.

        They are each column's first input, followed by the number of inputs; each column's fill
        value; and the positions of the columns that are copied as they are, that are boolean, and
        that have an indicator.
        """
        columns = self.columns
        starts = np.cumsum([0, *(len(column.inputs) for column in columns)])
        fills = [
            c.fill if self.missing == "impute" or c.kind == "boolean" else np.nan for c in columns
        ]
        copied = np.flatnonzero([c.kind in ("number", "boolean") for c in columns])
        booleans = np.flatnonzero([c.kind == "boolean" for c in columns])
        indicated = np.flatnonzero([c.indicator for c in columns])
        return starts, np.array(fills), copied, booleans, indicated


def _with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a JSON object, with tuples in place of its lists."""
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in record.items()
    }


def _without_later_defaults(part: Column | Schema) -> dict[str, Any]:
    """Return the fields by name, so that a schema of format 1 is written as it was read."""
    return {
        field.name: getattr(part, field.name)
        for field in fields(part)
        if field.name not in _LATER_FIELDS or getattr(part, field.name) != field.default
    }

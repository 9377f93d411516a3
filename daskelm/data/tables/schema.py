"""The schema: which columns a model takes, and how each becomes numbers.

A table's rows are first *coded*, as one float64 for each column: a number itself, the seconds of a
date, the position of a level, or NaN. `Schema.expand` turns coded rows into the model's inputs.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskelm.data.tables.options import ReadOptions
from daskelm.errors import InputError
from daskelm.storage.typecheck import require_types

DAY = 86_400.0  # seconds
OTHER = -1  # the code of a level that is rare or new

_CYCLES = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
_CYCLES_OF = {"date": ("year", "week"), "datetime": ("year", "week", "day"), "time": ("day",)}
_KINDS = ("number", "boolean", "category", *_CYCLES_OF)
_LATER_FIELDS = {
    *("zone", "missing_values", "encoding", "separator"),
    *("typed", "labels", "names_only", "learned_here"),
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # one of _KINDS
    levels: tuple[str, ...] = ()
    pooled: float = 0.0  # the share of rows with rare levels; any has an input for rare and new
    indicator: bool = False  # whether an input marks the empty cells
    fill: float = 0.0
    # For dates. With a time zone they are in UTC, and one that has no zone is taken to be in this.
    # With "" they had none. With None, as in format 1, any zone is ignored.
    zone: str | None = None

    @property
    def inputs(self) -> list[str]:
        if self.kind == "category":
            found = [f"{self.name}={level}" for level in self.levels]
            found += [f"{self.name} (other)"] * bool(self.pooled)
        else:
            cycles = _CYCLES_OF.get(self.kind, ())
            found = [self.name] + [
                f"{self.name} ({f} of {c})" for c in cycles for f in ("sin", "cos")
            ]
        return found + [f"{self.name} (empty)"] * self.indicator


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    header: tuple[str, ...]  # all the columns of the training table, for files with no names
    named: bool = True
    target: str | None = None
    missing: str = "impute"  # under any other policy, empty numbers and dates stay NaN
    decimal: str | None = None  # as the training table had them, for files too short to tell
    date_order: str | None = None

    # The fields from here on came with format 2, and their defaults describe format 1.
    missing_values: tuple[str, ...] | None = None  # these three as the user gave them
    encoding: str | None = None
    separator: str | None = None
    typed: bool = False  # whether the table had real nulls, so that "NA" in it was text
    labels: tuple[str, ...] | None = None  # the spellings in a target of text or booleans
    names_only: bool = False  # whether the columns are an array's, and nothing was learned of them
    learned_here: bool | None = None  # whether it was learned from all the rows that it describes

    @classmethod
    def of_names(cls, names: Sequence[str], named: bool = True) -> Self:
        """Return the schema of an array's columns, which are numbers to be taken as they are."""
        columns = tuple(Column(name, "number") for name in names)
        return cls(columns, tuple(names), named, missing="drop", names_only=True)

    def to_json(self) -> str:
        record = _without_later_defaults(self)
        return json.dumps(record | {"columns": list(map(_without_later_defaults, self.columns))})

    @classmethod
    def from_json(cls, text: str) -> Self:
        record: dict[str, Any] = json.loads(text)
        columns = [Column(**c | {"levels": tuple(c["levels"])}) for c in record["columns"]]
        record = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        record["columns"] = tuple(columns)
        for part in (*columns, schema := cls(**record)):
            require_types(part, vars(part))
        if any(column.kind not in _KINDS for column in columns):
            raise ValueError("a column is of no known kind")
        try:
            ReadOptions(encoding=schema.encoding, separator=schema.separator)
        except InputError as error:
            raise ValueError(error) from None
        return schema

    @cached_property
    def inputs(self) -> list[str]:
        return [name for column in self.columns for name in column.inputs]

    @property
    def table_columns(self) -> list[str]:
        """The columns that were offered as inputs, used or not."""
        return [name for name in self.header if name != self.target]

    @property
    def pools_levels(self) -> bool:
        """Whether the rows that it was learned from decided which levels have an input."""
        return any(column.pooled for column in self.columns)

    @property
    def has_levels_or_fills(self) -> bool:
        return any(column.levels or column.indicator for column in self.columns)

    def describe(self) -> dict[str, Any]:
        return {"target": self.target, "columns": {c.name: c.kind for c in self.columns}}

    def expand(self, coded: np.ndarray) -> np.ndarray:
        """The model's inputs, from coded rows that have this schema's columns in its order."""
        starts, fills, plain, booleans, marked = self._layout
        absent = ~np.isfinite(coded)
        absent[:, booleans] |= coded[:, booleans] == OTHER  # a word that is neither yes nor no
        values = np.where(absent, fills, coded) if absent.any() else coded
        if len(plain) == len(self.inputs):
            return values
        out = np.zeros((len(coded), len(self.inputs)))
        out[:, starts[plain]] = values[:, plain]
        out[:, starts[marked + 1] - 1] = absent[:, marked]
        for j in np.setdiff1d(np.arange(len(self.columns)), plain):
            column, start = self.columns[j], starts[j]
            if column.kind == "category":
                codes = np.where(absent[:, j], -2, coded[:, j]).astype(np.intp)
                if column.pooled:
                    codes[codes == OTHER] = len(column.levels)
                out[codes >= 0, start + codes[codes >= 0]] = 1
                continue
            out[:, start] = values[:, j] / DAY
            for k, cycle in enumerate(_CYCLES_OF[column.kind]):
                angle = 2 * np.pi * (values[:, j] / _CYCLES[cycle] % 1)
                pair = np.column_stack([np.sin(angle), np.cos(angle)])
                out[:, start + 1 + 2 * k : start + 3 + 2 * k] = pair * ~absent[:, j, None]
        return out

    @cached_property
    def _layout(self) -> tuple[np.ndarray, ...]:
        columns = self.columns
        starts = np.cumsum([0, *(len(column.inputs) for column in columns)])
        fills = [
            c.fill if self.missing == "impute" or c.kind == "boolean" else np.nan for c in columns
        ]
        plain = np.flatnonzero([c.kind in ("number", "boolean") for c in columns])
        booleans = np.flatnonzero([c.kind == "boolean" for c in columns])
        marked = np.flatnonzero([c.indicator for c in columns])
        return starts, np.array(fills), plain, booleans, marked


def _without_later_defaults(part: Column | Schema) -> dict[str, Any]:
    """Return the fields by name, so that a schema of format 1 is written as it was read."""
    return {
        field.name: getattr(part, field.name)
        for field in fields(part)
        if field.name not in _LATER_FIELDS or getattr(part, field.name) != field.default
    }

"""Finds the one Arrow type that holds all the values of a JSON key, with nothing lost."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MAX_EXACT = 2**53  # A float holds every whole number up to this one.


class JsonType:
    """What has been seen at one place in the rows: a row itself, a key, or the items of a list.

    Its Arrow type follows from the set of values, and not from their order. Values that share no
    type, such as 3 and "N/A", are all text.
    """

    def __init__(self) -> None:
        self.kinds: set[type] = set()  # the Python types of the values that are not null
        self.fields: dict[str, JsonType] = defaultdict(JsonType)  # by key, if it has had objects
        self.items: JsonType | None = None  # if it has had lists
        self.low = self.high = 0  # the range of its whole numbers

    def add_values(self, values: list[Any]) -> None:
        """Widen the type to hold these values, which come from `json.loads`."""
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        if int in kinds:
            self._add_integers([value for value in values if type(value) is int])
        if list in kinds:
            self.items = self.items or JsonType()
            self.items.add_values(list(chain.from_iterable(v for v in values if type(v) is list)))
        if dict in kinds:
            by_key = defaultdict(list)
            for key, value in chain.from_iterable(v.items() for v in values if type(v) is dict):
                by_key[key].append(value)
            for key, key_values in by_key.items():
                self.fields[key].add_values(key_values)

    def add_array(self, array: Any) -> bool:
        """Take note of values that pyarrow has parsed as this type. Return whether that sufficed.

        It does not if a float is so large that it may be a whole number that was rounded.
        """
        if pa.types.is_struct(array.type):
            return all(map(JsonType.add_array, self.fields.values(), array.flatten()))
        if self.items and pa.types.is_list(array.type):
            return self.items.add_array(array.flatten())
        if pa.types.is_integer(array.type):
            self._add_integers([end or 0 for end in pc.min_max(array).as_py().values()])
        elif pa.types.is_floating(array.type):
            return (pc.max(pc.abs(array)).as_py() or 0) < _MAX_EXACT
        return True

    def to_arrow(self) -> Any:
        """Return the Arrow type."""
        if not self.kinds:
            return pa.null()
        if self.kinds == {dict}:
            return pa.struct((key, field.to_arrow()) for key, field in self.fields.items())
        if self.items and self.kinds == {list}:
            return pa.list_(self.items.to_arrow())
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds == {int} and self.low >= -(2**63) and self.high < 2**63:
            return pa.int64()
        if self.kinds == {int} and self.low >= 0 and self.high < 2**64:
            return pa.uint64()
        if self.kinds <= {int, float} and max(-self.low, self.high) <= _MAX_EXACT:
            return pa.float64()
        return pa.string()

    def count_fields(self) -> int:
        """Return how many keys there are below this place, at any depth, that hold no others."""
        in_items = self.items.count_fields() if self.items else 0
        return in_items + sum(field.count_fields() or 1 for field in self.fields.values())

    def columns(self) -> Iterator[tuple[tuple[str, ...], "JsonType"]]:
        """Yield each column that flattening the objects gives, with the keys that lead to it."""
        if self.kinds != {dict}:
            yield (), self
            return
        for key, field in self.fields.items():
            for keys, column in field.columns():
                yield (key, *keys), column

    def _add_integers(self, integers: list[int]) -> None:
        self.low = min(self.low, *integers)
        self.high = max(self.high, *integers)


def to_array(values: list[Any], arrow_type: Any) -> Any:
    """Return values from `json.loads` as an Arrow array. Where it has text, any value is text."""
    if pa.types.is_struct(arrow_type) and arrow_type.num_fields:
        fields = [
            to_array([value.get(field.name) if value else None for value in values], field.type)
            for field in arrow_type
        ]
        return pa.StructArray.from_arrays(fields, fields=list(arrow_type), mask=_nulls(values))
    if pa.types.is_list(arrow_type):
        items = to_array(list(chain.from_iterable(filter(None, values))), arrow_type.value_type)
        offsets = pc.cumulative_sum(pa.array([0, *(len(v or ()) for v in values)], pa.int32()))
        return pa.ListArray.from_arrays(offsets, items, mask=_nulls(values))
    if pa.types.is_string(arrow_type):
        values = [v if v is None or type(v) is str else json.dumps(v) for v in values]
    return pa.array(values, arrow_type)


def _nulls(values: list[Any]) -> Any:
    return pa.array([value is None for value in values], pa.bool_())

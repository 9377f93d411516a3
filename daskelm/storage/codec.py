"""Turns objects into a tree of plain values and back, under their stored names.

Model files, checkpoints and pickles all hold such a tree. They differ only in how they keep the
other values in it, such as arrays.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from daskelm.storage.stored_names import stored_name


class Codec(ABC):
    """Encodes plain values, containers and the listed types. A subclass encodes all the rest.

    `parts` are dataclasses and named tuples that have `@stored_as`, and `texts` are types with
    `to_json` and `from_json`. The keys of both are part of the format.
    """

    def __init__(self, parts: Mapping[str, Any], texts: Mapping[str, Any]) -> None:
        self._parts = parts
        self._texts = texts
        self._names = {kind: name for name, kind in (*parts.items(), *texts.items())}

    def encode(self, value: Any) -> Any:
        """Return a value as lists, dicts, numbers and text."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is tuple:
            return [self.encode(item) for item in value]
        if kind is list:
            return {"list": self.encode(tuple(value))}
        if kind is dict:
            return {"items": self.encode(tuple(value.items()))}
        name = self._names.get(kind)
        if name is None:
            return self.encode_other(value)
        if name in self._texts:
            return {name: value.to_json()}
        fields = stored_name(kind).values(value)
        encoded = {key: self.encode_field(key, field) for key, field in fields.items()}
        return {"part": name} | encoded

    def decode(self, tree: Any) -> Any:
        """Return the value that `encode` was given."""
        match tree:
            case list():
                return tuple(self.decode(item) for item in tree)
            case {"part": name, **fields}:
                return self.decode_part(name, fields)
            case {"list": items}:
                return list(self.decode(items))
            case {"items": items}:
                return dict(self.decode(items))
            case dict():
                ((tag, content),) = tree.items()
                if tag in self._texts:
                    return self._texts[tag].from_json(content)
                return self.decode_other(tag, content)
        return tree

    def encode_field(self, name: str, value: Any) -> Any:
        """Encode one field of a part."""
        return self.encode(value)

    def decode_part(self, name: str, fields: dict[Any, Any]) -> Any:
        """Build a part from its encoded fields, which go by their stored names."""
        kind = self._parts[name]
        python_names = stored_name(kind).attributes
        return kind(**{python_names[key]: self.decode(field) for key, field in fields.items()})

    @abstractmethod
    def encode_other(self, value: Any) -> Any:
        """Encode a value of any other type, as a rule as {tag: content}."""

    @abstractmethod
    def decode_other(self, tag: str, content: Any) -> Any:
        """Return the value that `encode_other` gave this tag and content."""

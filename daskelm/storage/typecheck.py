"""Checks that the values read from a file have the types with which the code is annotated."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

# Returns the annotated type of each attribute of a class.
annotations: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def require_types(holder: Any, names: Iterable[str]) -> None:
    """Raise an error if one of these attributes is absent, or is not of its annotated type."""
    for name in names:
        if not _has_type(getattr(holder, name), annotations(type(holder))[name]):
            raise TypeError(f"{name} has the wrong type")


def _has_type(value: Any, hint: Any) -> bool:
    """Return whether a value has the annotated type.

    An int passes for a float too, but for neither if it is too large for a machine word.
    """
    kind = get_origin(hint) or hint
    arguments = get_args(hint)
    if hint is Any or isinstance(hint, TypeVar):
        return True
    if kind in (Union, UnionType):
        return any(_has_type(value, option) for option in arguments)
    if kind in (int, float) and isinstance(value, int):
        return abs(value) <= sys.maxsize
    if not isinstance(value, kind):
        return False
    if isinstance(value, dict) and arguments:
        return all(
            _has_type(key, arguments[0]) and _has_type(item, arguments[1])
            for key, item in value.items()
        )
    if kind in (tuple, list) and arguments:
        return all(_has_type(item, arguments[0]) for item in value)
    return True

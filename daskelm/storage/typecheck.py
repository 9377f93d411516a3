"""Holds the values that a file gives to the types with which the code is annotated."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

annotations: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def require_types(holder: Any, names: Iterable[str]) -> None:
    """Raises if one of these attributes is absent, or is not of its annotated type."""
    for name in names:
        if not _conforms(getattr(holder, name), annotations(type(holder))[name]):
            raise TypeError(f"{name} has the wrong type")


def _conforms(value: Any, hint: Any) -> bool:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if hint is Any or isinstance(hint, TypeVar):
        return True
    if kind in (Union, UnionType):
        return any(_conforms(value, each) for each in inner)
    if kind in (int, float) and isinstance(value, int):
        return abs(value) <= sys.maxsize
    if not isinstance(value, kind):
        return False
    if isinstance(value, dict) and inner:
        return all(_conforms(k, inner[0]) and _conforms(v, inner[1]) for k, v in value.items())
    return not (kind in (tuple, list) and inner) or all(_conforms(v, inner[0]) for v in value)

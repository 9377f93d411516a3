"""Writes an estimator's constructor from the parameters that its class declares."""

import dataclasses
import inspect
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def with_constructor(cls: type[T]) -> type[T]:
    """Give a class the `__init__` that a dataclass with its annotations and defaults would have.

    The class itself must not be a dataclass. dask takes those apart and identifies them by their
    fields, so it would lose a model's fitted state and take two models for the same.
    """
    annotations = inspect.get_annotations(cls)
    defaults = {name: value for name, value in vars(cls).items() if name in annotations}
    template = type(cls.__name__, (), {"__annotations__": annotations, **defaults})
    cls.__init__ = dataclasses.dataclass(template).__init__  # type: ignore[method-assign, misc]
    for name, value in defaults.items():
        if isinstance(value, dataclasses.Field):  # a fitted attribute, which has no default
            delattr(cls, name)
    return cls

"""Decorators for the methods and attributes that only some models have, such as `predict_proba`."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, TypeVar, cast

from daskelm.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class UnavailableError(InputError, AttributeError):
    """The error of asking a model for a method that it does not have.

    Its message says why. It is an AttributeError too, so that scikit-learn's `hasattr` is false.
    """


def unavailable_if(objection: Callable[[Any], str | None]) -> Callable[[F], F]:
    """Withhold a method from the models for which `objection` gives a reason."""
    return cast(Any, partial(_ConditionalMethod, objection=objection))


class _ConditionalMethod:
    """A descriptor that gives the bound method, or raises an UnavailableError."""

    def __init__(self, method: Callable[..., Any], objection: Callable[[Any], str | None]) -> None:
        self._method = method
        self._objection = objection
        update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and (reason := self._objection(model)):
            raise UnavailableError(reason)
        return self._method.__get__(model, owner)


class fitted_attribute(Generic[T]):
    """A property that gives way if a program sets an attribute of the same name."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, model: Any, owner: type | None = None) -> T:
        return cast(T, self) if model is None else self._read(model)

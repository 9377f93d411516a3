"""Methods that only some models have."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

from daskelm.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


class UnavailableError(InputError, AttributeError):
    """It says why to a caller, and tells scikit-learn's `hasattr` that the method is not there."""


def unavailable_if(objection: Callable[[Any], str | None]) -> Callable[[F], F]:
    """Withhold a method from the models for which `objection` gives a reason."""
    return cast(Any, partial(_Offered, objection=objection))


class _Offered:
    def __init__(self, method: Callable[..., Any], objection: Callable[[Any], str | None]) -> None:
        self._method, self._objection = method, objection
        update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is not None and (reason := self._objection(model)):
            raise UnavailableError(reason)
        return self._method.__get__(model, owner)

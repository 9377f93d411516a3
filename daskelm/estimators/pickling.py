"""Pickles estimators through the model format, so that a pickle names none of our private classes.

A pickle holds the estimator's attributes under their stored names, and each of our own objects as
the model file encodes it. Arrays, and whatever the format cannot hold, such as a kernel function
or labels that are objects, are left to pickle itself.

Pickles call `new_estimator` and `decode` by name, so those two must stay where they are.
"""

from typing import Any

import daskelm
from daskelm import migration
from daskelm.estimators import model_file
from daskelm.maths.features.kernels import FunctionKernel
from daskelm.passes.evaluate import ScoredRows
from daskelm.selection.probability_calibration import RescaledRows
from daskelm.storage.codec import Codec

_VERSION_KEY = "model_format"  # in a pickle's state; those of release 0.1.0 lack it

# The parts that only a pickle holds. As with a file's, these names are part of the format.
_PARTS = model_file.PARTS | {
    "function_kernel": FunctionKernel,
    "scored_rows": ScoredRows,
    "rescaled_rows": RescaledRows,
}


class _PickleCodec(Codec):
    """The model format, with every other value left as it is for pickle to write."""

    def encode_other(self, value: Any) -> Any:
        if name := _public_name(value):  # such as kernel=daskelm.nnk
            return {"public": name}
        return {"pickled": value}

    def decode_other(self, tag: str, content: Any) -> Any:
        return getattr(daskelm, content) if tag == "public" else content


_CODEC = _PickleCodec(_PARTS, model_file.TEXTS)


class _Encoded:
    """Stands in a pickle for one attribute, and loads as that attribute itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return decode, (_CODEC.encode(self._value),)


def reduce_estimator(estimator: Any) -> tuple[Any, ...]:
    """Return what pickle and `copy.deepcopy` need to make the estimator again."""
    kind = type(estimator)
    state: dict[str, Any] = {_VERSION_KEY: model_file.FORMAT_VERSION}
    for name, value in estimator.__getstate__().items():
        may_hold_parts = name.startswith("_") or type(value) in _PARTS.values() or callable(value)
        state[model_file.stored_attribute(name)] = _Encoded(value) if may_hold_parts else value
    name_or_class = _public_name(kind) or kind
    return new_estimator, (name_or_class, model_file.FORMAT_VERSION), state


def set_state(estimator: Any, state: dict[str, Any]) -> None:
    """Give an estimator the attributes from its pickle, whichever release wrote that."""
    is_of_first_release = _VERSION_KEY not in state
    for name, value in state.items():
        if name != _VERSION_KEY:
            value = migration.with_current_fields(value) if is_of_first_release else value
            vars(estimator)[model_file.python_attribute(name)] = value


def _public_name(value: Any) -> str | None:
    """Return the name under which `daskelm` offers a class or a function, if it does."""
    name = getattr(value, "__name__", None)
    return name if name in daskelm.__all__ and getattr(daskelm, name) is value else None


def shallow_copy(estimator: Any) -> Any:
    """Return an estimator that shares all its attributes with this one."""
    copy = object.__new__(type(estimator))
    vars(copy).update(vars(estimator))
    return copy


def new_estimator(kind: str | type, version: int) -> Any:
    """Return an empty estimator of a public name or of a user's subclass, for a pickle to fill."""
    model_file.FORMAT.require_known("This pickle", version)
    return object.__new__(getattr(daskelm, kind) if isinstance(kind, str) else kind)


def decode(tree: Any) -> Any:
    """Return one attribute of a pickled estimator."""
    return _CODEC.decode(tree)

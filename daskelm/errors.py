"""What daskelm raises and warns of. Each message says what was found and what to do."""

import contextlib
import inspect
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

__all__ = [
    "ClusterError",
    "ConvergenceWarning",
    "DamagedFileError",
    "DaskelmWarning",
    "DataWarning",
    "InputError",
    "MemoryLimitError",
    "PrecisionWarning",
    "SelectionWarning",
]


class InputError(ValueError):
    """The data or the settings cannot be used as they are."""


class DamagedFileError(InputError):
    """A store or a model file is incomplete, or has changed since it was written."""


class MemoryLimitError(InputError):
    """No way to run the job fits within the memory limit."""


class ClusterError(OSError):
    """The cluster cannot run the job: it lacks this daskelm, or its processes keep dying."""


class DaskelmWarning(UserWarning):
    """The base of daskelm's warnings."""


class DataWarning(DaskelmWarning):
    """Rows or cells were dropped, filled in or not recognised."""


class PrecisionWarning(DaskelmWarning):
    """Rounding may have changed the predictions noticeably."""


class ConvergenceWarning(DaskelmWarning):
    """An iterative solver stopped short of its tolerance."""


class SelectionWarning(DaskelmWarning):
    """A search may have missed the best model, or could not score some candidates well."""


def warn(message: str, category: type[DaskelmWarning] = DataWarning) -> None:
    """Warn, pointing at the nearest caller outside this package."""
    inside = str(Path(__file__).parent / "_")[:-1], contextlib.__file__
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def format_values(values: Collection[Any], most: int = 8) -> str:
    """Values as they are shown in a message: quoted, and cut short if there are many."""
    plain = [value.item() if hasattr(value, "item") else value for value in list(values)[:most]]
    shown = ", ".join(text if len(text := repr(v)) < 60 else f"{text[:56]}..." for v in plain)
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def format_count(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def printable(value: Any, lines: bool = False) -> str:
    """Text in which a user's labels and names cannot control a terminal, or break a figure."""
    return "".join(
        c if c.isprintable() or (lines and c == "\n") else repr(c)[1:-1] for c in str(value)
    )

"""A table's target as a source: quantities as numbers, and labels as the table has them.

The last two columns of the coded rows hold the target twice: as the code of its spelling, and as
its value. A float cannot tell 1.1 from 1.10, or two 64-bit ids apart, so it is decided only after
the last row which of the two the target is.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from daskelm.data.raw import RawFile
from daskelm.data.tables import booleans, cells
from daskelm.data.tables.column_coder import ColumnCoder
from daskelm.data.tables.levels import Levels, canonicalize
from daskelm.data.tables.profile import Profile
from daskelm.engine.sources import StoredSource
from daskelm.errors import InputError, format_count, warn
from daskelm.maths.features.targets import MAX_CLASSES, is_text

_SPELLING, _VALUE = -2, -1  # the positions of those two columns
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_PADDED = re.compile(r"0[0-9]+(\.[0-9]+)?")
_FRACTION = re.compile(r"[0-9]+\.[0-9]*[1-9]0*")


class TableTarget(StoredSource):
    """One of the two coded columns, as numbers or as the labels that its codes stand for."""

    def __init__(
        self, coded: RawFile, column: int, dtype: Any, labels: np.ndarray | None = None
    ) -> None:
        super().__init__(coded.shape[:1], np.dtype(dtype), 1)
        self.coded = coded
        self.column = column
        self.labels = labels  # the label of each code, or None for numbers

    def read(self, start: int, stop: int) -> np.ndarray:
        blocks = self.coded.small_blocks(start, stop)
        values = np.concatenate([block[:, self.column].copy() for block in blocks])
        if self.labels is None:
            return values.astype(self.dtype)
        return self.labels[values.astype(np.intp)]


def make_target_coders(
    name: str, kind: str | None, task: str | None, classes: np.ndarray | None
) -> list[ColumnCoder]:
    """Return the coders of the two columns. `kind` is what the user has said of the target."""
    codes = {}
    if classes is not None and (classes.dtype == bool or _are_text(classes)):
        kind = "category"
        codes = {str(label): i for i, label in enumerate(classes.tolist())}
    elif classes is not None or task == "regression":
        kind = "number"
    spelling = ColumnCoder(name, "category", is_target=True, levels=Levels(MAX_CLASSES))
    return [spelling, ColumnCoder(name, kind, is_target=True, trained_codes=codes)]


def make_target_source(
    coded: RawFile,
    coders: list[ColumnCoder],
    profile: Profile,
    *,
    task: str | None,
    classes: np.ndarray | None,
) -> tuple[TableTarget, tuple[str, ...] | None]:
    """Return the target and, if it holds text or booleans, their spellings.

    `classes` are those of a model, whose spelling of a label then holds.
    """
    target = coders[_VALUE]
    if target.kind not in ("number", "category"):
        raise InputError(
            f"The target {target.name!r} holds {target.kind}s. To take them as classes, make it a "
            "category with types=."
        )
    column = _VALUE if target.kind == "category" else _SPELLING
    counts = profile.levels.get(len(coders) + column)
    levels = coders[column].levels
    names = [] if counts is None or levels.overflowed else counts.names.to_pylist()
    largest = max(abs(profile.stats.low[_VALUE]), abs(profile.stats.high[_VALUE]))

    labels = None
    if target.kind == "category":
        labels = _make_labels(names, target, task, classes)
    elif names and largest >= 2**53 and not profile.has_fractions[_VALUE]:
        labels = _as_integers(names)
        if labels is None and not target.is_settled and all(map(str.isdigit, names)):
            labels = np.array(names, object)  # These are ids beyond 64 bits.
    if labels is None and not target.is_settled and _are_codes(names, profile.n_rows, task):
        labels = np.array(names, object)
        _warn_of_many_numerals(names, f"The target {target.name!r} is zero-padded", task)
    if labels is None:
        is_whole = not profile.has_fractions[_VALUE] and largest < 2**53
        return TableTarget(coded, _VALUE, np.int64 if is_whole else float), None

    # The coder also numbered the spellings in rows that were dropped.
    by_code = np.zeros(len(levels.names), labels.dtype)
    by_code[levels.encode(pa.array(names, pa.string()))] = labels
    spellings = tuple(sorted(names)) if labels.dtype.kind in "Ob" else None
    return TableTarget(coded, column, labels.dtype, by_code), spellings


def _are_codes(names: list[str], n_rows: int, task: str | None) -> bool:
    """Return whether numerals are labels that would lose something as numbers."""
    if not names or cells.are_mostly_distinct(len(names), n_rows):
        return False
    if any(map(_PADDED.fullmatch, names)):
        return True
    fractions = [name for name in names if _FRACTION.fullmatch(name)]
    if task == "classification":
        return bool(fractions)
    are_few = len(names) <= cells.FEW_LABELS
    return are_few and len({float(name) for name in fractions}) < len(fractions)


def _make_labels(
    names: list[str], target: ColumnCoder, task: str | None, classes: np.ndarray | None
) -> np.ndarray:
    """Return the label for each spelling in a categorical target.

    A model's classes of text lend their spellings, and a column stored as text stays text.
    Otherwise the labels are booleans or integers if they all can be.
    """
    if classes is not None and _are_text(classes):
        by_spelling = {canonicalize(str(label)): label for label in classes.tolist()}
        by_spelling |= {str(label): label for label in classes.tolist()}
        spelled = [
            by_spelling.get(name, by_spelling.get(canonicalize(name), name)) for name in names
        ]
        return np.array(spelled, object)
    if target.is_typed_text and classes is None:
        _warn_of_many_numerals(names, f"The target {target.name!r} is stored as text", task)
        return np.array(names, object)
    words = [canonicalize(name) for name in names]
    if booleans.are_true_or_false(words):
        return np.array([word == booleans.TRUE for word in words])
    integers = _as_integers(names)
    return np.array(names, object) if integers is None else integers


def _warn_of_many_numerals(names: list[str], reason: str, task: str | None) -> None:
    """Warn that many numerals are taken as classes, unless the user has named the task."""
    if task is None and len(names) > cells.FEW_LABELS and cells.kind_of_cells(names) == "number":
        warn(
            f"{reason}, so its numerals are taken as {format_count(len(names), 'class')}. If it "
            "is a quantity, say task='regression', or make it a number with types=."
        )


def _are_text(classes: np.ndarray) -> bool:
    """Return whether a model's classes are text. No classes at all count as text."""
    return is_text(classes) or not len(classes)


def _as_integers(names: list[str]) -> np.ndarray | None:
    """Return the exact values, if all are whole numbers that one 64-bit type can hold."""
    words = [canonicalize(name) for name in names]
    if all(map(_INTEGER.fullmatch, words)):
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array([int(word) for word in words], dtype)
    return None

"""A table's targets as a source: quantities as numbers, and labels as the table has them.

The last columns of the coded rows hold each target twice: as the code of its spelling, and then as
its value. A float cannot tell 1.1 from 1.10, or two 64-bit ids apart, so it is decided only after
the last row which of the two the target is.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from daskelm.data.raw import RawFile
from daskelm.data.tables import booleans
from daskelm.data.tables.cells import FEW_LABELS, are_mostly_distinct, kind_of_cells
from daskelm.data.tables.column_coder import ColumnCoder
from daskelm.data.tables.levels import Levels, canonicalize
from daskelm.data.tables.profile import Profile
from daskelm.data.tables.sources import TableColumn, TableColumns
from daskelm.engine.sources import StoredSource
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.maths.features.targets import MAX_CLASSES, is_text

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_PADDED = re.compile(r"0[0-9]+(\.[0-9]+)?")
_FRACTION = re.compile(r"[0-9]+\.[0-9]*[1-9]0*")


def make_target_coders(
    names: list[str], kinds: dict[str, str], task: str | None, classes: np.ndarray | None
) -> list[ColumnCoder]:
    """Return two coders for each target. `kinds` has what is known of the table's columns."""
    if len(set(names)) < len(names):
        raise InputError(f"target= names a column twice: {format_values(names)}.")
    if len(names) > 1:  # Any of them may be a column of yes and no, whatever the task.
        task = classes = None
    return [coder for name in names for coder in _make_pair(name, kinds.get(name), task, classes)]


def _make_pair(
    name: str, kind: str | None, task: str | None, classes: np.ndarray | None
) -> list[ColumnCoder]:
    """Return the coders of one target's two columns. `kind` is what the user has said of it."""
    codes = {}
    if classes is not None and (classes.dtype == bool or _are_text(classes)):
        kind = "category"
        codes = {str(label): i for i, label in enumerate(classes.tolist())}
    elif classes is not None or task == "regression":
        kind = "number"
    spelling = ColumnCoder(name, "category", is_target=True, levels=Levels(MAX_CLASSES))
    return [spelling, ColumnCoder(name, kind, is_target=True, trained_codes=codes)]


def value_positions(coders: list[ColumnCoder]) -> list[int]:
    """Return where each target's value is among a table's columns. Its spelling is just before."""
    return [j for j, coder in enumerate(coders) if coder.is_target][1::2]


def make_target_source(
    cells: RawFile,
    coders: list[ColumnCoder],
    profile: Profile,
    *,
    task: str | None,
    classes: np.ndarray | None,
) -> tuple[StoredSource, tuple[str, ...] | None]:
    """Return y and, if it is one column of text or booleans, their spellings.

    `classes` are those of a model, whose spelling of a label then holds.
    """
    positions = value_positions(coders)
    if len(positions) == 1:
        return _make_one_target(cells, coders, profile, positions[0], task=task, classes=classes)
    columns = {
        coders[j].name: _make_numeric_target(cells, coders[j], profile, j) for j in positions
    }
    return TableColumns(columns), None


def _make_numeric_target(
    cells: RawFile, target: ColumnCoder, profile: Profile, j: int
) -> TableColumn:
    """Return one of several targets, which is column j. It holds numbers, or yes and no."""
    if target.kind == "number":
        return _make_quantity(cells, profile, j)
    labels = target.levels.names.to_pylist()
    words = [canonicalize(label).lower() for label in labels]
    if target.kind == "category" and set(words) <= booleans.CODES.keys():
        return TableColumn(cells, j, bool, np.array([booleans.CODES[w] for w in words], bool))
    contents = f"labels such as {format_values(labels, 3)}" if labels else f"{target.kind}s"
    raise InputError(
        f"Several targets must each hold numbers, or yes and no, but {target.name!r} holds "
        f"{contents}. Train a model of its own for that one."
    )


def _make_quantity(cells: RawFile, profile: Profile, j: int) -> TableColumn:
    """Return column j as integers if those are exact, and otherwise as floats."""
    is_whole = not profile.has_fractions[j] and _largest_size(profile, j) < 2**53
    return TableColumn(cells, j, np.int64 if is_whole else float)


def _largest_size(profile: Profile, j: int) -> float:
    return max(abs(profile.stats.low[j]), abs(profile.stats.high[j]))


def _make_one_target(
    cells: RawFile,
    coders: list[ColumnCoder],
    profile: Profile,
    j: int,
    *,
    task: str | None,
    classes: np.ndarray | None,
) -> tuple[TableColumn, tuple[str, ...] | None]:
    """Return the only target, whose value is column j, and the spellings of any labels."""
    target = coders[j]
    if target.kind not in ("number", "category"):
        raise InputError(
            f"The target {target.name!r} holds {target.kind}s. To take them as classes, make it a "
            "category with types=."
        )
    column = j if target.kind == "category" else j - 1
    counts = profile.levels.get(column)
    levels = coders[column].levels
    names = [] if counts is None or levels.overflowed else counts.names.to_pylist()

    labels = None
    if target.kind == "category":
        labels = _make_labels(names, target, task, classes)
    elif names and _largest_size(profile, j) >= 2**53 and not profile.has_fractions[j]:
        labels = _as_integers(names)
        if labels is None and not target.is_settled and all(map(str.isdigit, names)):
            labels = np.array(names, object)  # These are ids beyond 64 bits.
    if labels is None and not target.is_settled and _are_codes(names, profile.n_rows, task):
        labels = np.array(names, object)
        _warn_of_many_numerals(names, f"The target {target.name!r} is zero-padded", task)
    if labels is None:
        return _make_quantity(cells, profile, j), None

    # The coder also numbered the spellings in rows that were dropped.
    by_code = np.zeros(len(levels.names), labels.dtype)
    by_code[levels.encode(pa.array(names, pa.string()))] = labels
    spellings = tuple(sorted(names)) if labels.dtype.kind in "Ob" else None
    return TableColumn(cells, column, labels.dtype, by_code), spellings


def _are_codes(names: list[str], n_rows: int, task: str | None) -> bool:
    """Return whether numerals are labels that would lose something as numbers."""
    if not names or are_mostly_distinct(len(names), n_rows):
        return False
    if any(map(_PADDED.fullmatch, names)):
        return True
    fractions = [name for name in names if _FRACTION.fullmatch(name)]
    if task == "classification":
        return bool(fractions)
    are_few = len(names) <= FEW_LABELS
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
    if task is None and len(names) > FEW_LABELS and kind_of_cells(names) == "number":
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

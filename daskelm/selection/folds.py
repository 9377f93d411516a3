"""Which rows train and which test.

Every row belongs to one *cell*, and every split takes each cell whole, some number of times, for
training and for testing. So a pass needs to keep only one summary for each cell.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from daskelm.engine.mapping import first_rows
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError, SelectionWarning, format_count, format_values, warn
from daskelm.maths.features.targets import LabelCounts
from daskelm.selection.fold_assignment import (
    AsListed,
    AtRandom,
    ByClass,
    ByGroup,
    FoldAssigner,
    GroupSizes,
    InOrder,
)
from daskelm.storage.stored_names import stored_as

BY_STABILITY = ("hypothesis_stability", "hypothesis_stability_bound")  # they train on blocks
GROUPS_NEEDED = "Folds by group need each row's group. Give them with groups=."
BOUNDS = (*BY_STABILITY, "rademacher", "uniform_stability")  # their errors are clipped to [0, 1]
WITHOUT_FOLDS = ("blb", *BOUNDS)
METHODS = ("kfold", "holdout", "bootstrap", "loo", *WITHOUT_FOLDS)
FOLDS = ("auto", "random", "stratified", "group", "time")
MAX_SPLITS = 1000

_BOOTSTRAP_CELLS = 20
_HOLDOUT_PATTERN = 100_000


@stored_as(
    "Folds",
    "kind dealer train test leaves_out renumbering",
    renamed={"dealer": "assigner", "leaves_out": "is_leave_one_out"},
)
@dataclass(frozen=True)
class Folds:
    kind: str
    assigner: FoldAssigner
    train: np.ndarray  # [split, cell]: how many times the cell's rows count
    test: np.ndarray
    is_leave_one_out: bool = (
        False  # one split, in which each row is tested by a model of all the others
    )
    renumbering: np.ndarray | None = None  # from the dealer's cells to these

    @classmethod
    def whole(cls) -> Self:
        """One split, which tests the rows that it trains on."""
        return cls(
            "training rows", InOrder(np.empty(0)), np.ones((1, 1), int), np.ones((1, 1), int)
        )

    @property
    def n_splits(self) -> int:
        return len(self.train)

    @property
    def n_cells(self) -> int:
        return self.train.shape[1]

    @property
    def tests_later_rows(self) -> bool:
        """Whether the splits follow time: several, each of which tests only rows after its own."""
        if not isinstance(self.assigner, AsListed) or self.n_splits < 2:
            return self.kind == "time"
        cells = self.assigner.cell_of_row
        first = np.unique(cells, return_index=True)[1]
        last = len(cells) - 1 - np.unique(cells[::-1], return_index=True)[1]
        return all(
            last[train > 0].max(initial=-1) < first[test > 0].min(initial=len(cells))
            for train, test in zip(self.train, self.test, strict=True)
        )

    @stored_as("deal")
    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in self.assigner.assign(batches):
            cells = batch.groups if self.renumbering is None else self.renumbering[batch.groups]
            yield replace(batch, groups=cells)

    def take(self, splits: Sequence[int]) -> Self:
        """Some of the splits. Cells that they do not tell apart become one."""
        if len(splits) == self.n_splits:
            return self
        cell = _alike(self.n_cells, (*self.train[splits], *self.test[splits]))
        examples = np.unique(cell, return_index=True)[1]
        train, test = (counts[splits][:, examples] for counts in (self.train, self.test))
        renumbering = cell if self.renumbering is None else cell[self.renumbering]
        return replace(self, train=train, test=test, renumbering=renumbering)


@dataclass(frozen=True)
class FoldScheme:
    """The user's choice of validation."""

    method: str
    cv: Any  # a number of splits, a share to hold out, a splitter, or pairs of indices
    folds: str
    seed: int

    def make(self, rows: Rows, n_usable: int, classes: LabelCounts | None) -> Folds:
        """Stratified folds take a pass over y, and folds by group one over the groups."""
        if not isinstance(self.cv, Real):
            if self.method != "kfold" or self.folds != "auto":
                raise InputError(
                    "A splitter as cv makes the folds itself: leave method= and folds=."
                )
            return _from_splitter(self.cv, rows)
        kind = self._kind(rows, classes)
        if self.method == "loo":
            _require(2, n_usable, "row", "Leave-one-out")
            return replace(Folds.whole(), kind="single rows", is_leave_one_out=True)
        if kind == "time":
            return self._forward(len(rows))

        groups = GroupSizes.of(rows) if kind == "group" else None
        count, unit = (groups.count, "group") if groups else (n_usable, "row")
        pattern, train, test = self._layout(count, unit)
        if groups:
            return Folds(kind, ByGroup.of(groups, pattern, self.seed), train, test)
        if kind == "stratified" and classes:
            self._check_classes(classes)
            return Folds(kind, ByClass.of(rows, classes.labels, pattern, self.seed), train, test)
        return Folds(kind, AtRandom(len(rows), pattern, self.seed), train, test)

    def _kind(self, rows: Rows, classes: LabelCounts | None) -> str:
        grouped, kind = "groups" in rows, self.folds
        if kind == "auto":
            kind = "group" if grouped else "stratified" if classes else "random"
        if kind == "group" and not grouped:
            raise InputError(GROUPS_NEEDED)
        if kind == "stratified" and not classes:
            raise InputError("Stratified folds need one class to a row. Use folds='random'.")
        if (kind, self.method) in (("group", "loo"), ("time", "loo"), ("time", "bootstrap")):
            raise InputError(
                f"The method {self.method!r} mixes the rows, so it cannot follow their {kind}. "
                "Use 'kfold' or 'holdout'."
            )
        if grouped and kind != "group":
            warn(
                f"The groups are not used in validation, since the folds are {kind!r}.",
                SelectionWarning,
            )
        if not isinstance(self.cv, Integral) and self.method != "holdout":
            raise InputError(f"cv={self.cv} is a share of the rows, which only 'holdout' takes.")
        return kind

    @property
    def _share(self) -> float:
        return 1 / int(self.cv) if isinstance(self.cv, Integral) else self.cv

    def _layout(self, count: int, unit: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pattern in which `count` rows or groups are dealt, and the splits of its cells."""
        if self.method == "kfold":
            _require(self.cv, count, unit, f"Validation with {self.cv:,} folds")
            test = np.eye(self.cv, dtype=int)
            return np.arange(self.cv), 1 - test, test
        _require(2, count, unit, f"The method {self.method!r}")
        if self.method == "holdout":
            held = np.rint(np.arange(_HOLDOUT_PATTERN + 1) * self._share)
            return np.diff(held).astype(np.int8), np.array([[1, 0]]), np.array([[0, 1]])
        cells, rng = min(_BOOTSTRAP_CELLS, count), np.random.default_rng(self.seed)
        draws = rng.multinomial(cells, np.full(cells, 1 / cells), 100 + 10 * self.cv)
        train = draws[(draws == 0).any(axis=1)][: self.cv]
        return np.arange(cells), train, (train == 0).astype(int)

    def _forward(self, n_rows: int) -> Folds:
        """The splits of scikit-learn's TimeSeriesSplit, or the last rows held out."""
        if self.method == "holdout":
            _require(2, n_rows, "row", "The method 'holdout'")
            bounds = np.clip([round(n_rows * (1 - self._share))], 1, n_rows - 1)
        else:
            _require(self.cv + 1, n_rows, "row", f"Validation with {self.cv:,} folds in time")
            bounds = n_rows - n_rows // (self.cv + 1) * np.arange(self.cv, 0, -1)
        shape = len(bounds), len(bounds) + 1
        train, test = np.tri(*shape, dtype=int), np.eye(*shape, 1, dtype=int)
        return Folds("time", InOrder(bounds), train, test)

    def _check_classes(self, classes: LabelCounts) -> None:
        needed = self.cv if self.method == "kfold" else np.ceil(1 / min(self._share, 0.5))
        if self.method != "bootstrap" and (rare := classes.rows < needed).any():
            warn(
                f"Some classes have too few rows to be tested in every fold: "
                f"{format_values(classes.labels[rare])}. That takes {needed:,.0f}, and the rarest has "
                f"{format_count(classes.rows.min(), 'row')}, so the scores say little about them. "
                "Lower cv=, or merge such classes.",
                SelectionWarning,
            )


def _require(needed: int, count: int, unit: str, subject: str) -> None:
    if count < needed:
        advice = " Lower cv=." if count > 1 and needed > 2 else ""
        samples = f" (n_samples={count})" * (unit == "row" and count == 1)
        raise InputError(
            f"{subject} needs at least {format_count(needed, unit)}, but the data has "
            f"{count:,}{samples}.{advice}"
        )


def _from_splitter(cv: Any, rows: Rows) -> Folds:
    """A splitter lists rows by number, so y, the groups and those lists are held in memory."""
    n = len(rows)
    if hasattr(cv, "split"):
        y, groups = (
            first_rows(rows[name], n) if name in rows else None for name in ("y", "groups")
        )
        cv = cv.split(np.broadcast_to(0.0, (n, 1)), y, groups)
    try:
        pairs = [[_times(part, n) for part in pair] for pair in islice(cv, MAX_SPLITS + 1)]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"cv could not split the {format_count(n, 'row')}: {error}") from error
    if len(pairs) > MAX_SPLITS:
        raise InputError(
            f"cv gives more than {MAX_SPLITS:,} splits, which is the limit. For leave-one-out, "
            "use method='loo'."
        )
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise InputError("cv must give pairs of training rows and test rows, and at least one.")
    cell = _alike(n, (times for pair in pairs for times in pair))
    examples = np.unique(cell, return_index=True)[1]
    train, test = (
        np.array([times[examples] for times in side]) for side in zip(*pairs, strict=True)
    )
    return Folds("given", AsListed(cell.astype(np.min_scalar_type(len(examples)))), train, test)


def _times(indices: Any, n_rows: int) -> np.ndarray:
    """How often each row is listed."""
    times = np.bincount(np.arange(n_rows)[np.asarray(indices)], minlength=n_rows)
    return times.astype(np.min_scalar_type(times.max()))


def _alike(size: int, traits: Iterable[np.ndarray]) -> np.ndarray:
    """A number for each of `size` things, which is the same for those alike in every trait."""
    kind = np.zeros(size, np.int64)
    for trait in traits:
        refined = kind * (int(trait.max()) + 1) + trait
        kind = (np.cumsum(np.bincount(refined) > 0) - 1)[refined]
    return kind

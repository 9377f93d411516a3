"""Which rows train and which test.

Every row belongs to one *cell*, and every split takes each cell whole, some number of times, for
training and for testing. So a pass needs to keep only one summary for each cell.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from daskelm.engine.mapping import first_rows
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError, format_count
from daskelm.maths.features.targets import LabelCounts
from daskelm.selection.fold_assignment import AsListed, FoldAssigner, InOrder
from daskelm.storage.stored_names import stored_as

GROUPS_NEEDED_MESSAGE = "Folds by group need each row's group. Give them with groups=."
FOLDS = ("auto", "random", "stratified", "group", "time")
MAX_SPLITS = 1000


@stored_as(
    "Folds",
    "kind dealer train test leaves_out renumbering",
    renamed={"dealer": "assigner", "leaves_out": "is_leave_one_out"},
)
@dataclass(frozen=True)
class Folds:
    """The splits of a validation: each row's cell, and the cells that train and test in each."""

    kind: str  # such as "random" or "time", for the report
    assigner: FoldAssigner
    train: np.ndarray  # [split, cell]: how many times the cell's rows count
    test: np.ndarray
    is_leave_one_out: bool = False  # one split, which tests each row by a model of the others
    renumbering: np.ndarray | None = None  # from the assigner's cells to these

    @classmethod
    def whole(cls) -> Self:
        """Return one split, which tests the rows that it trains on."""
        return cls(
            "training rows", InOrder(np.empty(0)), np.ones((1, 1), int), np.ones((1, 1), int)
        )

    @classmethod
    def in_time(cls, bounds: np.ndarray) -> Self:
        """Return splits that each train on the rows before a bound, and test up to the next."""
        n_splits = len(bounds)
        train = np.tri(n_splits, n_splits + 1, dtype=int)
        test = np.eye(n_splits, n_splits + 1, k=1, dtype=int)
        return cls("time", InOrder(bounds), train, test)

    @property
    def n_splits(self) -> int:
        return len(self.train)

    @property
    def n_cells(self) -> int:
        return self.train.shape[1]

    @property
    def tested_share(self) -> float:
        """About the share of the rows that a split tests, if the assigner's cells are equal."""
        test = self.test if self.renumbering is None else self.test[:, self.renumbering]
        return float(np.mean(test > 0))

    @property
    def tests_later_rows(self) -> bool:
        """Whether the splits follow time: several, each of which tests only rows after its own."""
        if not isinstance(self.assigner, AsListed) or self.n_splits < 2:
            return self.kind == "time"
        cells = self.assigner.cell_of_row
        first_row = np.unique(cells, return_index=True)[1]
        last_row = len(cells) - 1 - np.unique(cells[::-1], return_index=True)[1]
        return all(
            last_row[train > 0].max(initial=-1) < first_row[test > 0].min(initial=len(cells))
            for train, test in zip(self.train, self.test, strict=True)
        )

    @stored_as("deal")
    def assign(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the consecutive batches of a leaf, with each row's cell in place of its group."""
        for batch in self.assigner.assign(batches):
            cells = batch.groups if self.renumbering is None else self.renumbering[batch.groups]
            yield replace(batch, groups=cells)

    def take(self, splits: Sequence[int]) -> Self:
        """Return the folds with only these splits. Cells that they treat alike become one."""
        if len(splits) == self.n_splits:
            return self
        cell = _number_by_traits(self.n_cells, (*self.train[splits], *self.test[splits]))
        examples = np.unique(cell, return_index=True)[1]  # an old cell for each new one
        train, test = (counts[splits][:, examples] for counts in (self.train, self.test))
        renumbering = cell if self.renumbering is None else cell[self.renumbering]
        return replace(self, train=train, test=test, renumbering=renumbering)


@dataclass(frozen=True)
class FoldScheme:
    """How the user wants the rows to be split."""

    cv: Any  # a number of splits, a share to hold out, a splitter, or pairs of indices
    folds: str  # one of FOLDS
    seed: int

    def kind_for(self, rows: Rows, classes: LabelCounts | None) -> str:
        """Return the kind of folds, which for "auto" follows any groups or else any classes."""
        if self.folds == "group" and "groups" not in rows:
            raise InputError(GROUPS_NEEDED_MESSAGE)
        if self.folds == "stratified" and not classes:
            raise InputError("Stratified folds need one class to a row. Use folds='random'.")
        if self.folds != "auto":
            return self.folds
        if "groups" in rows:
            return "group"
        return "stratified" if classes else "random"


def folds_from_splitter(cv: Any, rows: Rows) -> Folds:
    """Return the folds of a scikit-learn splitter, or of pairs of training and test indices.

    These list the rows by number, so y, the groups and those lists are held in memory.
    """
    n = len(rows)
    if hasattr(cv, "split"):
        y = first_rows(rows["y"], n) if "y" in rows else None
        groups = first_rows(rows["groups"], n) if "groups" in rows else None
        cv = cv.split(np.broadcast_to(0.0, (n, 1)), y, groups)
    try:
        pairs = [[_count_listings(part, n) for part in pair] for pair in islice(cv, MAX_SPLITS + 1)]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"cv could not split the {format_count(n, 'row')}: {error}") from error
    if len(pairs) > MAX_SPLITS:
        raise InputError(
            f"cv gives more than {MAX_SPLITS:,} splits, which is the limit. For leave-one-out, "
            "use method='loo'."
        )
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise InputError("cv must give pairs of training rows and test rows, and at least one.")
    cell = _number_by_traits(n, (times for pair in pairs for times in pair))
    examples = np.unique(cell, return_index=True)[1]  # a row of each cell
    train, test = (
        np.array([times[examples] for times in side]) for side in zip(*pairs, strict=True)
    )
    return Folds("given", AsListed(cell.astype(np.min_scalar_type(len(examples)))), train, test)


def _count_listings(indices: Any, n_rows: int) -> np.ndarray:
    """Return how many times each row is listed."""
    times = np.bincount(np.arange(n_rows)[np.asarray(indices)], minlength=n_rows)
    return times.astype(np.min_scalar_type(times.max()))


def _number_by_traits(size: int, traits: Iterable[np.ndarray]) -> np.ndarray:
    """Number `size` things from 0 on, so that those alike in every trait get the same number."""
    numbers = np.zeros(size, np.int64)
    for trait in traits:
        refined = numbers * (int(trait.max()) + 1) + trait
        numbers = (np.cumsum(np.bincount(refined) > 0) - 1)[refined]  # which closes the gaps
    return numbers

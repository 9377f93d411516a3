"""Sorts a leaf's rows by cell, into batches that are still large enough to multiply fast."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches
from daskelm.engine.rows import Batch, Rows
from daskelm.maths.features.limits import InputLimits
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.sampling import RowSampler
from daskelm.selection.folds import Folds
from daskelm.storage.stored_names import stored_as


class CellBatch(NamedTuple):
    """A batch whose rows are all in one cell."""

    cell: int
    encoded: EncodedBatch
    sample_weight: np.ndarray  # the batch's weights, without those of the classes


@stored_as(
    "Feed", "targets missing folds thinning", added="limits", renamed={"thinning": "sampler"}
)
@dataclass(frozen=True)
class FoldBatcher:
    """How the passes of a search turn rows into batches of one cell each. `CellSorter` does it."""

    targets: Targets
    missing: str  # the policy for missing values
    folds: Folds
    sampler: RowSampler | None = None  # if only a sample of the rows is used
    limits: tuple[InputLimits, ...] | None = None  # of each cell's dates, when its rows are scored

    def add_cost(self, rows: Rows, cost: Cost) -> Cost:
        """Return a pass's cost, with that of assigning cells and of the rows that wait in them."""
        row_bytes = sum(source.row_bytes for source in rows.sources.values()) + 24
        share = float(self.sampler.rates.min()) if self.sampler else 1
        return replace(
            cost,
            flops=share * cost.flops + 5000 + 10 * row_bytes,
            row_bytes=cost.row_bytes + (self.folds.n_cells + 2) * row_bytes,
            leaf_step=self.folds.assigner.leaf_step,
        )


class CellSorter:
    """Yields a leaf's usable rows cell by cell, in batches of at most `batches.max_rows`.

    Rows wait until their cell has a full batch, or the leaf ends. Those of a cell for which
    `is_needed` is False are skipped. With `counts_rows`, `row_counts` counts the rows that were
    read, whatever their cell and whether or not they are in the sample.
    """

    def __init__(
        self,
        batcher: FoldBatcher,
        batches: Batches,
        is_needed: np.ndarray,
        *,
        counts_rows: bool = False,
    ) -> None:
        self._batcher = batcher
        self._batches = batches
        self._is_needed = is_needed
        self._counts_rows = counts_rows
        self.row_counts = RowCounts()

    def __iter__(self) -> Iterator[CellBatch]:
        max_rows = self._batches.max_rows
        waiting: dict[int, list[Batch]] = defaultdict(list)
        for batch in self._batcher.folds.assign(self._batches):
            usable = self._filter(batch)
            cells = usable.groups
            has_rows = np.bincount(cells, minlength=len(self._is_needed)) > 0
            for cell in np.flatnonzero(has_rows & self._is_needed).tolist():
                waiting[cell].append(usable.select(cells == cell))
                if sum(map(len, waiting[cell])) >= max_rows:
                    full = Batch.concatenate(waiting.pop(cell))
                    if len(full) > max_rows:
                        waiting[cell].append(full.select(np.arange(max_rows, len(full))))
                    yield self._encode(cell, full.select(slice(max_rows)))
        while waiting:
            cell, parts = waiting.popitem()
            yield self._encode(cell, Batch.concatenate(parts))

    def _filter(self, batch: Batch) -> Batch:
        """Return the rows that are usable, and in the sample if there is one."""
        usable, row_counts = filter_rows(
            batch.with_row_numbers(), self._batcher.missing, sketch=self._counts_rows
        )
        if self._counts_rows:
            self.row_counts = self.row_counts.merge(row_counts)
        sampler = self._batcher.sampler
        return sampler.apply(usable) if sampler else usable

    def _encode(self, cell: int, batch: Batch) -> CellBatch:
        Y, weight = self._batcher.targets.encode(batch.y, batch.weight)
        return CellBatch(cell, EncodedBatch(batch.X, Y, weight), batch.weight)

"""Sorts a leaf's rows by cell, into batches that are still large enough to multiply fast."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches
from daskelm.engine.rows import Batch, Rows
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.sampling import RowSampler
from daskelm.selection.folds import Folds
from daskelm.storage.stored_names import stored_as


class CellBatch(NamedTuple):
    cell: int
    encoded: EncodedBatch
    sample_weight: np.ndarray  # the batch's weights, without those of the classes


@stored_as("Feed", "targets missing folds thinning", renamed={"thinning": "sampler"})
@dataclass(frozen=True)
class FoldBatcher:
    targets: Targets
    missing: str
    folds: Folds
    sampler: RowSampler | None = None

    def batches(
        self, batches: Batches, running_counts: list[RowCounts], wanted: np.ndarray
    ) -> Iterator[CellBatch]:
        """The rows of the `wanted` cells, in batches of at most `batches.max_rows`. Adds to `running_counts`."""
        waiting: dict[int, list[Batch]] = defaultdict(list)
        for batch in self.folds.assign(batches):
            usable, row_counts = filter_rows(
                batch.with_row_numbers(), self.missing, sketch=bool(running_counts)
            )
            running_counts[:] = [total.merge(row_counts) for total in running_counts]
            if self.sampler:
                usable = self.sampler.apply(usable)
            cells = usable.groups
            for cell in np.flatnonzero(np.bincount(cells, minlength=len(wanted)) * wanted).tolist():
                waiting[cell].append(usable.select(cells == cell))
                if sum(map(len, waiting[cell])) >= batches.max_rows:
                    full = Batch.joined(waiting.pop(cell))
                    if len(full) > batches.max_rows:
                        waiting[cell].append(full.select(np.arange(batches.max_rows, len(full))))
                    yield self._encoded(cell, full.select(slice(batches.max_rows)))
        while waiting:
            cell, parts = waiting.popitem()
            yield self._encoded(cell, Batch.joined(parts))

    def cost(self, rows: Rows, cost: Cost) -> Cost:
        """A pass's cost, with that of dealing and of the rows that wait."""
        row_bytes = sum(source.row_bytes for source in rows.sources.values()) + 24
        share = float(self.sampler.rates.min()) if self.sampler else 1
        return replace(
            cost,
            flops=share * cost.flops + 5000 + 10 * row_bytes,
            row_bytes=cost.row_bytes + (self.folds.n_cells + 2) * row_bytes,
            leaf_step=self.folds.assigner.leaf_step,
        )

    def _encoded(self, cell: int, batch: Batch) -> CellBatch:
        return CellBatch(
            cell, EncodedBatch(batch.X, *self.targets.encode(batch.y, batch.weight)), batch.weight
        )

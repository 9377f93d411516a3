"""Makes the splits of time folds treat later dates as the final model will.

That model holds a date's trend at the last day of its training. If a split let the trend run on, it
would score another model, and might choose one that only suits running on.
"""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.limits import InputLimits
from daskelm.selection.fold_batches import CellSorter, FoldBatcher


def with_date_limits(batcher: FoldBatcher, rows: Rows, inputs: tuple[int, ...]) -> FoldBatcher:
    """Return the batcher with the limits of these inputs for each cell's rows. It takes a pass.

    They are the ranges in the training rows of the first split that tests the cell.
    """
    summarise = partial(_CellRanges.of, batcher, np.array(inputs, np.int64))
    cost = batcher.add_cost(rows, Cost(flops=100 * rows["X"].shape[1]))
    by_cell = run_pass(Pass("measuring dates", summarise, cost), rows).by_cell
    folds = batcher.folds
    by_split = [
        reduce(InputLimits.merge, (by_cell[cell] for cell in np.flatnonzero(train)))
        for train in folds.train
    ]
    first_splits = np.argmax(folds.test > 0, axis=0)
    return replace(batcher, limits=tuple(by_split[split] for split in first_splits))


class _CellRanges(NamedTuple):
    """The summary of some rows: the range of the dates in each cell."""

    by_cell: list[InputLimits]

    @classmethod
    def of(cls, batcher: FoldBatcher, inputs: np.ndarray, batches: Batches) -> "_CellRanges":
        n_cells = batcher.folds.n_cells
        by_cell = [InputLimits.of_rows(inputs, np.empty((0, inputs.max() + 1)))] * n_cells
        for cell, encoded, _ in CellSorter(batcher, batches, np.ones(n_cells, bool)):
            by_cell[cell] = by_cell[cell].merge(InputLimits.of_rows(inputs, encoded.X))
        return cls(by_cell)

    def merge(self, other: "_CellRanges") -> "_CellRanges":
        return _CellRanges(list(map(InputLimits.merge, self.by_cell, other.by_cell)))

"""Cuts a validation into rounds that each fit in memory."""

from contextlib import suppress
from dataclasses import dataclass

from daskelm.engine.plan import Plan
from daskelm.engine.rows import Rows
from daskelm.errors import MemoryLimitError
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection.grid import CandidateGrid

_MOST_CELLS = 64  # more would leave each too few rows of a tile
_EFFICIENT_BATCH_ROWS = 2048


@dataclass(frozen=True)
class Schedule:
    """Each round takes a batch of the layers, and a batch of the splits."""

    layers: int  # in a batch
    splits: list[range]
    plans: dict[str, Plan]  # of the first round's passes
    is_memory_bound: bool  # whether it is for want of memory that the splits take turns

    @classmethod
    def of(cls, rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod) -> "Schedule":
        """The fewest rounds that fit. Raises a MemoryLimitError if even the smallest do not.

        Another round for some layers costs only a read, so it is preferred to thin tiles or idle
        cores. Another round for some splits costs a whole fit, so it is not.
        """
        splits = range(grid.batcher.folds.n_splits)
        sizes = _batch_sizes(len(splits))
        while len(sizes) > 1 and grid.on(splits[: sizes[0]]).batcher.folds.n_cells > _MOST_CELLS:
            del sizes[0]

        def attempt(layers: int, size: int) -> Schedule:
            batches = [splits[first : first + size] for first in splits[::size]]
            kept = layers < n_layers or len(batches) > 1
            plans = grid.on(batches[0]).plans(rows, layers, method, kept)
            return cls(layers, batches, plans, size < sizes[0])

        def fitting(layers: int, size: int) -> Schedule | None:
            with suppress(MemoryLimitError):
                return attempt(layers, size)
            return None

        alone = next(filter(None, (fitting(1, size) for size in sizes[:-1])), None) or attempt(1, 1)
        part = grid.on(alone.splits[0])
        for layers in (
            []
            if alone.is_memory_bound or grid.name not in alone.plans
            else _batch_sizes(n_layers)[:-1]
        ):
            small = (
                part.costs(rows, layers, method)[grid.name].summary_bytes <= grid.max_summary_bytes
            )
            if small and (found := fitting(layers, sizes[0])) and found._keeps_up_with(alone):
                return found
        return alone

    def _keeps_up_with(self, other: "Schedule") -> bool:
        return all(
            mine.threads >= theirs.threads
            and mine.batch_rows >= min(theirs.batch_rows, _EFFICIENT_BATCH_ROWS)
            for mine, theirs in zip(self.plans.values(), other.plans.values(), strict=True)
        )


def _batch_sizes(count: int) -> list[int]:
    """The sizes that cut `count` things into 1, 2, 3 ... even batches."""
    return list(dict.fromkeys(-(-count // batches) for batches in range(1, count + 1)))

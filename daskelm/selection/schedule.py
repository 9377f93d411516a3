"""Cuts a validation into rounds that each fit in memory."""

from contextlib import suppress
from dataclasses import dataclass

from daskelm.engine.plan import Plan
from daskelm.engine.rows import Rows
from daskelm.errors import MemoryLimitError
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import grid_costs
from daskelm.selection.grid import CandidateGrid

_MAX_CELLS = 64  # in a round; more would leave each too few rows of a batch
_EFFICIENT_BATCH_ROWS = 2048  # past which a larger batch is hardly faster


@dataclass(frozen=True)
class Schedule:
    """The rounds of a validation. Each takes some of the layers, and some of the splits."""

    layers_per_round: int
    splits_by_round: list[range]  # the layers of a round go through each of these in turn
    plans: dict[str, Plan]  # of the first round's passes
    is_memory_bound: bool  # whether it is for want of memory that the splits take turns

    @classmethod
    def of(cls, rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod) -> "Schedule":
        """Return the fewest rounds that fit. Raises a MemoryLimitError if even the smallest do not.

        Another round for some layers costs only a read, so it is preferred to small batches or idle
        cores. Another round for some splits costs a whole fit, so it is not.
        """
        splits = range(grid.batcher.folds.n_splits)
        split_counts = _split_counts(grid)
        max_splits = split_counts[0]

        def plan(layers_per_round: int, splits_per_round: int) -> Schedule:
            by_round = [splits[i : i + splits_per_round] for i in splits[::splits_per_round]]
            has_other_rounds = layers_per_round < n_layers or len(by_round) > 1
            first_round = grid.on_splits(by_round[0])
            plans = grid_costs.plan_passes(
                rows, first_round, layers_per_round, method, has_other_rounds=has_other_rounds
            )
            is_memory_bound = splits_per_round < max_splits
            return cls(layers_per_round, by_round, plans, is_memory_bound)

        def plan_one_layer() -> Schedule:
            for splits_per_round in split_counts[:-1]:
                with suppress(MemoryLimitError):
                    return plan(1, splits_per_round)
            return plan(1, 1)

        one_layer = plan_one_layer()
        if one_layer.is_memory_bound or not grid.sums_cells:
            return one_layer
        first_round = grid.on_splits(one_layer.splits_by_round[0])
        for layers_per_round in _even_part_sizes(n_layers)[:-1]:
            cost = grid_costs.pass_costs(rows, first_round, layers_per_round, method)[grid.name]
            if cost.summary_bytes <= grid.max_summary_bytes:
                with suppress(MemoryLimitError):
                    shared = plan(layers_per_round, max_splits)
                    if shared._is_as_fast_as(one_layer):
                        return shared
        return one_layer

    def _is_as_fast_as(self, other: "Schedule") -> bool:
        """Return whether every pass has as many threads as the other's, and batches as good."""
        return all(
            plan.threads >= other_plan.threads
            and plan.batch_rows >= min(other_plan.batch_rows, _EFFICIENT_BATCH_ROWS)
            for plan, other_plan in zip(self.plans.values(), other.plans.values(), strict=True)
        )


def _split_counts(grid: CandidateGrid) -> list[int]:
    """Return the numbers of splits that a round may take, from the most that few cells allow."""
    folds = grid.batcher.folds
    counts = _even_part_sizes(folds.n_splits)
    while len(counts) > 1 and folds.take(range(counts[0])).n_cells > _MAX_CELLS:
        del counts[0]
    return counts


def _even_part_sizes(count: int) -> list[int]:
    """Return the sizes that cut `count` things into 1, 2, 3 ... even parts. The last is 1."""
    return list(dict.fromkeys(-(-count // n_parts) for n_parts in range(1, count + 1)))

"""Ridge with HᵀH in square blocks, so that no process holds the whole of it.

It solves (HᵀH + alpha I) β = HᵀY, for β of shape (h, k), by a blocked Cholesky factorisation (Golub
and Van Loan, Matrix Computations, section 4.2). One pass finds the means and HᵀY. The layer is cut
into parts, and each block on or below the diagonal takes a pass of its own through two of them. A
task holds about five blocks. All the blocks, 4 h² bytes, are on disk or on a cluster's workers.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from daskelm.engine.block_graph import Block, block_graph
from daskelm.engine.plan import Cost, Plan, PlannedPass, make_plan, plan_tasks
from daskelm.engine.reduce import Batches, Memo, Pass
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.engine.scratch import free_disk
from daskelm.engine.settings import format_size
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import scored_columns
from daskelm.maths.linear import block_ridge, ridge
from daskelm.maths.linear.block_ridge import MarginalSums
from daskelm.maths.linear.ridge import Solution
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.checks import RowCounts
from daskelm.passes.predict import layer_cost
from daskelm.passes.problem import BatchEncoder, Problem
from daskelm.passes.solve_method import SolveMethod
from daskelm.passes.statistics import require_rows
from daskelm.solvers import rounding
from daskelm.solvers.direct import gram_precisions, require_finite
from daskelm.solvers.request import FitPlan, FitRequest, FitResult
from daskelm.storage.stored_names import stored_as

MAX_PARTS = 128  # the solve has a sixth of their cube in tasks

_SIDES = (4096, 2048, 1024, 512)
_FEWEST_PARTS = 4
_BLOCKS_IN_A_STEP = 5
_SHARE_OF_WORKER = 0.5  # of its room; the rest is for tiles that wait, or are on their way


@dataclass(frozen=True)
class BlockLayout:
    """The side of the tiles, and the plans of the three stages."""

    side: int
    n_blocks: int
    margins: Plan
    block: Plan  # of one
    solve: Plan

    @classmethod
    def of(cls, rows: Rows, shape: LayerShape, n_targets: int, precision: str) -> Self:
        """The largest tiles that fit. Raises a MemoryLimitError if even the smallest do not."""
        max_rows = -(-shape.width // _FEWEST_PARTS)
        *sides, least = dict.fromkeys(min(side, max_rows) for side in _SIDES)
        for side in sides:
            with suppress(MemoryLimitError):
                if (found := cls._with(side, rows, shape, n_targets, precision))._is_roomy:
                    return found
        return cls._with(least, rows, shape, n_targets, precision)

    @property
    def size(self) -> int:
        """The bytes of all the tiles, with those that the solve has under way."""
        return 8 * self.side**2 * (self.n_blocks + self.solve.threads + int(2 * self.n_blocks**0.5))

    @classmethod
    def _with(
        cls, side: int, rows: Rows, shape: LayerShape, n_targets: int, precision: str
    ) -> Self:
        count = -(-shape.n_hidden // side) + shape.direct_links
        if count > MAX_PARTS:
            raise MemoryLimitError(
                f"The memory limit leaves room for tiles of {side:,} units, so for at most "
                f"{MAX_PARTS * side:,} units in all. Raise the limit, or use fewer hidden units."
            )
        margins = make_plan("training", rows, _margins_cost(shape, n_targets, side, precision))
        side = max(side, shape.n_inputs * shape.direct_links)
        batch = make_plan("training", rows, _block_cost(shape, side, precision))
        steps = Cost(task_bytes=8 * _BLOCKS_IN_A_STEP * side**2, finish_flops=shape.width**3)
        solve = plan_tasks("solving", count**3 // 6 + 1, replace(steps, batch_rows=side))
        found = cls(side, count * (count + 1) // 2, margins, batch, solve)
        if not batch.machine.client and found.size > (free := free_disk()):
            raise MemoryLimitError(
                f"HᵀH does not fit within the memory limit, and its tiles take "
                f"{format_size(found.size)} of disk, where {format_size(free)} is free. Use fewer "
                "hidden units, or point TMPDIR at a larger disk."
            )
        return found

    @property
    def _is_roomy(self) -> bool:
        machine = self.block.machine
        if not machine.client:
            return self.solve.threads == machine.threads and self.block.batch_rows >= 1024
        return self.solve.peak_bytes - machine.held <= _SHARE_OF_WORKER * (
            machine.limit - machine.held
        )


@stored_as("Summed", "margins tally", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class Summed:
    margins: MarginalSums | None  # None if no row had a weight
    row_counts: RowCounts

    def merge(self, other: Self) -> Self:
        mine, theirs = self.margins, other.margins
        both = mine.merge(theirs) if mine and theirs else mine or theirs
        return type(self)(both, self.row_counts.merge(other.row_counts))


def plan(rows: Rows, request: FitRequest, shape: LayerShape) -> FitPlan:
    """Plan the pass for the means, the pass for each block, and the factorisation."""
    precisions = gram_precisions(shape, len(rows), request.options.precision)
    layout = BlockLayout.of(rows, shape, request.targets.n_columns, precisions[0])
    passes = [
        PlannedPass("means", rows, layout.margins),
        PlannedPass("tile", rows, layout.block, repeats=layout.n_blocks),
        PlannedPass("solve", rows, layout.solve),
    ]
    return FitPlan(shape, [SolveMethod("blocked", precision) for precision in precisions], passes)


def train(rows: Rows, request: FitRequest, layer: Layer, plan: FitPlan) -> FitResult:
    """Sum and factorise the blocks, in the first precision whose rounding does not matter."""
    problem = request.problem(layer)
    width, n_targets = layer.shape.width, request.targets.n_columns
    alphas = np.resize(request.alpha, n_targets).astype(float)
    for method in plan.methods:
        precision = method.precision
        layout = BlockLayout.of(rows, layer.shape, n_targets, precision)
        parts = layer.parts(min(layout.side, -(-width // _FEWEST_PARTS)))
        margins, row_counts = _margins(rows, problem, parts, layout, precision)
        solution = _solve(rows, problem, parts, layout, margins, alphas, precision)
        stds = np.sqrt(margins.squares[width:] / margins.weight)
        if precision == "float32" and solution.error < np.inf:
            error = rounding.feature_error(rows, layer, solution.coef, stds)
            solution = solution._replace(error=solution.error + error)
        if solution.error <= rounding.TOLERANCE:
            break
    if not np.isfinite(solution.coef).all():
        raise InputError("Rounding has left HᵀH with no factor. Raise alpha, or use float64.")
    remedy = "use precision='auto'" if precision == "float32" else ""
    rounding.warn_of_rounding(solution.error, request.alpha, remedy)
    solution = solution.select(scored_columns(request.targets))
    return FitResult(layer, solution, method, row_counts, target_std=stds)


def _margins(
    rows: Rows, problem: Problem, parts: list[Layer], layout: BlockLayout, precision: str
) -> tuple[MarginalSums, RowCounts]:
    cost = _margins_cost(problem.layer.shape, problem.targets.n_columns, layout.side, precision)
    summarise = partial(_sum_margins, replace(problem, layer=parts[0]), parts, precision)
    memo = Memo("training", (Summed, MarginalSums, RowCounts, RowSketch))
    found = run_pass(Pass("training", summarise, cost, memo), rows)
    require_rows(found.row_counts if found.margins else RowCounts())
    assert found.margins is not None
    require_finite(found.margins)
    return found.margins, found.row_counts


def _solve(
    rows: Rows,
    problem: Problem,
    parts: list[Layer],
    layout: BlockLayout,
    margins: MarginalSums,
    alphas: np.ndarray,
    precision: str,
) -> Solution:
    width, k = margins.cross.shape
    cuts = np.cumsum([part.shape.width for part in parts])[:-1]
    centred = list(zip(parts, np.split(margins.mean[:width], cuts), strict=True))
    places = [(i, j) for j, i in combinations_with_replacement(range(len(parts)), 2)]
    cost = _block_cost(problem.layer.shape, layout.side, precision)

    def job(i: int, j: int) -> Pass[Block]:
        pair, own = [centred[i], centred[j]][: 1 + (i != j)], replace(problem, layer=parts[i])
        summarise = partial(_sum_block, own, pair, precision)
        return Pass("tiling", summarise, cost, Memo("tiling", (Block,)))

    # Random draws of the rounding are solved for too, which tells what it does.
    noise, distinct = margins.rounding[:width], np.unique(alphas).tolist()
    # With no more exact method to fall back on, each unit gets the least alpha that surely works.
    floor = 4 * np.sqrt(width) * noise * (precision == "float64")
    ridges = [np.maximum(alpha, floor) for alpha in distinct]
    sides = np.c_[margins.cross, draws := ridge.draw_rounding_noise(noise)]
    with block_graph(
        total_bytes=layout.size * len(distinct),
        block_bytes=8 * layout.side**2,
        threads=layout.solve.threads,
    ) as graph:
        gram = dict(
            zip(places, graph.add_passes([job(*place) for place in places], rows), strict=True)
        )
        blocks = [graph.add_array(block.T.copy()) for block in np.split(sides, cuts)]
        solves = (
            block_ridge.solve(graph.add_task, gram, blocks, np.split(r, cuts)) for r in ridges
        )
        wanted = [node for nodes in solves for node in nodes]
        solved = np.split(np.hstack(graph.compute(wanted)).T, len(distinct))
    coef = np.column_stack([solved[distinct.index(a)][:, j] for j, a in enumerate(alphas.tolist())])
    moves = solved[0][:, k:]
    overlaps = moves.T @ (draws - ridges[0][:, None] * moves)
    error = ridge.estimate_errors(
        noise, moves, overlaps, ridge.relative_noise(margins, width, coef)
    ).worst
    return Solution(coef, margins.mean[width:] - margins.mean[:width] @ coef, error)


@stored_as("_sum_margins")
def _sum_margins(problem: Problem, parts: list[Layer], precision: str, batches: Batches) -> Summed:
    encoder, total = BatchEncoder(problem, batches), Summed(None, RowCounts())
    with np.errstate(over="ignore", invalid="ignore"):
        for batch in encoder:
            total = total.merge(Summed(MarginalSums.of(batch, parts, precision), RowCounts()))
    return replace(total, row_counts=encoder.row_counts)


@stored_as("_sum_tile")
def _sum_block(
    problem: Problem, pair: Sequence[tuple[Layer, np.ndarray]], precision: str, batches: Batches
) -> Block:
    return Block(
        block_ridge.gram_block(
            BatchEncoder(problem, batches, sketch=False), pair, precision, batches.max_rows
        )
    )


def _margins_cost(shape: LayerShape, n_targets: int, side: int, precision: str) -> Cost:
    layer, size = layer_cost(shape, precision), 8 * shape.width * (n_targets + 3)
    return replace(
        layer,
        flops=layer.flops + (100 + 4 * n_targets) * shape.width,
        row_bytes=20 * (side + shape.n_inputs) + 40 * n_targets,
        task_bytes=4 * size,
        summary_bytes=size,
        batch_rows=2048,
        advice="use fewer hidden units",
    )


def _block_cost(shape: LayerShape, side: int, precision: str) -> Cost:
    pair = layer_cost(LayerShape(shape.n_inputs, 2 * side), precision)
    item = np.dtype(precision).itemsize
    return replace(
        pair,
        flops=pair.flops + side**2 * item / 2,
        task_bytes=item * side**2,
        summary_bytes=8 * side**2,
        batch_rows=2048,
    )

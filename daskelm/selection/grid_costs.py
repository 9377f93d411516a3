"""The memory and the work of the passes that validate a grid, and the methods that suit them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost, Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.maths.features.targets import count_scores
from daskelm.maths.linear import ridge_path
from daskelm.maths.stats.bounds import RADII
from daskelm.maths.stats.kept_scorers import KeepingScorer
from daskelm.passes.gradient import GradientPasses
from daskelm.passes.predict import advice_on_width
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import fold_passes
from daskelm.selection.grid import CandidateGrid
from daskelm.solvers import iterative
from daskelm.solvers.rounding import is_large_job

# The bytes of each layer's paths that are kept to score held-out rows later, if no pass of the
# validation needs them all.
MAX_PATH_BYTES = 64 * 2**20
_SIGMAS_BYTES_PER_INPUT = 200  # that the layers of all the default sigmas hold beside the weights
# A pass that keeps each row's scores may need the most memory of its round. Its plan leaves this
# much room for memory that the earlier passes have not given back.
_KEPT_HEADROOM = 32 * 2**20


class _SplitSize(NamedTuple):
    """How large the sums and the path of one split are."""

    rank: int  # of its sums
    sums_bytes: int
    path_numbers: int  # the coefficients, and for leave-one-out the eigenvectors


def with_startup_headroom(grid: CandidateGrid) -> CandidateGrid:
    """Return the grid to plan with before the first pass, which loads code and fills caches.

    It also has room for a second set of weights, such as those of a narrower winner.
    """
    input_bytes = 4 * grid.shape.n_hidden + _SIGMAS_BYTES_PER_INPUT
    headroom = 40 * 2**20 + grid.shape.n_inputs * input_bytes
    if isinstance(grid.scorer, KeepingScorer):
        headroom += _KEPT_HEADROOM
    return replace(grid, headroom=headroom)


def solve_methods(rows: Rows, grid: CandidateGrid, n_layers: int) -> list[SolveMethod]:
    """Return the methods to try in turn, from the fastest to the most exact.

    They are those of a single fit, except that with few rows one SVD serves every alpha.
    """
    options = grid.options
    if options.iterates:
        precisions = iterative.precisions(grid.shape, len(rows), options.precision)
        return [SolveMethod("gram", precision) for precision in precisions]
    solver = "gram" if options.l1_ratio else options.solver
    has_few_rows = 2 * len(rows) < grid.shape.width
    if solver in ("svd", "dual") or (solver == "auto" and has_few_rows):
        return [SolveMethod("svd")]
    in_float32 = SolveMethod("gram", "float32")
    if options.precision == "float32":
        return [in_float32]

    methods = []
    flops = len(rows) * pass_costs(rows, grid, n_layers, in_float32)[grid.name].flops
    if options.precision == "auto" and is_large_job(flops):
        methods.append(in_float32)
    methods.append(SolveMethod("gram"))
    if solver == "auto":
        methods.append(SolveMethod("svd"))
    return methods


def gradient_passes(rows: Rows, grid: CandidateGrid, precision: str) -> GradientPasses:
    """Plan the passes of an iterative solver on every split and width of one layer."""
    one_fit = iterative.solver_group(grid.shape, grid.batcher.targets, grid.options, precision)
    n_solvers = one_fit.solvers * grid.batcher.folds.n_splits * len(grid.widths)
    return iterative.plan_passes(rows, replace(one_fit, solvers=n_solvers), grid.options)


def pass_costs(
    rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod
) -> dict[str, Cost]:
    """Return the cost of each pass that validates this many layers together, by its name."""
    costs = {grid.name: _summing_cost(rows, grid, n_layers, method)}
    if grid.needs_scoring_pass:
        costs["scoring"] = _scoring_cost(rows, grid, n_layers, method)
    return costs


def plan_passes(
    rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod, *, has_other_rounds: bool
) -> dict[str, Plan]:
    """Plan the passes of one round, by name. Raises a MemoryLimitError if one does not fit.

    Each leaves room for what this process holds from the passes before it. If there are other
    rounds, that includes the sums and paths of an earlier layer.
    """
    costs = pass_costs(rows, grid, n_layers, method)
    if not grid.sums_cells:
        return {"scoring": make_plan("scoring", rows, costs["scoring"])}
    layer_bytes = _split_size(rows, grid, method).sums_bytes + _path_bytes(rows, grid, method)
    held_bytes = grid.headroom
    if has_other_rounds:
        held_bytes += layer_bytes
    plans = {}
    for name, cost in costs.items():
        plans[name] = make_plan(name, rows, replace(cost, later_bytes=held_bytes))
        held_bytes += n_layers * layer_bytes
        if isinstance(grid.scorer, KeepingScorer):
            held_bytes += _KEPT_HEADROOM
        if name == grid.name and grid.options.iterates:
            plans["iterating"] = gradient_passes(rows, grid, method.precision).plan
    return plans


def with_kept_scores(grid: CandidateGrid, cost: Cost, n_layers: int) -> Cost:
    """Return the cost of a scoring pass, with the scores of single rows that it keeps."""
    if not isinstance(grid.scorer, KeepingScorer):
        return cost
    folds, sampler = grid.batcher.folds, grid.scoring_batcher.sampler
    n_rows = grid.subsampling.n_usable
    if sampler:  # at most half of a sample goes to rare classes
        n_rows = int(n_rows * min(2 * sampler.rates.min(), sampler.rates.max()))
    n_tested = int(n_rows * folds.tested_share) + 1  # by one split
    n_scores = len(grid.widths) * len(grid.alphas) * count_scores(grid.batcher.targets)
    split_bytes = grid.scorer.kept_bytes(n_tested, n_scores)
    return replace(
        cost,
        summary_bytes=cost.summary_bytes + n_layers * folds.n_splits * split_bytes,
        task_bytes=cost.task_bytes + grid.scorer.working_copies * split_bytes,
        finish_bytes=cost.finish_bytes + folds.n_splits * split_bytes,
    )


def solving_cost(rows: Rows, grid: CandidateGrid, method: SolveMethod) -> Cost:
    """Return the memory and the work of solving one split from the cells' sums."""
    rank, sums_bytes, path_numbers = _split_size(rows, grid, method)
    needs_spectrum = grid.batcher.folds.is_leave_one_out or method.solver != "gram"
    path_flops = ridge_path.count_flops(grid.sizes, len(grid.alphas), needs_spectrum)
    n_matrices = 4  # the split's sums, and three for an eigendecomposition
    if grid.shape.direct_links or grid.ranking_alpha is not None:
        n_matrices += 1  # a copy with its columns in another order
    return Cost(
        task_bytes=n_matrices * sums_bytes + 8 * path_numbers,
        finish_flops=path_flops * (rank / grid.shape.width) ** 2,
    )


def _summing_cost(rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod) -> Cost:
    """Return the cost of summing the cells, and of solving every split from those sums."""
    folds = grid.batcher.folds
    solving = solving_cost(rows, grid, method)
    total_bytes = _split_size(rows, grid, method).sums_bytes  # the sums of all the rows
    path_bytes = n_layers * _path_bytes(rows, grid, method)
    advice = "search narrower models"
    if folds.is_leave_one_out:
        advice += ", or use method='holdout'"
    cost = fold_passes.cell_sums_cost(
        rows, grid.shape, n_layers=n_layers, batcher=grid.batcher, method=method
    )
    return replace(
        cost,
        finish_bytes=total_bytes + solving.task_bytes + path_bytes,
        finish_flops=n_layers * folds.n_splits * solving.finish_flops,
        advice=advice_on_width(grid.shape, usual=advice),
    )


def _scoring_cost(rows: Rows, grid: CandidateGrid, n_layers: int, method: SolveMethod) -> Cost:
    """Return the cost of the pass that scores every candidate on the test rows."""
    n_columns = grid.batcher.targets.n_columns
    if grid.scorer.normalises:  # a row then has a loss at each of Rademacher's radii
        n_columns = max(n_columns, len(RADII))
    cost = fold_passes.scoring_cost(
        rows,
        grid.shape,
        n_layers=n_layers,
        batcher=grid.scoring_batcher,
        precision=method.precision,
        n_scores=len(grid.widths) * len(grid.alphas) * n_columns,
        path_numbers=_split_size(rows, grid, method).path_numbers,
    )
    return with_kept_scores(grid, cost, n_layers)


def _split_size(rows: Rows, grid: CandidateGrid, method: SolveMethod) -> _SplitSize:
    width = grid.shape.width
    n_targets = grid.batcher.targets.n_columns
    rank = width if method.solver == "gram" else min(len(rows), width)
    path_numbers = sum(grid.sizes) * len(grid.alphas) * n_targets
    if grid.batcher.folds.is_leave_one_out:
        path_numbers += sum(size * min(rank, size) for size in grid.sizes)
    return _SplitSize(rank, 8 * rank * (width + n_targets), int(path_numbers))


def _path_bytes(rows: Rows, grid: CandidateGrid, method: SolveMethod) -> int:
    """Return the bytes of the paths that are held for one layer, once it has been solved."""
    itemsize = np.dtype(method.precision).itemsize
    one_split = itemsize * _split_size(rows, grid, method).path_numbers
    all_splits = one_split * grid.batcher.folds.n_splits
    if grid.needs_scoring_pass:
        return all_splits
    return min(all_splits, max(one_split, MAX_PATH_BYTES))

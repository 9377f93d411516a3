"""Scores the average of each split's members at every width and alpha.

A width is a number of units for each member. Each split makes one pass, which sums the HᵀH of its
members for its training rows and for the rest. Each member's path is solved as in `validation.py`.
The error of an average does not follow from the members' own sums, so a last pass scores them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm.engine.plan import Cost, PlannedPass, make_plan
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.ensemble import Ensemble, EnsembleShape
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear.members import MemberMoments
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.passes.checks import RowCounts
from daskelm.passes.gram import GramSums
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import fold_passes, grid_costs, validation
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.iterative_paths import IterativePaths
from daskelm.selection.validation import ValidationResult
from daskelm.solvers import iterative
from daskelm.solvers.direct import require_finite


class EnsembleResult(ValidationResult):
    """The result of a validation whose layer has the members of all the splits."""

    def narrow_to(self, width_index: int) -> tuple[Layer, GramSums | None]:
        assert isinstance(self.layer, Ensemble)
        units = self.layer.first_units(self.grid.widths[width_index])
        if self.grid.batcher.sampler:
            return self.layer.take(units), None
        sums = self.summed.sums
        narrow = sums.take(np.r_[units, self.layer.shape.width : len(sums.mean)], 0)
        return self.layer.take(units), replace(self.summed, sums=narrow)


@dataclass(frozen=True)
class _SolvedSplit:
    """The paths of one split's members, and their sums over all the rows."""

    paths: list[RidgePath]
    totals: list[Any]  # the members' moments
    method: SolveMethod
    row_counts: RowCounts
    n_tested: int


def plan(
    rows: Rows, grid: CandidateGrid, shape: EnsembleShape, in_float64: bool
) -> list[PlannedPass]:
    """Plan the passes of `validate`, which leave room for the sums that earlier ones have made."""
    n_splits = grid.batcher.folds.n_splits
    per_split = shape.n_members // n_splits
    widths = np.minimum(grid.widths, grid.shape.n_hidden).tolist()
    one_split = grid_costs.with_startup_headroom(replace(grid, widths=widths).on_splits([0]))
    method = _methods(rows, grid, per_split)[-1 if in_float64 else 0]
    member_bytes = method.cost(shape.member, grid.batcher.targets.n_columns, rows).summary_bytes

    summing = grid_costs.pass_costs(rows, one_split, per_split, method)[grid.name]
    held_bytes = one_split.headroom + (shape.n_members - per_split) * member_bytes
    summing_plan = make_plan(grid.name, rows, replace(summing, later_bytes=held_bytes))
    passes = [PlannedPass(grid.name, rows, summing_plan, n_splits)]
    if grid.options.iterates:
        per_alpha = iterative.usual_passes(grid.options, grid.batcher.targets)
        repeats = shape.n_members * per_alpha * (len(grid.alphas) + 1) // 2
        iterating = grid_costs.gradient_passes(rows, one_split, method.precision).plan
        passes.append(PlannedPass("iterating", rows, iterating, repeats))
    held_bytes = one_split.headroom + 2 * shape.n_members * member_bytes  # narrowing copies them
    scoring = replace(_scoring_cost(rows, grid, shape, method), later_bytes=held_bytes)
    return [*passes, PlannedPass("scoring", rows, make_plan("scoring", rows, scoring))]


def validate(rows: Rows, grid: CandidateGrid, by_split: Sequence[Ensemble]) -> EnsembleResult:
    """Validate each split's members on that split. The grid is that of the widest member."""
    layer = Ensemble(tuple(member for layer in by_split for member in layer.members))
    solved = [_solve_split(rows, grid, split, members) for split, members in enumerate(by_split)]
    precisions = {split.method.precision for split in solved}
    method = SolveMethod("gram", "float64" if "float64" in precisions else "float32")  # to score
    summed_by = SolveMethod("gram", "float32" if "float32" in precisions else "float64")
    totals = tuple(total for split in solved for total in split.totals)
    sums = MemberMoments(totals, grid.batcher.targets.n_columns)

    paths = {}
    first_column = 0
    for split, members in enumerate(by_split):
        path = _average_paths(solved[split].paths, members, first_column, layer.shape.width)
        paths[split] = path.for_scoring(slice(None), method.precision)
        first_column += members.shape.width
    job = fold_passes.scoring_pass(
        [layer],
        [paths],
        batcher=grid.scoring_batcher,
        scorers=grid.scorers,
        centre=sums.mean[layer.shape.width :],
        cost=_scoring_cost(rows, grid, layer.shape, method),
    )
    scores = grid.finish_scores(run_pass(job, rows).sums, 0, list(paths))
    return EnsembleResult(
        layer=layer,
        **scores._asdict(),
        test_rows=np.array([split.n_tested for split in solved]),
        summed=GramSums(sums, solved[0].row_counts, summed_by),
        paths=paths,
        grid=grid,
    )


def _methods(rows: Rows, grid: CandidateGrid, n_members: int) -> list[SolveMethod]:
    """Return the methods to try in turn. They differ only in their precision."""
    methods = grid_costs.solve_methods(rows, grid, n_members)
    return [method for method in methods if method.solver == "gram"]


def _solve_split(rows: Rows, grid: CandidateGrid, split: int, layer: Ensemble) -> _SolvedSplit:
    """Solve one split's members, by the first method that leaves no solution in doubt."""
    grid = grid.on_splits([split])
    *fast_methods, last_method = _methods(rows, grid, len(layer.members))
    for method in fast_methods:
        solved = _solve_members(rows, grid, layer, method, split)
        if not any(np.isnan(coef).any() for path in solved.paths for coef in path.coefs):
            return solved
        del solved  # before the next pass begins
    return _solve_members(rows, grid, layer, last_method, split)


def _solve_members(
    rows: Rows, grid: CandidateGrid, layer: Ensemble, method: SolveMethod, split: int
) -> _SolvedSplit:
    """Sum and solve the members on a grid's only split, whose number messages give as `split`."""
    grids = [_grid_of(member, grid) for member in layer.members]
    widest = max(grids, key=lambda member_grid: member_grid.shape.width)
    cost = grid_costs.pass_costs(rows, widest, len(grids), method)[grid.name]
    summed = validation.accumulate_cells(rows, grid, layer.members, method, cost=cost)
    validation.find_usable_splits(grid, summed, split)
    validation.warn_of_untrained_classes(grids[0], summed.sums[0])

    totals, paths = [], []
    for member, member_grid in zip(layer.members, grids, strict=True):
        cells = summed.sums.pop(0)  # so that `del` frees them
        totals.append(fold_passes.pool_cells(cells, np.ones(len(cells))))
        require_finite(totals[-1])
        if grid.options.iterates:
            fits = IterativePaths(member_grid, cells, [0])
            del cells
            paths.append(fits.solve(rows, member, method.precision)[0])
        else:
            path = validation.solve_split(member_grid, cells, 0)
            del cells
            paths.append(path.for_scoring(grid.scorer.columns, method.precision))
    n_tested = int(grid.batcher.folds.test[0] @ summed.rows)
    return _SolvedSplit(paths, totals, method, summed.row_counts, n_tested)


def _grid_of(member: Layer, grid: CandidateGrid) -> CandidateGrid:
    """Return the grid of one member, which may have stopped short of some of the widths."""
    widths = np.minimum(grid.widths, member.shape.n_hidden).tolist()
    return replace(grid, shape=member.shape, widths=widths)


def _average_paths(
    paths: list[RidgePath], members: Ensemble, first_column: int, width: int
) -> RidgePath:
    """Return the path whose scores are the mean of the members', whose units begin at a column.

    It has a coefficient for every one of the `width` columns, which is 0 for those left out.
    """
    solutions = []
    for size, intercepts in enumerate(np.mean([path.intercepts for path in paths], axis=0)):
        solution = np.zeros((width + 1, *intercepts.shape))
        solution[-1] = intercepts
        start = first_column
        for path, member in zip(paths, members.members, strict=True):
            coef = path.coefs[size]
            solution[start : start + len(coef)] = coef / len(paths)
            start += member.shape.width
        solutions.append(solution)
    return RidgePath.of_solutions(None, solutions)


def _scoring_cost(
    rows: Rows, grid: CandidateGrid, shape: EnsembleShape, method: SolveMethod
) -> Cost:
    n_scores = len(grid.widths) * len(grid.alphas) * grid.batcher.targets.n_columns
    cost = fold_passes.scoring_cost(
        rows,
        shape,
        n_layers=1,
        batcher=grid.scoring_batcher,
        precision=method.precision,
        n_scores=n_scores,
        path_numbers=shape.width * n_scores,
    )
    return grid_costs.with_kept_scores(grid, cost, n_layers=1)

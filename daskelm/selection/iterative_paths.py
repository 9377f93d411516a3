"""Solves a search's paths by an iterative solver. All splits and widths share each pass."""

from typing import Any, NamedTuple

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import ConvergenceWarning, format_values, warn
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.optimize.objective import (
    Objective,
    SolverResult,
    solve_along_path,
    stack_coefficients,
)
from daskelm.passes.problem import Problem
from daskelm.selection import grid_costs
from daskelm.selection.fold_passes import pool_cells
from daskelm.selection.grid import CandidateGrid
from daskelm.solvers.iterative import rounding_error
from daskelm.solvers.rounding import TOLERANCE
from daskelm.solvers.warm_start import WarmStart, make_solver, ridge_starts


class _Fit(NamedTuple):
    """One objective of one split and width, which is solved at every alpha."""

    split: int
    width_index: int
    objective: Objective
    start: WarmStart


class IterativePaths:
    """The fits of one layer on every split and width.

    Each starts from ridge on its split's sums. Making this object takes those starts from the
    cells' sums, so that the caller can let go of them before `solve` makes its passes.
    """

    def __init__(self, grid: CandidateGrid, cells: list[Any], splits: list[int]) -> None:
        options, width = grid.options, grid.shape.width
        self._grid = grid
        self._order = grid.natural_order
        self._units = np.arange(width) if self._order is None else self._order
        self._fits: list[_Fit] = []
        for split in splits:
            counts = grid.batcher.folds.train[split]
            training = as_moments(pool_cells(cells, counts))
            for width_index, size in enumerate(grid.sizes):
                objectives = options.objectives(grid.batcher.targets, self._units[:size], counts)
                alphas = np.full(len(objectives), grid.alphas.max())
                starts = ridge_starts(options, objectives, training, width=width, alphas=alphas)
                for objective, start in zip(objectives, starts, strict=True):
                    self._fits.append(_Fit(split, width_index, objective, start))

    def solve(self, rows: Rows, layer: Layer, precision: str) -> dict[int, RidgePath]:
        """Return each split's path. Each alpha starts from the solution for the next larger one."""
        batcher = self._grid.batcher
        problem = Problem(layer, batcher.targets, batcher.missing)
        results = self._run_solvers(rows, problem, precision)
        self._warn_of_unfinished(results)

        # A fit that stalled in float32 is marked by NaN, so that it is tried again in float64.
        failures = ("separable", "stalled") if precision == "float32" else ("separable",)
        coefs: dict[int, list[list[np.ndarray]]] = {}  # [split][width][objective]
        for fit, by_alpha in zip(self._fits, results, strict=True):
            by_width = coefs.setdefault(fit.split, [[] for _ in self._grid.sizes])
            by_width[fit.width_index].append(stack_coefficients(by_alpha, failures))
        paths = {split: self._join_objectives(by_width) for split, by_width in coefs.items()}
        if precision == "float32":
            self._mark_inexact(rows, problem, next(iter(paths.values())))
        return {split: path.for_scoring(slice(None), precision) for split, path in paths.items()}

    def _run_solvers(
        self, rows: Rows, problem: Problem, precision: str
    ) -> list[list[SolverResult]]:
        """Run all the fits, which share their passes, and return the results by fit and alpha."""
        grid = self._grid
        options, folds = grid.options, grid.batcher.folds
        gradient_passes = grid_costs.gradient_passes(rows, grid, precision)
        blocks = gradient_passes.group.blocks
        penalties = [options.penalty(alpha) for alpha in grid.alphas.tolist()]
        solvers = (
            make_solver(options, fit.objective, fit.start, n_rows=len(rows), hessian_blocks=blocks)
            for fit in self._fits
        )
        paths = (solve_along_path(solver, penalties) for solver in solvers)
        return gradient_passes.run(
            rows, problem, paths, assign=folds.assign, leaf_step=folds.assigner.leaf_step
        )

    def _join_objectives(self, by_width: list[list[np.ndarray]]) -> RidgePath:
        """Return one split's path, with the scores of its objectives side by side."""
        joined = [np.concatenate(coefs, axis=-1) for coefs in by_width]
        return RidgePath.of_solutions(self._order, joined)

    def _mark_inexact(self, rows: Rows, problem: Problem, path: RidgePath) -> None:
        """Set to NaN those of a path's widest solutions that float32 would score wrongly.

        One split's widest models stand for all. As for ridge, a score bears more error than a fit.
        """
        widest = max(path.coefs, key=len)  # (units, alphas, scores)
        for j in range(widest.shape[1]):
            coef = np.zeros((len(self._units), widest.shape[2]))
            coef[self._units[: len(widest)]] = widest[:, j]
            if rounding_error(rows, problem, self._grid.options, coef) > 10 * TOLERANCE:
                widest[:, j] = np.nan

    def _warn_of_unfinished(self, results: list[list[SolverResult]]) -> None:
        """Warn of the alphas at which some fit ran out of passes."""
        is_unfinished = np.array(
            [[result.status == "unfinished" for result in by_alpha] for by_alpha in results]
        )
        if is_unfinished.any():
            alphas = self._grid.alphas[is_unfinished.any(axis=0)]
            warn(
                f"At alpha {format_values(alphas, 4)}, some fits did not converge in "
                f"{self._grid.options.max_iter:,} passes, and were scored as they stood. Raise "
                "max_iter=, or alpha.",
                ConvergenceWarning,
            )

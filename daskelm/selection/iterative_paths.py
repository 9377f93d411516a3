"""Paths for the iterative solvers. All splits and widths share their passes over the rows."""

from typing import Any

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
from daskelm.selection.grid import CandidateGrid
from daskelm.solvers.iterative import rounding_error
from daskelm.solvers.options import Start
from daskelm.solvers.rounding import TOLERANCE


class IterativePaths:
    def __init__(self, grid: CandidateGrid, cells: list[Any], splits: list[int]) -> None:
        """Each solver starts from ridge on its split's sums, which are not needed after that."""
        options, folds, width = grid.options, grid.batcher.folds, grid.shape.width
        self._study, self._order = grid, grid.natural_order
        self._units = np.arange(width) if self._order is None else self._order
        self._jobs: list[tuple[int, int, Objective, Start]] = []
        for split in splits:
            training = as_moments(cells[0].pooled(cells, folds.train[split]))
            for i, size in enumerate(grid.sizes):
                objectives = options.objectives(
                    grid.batcher.targets, self._units[:size], folds.train[split]
                )
                alphas = np.full(len(objectives), grid.alphas.max())
                starts = options.starts(objectives, training, width, alphas)
                self._jobs += [(split, i, *pair) for pair in zip(objectives, starts, strict=True)]

    def paths(self, rows: Rows, layer: Layer, precision: str) -> dict[int, RidgePath]:
        """By split. Each alpha starts from the solution for the next larger one."""
        grid, batcher, options = self._study, self._study.batcher, self._study.options
        gradient_passes, problem = (
            grid.gradient_passes(rows, precision),
            Problem(layer, batcher.targets, batcher.missing),
        )
        penalties = list(map(options.penalty, grid.alphas.tolist()))
        solvers = (
            solve_along_path(
                options.solver_for(objective, start, len(rows), gradient_passes.group.blocks),
                penalties,
            )
            for _, _, objective, start in self._jobs
        )
        found = gradient_passes.run(
            rows, problem, solvers, batcher.folds.assign, batcher.folds.assigner.leaf_step
        )
        self._warn_of_unfinished(found)

        unsound = ("separable", "stalled") if precision == "float32" else ("separable",)
        parts: dict[int, list[list[np.ndarray]]] = {}
        for (split, i, _, _), outcomes in zip(self._jobs, found, strict=True):
            parts.setdefault(split, [[] for _ in grid.sizes])[i].append(
                stack_coefficients(outcomes, unsound)
            )
        paths = {split: self._path(by_size) for split, by_size in parts.items()}
        if precision == "float32":
            self._check_rounding(rows, problem, next(iter(paths.values())))
        return {split: path.for_scoring(slice(None), precision) for split, path in paths.items()}

    def _path(self, by_size: list[list[np.ndarray]]) -> RidgePath:
        joined = [np.concatenate(coefs, axis=-1) for coefs in by_size]
        return RidgePath.of_solutions(self._order, joined)

    def _check_rounding(self, rows: Rows, problem: Problem, path: RidgePath) -> None:
        """One split's widest models stand for all. As for ridge, a score bears more than a fit."""
        widest = max(path.coefs, key=len)
        for j in range(widest.shape[1]):
            coef = np.zeros((len(self._units), widest.shape[2]))
            coef[self._units[: len(widest)]] = widest[:, j]
            if rounding_error(rows, problem, self._study.options, coef) > 10 * TOLERANCE:
                widest[:, j] = np.nan

    def _warn_of_unfinished(self, found: list[list[SolverResult]]) -> None:
        short = np.array([[o.status == "unfinished" for o in outcomes] for outcomes in found])
        if short.any():
            warn(
                f"At alpha {format_values(self._study.alphas[short.any(axis=0)], 4)}, some fits did not "
                f"converge in {self._study.options.max_iter:,} passes, and were scored as they "
                "stood. Raise max_iter=, or alpha.",
                ConvergenceWarning,
            )

"""Trains on rows that are in memory and through the hidden layer, as little samples are."""

from functools import partial

import numpy as np

from daskelm.maths.features.targets import Targets, scored_columns
from daskelm.maths.linear.qr import QRFactor
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.optimize.derivatives import FeatureStrip, compute_derivatives
from daskelm.maths.optimize.objective import run_solvers, solve_along_path, stack_coefficients
from daskelm.solvers.options import SolverOptions


def solutions(
    options: SolverOptions,
    targets: Targets,
    H: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    alphas: np.ndarray,
) -> np.ndarray:
    """Of shape (units + 1, alphas, scores), with the intercepts last. NaN where there is none."""
    if len(H) < H.shape[1] and not options.l1_ratio:  # the solution lies among the rows
        basis, coordinates = np.linalg.qr(H.T)
        found = solutions(options, targets, coordinates.T, Y, weight, alphas)
        return np.concatenate([np.tensordot(basis, found[:-1], 1), found[-1:]])
    options = options.with_fences(Y, weight)
    width, rows = H.shape[1], np.c_[H, options.fences.clip(Y) if options.fences else Y]
    mean = weight @ rows / weight.sum()
    factor = QRFactor(weight.sum(), mean, (rows - mean) * np.sqrt(weight)[:, None])
    if not options.iterates:
        path = RidgePath.of(factor.squared(), width, [width], alphas, l1_ratio=options.l1_ratio)
        return np.concatenate([path.coefs[0], path.intercepts])[..., scored_columns(targets)]

    objectives = options.objectives(targets, np.arange(width))
    starts = options.starts(
        objectives, factor.squared(), width, np.full(len(objectives), alphas.max())
    )
    penalties = list(map(options.penalty, alphas.tolist()))
    solvers = (
        solve_along_path(
            options.solver_for(objective, start, len(H), objective.shape[1]), penalties
        )
        for objective, start in zip(objectives, starts, strict=True)
    )
    strip = FeatureStrip(H, Y, weight, np.zeros(len(H), int), np.arange(len(H)))
    results = run_solvers(
        solvers, partial(compute_derivatives, strips=[strip], width=width, dtype="float64"), 1
    )
    return np.concatenate(list(map(stack_coefficients, results)), axis=-1)

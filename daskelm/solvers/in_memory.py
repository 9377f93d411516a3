"""Trains on rows that are in memory and through the hidden layer, as little samples are."""

from functools import partial

import numpy as np

from daskelm.maths.features.targets import Targets, scored_columns
from daskelm.maths.linear.qr import Factor
from daskelm.maths.linear.ridge_path import Path
from daskelm.maths.optimize.derivatives import Strip, answer
from daskelm.maths.optimize.objective import along, drive, stacked
from daskelm.solvers.options import Recipe


def solutions(
    recipe: Recipe,
    targets: Targets,
    H: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    alphas: np.ndarray,
) -> np.ndarray:
    """Of shape (units + 1, alphas, scores), with the intercepts last. NaN where there is none."""
    if len(H) < H.shape[1] and not recipe.l1_ratio:  # the solution lies among the rows
        basis, coordinates = np.linalg.qr(H.T)
        found = solutions(recipe, targets, coordinates.T, Y, weight, alphas)
        return np.concatenate([np.tensordot(basis, found[:-1], 1), found[-1:]])
    recipe = recipe.with_fences(Y, weight)
    width, rows = H.shape[1], np.c_[H, recipe.fences.clip(Y) if recipe.fences else Y]
    mean = weight @ rows / weight.sum()
    factor = Factor(weight.sum(), mean, (rows - mean) * np.sqrt(weight)[:, None])
    if not recipe.iterates:
        path = Path.of(factor.squared(), width, [width], alphas, l1_ratio=recipe.l1_ratio)
        return np.concatenate([path.coefs[0], path.intercepts])[..., scored_columns(targets)]

    goals = recipe.goals(targets, np.arange(width))
    starts = recipe.starts(goals, factor.squared(), width, np.full(len(goals), alphas.max()))
    penalties = list(map(recipe.penalty, alphas.tolist()))
    askers = (
        along(recipe.solver_for(goal, start, len(H), goal.shape[1]), penalties)
        for goal, start in zip(goals, starts, strict=True)
    )
    strip = Strip(H, Y, weight, np.zeros(len(H), int), np.arange(len(H)))
    results = drive(askers, partial(answer, strips=[strip], width=width, dtype="float64"), 1)
    return np.concatenate(list(map(stacked, results)), axis=-1)

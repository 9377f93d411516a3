"""Fits any loss at several alphas to rows whose H is in memory, such as those of a subsample.

For H of shape (m, h) it minimises Σ w loss(y, hβ + b) + alpha ((1 - l1_ratio) ‖β‖² + l1_ratio |β|₁)
by the methods of `direct.py` and `iterative.py`, but in float64 and with no dask task. It holds a
few copies of H and a few h × h matrices. With m < h and no L1 penalty, β lies in the span of the
rows of H (the representer theorem), so a QR factorisation of Hᵀ first reduces h to m.
"""

from functools import partial

import numpy as np

from daskelm.maths.features.targets import Targets, scored_columns
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import QRFactor
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.optimize.derivatives import FeatureStrip, compute_derivatives
from daskelm.maths.optimize.objective import run_solvers, solve_along_path, stack_coefficients
from daskelm.solvers.options import SolverOptions
from daskelm.solvers.warm_start import make_solver, ridge_starts


def solve(
    options: SolverOptions,
    targets: Targets,
    *,
    H: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    alphas: np.ndarray,
) -> np.ndarray:
    """Return the coefficients at every alpha, of shape (h + 1, alphas, scores).

    The intercepts are the last row. An alpha that has no solution gets NaN.
    """
    width = H.shape[1]
    if len(H) < width and not options.l1_ratio:
        basis, coordinates = np.linalg.qr(H.T)
        reduced = solve(options, targets, H=coordinates.T, Y=Y, weight=weight, alphas=alphas)
        return np.concatenate([np.tensordot(basis, reduced[:-1], 1), reduced[-1:]])

    options = options.with_fences(Y, weight)
    moments = _moments(H, options.fences.clip(Y) if options.fences else Y, weight)
    if not options.iterates:
        path = RidgePath.of(moments, width, [width], alphas, l1_ratio=options.l1_ratio)
        return np.concatenate([path.coefs[0], path.intercepts])[..., scored_columns(targets)]

    objectives = options.objectives(targets, np.arange(width))
    start_alphas = np.full(len(objectives), alphas.max())
    starts = ridge_starts(options, objectives, moments, width=width, alphas=start_alphas)
    del moments
    penalties = [options.penalty(alpha) for alpha in alphas.tolist()]
    solvers = (
        make_solver(options, objective, start, n_rows=len(H), hessian_blocks=objective.shape[1])
        for objective, start in zip(objectives, starts, strict=True)
    )
    paths = (solve_along_path(solver, penalties) for solver in solvers)
    strip = FeatureStrip(H, Y, weight, np.zeros(len(H), int), np.arange(len(H)))
    derivatives = partial(compute_derivatives, strips=[strip], width=width, dtype="float64")
    results = run_solvers(paths, derivatives, 1)
    return np.concatenate([stack_coefficients(path) for path in results], axis=-1)


def _moments(H: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> Moments:
    """Return the weighted means of [H | Y], and its centred product with itself."""
    rows = np.c_[H, Y]
    mean = weight @ rows / weight.sum()
    return QRFactor(weight.sum(), mean, (rows - mean) * np.sqrt(weight)[:, None]).to_moments()

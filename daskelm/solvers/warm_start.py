"""Starts an iterative solver from the ridge solution of about the same strength.

The start solves (HᵀH + a I) β = HᵀY, where a is the alpha at which squared errors and an L2 penalty
balance roughly as the real loss and penalty do. It holds HᵀH and its Cholesky factor.

A loss with a log link starts from the best constant instead. Its first Newton step is then such a
ridge solution, and the line search keeps the exponential of that from overshooting.
"""

from dataclasses import dataclass

import numpy as np

from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.ridge import factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.gradient_descent import GradientDescent
from daskelm.maths.optimize.lbfgs import PreconditionedLBFGS, SolverBudget
from daskelm.maths.optimize.objective import Objective, Solver
from daskelm.solvers.options import SolverOptions

_LEAST_START_MEAN = 1e-6  # for a log link, if the counts that the start has seen are all 0


@dataclass(frozen=True)
class WarmStart:
    """The point from which L-BFGS starts on one objective."""

    coef: np.ndarray  # (units + 1, scores), with the intercepts last
    smoothing: float  # of a loss that needs it, at first; otherwise 0


def ridge_starts(
    options: SolverOptions,
    objectives: list[Objective],
    moments: Moments,
    *,
    width: int,
    alphas: np.ndarray,
) -> list[WarmStart]:
    """Return a start for each objective at its own alpha. They must all have the same units.

    The first `width` columns of the moments are those of H, and the others those of Y.
    """
    if options.loss_function.has_log_link:
        return [_constant_start(objective, moments.mean[width:]) for objective in objectives]
    units = objectives[0].units
    gram = moments.scatter[np.ix_(units, units)]
    last_factor: dict[float, np.ndarray] = {}  # by its alpha; only one is held
    starts = []
    for objective, alpha in zip(objectives, alphas.tolist(), strict=True):
        columns = width + np.arange(objective.columns.start, objective.columns.stop)
        std = np.sqrt(moments.squares[columns].max() / moments.weight) or 1.0
        ridge_alpha = max(_ridge_alpha(options, alpha, std), 1e3 * moments.rounding[units].max())
        if ridge_alpha not in last_factor:
            last_factor = {ridge_alpha: factorise_with_jitter(gram, ridge_alpha)}
        cross = moments.scatter[np.ix_(units, columns)]
        coef = solve_factorised(last_factor[ridge_alpha], cross)

        squared_errors = moments.squares[columns] - np.sum(coef * (2 * cross - gram @ coef), axis=0)
        residual_std = np.sqrt(max(squared_errors.max() / moments.weight, (std / 20) ** 2))
        coef = np.vstack([coef, moments.mean[columns] - moments.mean[units] @ coef])
        if options.loss_function.fits_log_odds:
            # This gives about the log odds of linear discriminant analysis.
            if len(columns) > 1:
                coef -= coef.mean(axis=1, keepdims=True)
            coef *= 2 * min((std / residual_std) ** 2, 3)
        smoothing = residual_std if options.loss_function.needs_smoothing else 0.0
        starts.append(WarmStart(coef, smoothing))
    return starts


def make_solver(
    options: SolverOptions,
    objective: Objective,
    start: WarmStart | None,
    *,
    n_rows: int,
    hessian_blocks: int,
) -> Solver:
    """Return L-BFGS from this start, or gradient descent if there is none or it was asked for."""
    budget = SolverBudget(options.tolerance, options.max_iter, n_rows, hessian_blocks)
    if start is None or options.solver == "sgd":
        return GradientDescent(objective, budget)
    return PreconditionedLBFGS(objective, start.coef, start.smoothing, budget)


def _constant_start(objective: Objective, means: np.ndarray) -> WarmStart:
    """Return the start of a loss with a log link that predicts the mean of Y for every row."""
    coef = np.zeros(objective.shape)
    mean = means[objective.columns]
    coef[-1] = np.log(np.where(mean > 0, mean, _LEAST_START_MEAN))
    return WarmStart(coef, smoothing=0.0)


def _ridge_alpha(options: SolverOptions, alpha: float, std: float) -> float:
    """Return the alpha of a ridge fit that is about as strongly penalised, to one digit.

    |r| and |β| are like r² and β² divided by a typical size, for which y's standard deviation
    stands in.
    """
    loss_scale = std if options.is_nonsmooth else 1.0
    penalty_scale = 1 - options.l1_ratio + options.l1_ratio / std
    return float(f"{alpha * (loss_scale * penalty_scale):.0e}")

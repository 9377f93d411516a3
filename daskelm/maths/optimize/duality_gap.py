"""A proven limit on how far coefficients are from the exact optimum."""

import numpy as np

from daskelm.maths.optimize.lbfgs import PreconditionedLBFGS, SolverBudget
from daskelm.maths.optimize.objective import Objective, Penalty, SolverSteps

_SMOOTHINGS = (1e-2, 1e-3, 1e-4, 1e-5)
_TOL, _PASSES = 1e-14, 15  # for each


def distance_to_optimum(
    objective: Objective, coef: np.ndarray, alpha: float, scale: float, n_rows: int, blocks: int
) -> SolverSteps[float]:
    """With alpha ‖w‖² as the penalty, intercept included. `scale` is 0 if the loss has no kinks.

    That objective is strongly convex, so at any point alpha · distance² is within the duality gap.
    The solver goes from `coef` towards the optimum, and each point on its way gives a limit.
    """
    least, point, budget = np.inf, coef, SolverBudget(_TOL, _PASSES, n_rows, blocks)
    for smoothing in np.unique(np.multiply(_SMOOTHINGS, scale))[::-1].tolist():
        steps = PreconditionedLBFGS(objective, point, smoothing, budget).solve(
            Penalty(alpha, 0, alpha)
        )
        query = next(steps)
        while True:
            found = yield query
            gap = found.gap + np.sum((found.gradient + 2 * alpha * query.coef) ** 2) / (4 * alpha)
            least = min(least, np.linalg.norm(coef - query.coef) + np.sqrt(max(gap, 0) / alpha))
            try:
                query = steps.send(found._replace(gap=0))  # so that it keeps this smoothing
            except StopIteration as done:
                point = done.value.coef
                break
    return float(least)

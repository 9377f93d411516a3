"""A proven limit on how far coefficients are from the exact optimum."""

import numpy as np

from daskelm.maths.optimize.lbfgs import PreconditionedLBFGS, SolverBudget
from daskelm.maths.optimize.objective import Objective, Penalty, SolverSteps

_SMOOTHINGS = (1e-2, 1e-3, 1e-4, 1e-5)  # that are tried in turn, as multiples of the scale
_TOLERANCE = 1e-14  # of the solver, at each smoothing
_MAX_PASSES = 15  # at each smoothing


def distance_to_optimum(
    objective: Objective, coef: np.ndarray, alpha: float, scale: float, n_rows: int, blocks: int
) -> SolverSteps[float]:
    """Return an upper bound on ‖coef - optimum‖, where the penalty is alpha ‖w‖².

    The penalty includes the intercept. The objective is then strongly convex, so at any point alpha
    · distance² is at most the duality gap. The solver goes from `coef` towards the optimum, and
    each point on its way gives a bound, of which the smallest is returned.

    `scale` is the unit of the smoothings, and is 0 if the loss has no kinks.
    """
    budget = SolverBudget(_TOLERANCE, _MAX_PASSES, n_rows, blocks)
    penalty = Penalty(l2=alpha, l1=0, on_intercept=alpha)
    bound = np.inf
    point = coef
    for smoothing in np.unique(np.multiply(_SMOOTHINGS, scale))[::-1].tolist():
        steps = PreconditionedLBFGS(objective, point, smoothing, budget).solve(penalty)
        request = next(steps)
        while True:
            derivatives = yield request
            gradient = derivatives.gradient + 2 * alpha * request.coef
            gap = derivatives.gap + np.sum(gradient**2) / (4 * alpha)
            bound = min(bound, np.linalg.norm(coef - request.coef) + np.sqrt(max(gap, 0) / alpha))
            try:
                request = steps.send(derivatives._replace(gap=0))  # so that it keeps this smoothing
            except StopIteration as done:
                point = done.value.coef
                break
    return float(bound)

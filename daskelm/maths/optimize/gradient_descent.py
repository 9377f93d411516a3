"""The gradient descent of Oneto et al.: from zero, with step τ / √t in iteration t.

Each gradient is of all the rows. It needs no Hessian, and many passes.
"""

from collections import deque

import numpy as np

from daskelm.maths.optimize.lbfgs import SolverBudget
from daskelm.maths.optimize.objective import (
    DerivativeRequest,
    Derivatives,
    Objective,
    Penalty,
    SolverResult,
    SolverSteps,
)

_WINDOW = 20  # iterations, over which the objective must fall by `tol` for the descent to go on
_SHARES = 2.0 ** np.arange(-12, 3)


class GradientDescent:
    def __init__(self, objective: Objective, budget: SolverBudget) -> None:
        self._goal, self._effort, self._coef = objective, budget, np.zeros(objective.shape)
        self._tau = 0.0

    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        """The best iterate, since with kinks the objective does not fall at every step."""
        coef, passes, t, error = self._coef, 1, 0, np.inf
        found = best = yield DerivativeRequest(self._goal, coef)
        start = found.value + penalty(coef)
        lowest = deque([start], maxlen=_WINDOW + 1)
        if not self._tau and self._effort.max_passes > 1:
            self._tau, passes = (yield from self._first_step(found, penalty)), 2
        while passes < self._effort.max_passes and error > self._effort.tol:
            if found.separates(self._goal, penalty):
                return SolverResult(coef, passes, np.inf, "separable")
            passes, t = passes + 1, t + 1
            coef = _stepped(coef, found.gradient, penalty, self._tau / np.sqrt(t))
            found = yield DerivativeRequest(self._goal, coef)
            objective = found.value + penalty(coef)
            if objective < lowest[-1]:
                self._coef, best = coef, found
            lowest.append(min(objective, lowest[-1]))
            size = abs(lowest[-1])  # a loss with fences may be negative
            if not objective <= start + abs(start):  # it diverges, so go back to the best
                coef, found, self._tau = self._coef, best, self._tau / 4
                lowest = deque([lowest[-1]], maxlen=_WINDOW + 1)
            elif len(lowest) > _WINDOW and objective - lowest[-1] <= 10 * self._effort.tol * size:
                error = (lowest[0] - lowest[-1]) / size if size else 0
        status = "converged" if error <= self._effort.tol else "unfinished"
        return SolverResult(self._coef, passes, error, status)

    def _first_step(self, found: Derivatives, penalty: Penalty) -> SolverSteps[float]:
        """τ is the best step from zero, among multiples of one that would remove all the loss."""
        reach = abs(found.value) / (np.vdot(found.gradient, found.gradient) or np.inf)
        step = -reach * found.gradient
        line = (yield DerivativeRequest(self._goal, step, step=step, shares=_SHARES)).line
        ridge = Penalty(penalty.l2, 0)
        return reach * _SHARES[np.argmin(line + _SHARES**2 * ridge(step))]


def _stepped(coef: np.ndarray, gradient: np.ndarray, penalty: Penalty, length: float) -> np.ndarray:
    """The penalty is applied exactly, so that L1 gives true zeros and L2 cannot overshoot."""
    coef = coef - length * gradient
    shrunk = np.sign(coef[:-1]) * np.maximum(np.abs(coef[:-1]) - length * penalty.l1, 0)
    return np.r_[shrunk, coef[-1:]] / (1 + 2 * length * penalty.ridge(len(coef))[:, None])

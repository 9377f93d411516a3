"""The gradient descent of Oneto et al.: from zero, with step τ / √t in iteration t.

It minimises Σ w · loss + penalty, as `objective.py` sets out. Each gradient is of all the rows. It
needs many passes but no Hessian, so it holds only a few arrays the size of the coefficients.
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
_STEP_MULTIPLES = 2.0 ** np.arange(-12, 3)  # of a trial step, among which τ is chosen


class GradientDescent:
    """Proximal gradient descent with a step that shrinks as 1 / √t. It is a `Solver`."""

    def __init__(self, objective: Objective, budget: SolverBudget) -> None:
        self._objective = objective
        self._budget = budget
        self._coef = np.zeros(objective.shape)
        self._tau = 0.0

    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        """Minimise the objective plus this penalty, starting where any earlier call ended.

        The result is the best iterate, since with kinks the objective does not fall at every step.
        """
        coef = self._coef
        passes = 1
        t = 0
        error = np.inf
        derivatives = yield DerivativeRequest(self._objective, coef)
        best_derivatives = derivatives
        start_value = derivatives.value + penalty(coef)
        # The best value so far, as it stood after each of the last iterations.
        lowest = deque([start_value], maxlen=_WINDOW + 1)
        if not self._tau and self._budget.max_passes > 1:
            self._tau = yield from self._choose_tau(derivatives, penalty)
            passes += 1
        while passes < self._budget.max_passes and error > self._budget.tol:
            if derivatives.separates(self._objective, penalty):
                return SolverResult(coef, passes, np.inf, "separable")
            passes += 1
            t += 1
            coef = _take_step(coef, derivatives.gradient, penalty, self._tau / np.sqrt(t))
            derivatives = yield DerivativeRequest(self._objective, coef)
            value = derivatives.value + penalty(coef)
            if value < lowest[-1]:
                self._coef = coef
                best_derivatives = derivatives
            lowest.append(min(value, lowest[-1]))
            size = abs(lowest[-1])  # a loss with fences may be negative
            if not value <= start_value + abs(start_value):  # it diverges, so go back to the best
                coef = self._coef
                derivatives = best_derivatives
                self._tau /= 4
                lowest = deque([lowest[-1]], maxlen=_WINDOW + 1)
            elif len(lowest) > _WINDOW and value - lowest[-1] <= 10 * self._budget.tol * size:
                error = (lowest[0] - lowest[-1]) / size if size else 0
        status = "converged" if error <= self._budget.tol else "unfinished"
        return SolverResult(self._coef, passes, error, status)

    def _choose_tau(self, derivatives: Derivatives, penalty: Penalty) -> SolverSteps[float]:
        """Return τ: the best step from zero, among multiples of one that would remove the loss."""
        squared_norm = np.vdot(derivatives.gradient, derivatives.gradient)
        trial_length = abs(derivatives.value) / (squared_norm or np.inf)
        step = -trial_length * derivatives.gradient
        trial = yield DerivativeRequest(
            self._objective, step, step=step, step_fractions=_STEP_MULTIPLES
        )
        ridge = Penalty(l2=penalty.l2, l1=0)
        best = np.argmin(trial.line_values + _STEP_MULTIPLES**2 * ridge(step))
        return trial_length * _STEP_MULTIPLES[best]


def _take_step(
    coef: np.ndarray, gradient: np.ndarray, penalty: Penalty, length: float
) -> np.ndarray:
    """Return the coefficients after a gradient step of this length, and then a proximal step.

    The penalty is applied exactly, so that L1 gives true zeros and L2 cannot overshoot.
    """
    coef = coef - length * gradient
    shrunk = np.sign(coef[:-1]) * np.maximum(np.abs(coef[:-1]) - length * penalty.l1, 0)
    return np.r_[shrunk, coef[-1:]] / (1 + 2 * length * penalty.ridge(len(coef))[:, None])

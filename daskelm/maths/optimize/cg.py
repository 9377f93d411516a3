"""Ridge by conjugate gradients, preconditioned by HᵀH of a sample of the rows.

It minimises Σ w ‖y - hβ - b‖² + alpha ‖β‖² for all the targets at once, with a pass for each step.
Coefficients have shape (width + 1, n_targets), with the intercept last. It holds one Cholesky
factor of shape (width, width) for each distinct alpha.

The gradient is linear in the coefficients, so the product that a step needs is the difference of
two gradients. The new one is taken at about where the step will end, so rounding does not
accumulate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.ridge import draw_rounding_noise, factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.objective import DerivativeRequest, Objective, SolverResult, SolverSteps

USUAL_PASSES = 6  # that it takes when the sample is like the other rows

_PATIENCE = 20  # passes without a gain, after which it has stalled
_STEADY_RATE = 0.35  # a share of the error left by each pass, below which the steps are all alike
_MAX_STEP_ROUNDING = 0.1  # the share of a step by which rounding may move it


@dataclass(frozen=True)
class Preconditioner:
    """The Cholesky factors of a sample's HᵀH + alpha I, and the sample's own ridge solution."""

    weight: float
    mean: np.ndarray  # of H
    alphas: np.ndarray
    factors: dict[float, np.ndarray]  # by alpha
    start: np.ndarray  # the sample's own solution
    variance: np.ndarray  # of each target
    is_above_rounding: bool  # whether the factors stand clear of the sample's rounding

    @classmethod
    def of(cls, sample: Moments, width: int, columns: slice, alphas: np.ndarray) -> Self:
        """Factorise the moments of a sample, for the targets in `columns` and their alphas."""
        gram = sample.scatter[:width, :width]
        noise = sample.rounding[:width]
        factors = {alpha: factorise_with_jitter(gram, alpha) for alpha in set(alphas.tolist())}
        coef_errors = solve_factorised(factors[alphas.min()], draw_rounding_noise(noise))
        is_above_rounding = noise @ np.mean(coef_errors**2, axis=1) < _MAX_STEP_ROUNDING**2
        cross = sample.scatter[:width, width:]
        mean, target_mean = np.split(sample.mean, [width])
        coef = _solve_by_alpha(factors, alphas, cross[:, columns])
        start = np.vstack([coef, target_mean[columns] - mean @ coef])
        variance = sample.squares[width:][columns] / sample.weight
        return cls(
            weight=sample.weight,
            mean=mean,
            alphas=alphas,
            factors=factors,
            start=start,
            variance=variance,
            is_above_rounding=is_above_rounding,
        )

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Return the step that would reach the minimum, if all the rows were like the sample."""
        centred = np.outer(self.mean, gradient[-1]) - gradient[:-1]
        step = _solve_by_alpha(self.factors, self.alphas, centred)
        return np.vstack([step, -gradient[-1] / self.weight - self.mean @ step]) / 2


def conjugate_gradients(
    objective: Objective, preconditioner: Preconditioner, tols: tuple[float, float], max_passes: int
) -> SolverSteps[SolverResult]:
    """Minimise the ridge objective, starting from the sample's solution.

    It ends once the predictions are within about a tolerance of the optimum's, in standard
    deviations of each target. That is in root mean square, judged by the decrease that the
    preconditioner still promises. Slow progress shows that the sample has missed outlying rows, on
    which the error will then fall, so after the usual passes the second of `tols` holds.
    """

    def gradient_at(coef: np.ndarray) -> SolverSteps[np.ndarray]:
        derivatives = yield DerivativeRequest(objective, coef)
        return derivatives.gradient + 2 * preconditioner.alphas * np.r_[coef[:-1], 0 * coef[-1:]]

    usual_tol, late_tol = tols
    coef = preconditioner.start
    variance = np.where(preconditioner.variance > 0, preconditioner.variance, 1)
    scale = 2 * preconditioner.weight * variance
    gradient = yield from gradient_at(coef)
    direction = np.zeros_like(coef)
    previous_promise = np.ones(len(scale))
    length = np.ones(len(scale))
    best = SolverResult(coef, 1, np.inf, "unfinished")
    errors: list[float] = []  # one for each pass
    while True:
        step = preconditioner.step(gradient)
        promise = np.maximum(-np.sum(gradient * step, axis=0), 0)
        direction = step + _divide_or_zero(promise, previous_promise) * direction
        previous_promise = promise
        error = float(np.sqrt(promise / scale).max())
        errors.append(error)
        tol = usual_tol if len(errors) <= USUAL_PASSES else late_tol
        if error <= tol:
            return SolverResult(coef, len(errors), error, "converged")
        rate = max(np.divide(errors[1:], errors[:-1])[-2:]) if len(errors) > 2 else 1
        if rate < _STEADY_RATE and rate * error <= tol:  # then the last step needs no pass
            return SolverResult(coef + length * direction, len(errors), rate * error, "converged")
        if error < best.error:
            best = SolverResult(coef, len(errors), error, "unfinished")
        if len(errors) > best.passes + _PATIENCE:
            return best._replace(passes=len(errors), status="stalled")
        if len(errors) == max_passes:
            return best._replace(passes=max_passes)
        gradient_change = (yield from gradient_at(coef + direction)) - gradient
        length = _divide_or_zero(
            -np.sum(gradient * direction, axis=0), np.sum(direction * gradient_change, axis=0)
        )
        coef = coef + length * direction
        gradient = gradient + length * gradient_change


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def _solve_by_alpha(
    factors: dict[float, np.ndarray], alphas: np.ndarray, rhs: np.ndarray
) -> np.ndarray:
    """Solve each column of `rhs` with the factor for that column's alpha."""
    out = np.empty_like(rhs)
    for alpha, factor in factors.items():
        out[:, alphas == alpha] = solve_factorised(factor, rhs[:, alphas == alpha])
    return out

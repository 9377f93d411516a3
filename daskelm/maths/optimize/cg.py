"""Ridge by conjugate gradients, preconditioned by HᵀH of a sample of the rows.

The gradient is linear in the coefficients, so the product that a step needs is the difference of
two gradients. The new one is taken at about where the step will end, so rounding does not pile up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.ridge import draw_rounding_noise, factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.objective import DerivativeRequest, Objective, SolverResult, SolverSteps

USUAL_PASSES = 6

_PATIENCE = 20  # passes without a gain
_STEADY = 0.35  # a share of the error left by each pass, below which the steps are all alike
_BLUR = 0.1  # the share of a step by which rounding may move it


@dataclass(frozen=True)
class Preconditioner:
    """Coefficients have the intercept last, and a column for each target."""

    weight: float
    mean: np.ndarray  # of H
    alphas: np.ndarray
    factors: dict[float, np.ndarray]  # by alpha
    start: np.ndarray  # the sample's own solution
    variance: np.ndarray  # of each target
    is_above_rounding: bool  # whether the factors stand clear of the sample's rounding

    @classmethod
    def of(cls, sample: Moments, width: int, columns: slice, alphas: np.ndarray) -> Self:
        gram, noise = sample.scatter[:width, :width], sample.rounding[:width]
        factors = {alpha: factorise_with_jitter(gram, alpha) for alpha in set(alphas.tolist())}
        moves = solve_factorised(factors[alphas.min()], draw_rounding_noise(noise))
        is_sharp = noise @ np.mean(moves**2, axis=1) < _BLUR**2
        cross, (mean, target_mean) = sample.scatter[:width, width:], np.split(sample.mean, [width])
        coef = _solved(factors, alphas, cross[:, columns])
        start = np.vstack([coef, target_mean[columns] - mean @ coef])
        variance = sample.squares[width:][columns] / sample.weight
        return cls(sample.weight, mean, alphas, factors, start, variance, is_sharp)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """To the minimum, if all the rows were like the sample."""
        centred = np.outer(self.mean, gradient[-1]) - gradient[:-1]
        step = _solved(self.factors, self.alphas, centred)
        return np.vstack([step, -gradient[-1] / self.weight - self.mean @ step]) / 2


def conjugate_gradients(
    objective: Objective, model: Preconditioner, tols: tuple[float, float], max_passes: int
) -> SolverSteps[SolverResult]:
    """It ends once the predictions are within about a tolerance of each target's spread.

    That is in root mean square, judged by the decrease that the preconditioner still promises. Slow
    progress shows that the sample has missed outlying rows, on which the error will then fall, so
    after the usual passes the second tolerance holds.
    """

    def gradient_at(coef: np.ndarray) -> SolverSteps[np.ndarray]:
        found = yield DerivativeRequest(objective, coef)
        return found.gradient + 2 * model.alphas * np.r_[coef[:-1], 0 * coef[-1:]]

    coef, scale = model.start, 2 * model.weight * np.where(model.variance > 0, model.variance, 1)
    gradient = yield from gradient_at(coef)
    direction, promised, length = np.zeros_like(coef), np.ones(len(scale)), np.ones(len(scale))
    best, errors = SolverResult(coef, 1, np.inf, "unfinished"), list[float]()
    while True:
        step = model.step(gradient)
        promise = np.maximum(-np.sum(gradient * step, axis=0), 0)
        direction, promised = step + _ratio(promise, promised) * direction, promise
        errors.append(error := float(np.sqrt(promise / scale).max()))
        if error <= (tol := tols[len(errors) > USUAL_PASSES]):
            return SolverResult(coef, len(errors), error, "converged")
        rate = max(np.divide(errors[1:], errors[:-1])[-2:]) if len(errors) > 2 else 1
        if rate < _STEADY and rate * error <= tol:  # then the last step needs no pass
            return SolverResult(coef + length * direction, len(errors), rate * error, "converged")
        best = SolverResult(coef, len(errors), error, "unfinished") if error < best.error else best
        if len(errors) > best.passes + _PATIENCE:
            return best._replace(passes=len(errors), status="stalled")
        if len(errors) == max_passes:
            return best._replace(passes=max_passes)
        bent = (yield from gradient_at(coef + direction)) - gradient
        length = _ratio(-np.sum(gradient * direction, axis=0), np.sum(direction * bent, axis=0))
        coef, gradient = coef + length * direction, gradient + length * bent


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _solved(factors: dict[float, np.ndarray], alphas: np.ndarray, sides: np.ndarray) -> np.ndarray:
    out = np.empty_like(sides)
    for alpha, factor in factors.items():
        out[:, alphas == alpha] = solve_factorised(factor, sides[:, alphas == alpha])
    return out

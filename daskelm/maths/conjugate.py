"""Ridge by conjugate gradients, preconditioned by HᵀH of a sample of the rows.

The gradient is linear in the coefficients, so the product that a step needs is the difference of
two gradients. The new one is taken at about where the step will end, so rounding does not pile up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.moments import Moments
from daskelm.maths.objective import Asking, Goal, Outcome, Query
from daskelm.maths.ridge import factorise_anyway, solved

_PATIENCE = 20  # passes without a gain


@dataclass(frozen=True)
class Preconditioner:
    """Coefficients have the intercept last, and a column for each target."""

    weight: float
    mean: np.ndarray  # of H
    alphas: np.ndarray
    factors: dict[float, np.ndarray]  # by alpha
    start: np.ndarray  # the sample's own solution
    variance: np.ndarray  # of each target
    floor: float  # the least alpha that stands clear of the sample's rounding

    @classmethod
    def of(cls, sample: Moments, width: int, columns: slice, alphas: np.ndarray) -> Self:
        gram, floor = sample.scatter[:width, :width], sample.rounding[:width].max() * width**0.5
        factors = {a: factorise_anyway(gram, max(a, floor)) for a in set(alphas.tolist())}
        cross, (mean, target_mean) = sample.scatter[:width, width:], np.split(sample.mean, [width])
        coef = _solved(factors, alphas, cross[:, columns])
        start = np.vstack([coef, target_mean[columns] - mean @ coef])
        variance = sample.squares[width:][columns] / sample.weight
        return cls(sample.weight, mean, alphas, factors, start, variance, floor)

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """To the minimum, if all the rows were like the sample."""
        centred = np.outer(self.mean, gradient[-1]) - gradient[:-1]
        step = _solved(self.factors, self.alphas, centred)
        return np.vstack([step, -gradient[-1] / self.weight - self.mean @ step]) / 2


def conjugate_gradients(
    goal: Goal, model: Preconditioner, tol: float, most_passes: int
) -> Asking[Outcome]:
    """It ends once the predictions are within about `tol` of each target's spread.

    That is in root mean square, judged by the decrease that the preconditioner still promises.
    """

    def gradient_at(coef: np.ndarray) -> Asking[np.ndarray]:
        found = yield Query(goal, coef)
        return found.gradient + 2 * model.alphas * np.r_[coef[:-1], 0 * coef[-1:]]

    coef, scale = model.start, 2 * model.weight * np.where(model.variance > 0, model.variance, 1)
    gradient = yield from gradient_at(coef)
    direction, before = np.zeros_like(coef), np.ones(coef.shape[1])
    best, status = Outcome(coef, 1, np.inf, "unfinished"), "unfinished"
    for passes in range(1, most_passes + 1):
        step = model.step(gradient)
        promise = np.maximum(-np.sum(gradient * step, axis=0), 0)
        if (error := float(np.sqrt(promise / scale).max())) < best.error:
            best = Outcome(coef, passes, error, status)
        if error <= tol or passes > best.passes + _PATIENCE or passes == most_passes:
            status = "converged" if error <= tol else status if passes == most_passes else "stalled"
            break
        direction, before = step + _ratio(promise, before) * direction, promise
        bent = (yield from gradient_at(coef + direction)) - gradient
        length = _ratio(-np.sum(gradient * direction, axis=0), np.sum(direction * bent, axis=0))
        coef, gradient = coef + length * direction, gradient + length * bent
    return best._replace(passes=passes, status=status)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _solved(factors: dict[float, np.ndarray], alphas: np.ndarray, sides: np.ndarray) -> np.ndarray:
    out = np.empty_like(sides)
    for alpha, factor in factors.items():
        out[:, alphas == alpha] = solved(factor, sides[:, alphas == alpha])
    return out

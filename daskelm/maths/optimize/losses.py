"""The losses, with their first and second derivatives in the scores.

Scores and Y have shape (..., rows, columns), and only the softmax has more than one column. Below,
r = y - score; for classes y = ±1. Every method takes a `smoothing`, in the units of the scores,
which rounds the corners of the losses that have any.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from types import MappingProxyType
from typing import Self

import numpy as np
import scipy.special

from daskelm.maths.features.targets import mean_from_log
from daskelm.storage.stored_names import stored_as

# Outside its zone Huber's loss is straight. A little of its secant's curvature keeps Newton's
# steps finite when few rows are inside.
_HUBER_DAMPING = 0.003

_BY_ACCURACY = MappingProxyType({"classification": "accuracy"})
# A model that resists outliers must not be chosen by a score that does not.
_BY_ABSOLUTE_ERROR = MappingProxyType({"regression": "neg_mean_absolute_error"})


class LossFunction(ABC):
    """A convex function of each row's scores, with the derivatives that a solver needs."""

    is_margin_based = False  # whether it falls for ever, or to 0, once the classes are told apart
    has_corners = False  # whether there are points at which its curvature jumps

    @abstractmethod
    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        """Return the loss of each score."""

    @abstractmethod
    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        """Return the first derivative in each score."""

    @abstractmethod
    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        """Return the second derivative in each score."""

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        """Return each row's share of the duality gap, which bounds what the smoothing costs."""
        return np.zeros_like(scores)


class Loss(LossFunction):
    """A loss that users name with `loss=`, and all that the rest of the package knows of it.

    The facts on which a certificate rests are abstract, so that no loss gets them by omission.
    """

    is_least_squares = False  # whether its optimum follows from HᵀH, with no iteration
    is_robust = False  # whether it is straight for large residuals, so that outliers pull little
    uses_epsilon = False
    uses_quantile = False
    fits_log_odds = False  # whether its scores give probabilities with no calibration
    has_log_link = False  # whether its scores are the logarithms of the predictions

    @property
    @abstractmethod
    def default_scoring(self) -> Mapping[str, str]:
        """How a search scores it, for each task that it serves ("regression", "classification")."""

    @property
    @abstractmethod
    def is_smooth(self) -> bool:
        """Whether its slope is continuous."""

    @abstractmethod
    def lipschitz_constant(self, score_bound: np.ndarray | float) -> np.ndarray | float:
        """Return the most that |slope| can be at the optimum, on which uniform stability rests.

        For targets of ±1, `score_bound` is √(sup ‖φ‖² · Σ w / alpha). For unbounded targets it is
        inf, and so is the result unless the loss is Lipschitz everywhere.
        """

    @property
    def needs_smoothing(self) -> bool:
        """Whether a solver should start on a rounded form of it, and tighten that as it goes."""
        return not self.is_smooth

    def with_parameters(self, *, epsilon: float, quantile: float) -> Self:
        """Return this loss with whichever of the parameters it uses."""
        return self

    def multiclass_form(self) -> LossFunction | None:
        """Return one loss on all the classes' scores, or None to fit each against the rest."""
        return None


@stored_as("Loss", key_form="object")
class SquaredLoss(Loss):
    """The squared loss, r²."""

    default_scoring = MappingProxyType({"regression": "r2", "classification": "accuracy"})
    is_smooth = True
    is_least_squares = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> np.ndarray | float:
        return 2 + score_bound  # ridge keeps its scores within half of that bound

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return (Y - scores) ** 2

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * (scores - Y)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.full_like(scores, 2)


@stored_as("Poisson", key_form="object")
class PoissonLoss(Loss):
    """The Poisson deviance, 2 (y log(y / μ) - y + μ), of the mean μ = exp(score)."""

    default_scoring = MappingProxyType({"regression": "neg_mean_poisson_deviance"})
    is_smooth = True
    has_log_link = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> float:
        return np.inf

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * (scipy.special.xlogy(Y, Y) - Y - Y * scores + mean_from_log(scores))

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * (mean_from_log(scores) - Y)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * mean_from_log(scores)


@stored_as("Logistic", key_form="object")
class LogisticLoss(Loss):
    """The logistic loss, log(1 + exp(-y · score))."""

    default_scoring = _BY_ACCURACY
    is_smooth = True
    is_margin_based = True
    fits_log_odds = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> float:
        return 1.0

    def multiclass_form(self) -> LossFunction:
        return SoftmaxLoss()

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.maximum(-Y * scores, 0) + np.log1p(np.exp(-np.abs(scores)))

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -Y * scipy.special.expit(-Y * scores)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        odds = np.exp(-np.abs(scores))
        return odds / (1 + odds) ** 2


@stored_as("Softmax", key_form="object")
class SoftmaxLoss(LossFunction):
    """Minus the log of the true class's probability. The curvature is the Hessian's diagonal."""

    is_margin_based = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -scipy.special.log_softmax(scores, axis=-1) * (Y > 0)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return scipy.special.softmax(scores, axis=-1) - (Y > 0)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        probabilities = scipy.special.softmax(scores, axis=-1)
        return probabilities * (1 - probabilities)


@stored_as("SquaredHinge", key_form="object")
class SquaredHingeLoss(Loss):
    """The squared hinge loss, max(1 - y · score, 0)²."""

    default_scoring = _BY_ACCURACY
    is_smooth = True
    is_margin_based = True
    has_corners = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> np.ndarray | float:
        return 2 + 2 * score_bound

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.maximum(1 - Y * scores, 0) ** 2

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -2 * Y * np.maximum(1 - Y * scores, 0)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2.0 * (Y * scores < 1)


@stored_as("Huber", "epsilon")
@dataclass(frozen=True)
class HuberLoss(Loss):
    """Huber's loss: r² up to |r| = epsilon, and straight beyond.

    Smoothing widens the quadratic zone, and keeps the slope outside it.
    """

    epsilon: float

    default_scoring = _BY_ABSOLUTE_ERROR
    is_smooth = True
    needs_smoothing = True  # few rows may lie within a small epsilon
    has_corners = True
    is_robust = True
    uses_epsilon = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> float:
        return 2 * self.epsilon

    def with_parameters(self, *, epsilon: float, quantile: float) -> Self:
        return replace(self, epsilon=epsilon)

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        r = Y - scores
        zone = max(self.epsilon, smoothing)
        clipped = np.clip(r, -zone, zone)
        return self.epsilon / zone * clipped * (2 * r - clipped)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * self.epsilon * np.clip((scores - Y) / max(self.epsilon, smoothing), -1, 1)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        magnitude = np.abs(Y - scores)
        zone = max(self.epsilon, smoothing)
        return (
            2
            * self.epsilon
            / np.maximum(magnitude, zone)
            * np.where(magnitude > zone, _HUBER_DAMPING, 1)
        )

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        if smoothing <= self.epsilon:
            return np.zeros_like(scores)
        slope = self.slope(scores, Y, smoothing)
        return self.value(scores, Y, 0) + slope**2 / 4 + slope * (Y - scores)


@dataclass(frozen=True)
class PiecewiseLinearLoss(Loss):
    """The loss height · Σ |r - kink| + tilt · r - the largest kink.

    A smoothing s puts √(z² + s²) in place of each |z|.
    """

    kinks: tuple[float, ...]
    height: float
    tilt: float = 0.0

    is_smooth = False
    has_corners = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> float:
        return self.height * len(self.kinks) + abs(self.tilt)

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        bends = reduce(add, (magnitude for _, magnitude in self._distances(scores, Y, smoothing)))
        return self.height * bends + self._tilt(Y) * (Y - scores) - max(self.kinks)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        signs = reduce(
            add, (z / magnitude for z, magnitude in self._distances(scores, Y, smoothing))
        )
        return -self.height * signs - self._tilt(Y)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        magnitudes = (magnitude for _, magnitude in self._distances(scores, Y, smoothing))
        return self.height * reduce(
            add, ((smoothing / magnitude) ** 2 / magnitude for magnitude in magnitudes)
        )

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        gaps = [
            np.abs(z) - z / magnitude * z for z, magnitude in self._distances(scores, Y, smoothing)
        ]
        return self.height * reduce(add, gaps)

    def _tilt(self, Y: np.ndarray) -> np.ndarray | float:
        return self.tilt

    def _distances(
        self, scores: np.ndarray, Y: np.ndarray, smoothing: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each kink, the signed distance z from it and the smoothed |z|."""
        distances = [Y - kink - scores for kink in self.kinks]
        return [(z, np.sqrt(z * z + max(smoothing**2, 1e-300))) for z in distances]


@stored_as("Kinked", "kinks height tilt")
class AbsoluteLoss(PiecewiseLinearLoss):
    """The absolute loss, |r|."""

    default_scoring = _BY_ABSOLUTE_ERROR
    is_robust = True


@stored_as("Kinked", "kinks height tilt")
class EpsilonInsensitiveLoss(PiecewiseLinearLoss):
    """The loss of support vector regression, max(|r| - epsilon, 0)."""

    default_scoring = _BY_ABSOLUTE_ERROR
    is_robust = True
    uses_epsilon = True

    def with_parameters(self, *, epsilon: float, quantile: float) -> Self:
        return replace(self, kinks=(-epsilon, epsilon))


@stored_as("Kinked", "kinks height tilt")
class QuantileLoss(PiecewiseLinearLoss):
    """The pinball loss, which is quantile · r above the score and (quantile - 1) · r below it."""

    default_scoring = MappingProxyType({"regression": "neg_mean_pinball_loss"})
    is_robust = True
    uses_quantile = True

    def with_parameters(self, *, epsilon: float, quantile: float) -> Self:
        return replace(self, tilt=quantile - 1 / 2)


@stored_as("Hinge", "kinks height tilt")
class HingeLoss(PiecewiseLinearLoss):
    """The hinge loss, max(1 - y · score, 0), which is (|r| + y r) / 2."""

    default_scoring = _BY_ACCURACY
    is_margin_based = True

    def lipschitz_constant(self, score_bound: np.ndarray | float) -> float:
        return 1.0

    def _tilt(self, Y: np.ndarray) -> np.ndarray:
        return Y / 2


# By the name that `loss=` takes. `with_parameters` gives each its epsilon or its quantile.
LOSSES: dict[str, Loss] = {
    "squared": SquaredLoss(),
    "huber": HuberLoss(epsilon=0.0),
    "absolute": AbsoluteLoss(kinks=(0,), height=1),
    "epsilon_insensitive": EpsilonInsensitiveLoss(kinks=(0, 0), height=1 / 2),
    "quantile": QuantileLoss(kinks=(0,), height=1 / 2),
    "poisson": PoissonLoss(),
    "logistic": LogisticLoss(),
    "hinge": HingeLoss(kinks=(0,), height=1 / 2),
    "squared_hinge": SquaredHingeLoss(),
}


def loss_names(task: str) -> list[str]:
    """Return the names of the losses that serve "regression" or "classification"."""
    return [name for name, loss in LOSSES.items() if task in loss.default_scoring]

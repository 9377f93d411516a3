"""The losses, with their first and second derivatives in the scores.

Scores and Y have shape (..., rows, columns), and only the softmax has more than one column. Below,
r = y - score; for classes y = ±1. Every method takes a `smoothing`, in the units of the scores,
which rounds the corners of the losses that have any.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import scipy.special

from daskelm.storage.stored_names import stored_as

FOR_NUMBERS = ("squared", "huber", "absolute", "epsilon_insensitive", "quantile")
FOR_CLASSES = ("squared", "logistic", "hinge", "squared_hinge")
KINKED = ("hinge", "absolute", "epsilon_insensitive", "quantile")
ROBUST = ("huber", "absolute", "epsilon_insensitive", "quantile")  # straight for large residuals
WITH_EPSILON = ("huber", "epsilon_insensitive")

# Outside its zone Huber's loss is straight. A little of its secant's curvature keeps Newton's
# steps finite when few rows are inside.
_HUBER_DAMPING = 0.003


@stored_as("Loss", key_form="object")
class Loss:
    """The squared loss, r², and the base of the others."""

    of_margins = False  # whether it falls for ever, or to 0, once the classes are told apart
    has_corners = False  # at which its curvature jumps

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return (Y - scores) ** 2

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * (scores - Y)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.full_like(scores, 2)

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        """A row's share of the duality gap, which bounds what the smoothing costs."""
        return np.zeros_like(scores)


@stored_as("Logistic", key_form="object")
class Logistic(Loss):
    """log(1 + exp(-y · score))"""

    of_margins = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.maximum(-Y * scores, 0) + np.log1p(np.exp(-np.abs(scores)))

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -Y * scipy.special.expit(-Y * scores)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        odds = np.exp(-np.abs(scores))
        return odds / (1 + odds) ** 2


@stored_as("Softmax", key_form="object")
class Softmax(Loss):
    """Minus the log of the true class's probability. The curvature is the Hessian's diagonal."""

    of_margins = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -scipy.special.log_softmax(scores, axis=-1) * (Y > 0)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return scipy.special.softmax(scores, axis=-1) - (Y > 0)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        chances = scipy.special.softmax(scores, axis=-1)
        return chances * (1 - chances)


@stored_as("SquaredHinge", key_form="object")
class SquaredHinge(Loss):
    """max(1 - y · score, 0)²"""

    of_margins = has_corners = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return np.maximum(1 - Y * scores, 0) ** 2

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return -2 * Y * np.maximum(1 - Y * scores, 0)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2.0 * (Y * scores < 1)


@stored_as("Huber", "epsilon")
@dataclass(frozen=True)
class Huber(Loss):
    """r² up to |r| = epsilon, and straight beyond. Smoothing widens the zone, at the same slope."""

    epsilon: float
    has_corners = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        r, zone = Y - scores, max(self.epsilon, smoothing)
        held = np.clip(r, -zone, zone)
        return self.epsilon / zone * held * (2 * r - held)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return 2 * self.epsilon * np.clip((scores - Y) / max(self.epsilon, smoothing), -1, 1)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        size, zone = np.abs(Y - scores), max(self.epsilon, smoothing)
        return 2 * self.epsilon / np.maximum(size, zone) * np.where(size > zone, _HUBER_DAMPING, 1)

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        if smoothing <= self.epsilon:
            return np.zeros_like(scores)
        slope = self.slope(scores, Y, smoothing)
        return self.value(scores, Y, 0) + slope**2 / 4 + slope * (Y - scores)


@stored_as("Kinked", "kinks height tilt")
@dataclass(frozen=True)
class Kinked(Loss):
    """height · Σ |r - kink| + tilt · r - the largest kink. Smoothing s puts √(z² + s²) for |z|."""

    kinks: tuple[float, ...]
    height: float
    tilt: float = 0.0
    has_corners = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        bends = reduce(add, (size for _, size in self._distances(scores, Y, smoothing)))
        return self.height * bends + self._tilt(Y) * (Y - scores) - max(self.kinks)

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        signs = reduce(add, (z / size for z, size in self._distances(scores, Y, smoothing)))
        return -self.height * signs - self._tilt(Y)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        sizes = (size for _, size in self._distances(scores, Y, smoothing))
        return self.height * reduce(add, ((smoothing / size) ** 2 / size for size in sizes))

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        gaps = [np.abs(z) - z / size * z for z, size in self._distances(scores, Y, smoothing)]
        return self.height * reduce(add, gaps)

    def _tilt(self, Y: np.ndarray) -> np.ndarray | float:
        return self.tilt

    def _distances(
        self, scores: np.ndarray, Y: np.ndarray, smoothing: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        distances = [Y - kink - scores for kink in self.kinks]
        return [(z, np.sqrt(z * z + max(smoothing**2, 1e-300))) for z in distances]


@stored_as("Hinge", "kinks height tilt")
class Hinge(Kinked):
    """max(1 - y · score, 0), which is (|r| + y r) / 2."""

    of_margins = True

    def _tilt(self, Y: np.ndarray) -> np.ndarray:
        return Y / 2


def named(name: str, epsilon: float = 0.0, quantile: float = 0.5) -> Loss:
    """The loss on one score."""
    return {
        "squared": Loss(),
        "logistic": Logistic(),
        "squared_hinge": SquaredHinge(),
        "huber": Huber(epsilon),
        "hinge": Hinge((0,), 1 / 2),
        "absolute": Kinked((0,), 1),
        "epsilon_insensitive": Kinked((-epsilon, epsilon), 1 / 2),
        "quantile": Kinked((0,), 1 / 2, quantile - 1 / 2),
    }[name]

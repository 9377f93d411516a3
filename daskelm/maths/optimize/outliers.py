"""Keeps far outliers of y from swamping a loss that is linear in large residuals.

Such a loss gives an outlier a bounded pull, but a huge value. That value hides the other rows'
from the solver's stopping rule, from its line search and from a validation score. Most of it is a
constant, which can be left out without moving the optimum.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.optimize.losses import LossFunction
from daskelm.storage.stored_names import stored_as

_FENCE_STDS = 6  # in robust standard deviations from the median
# Where most rows are at the median, a distance beyond this multiple of the usual one is discounted.
_MAX_DISTANCE_RATIO = 1e3
_REACH = 1e6  # in widths between the fences; a loss is straight beyond it, whatever its smoothing


@stored_as("Fences", "median spread excess", renamed={"spread": "std"})
@dataclass(frozen=True)
class OutlierFences:
    """For each column of y, the limits beyond which a value is a far outlier."""

    median: np.ndarray
    std: np.ndarray  # a robust standard deviation
    excess: np.ndarray  # the rows' mean distance beyond the fences, in units of `std`

    @classmethod
    def of(
        cls,
        Y: np.ndarray,
        weight: np.ndarray,
        std: np.ndarray,
        extremes: np.ndarray | None = None,
        n_rows: int = 1,
    ) -> Self | None:
        """Return the fences if the excess of some column is above 1, and otherwise None.

        If Y is a sample of `n_rows` rows, `extremes` holds the least and the greatest of them all.
        """
        if not weight.any():
            return None
        median = np.quantile(Y, 0.5001, axis=0, method="inverted_cdf", weights=weight)

        def distance_beyond_fences(values: np.ndarray) -> np.ndarray:
            return np.maximum(np.abs(values - median) / std - _FENCE_STDS, 0)

        excess = np.average(distance_beyond_fences(Y), axis=0, weights=weight)
        if extremes is not None:
            excess = np.maximum(excess, distance_beyond_fences(extremes).max(axis=0) / n_rows)
        if excess.max() <= 1:
            return None
        return cls(median, std, excess)

    @property
    def low(self) -> np.ndarray:
        return self.median - _FENCE_STDS * self.std

    @property
    def high(self) -> np.ndarray:
        return self.median + _FENCE_STDS * self.std

    def clip(self, Y: np.ndarray) -> np.ndarray:
        return np.clip(Y, self.low, self.high)

    def column(self, j: int) -> Self:
        """Return the fences of one column."""
        return type(self)(self.median[[j]], self.std[[j]], self.excess[[j]])


@stored_as("Fenced", "loss fences")
@dataclass(frozen=True)
class FencedLoss(LossFunction):
    """A loss, less what it would be if the score were the nearest value within the fences.

    The derivatives are those of the loss itself. The value is negative for an outlier that the
    score follows beyond its fence.
    """

    loss: LossFunction
    fences: OutlierFences
    has_corners = True

    def value(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        Y = self._clip_far_targets(scores, Y)
        at_fence = self.loss.value(self.fences.clip(Y), Y, 0)
        return self.loss.value(scores, Y, smoothing) - at_fence

    def slope(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return self.loss.slope(scores, self._clip_far_targets(scores, Y), smoothing)

    def curvature(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return self.loss.curvature(scores, self._clip_far_targets(scores, Y), smoothing)

    def gap(self, scores: np.ndarray, Y: np.ndarray, smoothing: float) -> np.ndarray:
        return self.loss.gap(scores, self._clip_far_targets(scores, Y), smoothing)

    def _clip_far_targets(self, scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Bring Y in along the straight part of the loss, so that no digits are lost to it."""
        low, high = self.fences.low, self.fences.high
        reach = _REACH * (high - low)
        return np.clip(Y, np.minimum(scores, low) - reach, np.maximum(scores, high) + reach)


@stored_as("Winsorised", "row_shape fences")
@dataclass(frozen=True)
class WinsorisedTargets(RegressionTargets):
    """Regression targets that are clipped to the fences, for a fit by least squares."""

    fences: OutlierFences

    def encode(self, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        Y, weight = super().encode(y, weight)
        return self.fences.clip(Y), weight


def robust_stds(Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a standard deviation of each column that outliers do not move."""
    return np.array([_robust_std(y, weight) for y in Y.T])


def _robust_std(y: np.ndarray, weight: np.ndarray) -> float:
    """Return the interquartile range as a standard deviation or, if that is 0, a mean distance."""
    if not weight.any():
        return 1.0
    quantiles = 0.2501, 0.5001, 0.7501  # none falls on the edge between two rows
    low, median, high = np.quantile(y, quantiles, method="inverted_cdf", weights=weight)
    if high > low:
        return float((high - low) / 1.349)
    distances = np.abs(y - median)
    weight_off_median = weight * (distances > 0)
    if not weight_off_median.any():
        return 1.0
    usual_distance = np.quantile(
        distances, 0.5001, method="inverted_cdf", weights=weight_off_median
    )
    distances[distances > _MAX_DISTANCE_RATIO * usual_distance] = usual_distance
    return float(np.average(distances, weights=weight))

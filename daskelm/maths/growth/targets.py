"""The columns of Y that a layer is grown for. They are few, and of about unit size."""

import numpy as np

from daskelm.maths.features.targets import ClassTargets, RegressionTargets, Targets
from daskelm.maths.optimize.outliers import robust_stds

MAX_TARGETS = 32  # more columns than these are mixed at random into this many

_ROBUST_RANGE = 4.0  # robust standard deviations about the median, within which y is clipped
_LEAST_MEAN = 0.1  # as a share of a count's overall mean, for any row's mean in a Newton step


def growth_targets(
    targets: Targets, y: np.ndarray, weight: np.ndarray, *, is_robust: bool, seed: int
) -> tuple[np.ndarray, float]:
    """Return the columns for a sample's y, and the standard deviation of y that 1 stands for.

    For classes, `y` has the position of each row's label. For a loss that `is_robust`, outliers
    are clipped, so that no units are spent on them.
    """
    rng = np.random.default_rng(seed)
    if isinstance(targets, ClassTargets):
        return _class_columns(targets.n_columns, rng)[y[:, 0].astype(np.intp)], 1.0
    scale = 1.0
    if isinstance(targets, RegressionTargets):
        y, scale = _standardise(y, weight, is_robust)
    if y.shape[1] > MAX_TARGETS:
        y = y @ rng.standard_normal((y.shape[1], MAX_TARGETS)) / np.sqrt(y.shape[1])
    return y.astype(np.float32), scale


def relative_counts(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each column of counts over its mean."""
    means = np.average(y, axis=0, weights=weight)
    return (y / np.where(means > 0, means, 1)).astype(np.float32)


def newton_targets(counts: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and the rows' factors of a Newton step on the Poisson deviance.

    Least squares on log μ + (y - μ) / μ, with the weights μ, is that step from the means μ. Both
    arrays have shape (rows, targets), in the units of `relative_counts`. Several targets share
    their weights.
    """
    means = np.maximum(means, _LEAST_MEAN)
    return np.log(means) + counts / means - 1, means.mean(axis=1)


def _class_columns(n_classes: int, rng: np.random.Generator) -> np.ndarray:
    """Return a row of targets for each class."""
    if n_classes > MAX_TARGETS:
        return rng.standard_normal((n_classes, MAX_TARGETS), np.float32)
    signs = 2 * np.eye(n_classes, dtype=np.float32) - 1
    return signs[:, 1:] if n_classes == 2 else signs


def _standardise(y: np.ndarray, weight: np.ndarray, is_robust: bool) -> tuple[np.ndarray, float]:
    """Return the columns with a standard deviation of 1, and the mean of those that they had."""
    y = y - np.median(y, axis=0)
    if is_robust:
        limits = _ROBUST_RANGE * robust_stds(y, weight)
        y = y.clip(-limits, limits)
    largest = np.abs(y).max(axis=0)
    y = y / np.where(largest > 0, largest, 1)  # so that no square overflows
    std = y.std(axis=0)
    scale = np.mean(largest * std)
    return y / np.where(std > 0, std, 1), float(scale or 1)

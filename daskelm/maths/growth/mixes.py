"""Draws the directions that mix several numbers. Each round of growth has new ones."""

from typing import NamedTuple

import numpy as np

from daskelm.maths.growth.sample import GrowthSample
from daskelm.maths.growth.units import StoredUnits
from daskelm.maths.jit import kernel

# How many of each kind a round has. They come in this order.
_N_SPARSE = 12
_N_TRENDS = 20
N_MIXES = _N_SPARSE + _N_TRENDS

_N_KNOTS = 64
_KNOT_RANGE = 3.5  # standard deviations to each side, within which the knots are evenly spaced
_WINDOW_ROWS = 4096  # on which the mixes are chosen and measured
_WINDOW_ROWS_PER_NUMBER = 32  # if that is more


class Mixes(NamedTuple):
    """The mixes of one round, with knots and bins like those of `GrowthSample`."""

    weights: np.ndarray  # (N_MIXES, n_numbers)
    values: np.ndarray  # (N_MIXES, rows)
    bins: np.ndarray  # (N_MIXES, n_training)
    knots: np.ndarray  # (N_MIXES, _N_KNOTS)


def draw_mixes(
    sample: GrowthSample,
    units: StoredUnits,
    residual: np.ndarray,
    chances: np.ndarray,
    rng: np.random.Generator,
) -> Mixes:
    """Draw sparse mixes at random, and trends in which the residual rises under a random parent.

    `chances` says how useful each number has been so far.
    """
    size = min(sample.n_training, max(_WINDOW_ROWS, _WINDOW_ROWS_PER_NUMBER * sample.n_numbers))
    start = rng.integers(sample.n_training - size + 1)
    window = slice(start, start + size)
    numbers = sample.variables[: sample.n_numbers]

    parents = units.values(rng.integers(units.size, size=_N_TRENDS), window)
    covariances = _local_covariances(
        numbers[:, window], residual[:, window], parents, sample.weight[window], rng
    )
    # Whitened, a covariance is near the least-squares slope, which matters for correlated numbers.
    trends = covariances * chances
    if sample.whitening is not None:
        trends[::2] = covariances[::2] @ sample.whitening
    weights = np.concatenate([_sparse_mixes(chances, rng), trends], dtype=np.float32)

    std = (weights @ numbers[:, window]).std(axis=1, keepdims=True, dtype=float)
    weights *= np.divide(1, std, out=np.zeros_like(std), where=std > 1e-20)
    values = weights @ numbers
    mean = values[:, window].mean(axis=1)
    low = np.maximum(values[:, window].min(axis=1), mean - _KNOT_RANGE)
    high = np.minimum(values[:, window].max(axis=1), mean + _KNOT_RANGE)
    step = np.maximum(high - low, 1) / (_N_KNOTS - 1)
    bins = np.empty((N_MIXES, sample.n_training), np.uint8)
    _find_bins(values, low, step, bins)
    knots = low[:, None] + step[:, None] * np.arange(_N_KNOTS, dtype=np.float32)
    return Mixes(weights, values, bins, knots)


def _sparse_mixes(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian weights on two or three numbers each."""
    arrivals = rng.exponential(size=(_N_SPARSE, len(chances))) / chances
    chosen = np.argsort(arrivals, axis=1)[:, :3]  # a draw without replacement
    values = rng.standard_normal(chosen.shape)
    values[::2, 2:] = 0
    weights = np.zeros(arrivals.shape)
    np.put_along_axis(weights, chosen, values, axis=1)
    return weights


def _local_covariances(
    numbers: np.ndarray,
    residual: np.ndarray,
    parents: np.ndarray,
    weight: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the covariance of the residual with each number, among the rows of each parent.

    With several targets, each parent gets a random mix of their residuals.
    """
    target_mixes = rng.standard_normal((len(parents), len(residual)), dtype=np.float32)
    weighted = parents * weight
    products = (target_mixes @ residual) * weighted
    masses = weighted * parents
    means = products.sum(axis=1, keepdims=True) / (masses.sum(axis=1, keepdims=True) + 1e-9)
    return (products - means * masses) @ numbers.T


@kernel
def _find_bins(values: np.ndarray, low: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
    """Write the position of each value's nearest knot, where the knots are evenly spaced."""
    first, last = np.float32(0), np.float32(_N_KNOTS - 1)
    for j in range(len(out)):
        row, bins = values[j], out[j]
        origin, factor = low[j] - step[j] / np.float32(2), np.float32(1) / step[j]
        for i in range(len(bins)):
            bins[i] = np.int32(min(max((row[i] - origin) * factor, first), last))

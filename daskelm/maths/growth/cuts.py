"""Finds where to cut a parent's rows along a direction, from histograms of the residual."""

from typing import NamedTuple

import numpy as np

from daskelm.maths.features.variables import MAX_LEVELS
from daskelm.maths.growth.mixes import Mixes
from daskelm.maths.growth.sample import GrowthSample
from daskelm.maths.growth.units import ONE, StoredUnits
from daskelm.maths.jit import kernel

N_SKETCHED = 3  # that a histogram holds, beside the rows' mass

_MIN_PARENT = 12  # in bytes; rows on which a parent is less are passed over
_LEVEL_PRIOR = 10.0  # rows of the parent's mean residual that each level's score starts with


class Cuts(NamedTuple):
    """The best cut for each pair of a parent and a direction, and what it gains."""

    gain: np.ndarray
    position: np.ndarray  # the cut lies between this knot and the next
    level_scores: np.ndarray  # (pairs, MAX_LEVELS). Sorted, a category's scores are its knots.


def find_cuts(
    sample: GrowthSample,
    mixes: Mixes,
    units: StoredUnits,
    residual: np.ndarray,
    *,
    parents: np.ndarray,
    directions: np.ndarray,
    rows: slice,
    penalty: float,
) -> Cuts:
    """Return the hard cuts that most lower the squared residual on these rows.

    `directions` has a row for each parent. They number the variables, and then the mixes.
    `residual` has 1 or `N_SKETCHED` rows.
    """
    n_bins = np.r_[sample.n_knots, np.full(len(mixes.knots), mixes.knots.shape[1])]
    n_pairs = directions.size
    cuts = Cuts(
        np.zeros(n_pairs), np.zeros(n_pairs, np.int64), np.zeros((n_pairs, MAX_LEVELS), np.float32)
    )
    _find_cuts(
        units.bytes,
        parents,
        directions,
        (sample.bins, mixes.bins, n_bins, sample.n_numbers),
        (rows.start, rows.stop, sample.weight, residual),
        penalty,
        cuts,
    )
    return cuts


@kernel
def _find_cuts(
    stored: np.ndarray,
    parents: np.ndarray,
    directions: np.ndarray,
    binning: tuple[np.ndarray, np.ndarray, np.ndarray, int],
    window: tuple[int, int, np.ndarray, np.ndarray],
    penalty: float,
    cuts: Cuts,
) -> None:
    variable_bins, mix_bins, n_bins, n_numbers = binning
    start, stop, weight, residual = window
    n_variables = len(variable_bins)
    rows = np.empty(stop - start + 1, np.uint32)
    terms = np.empty((stop - start, 1 + len(residual)), np.float32)
    histogram = np.empty((MAX_LEVELS, 1 + len(residual)), np.float32)
    natural_order = np.arange(MAX_LEVELS)
    for j in range(len(parents)):
        count = _gather_terms(stored[parents[j]], start, stop, weight, residual, rows, terms)
        for q in range(directions.shape[1]):
            pair, direction = j * directions.shape[1] + q, directions[j, q]
            is_mix = direction >= n_variables
            bins = mix_bins[direction - n_variables] if is_mix else variable_bins[direction]
            sums = histogram[: n_bins[direction]]
            _fill_histogram(bins, rows[:count], terms, sums)
            order = natural_order[: len(sums)]
            if n_numbers <= direction < n_variables:
                order = _score_levels(sums, cuts.level_scores[pair, : len(sums)])
            cuts.gain[pair], cuts.position[pair] = _best_cut(sums, order, penalty)


@kernel
def _gather_terms(
    parent: np.ndarray,
    start: int,
    stop: int,
    weight: np.ndarray,
    residual: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
) -> int:
    """List the rows on which the parent p is not small, with w p² and w p r. Returns how many."""
    count = 0
    for row in range(start, stop):
        rows[count] = row
        count += parent[row] > _MIN_PARENT
    for i in range(count):
        p = np.float32(parent[rows[i]]) * np.float32(1 / ONE)
        weighted = weight[rows[i]] * p
        terms[i, 0] = weighted * p
        for target in range(len(residual)):
            terms[i, 1 + target] = weighted * residual[target, rows[i]]
    return count


@kernel
def _fill_histogram(bins: np.ndarray, rows: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """Sum the rows' terms in their bins. Loops of a fixed length are several times as fast."""
    out[:] = 0
    if out.shape[1] == 2:
        for i in range(len(rows)):
            b = bins[rows[i]]
            for column in range(2):
                out[b, column] += terms[i, column]
    else:
        for i in range(len(rows)):
            b = bins[rows[i]]
            for column in range(1 + N_SKETCHED):
                out[b, column] += terms[i, column]


@kernel
def _score_levels(histogram: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Write each level's shrunken mean residual into `scores`, and return the levels' order."""
    mean = histogram[:, 1].sum() / (histogram[:, 0].sum() + 1e-9)
    for level in range(len(scores)):
        mass = histogram[level, 0]
        scores[level] = (histogram[level, 1] - mean * mass) / (mass + _LEVEL_PRIOR)
    return np.argsort(scores)


@kernel
def _best_cut(histogram: np.ndarray, order: np.ndarray, penalty: float) -> tuple[float, int]:
    """Return the gain of the best cut among the bins in this order, and the last bin before it."""
    n_columns = histogram.shape[1]
    total, left = np.zeros(n_columns), np.zeros(n_columns)
    for b in range(len(histogram)):
        for column in range(n_columns):
            total[column] += histogram[b, column]
    best, best_position = 0.0, 0
    for position in range(len(order) - 1):
        b = order[position]
        if histogram[b, 0] == 0:
            continue
        left[0] += histogram[b, 0]
        left_squares = right_squares = 0.0
        for column in range(1, n_columns):
            left[column] += histogram[b, column]
            left_squares += left[column] ** 2
            right_squares += (total[column] - left[column]) ** 2
        right_mass = max(total[0] - left[0], 0.0)
        explained = left_squares / (left[0] + penalty) + right_squares / (right_mass + penalty)
        if explained > best:
            best, best_position = explained, position
    for column in range(1, n_columns):
        best -= total[column] ** 2 / (total[0] + penalty)
    return best, best_position

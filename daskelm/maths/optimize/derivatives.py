"""Answers the solvers' requests from strips of H, with two matrix products for them all.

The first product gives the scores, H coef, and the second the gradients, Hᵀ (w · slope). A Hessian
is Σ w · curvature · φ φᵀ over a sample of the rows, where φ is a row's features and a 1.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.jit import kernel
from daskelm.maths.optimize.objective import DerivativeRequest, Derivatives, HessianSampling

HESSIAN_BATCH_ROWS = 256  # that are gathered for a Hessian's product, so that it is thick and fast

_FEW_COLUMNS = 3  # up to which a product is faster one column at a time


class FeatureStrip(NamedTuple):
    """A few consecutive rows that have been through the hidden layer."""

    H: np.ndarray
    Y: np.ndarray
    weight: np.ndarray
    cell: np.ndarray  # each row's index into `Objective.counts`
    number: np.ndarray  # each row's place in all the data


def compute_derivatives(
    requests: Sequence[DerivativeRequest], strips: Iterable[FeatureStrip], width: int, dtype: str
) -> list[Derivatives]:
    """Return the derivatives for each request, summed over the strips.

    H has `width` columns of type `dtype`, in which the two products are made. Totals are float64.
    """
    accumulators = [_DerivativeAccumulator(request) for request in requests]
    edges = np.cumsum([0, *(accumulator.directions.shape[1] for accumulator in accumulators)])
    directions = np.zeros((width + 1, edges[-1]))
    for accumulator, first, last in zip(accumulators, edges, edges[1:], strict=False):
        directions[accumulator.coef_rows, first:last] = accumulator.directions
    matrix = np.asfortranarray(directions[:-1], dtype)
    intercepts = directions[-1]

    n_scores = [request.coef.shape[1] for request in requests]
    gradients = np.zeros((width + 1, sum(n_scores)))
    for strip in strips:
        # Each request works on a few columns, so they are laid out one after another.
        strip = FeatureStrip(strip.H, *map(np.asfortranarray, strip[1:]))
        parts = np.hsplit(_multiply(strip.H, matrix) + intercepts, edges[1:-1])
        pairs = zip(accumulators, parts, strict=True)
        slopes = np.hstack([accumulator.add(strip, part) for accumulator, part in pairs])
        scale = np.abs(slopes).max(initial=0) or 1  # divided out, so that no float32 overflows
        gradients[:-1] += scale * _multiply(strip.H.T, np.asfortranarray(slopes / scale, dtype))
        gradients[-1] += slopes.sum(axis=0)
    parts = np.hsplit(gradients, np.cumsum(n_scores)[:-1])
    return [accumulator.finish(part) for accumulator, part in zip(accumulators, parts, strict=True)]


def _multiply(H: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return H @ matrix, as float64.

    BLAS copies H for a matrix product, which for a few columns takes longer than the sums.
    """
    if matrix.shape[1] <= _FEW_COLUMNS:
        return np.array([H @ column for column in matrix.T], float).T
    return (matrix.T @ H.T).astype(float, copy=False).T


class _DerivativeAccumulator:
    """The running sums from which one request is answered, apart from its gradient."""

    def __init__(self, request: DerivativeRequest) -> None:
        sampling = request.sampling
        size = len(request.coef)
        directions = [request.coef]  # the columns that H is to be multiplied by
        if request.step is not None:
            directions.append(request.step)
        if sampling and sampling.probes is not None:
            directions.append(sampling.probes)
        self.directions = np.hstack(directions)
        self.request = request
        # Where the request's coefficients stand among those of all the units and the intercept.
        self.coef_rows = np.r_[request.objective.units, -1]
        self._totals = np.zeros(3)  # the value, the gap and the weight of the mistakes
        self._line = np.zeros(0 if request.step_fractions is None else len(request.step_fractions))
        self._hessians = np.zeros((sampling.blocks if sampling else 0, size, size))
        self._waiting: list[list[np.ndarray]] = [[] for _ in self._hessians]

    def add(self, strip: FeatureStrip, products: np.ndarray) -> np.ndarray:
        """Add a strip, given its products with `directions`, and return its weighted slopes."""
        request = self.request
        objective = request.objective
        k = request.coef.shape[1]
        probes_start = k if request.step is None else 2 * k
        scores = products[:, :k]
        score_changes = products[:, k:probes_start]
        probed = products[:, probes_start:]
        weight = strip.weight
        if objective.counts is not None:
            weight = weight * objective.counts[strip.cell]
        loss = objective.loss
        Y = strip.Y[:, objective.columns]
        smoothing = request.smoothing
        self._totals[0] += np.sum(weight @ loss.value(scores, Y, smoothing))
        if smoothing:
            self._totals[1] += np.sum(weight @ loss.gap(scores, Y, smoothing))
        if loss.is_margin_based:
            self._totals[2] += weight @ _find_mistakes(scores, Y)
        if request.step_fractions is not None:
            partway = (scores.T + (request.step_fractions[:, None, None] - 1) * score_changes.T).mT
            self._line += loss.value(partway, Y, smoothing).sum(axis=2) @ weight
        if request.sampling:
            curvature = weight[:, None] * self._curvature(scores, Y, np.abs(score_changes))
            self._sample_rows(strip, request.sampling, curvature, probed)
        return weight[:, None] * loss.slope(scores, Y, smoothing)

    def finish(self, gradient: np.ndarray) -> Derivatives:
        """Return the answer, given the gradient for all the units and the intercept."""
        for block in range(len(self._hessians)):
            self._flush(block)
        value, gap, wrong = self._totals.tolist()
        return Derivatives(
            value=value,
            gap=gap,
            mistake_weight=wrong,
            line_values=self._line,
            gradient=gradient[self.coef_rows],
            hessians=self._hessians,
        )

    def _curvature(self, scores: np.ndarray, Y: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Return each row's curvature, for the Hessian.

        `reach` is how far the last step moved each score. A row that so long a step would take
        round a corner of the loss counts as curved.
        """
        loss = self.request.objective.loss
        smoothing = self.request.smoothing
        curvature = loss.curvature(scores, Y, smoothing)
        if not loss.has_corners or not reach.size:
            return curvature
        rise = loss.slope(scores + reach, Y, smoothing) - loss.slope(scores - reach, Y, smoothing)
        return np.maximum(curvature, rise / np.where(reach > 0, 2 * reach, np.inf))

    def _sample_rows(
        self,
        strip: FeatureStrip,
        sampling: HessianSampling,
        curvature: np.ndarray,
        probed: np.ndarray,
    ) -> None:
        """Draw some of the strip's rows for each Hessian, weighted by one over their chance."""
        if sampling.blocks == 1:
            curvature = curvature.mean(axis=1, keepdims=True)
        chance = np.where(curvature > 0, sampling.rate, 0.0)
        if probed.size:
            by_block = probed.T.reshape(sampling.blocks, -1, len(probed))
            chance *= curvature * np.sum(by_block**2, axis=1).T  # by each row's leverage
        is_drawn = uniform_from_hash(strip.number, 10 + sampling.seed)[:, None] < chance
        for block, waiting in enumerate(self._waiting):
            rows = np.flatnonzero(is_drawn[:, block])
            root_weight = np.sqrt(curvature[rows, block] / np.minimum(chance[rows, block], 1))
            waiting.append(
                _gather_scaled_rows(strip.H, rows, self.request.objective.units, root_weight)
            )
            if sum(map(len, waiting)) >= HESSIAN_BATCH_ROWS:
                self._flush(block)

    def _flush(self, block: int) -> None:
        """Add the rows that are waiting to their Hessian, in one product."""
        waiting = self._waiting[block]
        if waiting:
            rows = np.vstack(waiting) if len(waiting) > 1 else waiting[0]
            self._hessians[block] += rows.T @ rows
            waiting.clear()


@kernel
def _gather_scaled_rows(
    H: np.ndarray, rows: np.ndarray, units: np.ndarray, root_weight: np.ndarray
) -> np.ndarray:
    """Return H[rows, units] and a last column of ones, with each row times its `root_weight`."""
    out = np.empty((len(rows), len(units) + 1))
    for i, row in enumerate(rows):
        for j, unit in enumerate(units):
            out[i, j] = root_weight[i] * H[row, unit]
        out[i, -1] = root_weight[i]
    return out


def _find_mistakes(scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return whether each row is classified wrongly. A tie counts as a mistake."""
    if Y.shape[1] == 1:
        return Y[:, 0] * scores[:, 0] <= 0
    true_scores = np.where(Y > 0, scores, -np.inf)
    other_scores = np.where(Y > 0, -np.inf, scores)
    return true_scores.max(axis=1) <= other_scores.max(axis=1)

"""Answers the solvers' queries from strips of H, with two matrix products for them all."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.jit import kernel
from daskelm.maths.optimize.objective import DerivativeRequest, Derivatives, HessianSampling

WAITING_ROWS = 256  # for a Hessian's product, so that it is thick enough to be fast

_FEW_COLUMNS = 3


class FeatureStrip(NamedTuple):
    """Rows that have been through the hidden layer."""

    H: np.ndarray
    Y: np.ndarray
    weight: np.ndarray
    cell: np.ndarray
    number: np.ndarray  # each row's place in all the data


def compute_derivatives(
    queries: Sequence[DerivativeRequest], strips: Iterable[FeatureStrip], width: int, dtype: str
) -> list[Derivatives]:
    sums = [_Sums(query) for query in queries]
    edges = np.cumsum([0, *(each.directions.shape[1] for each in sums)])
    directions = np.zeros((width + 1, edges[-1]))
    for each, first, last in zip(sums, edges, edges[1:], strict=False):
        directions[each.places, first:last] = each.directions
    matrix, intercepts = np.asfortranarray(directions[:-1], dtype), directions[-1]

    counts = [query.coef.shape[1] for query in queries]
    gradients = np.zeros((width + 1, sum(counts)))
    for strip in strips:
        # Each query works on a few columns, so they are laid out one after another.
        strip = FeatureStrip(strip.H, *map(np.asfortranarray, strip[1:]))
        parts = np.hsplit(_product(strip.H, matrix) + intercepts, edges[1:-1])
        slopes = np.hstack([each.add(strip, part) for each, part in zip(sums, parts, strict=True)])
        unit = np.abs(slopes).max(initial=0) or 1  # so that no scale overflows a float32
        gradients[:-1] += unit * _product(strip.H.T, np.asfortranarray(slopes / unit, dtype))
        gradients[-1] += slopes.sum(axis=0)
    parts = np.hsplit(gradients, np.cumsum(counts)[:-1])
    return [each.finish(part) for each, part in zip(sums, parts, strict=True)]


def _product(H: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """BLAS copies H for a matrix product, which for a few columns takes longer than the sums."""
    if matrix.shape[1] <= _FEW_COLUMNS:
        return np.array([H @ column for column in matrix.T], float).T
    return (matrix.T @ H.T).astype(float, copy=False).T


class _Sums:
    """One query's answer so far."""

    def __init__(self, query: DerivativeRequest) -> None:
        sampling, size = query.sampling, len(query.coef)
        wanted = query.coef, query.step, sampling and sampling.probes
        self.directions = np.hstack([part for part in wanted if isinstance(part, np.ndarray)])
        self.query, self.places = query, np.r_[query.objective.units, -1]
        self._totals = np.zeros(3)
        self._line = np.zeros(0 if query.shares is None else len(query.shares))
        self._hessians = np.zeros((sampling.blocks if sampling else 0, size, size))
        self._waiting: list[list[np.ndarray]] = [[] for _ in self._hessians]

    def add(self, strip: FeatureStrip, products: np.ndarray) -> np.ndarray:
        """From the strip's products with `directions`. Returns the weighted slopes."""
        query, objective, k = self.query, self.query.objective, self.query.coef.shape[1]
        last = k * (1 + (query.step is not None))
        scores, moves, probed = products[:, :k], products[:, k:last], products[:, last:]
        weight = (
            strip.weight
            if objective.counts is None
            else strip.weight * objective.counts[strip.cell]
        )
        loss, Y, smoothing = objective.loss, strip.Y[:, objective.columns], query.smoothing
        self._totals[0] += np.sum(weight @ loss.value(scores, Y, smoothing))
        if smoothing:
            self._totals[1] += np.sum(weight @ loss.gap(scores, Y, smoothing))
        if loss.is_margin_based:
            self._totals[2] += weight @ _mistakes(scores, Y)
        if query.shares is not None:
            earlier = (scores.T + (query.shares[:, None, None] - 1) * moves.T).mT
            self._line += loss.value(earlier, Y, smoothing).sum(axis=2) @ weight
        if query.sampling:
            curvature = weight[:, None] * self._curvature(scores, Y, np.abs(moves))
            self._sample(strip, query.sampling, curvature, probed)
        return weight[:, None] * loss.slope(scores, Y, smoothing)

    def finish(self, gradient: np.ndarray) -> Derivatives:
        for block in range(len(self._hessians)):
            self._flush(block)
        value, gap, wrong = self._totals.tolist()
        return Derivatives(value, gap, wrong, self._line, gradient[self.places], self._hessians)

    def _curvature(self, scores: np.ndarray, Y: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """A row that a step as long as the last would take round a corner counts as curved."""
        loss, smoothing = self.query.objective.loss, self.query.smoothing
        curvature = loss.curvature(scores, Y, smoothing)
        if not loss.has_corners or not reach.size:
            return curvature
        rise = loss.slope(scores + reach, Y, smoothing) - loss.slope(scores - reach, Y, smoothing)
        return np.maximum(curvature, rise / np.where(reach > 0, 2 * reach, np.inf))

    def _sample(
        self,
        strip: FeatureStrip,
        sampling: HessianSampling,
        curvature: np.ndarray,
        probed: np.ndarray,
    ) -> None:
        if sampling.blocks == 1:
            curvature = curvature.mean(axis=1, keepdims=True)
        chance = np.where(curvature > 0, sampling.rate, 0.0)
        if probed.size:
            chance *= (
                curvature
                * np.sum(probed.T.reshape(sampling.blocks, -1, len(probed)) ** 2, axis=1).T
            )
        taken = uniform_from_hash(strip.number, 10 + sampling.seed)[:, None] < chance
        for block, waiting in enumerate(self._waiting):
            rows = np.flatnonzero(taken[:, block])
            root = np.sqrt(curvature[rows, block] / np.minimum(chance[rows, block], 1))
            waiting.append(_scaled_rows(strip.H, rows, self.query.objective.units, root))
            if sum(map(len, waiting)) >= WAITING_ROWS:
                self._flush(block)

    def _flush(self, block: int) -> None:
        if waiting := self._waiting[block]:
            rows = np.vstack(waiting) if len(waiting) > 1 else waiting[0]
            self._hessians[block] += rows.T @ rows
            waiting.clear()


@kernel
def _scaled_rows(
    H: np.ndarray, rows: np.ndarray, units: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """With a last column for the intercept."""
    out = np.empty((len(rows), len(units) + 1))
    for i, row in enumerate(rows):
        for j, unit in enumerate(units):
            out[i, j] = root[i] * H[row, unit]
        out[i, -1] = root[i]
    return out


def _mistakes(scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
    if Y.shape[1] == 1:
        return Y[:, 0] * scores[:, 0] <= 0
    own, rivals = np.where(Y > 0, scores, -np.inf), np.where(Y > 0, -np.inf, scores)
    return own.max(axis=1) <= rivals.max(axis=1)

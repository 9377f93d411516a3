"""Ridge at many widths and alphas from one summary of the rows.

A narrower model's columns are the first of a wider one's. So one Cholesky factor serves every
width at its alpha, and one eigendecomposition serves every alpha at its width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from daskelm.maths.linear import ridge
from daskelm.maths.linear.lasso import elastic_net
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import QRFactor, Sums, as_moments
from daskelm.maths.stats import risk
from daskelm.storage.stored_names import stored_as

# A solution counts if rounding moves its predictions by less than this, in root mean square over
# the target's spread. A score then moves by far less than it does from one fold to the next.
_TOLERANCE = 1e-3
_SQUARING_TOLERANCE = 1e-5
_CHOLESKYS_PER_EIGH = 16
_BAND_COLUMNS = 48


@stored_as("Spectrum", "vectors gains", key_form="tuple")
class Spectrum(NamedTuple):
    vectors: np.ndarray  # (size, rank), the eigenvectors of HᵀH
    gains: np.ndarray  # (rank, n_alphas), 1 / (eigenvalue + alpha)


@stored_as("Path", "order weight mean coefs intercepts spectra")
@dataclass(frozen=True)
class RidgePath:
    """Solutions on the first `size` columns of H, for several sizes. NaN marks a doubtful one."""

    order: np.ndarray | None  # of the columns of H, if they are not taken as they come
    weight: float
    mean: np.ndarray  # of those columns
    coefs: list[np.ndarray]  # for each size: (size, n_alphas, n_targets)
    intercepts: np.ndarray  # (n_sizes, n_alphas, n_targets)
    spectra: list[Spectrum]  # for each size, if the path is to leave rows out

    @classmethod
    def of(
        cls,
        sums: Sums,
        width: int,
        sizes: Sequence[int],
        alphas: np.ndarray,
        order: np.ndarray | None = None,
        is_leave_one_out: bool = False,
        l1_ratio: float = 0.0,
    ) -> Self:
        """`width` is the number of columns of H in `sums`; the others are the targets."""
        if order is not None:
            sums, width = _reordered(sums, width, order), len(order)
        coefs, spectra = None, []
        if l1_ratio:
            coefs = [_by_lasso(as_moments(sums), width, size, alphas, l1_ratio) for size in sizes]
        elif isinstance(sums, Moments) and not is_leave_one_out and _few(sizes, alphas):
            coefs = _by_cholesky(sums, width, sizes, alphas)
        if coefs is None:
            coefs = []
            for size in sizes:
                coef, spectrum = _by_spectrum(sums, width, size, alphas)
                coefs.append(coef)
                spectra += [spectrum] * is_leave_one_out
        mean, target_mean = np.split(sums.mean, [width])
        intercepts = np.array([target_mean - np.tensordot(mean[: len(c)], c, 1) for c in coefs])
        return cls(order, sums.weight, mean, coefs, intercepts, spectra)

    @classmethod
    def of_solutions(cls, order: np.ndarray | None, solutions: list[np.ndarray]) -> Self:
        """For each size: (size + 1, n_alphas, n_targets), with the intercepts last."""
        coefs, intercepts = [s[:-1] for s in solutions], np.array([s[-1] for s in solutions])
        return cls(order, 0.0, np.empty(0), coefs, intercepts, [])

    def for_scoring(self, targets: slice, dtype: str) -> Self:
        """The solutions for some of the targets, in the precision of H."""
        coefs = [np.ascontiguousarray(coef[..., targets], dtype) for coef in self.coefs]
        spectra = [Spectrum(*(a.astype(dtype, copy=False) for a in s)) for s in self.spectra]
        intercepts = self.intercepts[..., targets]
        return type(self)(self.order, self.weight, self.mean, coefs, intercepts, spectra)

    def only(self, size: int, alpha: np.ndarray) -> Self:
        """One size, and each target at its own alpha. Both are given by position."""
        targets, distinct = np.arange(len(alpha)), np.unique(alpha)
        coef = self.coefs[size][:, alpha, targets][:, None]
        intercept = self.intercepts[size, alpha, targets][None, None]
        columns = distinct if len(distinct) == 1 else alpha
        spectra = [Spectrum(s.vectors, s.gains[:, columns]) for s in self.spectra[size : size + 1]]
        return type(self)(self.order, self.weight, self.mean, [coef], intercept, spectra)

    def scores(self, H: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Every solution's scores, of shape (rows, n_sizes, n_alphas, n_targets).

        A path that leaves rows out takes these to be training rows, with their targets and
        weights. Without a row, its residual would have been e / (1 - leverage).
        """
        H = H if self.order is None else H[:, self.order]
        products = np.concatenate([H[:, : len(band)] @ band for band in self._bands], axis=1)
        scores = products.reshape(len(H), *self.intercepts.shape) + self.intercepts
        if self.spectra:
            centred = H[:, : len(self.mean)] - self.mean.astype(H.dtype)
            least = np.finfo(H.dtype).eps / _TOLERANCE * 100
            for i, (vectors, gains) in enumerate(self.spectra):
                distance = np.square(centred[:, : len(vectors)] @ vectors) @ gains
                free = 1 - weight[:, None] * (distance.astype(float) + 1 / self.weight)
                free = np.where(free > least, free, np.nan).reshape(len(H), scores.shape[2], -1)
                scores[:, i] = Y[:, None] - (Y[:, None] - scores[:, i]) / free
        return scores

    def squared_errors(self, sums: Sums, width: int) -> np.ndarray:
        """Σ w (y - score)² over the rows of `sums`, of shape (n_sizes, n_alphas, n_targets)."""
        if self.order is not None:
            sums, width = _reordered(sums, width, self.order), len(self.order)
        errors = np.empty_like(self.intercepts)
        for i, coef in enumerate(self.coefs):
            size = len(coef)
            if isinstance(sums, QRFactor):
                fitted = np.tensordot(sums.root[:, :size], coef, 1)
                centred = np.sum((fitted - sums.root[:, None, width:]) ** 2, axis=0)
            else:
                gram, cross = sums.scatter[:size, :size], sums.scatter[:size, None, width:]
                product = (gram @ coef.reshape(size, -1)).reshape(coef.shape)
                centred = sums.scatter.diagonal()[width:] + np.sum(coef * (product - 2 * cross), 0)
            bias = sums.mean[width:] - np.tensordot(sums.mean[:size], coef, 1) - self.intercepts[i]
            errors[i] = np.maximum(centred, 0) + sums.weight * bias**2
        return errors

    @cached_property
    def norms(self) -> np.ndarray:
        """As `risk.norms`, of shape (n_sizes, n_alphas)."""
        return np.array(list(map(risk.norms, self.coefs, self.intercepts)))

    @cached_property
    def _bands(self) -> list[np.ndarray]:
        """The solutions side by side. Sizes share a matrix, since thin products are slow."""
        flat = [coef.reshape(len(coef), -1) for coef in self.coefs]
        step = -(-_BAND_COLUMNS // flat[0].shape[1])
        if step == 1:
            return flat
        bands = [flat[first : first + step] for first in range(0, len(flat), step)]
        return [
            np.hstack([np.pad(c, ((0, max(map(len, band)) - len(c)), (0, 0))) for c in band])
            for band in bands
        ]

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (*self.coefs, *(s.vectors for s in self.spectra)))


def flops(sizes: Sequence[int], n_alphas: int, is_leave_one_out: bool) -> float:
    """What a path from moments costs, in float32 operations of a matrix product."""
    factors = _CHOLESKYS_PER_EIGH * sum(size**3 for size in sizes)
    return 2.0 * (factors if is_leave_one_out else min(factors, n_alphas * max(sizes) ** 3))


def _few(sizes: Sequence[int], alphas: np.ndarray) -> bool:
    return flops(sizes, len(alphas), False) < flops(sizes, len(alphas), True)


def _reordered(sums: Sums, width: int, order: np.ndarray) -> Sums:
    return sums.take(np.concatenate([order, np.arange(width, len(sums.mean))]), 0)


def _by_cholesky(
    moments: Moments, width: int, sizes: Sequence[int], alphas: np.ndarray
) -> list[np.ndarray] | None:
    """None if any solution is in doubt, since narrower ones may then still be sound."""
    top, cross = max(sizes), moments.scatter[:, width:]
    coefs = [np.empty((size, len(alphas), cross.shape[1])) for size in sizes]
    within = (np.arange(top)[:, None] < sizes)[..., None]
    for j in np.argsort(alphas):
        factor = ridge.factorise(moments.scatter[:top, :top].copy(), alphas[j])
        if factor is None:
            return None
        # Zeros at the foot of the right-hand side confine the way back to a leading block.
        half = scipy.linalg.solve_triangular(factor, cross[:top], lower=True, check_finite=False)
        sides = (half[:, None] * within).reshape(top, -1)
        solved = scipy.linalg.solve_triangular(factor, sides, "T", lower=True, check_finite=False)
        solved = solved.reshape(top, len(sizes), -1)
        if alphas[j] == alphas.min():  # the hardest
            widest = solved[:, np.argmax(sizes)]
            if not ridge.rounding_errors(moments, width, factor, widest).typical <= _TOLERANCE:
                return None
        for i, coef in enumerate(coefs):
            coef[:, j] = solved[: len(coef), i]
    return coefs


def _by_lasso(
    moments: Moments, width: int, size: int, alphas: np.ndarray, l1_ratio: float
) -> np.ndarray:
    """Each alpha starts from the solution for the next larger one."""
    coef = np.empty((size, len(alphas), len(moments.mean) - width))
    last = np.zeros_like(coef[:, 0])
    for j in np.argsort(-alphas):
        last, _, error = elastic_net(moments, width, alphas[j], l1_ratio, last)
        coef[:, j] = last if error <= 5 * _TOLERANCE else np.nan  # that error is the worst row's
    return coef


def _by_spectrum(
    sums: Sums, width: int, size: int, alphas: np.ndarray
) -> tuple[np.ndarray, Spectrum]:
    if isinstance(sums, QRFactor):
        U, s, Vt = _singular(sums, size, alphas.min())
        values, vectors, rotated = s**2, Vt.T, s[:, None] * (U.T @ sums.root[:, width:])
    else:
        values, vectors = ridge.eigen(sums, size)
        rotated = vectors.T @ sums.scatter[:size, width:]
    shifted = values[:, None] + alphas
    gains = np.divide(1, shifted, out=np.full_like(shifted, np.nan), where=shifted > 0)
    coef = np.tensordot(vectors, gains[..., None] * rotated[:, None], 1)
    if isinstance(sums, Moments):  # the estimate of `ridge.rounding_errors`, with no need of probes
        noise = sums.rounding[:size]
        moves = np.einsum("i,ij,ij->j", noise, vectors, vectors)[:, None] * gains**2
        relative_noise = [ridge.relative_noise(sums, width, coef[:, j]) for j in range(len(alphas))]
        linear = noise.mean() * moves.sum(axis=0) < ridge.LINEAR_RANGE**2
        coef[:, ~(linear & (np.abs(values) @ moves * relative_noise <= _TOLERANCE**2))] = np.nan
    return coef, Spectrum(vectors, gains)


def _singular(
    factor: QRFactor, size: int, alpha: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """HHᵀ or HᵀH gives the SVD several times sooner, if alpha hides its rounding."""
    H = factor.root[:, :size]
    flat = H if len(H) < size else H.T
    square = flat @ flat.T
    if not (noise := np.finfo(float).eps * np.linalg.norm(square)) < _SQUARING_TOLERANCE * alpha:
        return ridge.singular(factor, size)
    values, vectors = np.linalg.eigh(square)
    near, s = vectors[:, values > noise], np.sqrt(values[values > noise])
    far = (near / s).T @ flat
    return (near, s, far) if flat is H else (far.T, s, near.T)

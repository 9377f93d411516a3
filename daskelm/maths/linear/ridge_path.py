"""Ridge at many widths and alphas from one summary of the rows.

A narrower model's columns are the first of a wider one's. So one Cholesky factor serves every
width at its alpha, and one eigendecomposition serves every alpha at its width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
# the target's standard deviation. A score then moves by far less than from one fold to the next.
_TOLERANCE = 1e-3
_SQUARING_TOLERANCE = 1e-5  # the share of alpha by which HᵀH may be off, if it replaces an SVD
_CHOLESKYS_PER_EIGH = 16  # what an eigendecomposition costs, in Cholesky factorisations
_BAND_COLUMNS = 48  # the fewest columns that make a matrix product fast


@stored_as("Spectrum", "vectors gains", key_form="tuple")
class Spectrum(NamedTuple):
    """The eigendecomposition of HᵀH at one width, from which a row's leverage follows."""

    vectors: np.ndarray  # (size, rank), the eigenvectors of HᵀH
    gains: np.ndarray  # (rank, n_alphas), 1 / (eigenvalue + alpha)


@stored_as("Path", "order weight mean coefs intercepts spectra")
@dataclass(frozen=True)
class RidgePath:
    """Solutions on the first `size` columns of H, for several sizes and alphas.

    NaN marks a solution that rounding has made doubtful. `weight` is that of the training rows.
    """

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
        """Solve (HᵀH + alpha I) β = HᵀY from the sums, for each size and alpha.

        `width` is the number of columns of H in `sums`; the others are the targets. With an
        `l1_ratio` the solutions are those of `elastic_net`. With `is_leave_one_out` the path keeps
        each size's eigenvectors, up to size² numbers, so that `scores` can leave rows out.
        """
        if order is not None:
            sums = _reorder(sums, width, order)
            width = len(order)
        coefs = None
        spectra = []
        if l1_ratio:
            coefs = [
                _solve_by_lasso(
                    as_moments(sums), width, size=size, alphas=alphas, l1_ratio=l1_ratio
                )
                for size in sizes
            ]
        elif (
            isinstance(sums, Moments)
            and not is_leave_one_out
            and _is_cholesky_cheaper(sizes, alphas)
        ):
            coefs = _solve_by_cholesky(sums, width, sizes, alphas)
        if coefs is None:
            coefs = []
            for size in sizes:
                coef, spectrum = _solve_by_spectrum(sums, width, size, alphas)
                coefs.append(coef)
                if is_leave_one_out:
                    spectra.append(spectrum)
        mean, target_mean = np.split(sums.mean, [width])
        intercepts = np.array([target_mean - np.tensordot(mean[: len(c)], c, 1) for c in coefs])
        return cls(
            order=order,
            weight=sums.weight,
            mean=mean,
            coefs=coefs,
            intercepts=intercepts,
            spectra=spectra,
        )

    @classmethod
    def of_solutions(cls, order: np.ndarray | None, solutions: list[np.ndarray]) -> Self:
        """Return the path of solutions that were found in some other way.

        Each size has an array of shape (size + 1, n_alphas, n_targets), with the intercepts last.
        """
        coefs = [s[:-1] for s in solutions]
        intercepts = np.array([s[-1] for s in solutions])
        return cls(
            order=order,
            weight=0.0,
            mean=np.empty(0),
            coefs=coefs,
            intercepts=intercepts,
            spectra=[],
        )

    def for_scoring(self, targets: slice, dtype: str) -> Self:
        """Return the path for some of the targets, in `dtype`, which is the precision of H."""
        coefs = [np.ascontiguousarray(coef[..., targets], dtype) for coef in self.coefs]
        spectra = [Spectrum(*(a.astype(dtype, copy=False) for a in s)) for s in self.spectra]
        intercepts = self.intercepts[..., targets]
        return replace(self, coefs=coefs, intercepts=intercepts, spectra=spectra)

    def select(self, size: int, alpha: np.ndarray) -> Self:
        """Return the path of one size, with an alpha for each target. Both are given by index."""
        targets = np.arange(len(alpha))
        distinct = np.unique(alpha)
        coef = self.coefs[size][:, alpha, targets][:, None]
        intercept = self.intercepts[size, alpha, targets][None, None]
        columns = distinct if len(distinct) == 1 else alpha
        spectra = [Spectrum(s.vectors, s.gains[:, columns]) for s in self.spectra[size : size + 1]]
        return replace(self, coefs=[coef], intercepts=intercept, spectra=spectra)

    def scores(self, H: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return every solution's scores, of shape (rows, n_sizes, n_alphas, n_targets).

        A path that leaves rows out takes these to be training rows, with their targets and weights.
        Without a row, its residual would have been e / (1 - leverage).
        """
        H = H if self.order is None else H[:, self.order]
        products = np.concatenate([H[:, : len(band)] @ band for band in self._bands], axis=1)
        scores = products.reshape(len(H), *self.intercepts.shape) + self.intercepts
        if self.spectra:
            centred = H[:, : len(self.mean)] - self.mean.astype(H.dtype)
            # Below this, 1 - leverage has too few digits to divide by.
            min_divisor = np.finfo(H.dtype).eps / _TOLERANCE * 100
            for i, (vectors, gains) in enumerate(self.spectra):
                distance = np.square(centred[:, : len(vectors)] @ vectors) @ gains
                divisor = 1 - weight[:, None] * (distance.astype(float) + 1 / self.weight)
                divisor = np.where(divisor > min_divisor, divisor, np.nan)
                divisor = divisor.reshape(len(H), scores.shape[2], -1)
                scores[:, i] = Y[:, None] - (Y[:, None] - scores[:, i]) / divisor
        return scores

    def squared_errors(self, sums: Sums, width: int) -> np.ndarray:
        """Return Σ w (y - score)² over the rows of `sums`, by [size, alpha, target]."""
        if self.order is not None:
            sums = _reorder(sums, width, self.order)
            width = len(self.order)
        errors = np.empty_like(self.intercepts)
        for i, coef in enumerate(self.coefs):
            size = len(coef)
            if isinstance(sums, QRFactor):
                fitted = np.tensordot(sums.root[:, :size], coef, 1)
                centred = np.sum((fitted - sums.root[:, None, width:]) ** 2, axis=0)
            else:
                gram = sums.scatter[:size, :size]
                cross = sums.scatter[:size, None, width:]
                product = (gram @ coef.reshape(size, -1)).reshape(coef.shape)
                centred = sums.scatter.diagonal()[width:] + np.sum(coef * (product - 2 * cross), 0)
            bias = sums.mean[width:] - np.tensordot(sums.mean[:size], coef, 1) - self.intercepts[i]
            errors[i] = np.maximum(centred, 0) + sums.weight * bias**2
        return errors

    @cached_property
    def norms(self) -> np.ndarray:
        """Each solution's norm, as `risk.norms` gives it, of shape (n_sizes, n_alphas)."""
        return np.array(list(map(risk.norms, self.coefs, self.intercepts)))

    @cached_property
    def _bands(self) -> list[np.ndarray]:
        """The coefficients as matrices that several sizes share, since thin products are slow."""
        flat = [coef.reshape(len(coef), -1) for coef in self.coefs]
        sizes_per_band = -(-_BAND_COLUMNS // flat[0].shape[1])
        if sizes_per_band == 1:
            return flat
        bands = [
            flat[first : first + sizes_per_band] for first in range(0, len(flat), sizes_per_band)
        ]
        return [_pad_and_join(band) for band in bands]

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (*self.coefs, *(s.vectors for s in self.spectra)))


def count_flops(sizes: Sequence[int], n_alphas: int, is_leave_one_out: bool) -> float:
    """Return what a path from moments costs, in float32 operations of a matrix product."""
    by_spectrum = _CHOLESKYS_PER_EIGH * sum(size**3 for size in sizes)
    if is_leave_one_out:
        return 2.0 * by_spectrum
    by_cholesky = n_alphas * max(sizes) ** 3
    return 2.0 * min(by_spectrum, by_cholesky)


def _is_cholesky_cheaper(sizes: Sequence[int], alphas: np.ndarray) -> bool:
    """Return whether a factor for each alpha costs less than eigenvectors for each size."""
    cheapest = count_flops(sizes, len(alphas), is_leave_one_out=False)
    return cheapest < count_flops(sizes, len(alphas), is_leave_one_out=True)


def _reorder(sums: Sums, width: int, order: np.ndarray) -> Sums:
    """Return the sums of the columns of H in `order`, followed by all the targets."""
    return sums.take(np.concatenate([order, np.arange(width, len(sums.mean))]), 0)


def _pad_and_join(matrices: list[np.ndarray]) -> np.ndarray:
    """Put the matrices side by side, with rows of zeros under the shorter ones."""
    height = max(map(len, matrices))
    return np.hstack([np.pad(matrix, ((0, height - len(matrix)), (0, 0))) for matrix in matrices])


def _solve_by_cholesky(
    moments: Moments, width: int, sizes: Sequence[int], alphas: np.ndarray
) -> list[np.ndarray] | None:
    """Return each size's coefficients, from one Cholesky factor of the widest for each alpha.

    It holds a copy of HᵀH to factorise. Returns None if any solution is in doubt, since narrower
    ones may then still be sound.
    """
    max_size = max(sizes)
    cross = moments.scatter[:, width:]
    coefs = [np.empty((size, len(alphas), cross.shape[1])) for size in sizes]
    is_within_size = (np.arange(max_size)[:, None] < sizes)[..., None]
    for j in np.argsort(alphas):
        factor = ridge.factorise(moments.scatter[:max_size, :max_size].copy(), alphas[j])
        if factor is None:
            return None
        # Zeros at the foot of the right-hand side confine back substitution to a leading block.
        forward = scipy.linalg.solve_triangular(
            factor, cross[:max_size], lower=True, check_finite=False
        )
        rhs = (forward[:, None] * is_within_size).reshape(max_size, -1)
        solved = scipy.linalg.solve_triangular(factor, rhs, "T", lower=True, check_finite=False)
        solved = solved.reshape(max_size, len(sizes), -1)
        if alphas[j] == alphas.min():  # the worst conditioned
            widest = solved[:, np.argmax(sizes)]
            if not ridge.rounding_errors(moments, width, factor, widest).typical <= _TOLERANCE:
                return None
        for i, coef in enumerate(coefs):
            coef[:, j] = solved[: len(coef), i]
    return coefs


def _solve_by_lasso(
    moments: Moments, width: int, *, size: int, alphas: np.ndarray, l1_ratio: float
) -> np.ndarray:
    """Return one size's elastic net coefficients. Each alpha starts from the next larger one's."""
    coef = np.empty((size, len(alphas), len(moments.mean) - width))
    previous = np.zeros_like(coef[:, 0])
    for j in np.argsort(-alphas):
        previous, _, error = elastic_net(moments, width, alphas[j], l1_ratio, start=previous)
        # That error is the worst row's, which is at least 5 times the typical one.
        coef[:, j] = previous if error <= 5 * _TOLERANCE else np.nan
    return coef


def _solve_by_spectrum(
    sums: Sums, width: int, size: int, alphas: np.ndarray
) -> tuple[np.ndarray, Spectrum]:
    """Return one size's coefficients for every alpha, and the spectrum that gave them.

    With HᵀH = V diag(λ) Vᵀ, β = V diag(1 / (λ + alpha)) Vᵀ HᵀY.
    """
    if isinstance(sums, QRFactor):
        U, s, Vt = _fast_svd(sums, size, alphas.min())
        values = s**2
        vectors = Vt.T
        rotated = s[:, None] * (U.T @ sums.root[:, width:])
    else:
        values, vectors = ridge.eigendecompose(sums, size)
        rotated = vectors.T @ sums.scatter[:size, width:]
    shifted = values[:, None] + alphas
    gains = np.divide(1, shifted, out=np.full_like(shifted, np.nan), where=shifted > 0)
    coef = np.tensordot(vectors, gains[..., None] * rotated[:, None], 1)
    if isinstance(sums, Moments):  # the estimate of `ridge.rounding_errors`, with no need of probes
        noise = sums.rounding[:size]
        coef_variances = np.einsum("i,ij,ij->j", noise, vectors, vectors)[:, None] * gains**2
        relative_noise = [ridge.relative_noise(sums, width, coef[:, j]) for j in range(len(alphas))]
        is_linear = noise.mean() * coef_variances.sum(axis=0) < ridge.LINEAR_RANGE**2
        is_accurate = np.abs(values) @ coef_variances * relative_noise <= _TOLERANCE**2
        coef[:, ~(is_linear & is_accurate)] = np.nan
    return coef, Spectrum(vectors, gains)


def _fast_svd(
    factor: QRFactor, size: int, alpha: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, s and Vᵀ of the first `size` columns of H.

    The eigenvectors of HHᵀ or HᵀH give them several times sooner than an SVD, and are used if alpha
    hides the rounding of that product.
    """
    H = factor.root[:, :size]
    wide = H if len(H) < size else H.T
    square = wide @ wide.T
    noise = np.finfo(float).eps * np.linalg.norm(square)
    if not noise < _SQUARING_TOLERANCE * alpha:
        return ridge.truncated_svd(factor, size)
    values, vectors = np.linalg.eigh(square)
    left = vectors[:, values > noise]
    s = np.sqrt(values[values > noise])
    right = (left / s).T @ wide
    return (left, s, right) if wide is H else (right.T, s, left.T)

"""Ridge regression with an unpenalised intercept, from a summary of the rows.

Each solve minimises Σ w ‖y - hβ - b‖² + alpha ‖β‖², and says how far rounding may have moved it.
In each, `width` is the number of columns of H; the summary's other columns are the targets.

The columns of H and Y are centred, and the rows scaled by √w, so b = mean(y) - mean(h) β. β has
shape (width, n_targets).
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from daskelm.errors import InputError
from daskelm.maths.linear import lapack
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import QRFactor

Alpha = float | np.ndarray  # one for all the targets, or one for each

_EPS = np.finfo(float).eps
_PROBES = 8  # random draws of the rounding, from which its effect is estimated

# Past this relative change in the coefficients, a first-order estimate of the error says nothing.
LINEAR_RANGE = 0.05


class Solution(NamedTuple):
    """The output layer that a solver found, whose scores are H coef + intercept."""

    coef: np.ndarray  # (width, n_targets)
    intercept: np.ndarray  # (n_targets,)
    error: float  # about the most that rounding moved a prediction, in standard deviations of y

    @classmethod
    def average(cls, members: Sequence["Solution"]) -> "Solution":
        """Return the solution on all the members' units whose scores are the mean of theirs."""
        return cls(
            np.concatenate([member.coef for member in members]) / len(members),
            np.mean([member.intercept for member in members], axis=0),
            float(np.mean([member.error for member in members])),
        )

    def select(self, targets: slice) -> "Solution":
        """Return the solution for some of the targets."""
        return Solution(self.coef[:, targets], self.intercept[targets], self.error)


class RoundingErrors(NamedTuple):
    """How far rounding moved the predictions, in standard deviations of the target."""

    typical: float  # the root mean square over the rows
    worst: float  # on the row that it moved most


def for_each_alpha(solve: Callable[[Any, int, float], Any]) -> Callable[[Any, int, Alpha], Any]:
    """Make a solver for one alpha accept an alpha for each target.

    It is run once for each distinct alpha, and the result is None if any run gives None.
    """

    @wraps(solve)
    def solve_all(sums: Any, width: int, alpha: Alpha) -> Solution | None:
        first, *others = np.unique(alpha).tolist()
        joined = solve(sums, width, first)
        for value in others:
            if joined is None:
                return None
            part = solve(sums, width, value)
            if part is None:
                return None
            coef = np.where(alpha == value, part.coef, joined.coef)
            intercept = np.where(alpha == value, part.intercept, joined.intercept)
            joined = Solution(coef, intercept, max(part.error, joined.error))
        return joined

    return solve_all


@for_each_alpha
def solve_cholesky(moments: Moments, width: int, alpha: float) -> Solution | None:
    """Solve β = (HᵀH + alpha I)⁻¹ HᵀY by Cholesky factorisation, holding one copy of HᵀH.

    Returns None if that matrix is singular to within rounding.
    """
    factor = factorise(moments.scatter[:width, :width].copy(), alpha)
    if factor is None or not np.isfinite(moments.scatter[width:]).all():
        return None
    coef = solve_factorised(factor, moments.scatter[:width, width:])
    error = rounding_errors(moments, width, factor, coef).worst
    return _add_intercept(moments.mean, coef, error) if error < np.inf else None


@for_each_alpha
def solve_truncated(moments: Moments, width: int, alpha: float) -> Solution:
    """Solve ridge within the eigenvectors of HᵀH that stand clear of its rounding.

    With those as V, and their eigenvalues λ, β = V diag(1 / (λ + alpha)) Vᵀ HᵀY. It holds a copy of
    HᵀH and the eigenvectors. The error is unknown, and is given as inf.
    """
    values, vectors = eigendecompose(moments, width, driver="evr")  # slower, in less memory
    min_eigenvalue = max(4 * np.sqrt(width) * moments.rounding[:width].max(), 8 * _EPS * values[-1])
    gain = np.divide(1, values + alpha, out=np.zeros(width), where=values > min_eigenvalue)
    coef = vectors @ (gain[:, None] * (vectors.T @ moments.scatter[:width, width:]))
    return _add_intercept(moments.mean, coef, np.inf)


@for_each_alpha
def solve_dual(factor: QRFactor, width: int, alpha: float) -> Solution | None:
    """Solve β = Hᵀ (HHᵀ + alpha I)⁻¹ Y, which for n rows holds n × n numbers.

    Returns None if alpha is too small to hide the rounding of HHᵀ.
    """
    H, Y = factor.root[:, :width], factor.root[:, width:]
    kernel = H @ H.T
    error = _EPS * np.linalg.norm(kernel) / alpha if alpha else np.inf  # centred, it is singular
    if not error < LINEAR_RANGE:
        return None
    cholesky_factor = factorise(kernel, alpha)
    if cholesky_factor is None:
        return None
    return _add_intercept(factor.mean, H.T @ solve_factorised(cholesky_factor, Y), float(error))


@for_each_alpha
def solve_svd(factor: QRFactor, width: int, alpha: float) -> Solution:
    """Solve β = V diag(s / (s² + alpha)) Uᵀ Y, from the singular value decomposition of H.

    At alpha = 0 that is the Moore-Penrose solution. U and V are each at most as large as the
    factor. No method could do better from these features, so the error is given as 0.
    """
    U, s, Vt = truncated_svd(factor, width)
    gain = s / (s**2 + alpha)
    return _add_intercept(factor.mean, Vt.T @ (gain[:, None] * (U.T @ factor.root[:, width:])), 0.0)


def rounding_errors(
    moments: Moments, width: int, factor: np.ndarray, coef: np.ndarray
) -> RoundingErrors:
    """Estimate how far the rounding of HᵀH moved the predictions of a solution.

    `coef` is for the first columns of H, and `factor` is the Cholesky factor that gave it. An error
    E in HᵀH moves β by (HᵀH + alpha I)⁻¹ E β. The entries of E are modelled as independent, of the
    sizes that the moments record, and a few random draws are solved for.
    """
    size = len(coef)
    noise = moments.rounding[:size]
    coef_errors = solve_factorised(factor, draw_rounding_noise(noise))
    overlaps = coef_errors.T @ (moments.scatter[:size, :size] @ coef_errors)
    return estimate_errors(noise, coef_errors, overlaps, relative_noise(moments, width, coef))


def draw_rounding_noise(noise: np.ndarray) -> np.ndarray:
    """Return a few fixed Gaussian columns, whose entries have the variances in `noise`."""
    return np.random.default_rng(0).standard_normal((len(noise), _PROBES)) * np.sqrt(noise)[:, None]


def estimate_errors(
    noise: np.ndarray, coef_errors: np.ndarray, overlaps: np.ndarray, noise_ratio: float
) -> RoundingErrors:
    """Estimate the rounding errors of the predictions, from draws that have been solved for.

    `coef_errors` is (HᵀH + alpha I)⁻¹ `draw_rounding_noise(noise)`, `overlaps` is coef_errorsᵀ HᵀH
    coef_errors, and `noise_ratio` comes from `relative_noise`. The errors are inf where the
    coefficients may have moved by more than `LINEAR_RANGE`.
    """
    if not noise @ np.mean(coef_errors**2, axis=1) < LINEAR_RANGE**2:
        return RoundingErrors(np.inf, np.inf)
    effect = abs(overlaps.trace()) / _PROBES
    # The fewer directions the error lies in, the more the probes overlap, and the more of the
    # error falls on a few outlying rows. The factors are from trials on hard cases.
    overlap = np.sqrt(np.mean(overlaps[np.triu_indices(_PROBES, 1)] ** 2))
    typical = float(np.sqrt(effect * noise_ratio))
    worst = float(typical * (5 + 100 * overlap / effect)) if effect else 0.0
    return RoundingErrors(typical, worst)


def relative_noise(moments: Any, width: int, coef: np.ndarray) -> float:
    """Return the squared rounding in HᵀH β - HᵀY, relative to the target that it hurts most.

    `moments` may also be `MarginalSums`, since only `rounding` and `squares` are read.
    """
    noise = moments.rounding[: len(coef)] @ coef**2 + moments.rounding[width:]
    total_squares = moments.squares[width:]
    return np.divide(noise, total_squares, out=np.zeros_like(noise), where=total_squares > 0).max()


def factorise(matrix: np.ndarray, alpha: Alpha) -> np.ndarray | None:
    """Return the Cholesky factor of matrix + alpha I, or None if it has none.

    It overwrites `matrix`. The factor is the lower triangle of the result, which is `matrix.T`.
    """
    np.fill_diagonal(matrix, matrix.diagonal() + alpha)
    if not np.isfinite(matrix.diagonal()).all():
        return None
    return matrix.T if lapack.in_place("potrf", matrix) else None


def factorise_with_jitter(matrix: np.ndarray, alpha: Alpha) -> np.ndarray:
    """Factorise a copy of matrix + alpha I, adding the least to its diagonal that succeeds."""
    scale = np.abs(matrix.diagonal()).max() or 1
    for jitter in scale * 10.0 ** np.arange(-14, 4):
        factor = factorise(matrix.copy(), alpha + jitter)
        if factor is not None:
            return factor
    raise InputError("The sums of squares overflowed. Scale y or the weights down.")


def eigendecompose(
    moments: Moments, size: int, driver: str = "evd"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending eigenvalues and the eigenvectors of HᵀH, for H's first columns."""
    gram = moments.scatter[:size, :size].copy()
    return scipy.linalg.eigh(gram.T, overwrite_a=True, check_finite=False, driver=driver)


def truncated_svd(factor: QRFactor, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, s and Vᵀ of H's first columns, without values within the rounding of H itself."""
    U, s, Vt = scipy.linalg.svd(factor.root[:, :size], full_matrices=False, check_finite=False)
    uncentred_norm = np.hypot(s[0], np.sqrt(factor.weight) * np.linalg.norm(factor.mean[:size]))
    rank = np.count_nonzero(s > _EPS * max(size, 100) * uncentred_norm)
    return U[:, :rank], s[:rank], Vt[:rank]


def solve_factorised(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve L Lᵀ x = rhs, where L is the lower triangle of `factor`."""
    return scipy.linalg.cho_solve((factor, True), rhs, check_finite=False)


def _add_intercept(mean: np.ndarray, coef: np.ndarray, error: float) -> Solution:
    """Return the solution with these coefficients, given the means of the columns of [H | Y]."""
    return Solution(coef, mean[len(coef) :] - mean[: len(coef)] @ coef, error)

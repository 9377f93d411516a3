"""Ridge regression with an unpenalised intercept, from a summary of the rows.

Each solve minimises Σ w ‖y - hβ - b‖² + alpha ‖β‖², and says how far rounding may have moved it.
In each, `width` is the number of columns of H; the summary's other columns are the targets.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from daskelm.maths.factor import Factor
from daskelm.maths.moments import Moments

_EPS = np.finfo(float).eps
_PROBES = 8

# Past this relative change in the coefficients, a first-order estimate of the error says nothing.
_LINEAR_RANGE = 0.05


class Solution(NamedTuple):
    coef: np.ndarray  # (width, n_targets)
    intercept: np.ndarray  # (n_targets,)
    error: float  # about the most that rounding moved a prediction, over the target's spread


def cholesky(moments: Moments, width: int, alpha: float) -> Solution | None:
    """β = (HᵀH + alpha I)⁻¹ HᵀY, or None if that matrix is singular to within rounding.

    An error E in HᵀH moves β by (HᵀH + alpha I)⁻¹ E β. The entries of E are modelled as
    independent, of the sizes that the moments record, and a few random draws are solved for.
    Holds one copy of HᵀH.
    """
    gram = moments.scatter[:width, :width]
    factor = _factorise(gram.copy(), alpha)
    if factor is None or not np.isfinite(moments.scatter[width:]).all():
        return None
    coef = scipy.linalg.cho_solve(factor, moments.scatter[:width, width:], check_finite=False)

    noise, target_noise = np.split(moments.rounding, [width])
    draws = np.random.default_rng(0).standard_normal((width, _PROBES)) * np.sqrt(noise)[:, None]
    moves = scipy.linalg.cho_solve(factor, draws, check_finite=False)
    if not noise @ np.mean(moves**2, axis=1) < _LINEAR_RANGE**2:
        return None
    overlaps = moves.T @ (gram @ moves)
    effect = abs(overlaps.trace()) / _PROBES
    # The fewer directions the error lies in, the more the probes overlap, and the more of the
    # error falls on a few outlying rows. The factors are from trials on hard cases.
    overlap = np.sqrt(np.mean(overlaps[np.triu_indices(_PROBES, 1)] ** 2))
    worst_row = 5 + 100 * overlap / effect if effect else 0
    drive = noise @ coef**2 + target_noise
    spread = moments.scatter.diagonal()[width:]
    ratio = np.divide(drive, spread, out=np.zeros_like(drive), where=spread > 0)
    return _solution(moments.mean, coef, float(worst_row * np.sqrt(effect * ratio.max())))


def truncated(moments: Moments, width: int, alpha: float) -> Solution:
    """The ridge solution within the eigenvectors of HᵀH that stand clear of its rounding."""
    gram = moments.scatter[:width, :width].copy()
    values, vectors = scipy.linalg.eigh(gram.T, overwrite_a=True, check_finite=False)
    floor = max(4 * np.sqrt(width) * moments.rounding[:width].max(), 8 * _EPS * values[-1])
    gain = np.divide(1, values + alpha, out=np.zeros(width), where=values > floor)
    coef = vectors @ (gain[:, None] * (vectors.T @ moments.scatter[:width, width:]))
    return _solution(moments.mean, coef, np.inf)


def dual(factor: Factor, width: int, alpha: float) -> Solution | None:
    """β = Hᵀ (HHᵀ + alpha I)⁻¹ Y, or None if alpha is too small. Holds n × n numbers."""
    H, Y = factor.root[:, :width], factor.root[:, width:]
    kernel = H @ H.T
    error = _EPS * np.linalg.norm(kernel) / alpha if alpha else np.inf  # centred, it is singular
    if not error < _LINEAR_RANGE or (decomposed := _factorise(kernel, alpha)) is None:
        return None
    coef = H.T @ scipy.linalg.cho_solve(decomposed, Y, check_finite=False)
    return _solution(factor.mean, coef, float(error))


def svd(factor: Factor, width: int, alpha: float) -> Solution:
    """β = V s / (s² + alpha) Uᵀ Y, which at alpha = 0 is the Moore-Penrose solution.

    Singular values within the rounding of H itself count as zero. No method could do better from
    these features, so the error is given as 0.
    """
    H, Y = factor.root[:, :width], factor.root[:, width:]
    U, s, Vt = scipy.linalg.svd(H, full_matrices=False, check_finite=False)
    uncentred = np.hypot(s[0], np.sqrt(factor.weight) * np.linalg.norm(factor.mean[:width]))
    kept = s > _EPS * max(width, 100) * uncentred
    gain = np.divide(s, s**2 + alpha, out=np.zeros_like(s), where=kept)
    return _solution(factor.mean, Vt.T @ (gain[:, None] * (U.T @ Y)), 0.0)


def _factorise(matrix: np.ndarray, alpha: float) -> tuple[np.ndarray, bool] | None:
    """Cholesky of matrix + alpha I, in place: the transpose is in the order that LAPACK takes."""
    np.fill_diagonal(matrix, matrix.diagonal() + alpha)
    if not np.isfinite(matrix.diagonal()).all():
        return None
    try:
        return scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return None


def _solution(mean: np.ndarray, coef: np.ndarray, error: float) -> Solution:
    return Solution(coef, mean[len(coef) :] - mean[: len(coef)] @ coef, error)

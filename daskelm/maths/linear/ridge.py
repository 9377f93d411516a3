"""Ridge regression with an unpenalised intercept, from a summary of the rows.

Each solve minimises Σ w ‖y - hβ - b‖² + alpha ‖β‖², and says how far rounding may have moved it.
In each, `width` is the number of columns of H; the summary's other columns are the targets.
"""

from collections.abc import Callable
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
_PROBES = 8

# Past this relative change in the coefficients, a first-order estimate of the error says nothing.
LINEAR_RANGE = 0.05


class Solution(NamedTuple):
    coef: np.ndarray  # (width, n_targets)
    intercept: np.ndarray  # (n_targets,)
    error: float  # about the most that rounding moved a prediction, over the target's spread

    def select(self, targets: slice) -> "Solution":
        """Return the solution for some of the targets."""
        return Solution(self.coef[:, targets], self.intercept[targets], self.error)


class Errors(NamedTuple):
    """How far rounding moved the predictions, over the target's spread."""

    typical: float
    worst: float


def for_each_alpha(solve: Callable[[Any, int, float], Any]) -> Callable[[Any, int, Alpha], Any]:
    """Let a solve for one alpha take one for each target."""

    @wraps(solve)
    def solve_all(sums: Any, width: int, alpha: Alpha) -> Solution | None:
        first, *others = np.unique(alpha).tolist()
        joined = solve(sums, width, first)
        for value in others:
            if joined is None or (part := solve(sums, width, value)) is None:
                return None
            coef, intercept = (np.where(alpha == value, part[i], joined[i]) for i in (0, 1))
            joined = Solution(coef, intercept, max(part.error, joined.error))
        return joined

    return solve_all


@for_each_alpha
def cholesky(moments: Moments, width: int, alpha: float) -> Solution | None:
    """β = (HᵀH + alpha I)⁻¹ HᵀY, or None if that matrix is singular to within rounding.

    Holds one copy of HᵀH.
    """
    factor = factorise(moments.scatter[:width, :width].copy(), alpha)
    if factor is None or not np.isfinite(moments.scatter[width:]).all():
        return None
    coef = solve_factorised(factor, moments.scatter[:width, width:])
    error = rounding_errors(moments, width, factor, coef).worst
    return _solution(moments.mean, coef, error) if error < np.inf else None


@for_each_alpha
def truncated(moments: Moments, width: int, alpha: float) -> Solution:
    """The ridge solution within the eigenvectors of HᵀH that stand clear of its rounding."""
    values, vectors = eigen(moments, width, driver="evr")  # slower, in less memory
    floor = max(4 * np.sqrt(width) * moments.rounding[:width].max(), 8 * _EPS * values[-1])
    gain = np.divide(1, values + alpha, out=np.zeros(width), where=values > floor)
    coef = vectors @ (gain[:, None] * (vectors.T @ moments.scatter[:width, width:]))
    return _solution(moments.mean, coef, np.inf)


@for_each_alpha
def dual(factor: QRFactor, width: int, alpha: float) -> Solution | None:
    """β = Hᵀ (HHᵀ + alpha I)⁻¹ Y, or None if alpha is too small. Holds n × n numbers."""
    H, Y = factor.root[:, :width], factor.root[:, width:]
    kernel = H @ H.T
    error = _EPS * np.linalg.norm(kernel) / alpha if alpha else np.inf  # centred, it is singular
    if not error < LINEAR_RANGE or (decomposed := factorise(kernel, alpha)) is None:
        return None
    return _solution(factor.mean, H.T @ solve_factorised(decomposed, Y), float(error))


@for_each_alpha
def svd(factor: QRFactor, width: int, alpha: float) -> Solution:
    """β = V s / (s² + alpha) Uᵀ Y, which at alpha = 0 is the Moore-Penrose solution.

    No method could do better from these features, so the error is given as 0.
    """
    U, s, Vt = singular(factor, width)
    gain = s / (s**2 + alpha)
    return _solution(factor.mean, Vt.T @ (gain[:, None] * (U.T @ factor.root[:, width:])), 0.0)


def rounding_errors(moments: Moments, width: int, factor: np.ndarray, coef: np.ndarray) -> Errors:
    """For a solution on the first columns of H, and the Cholesky factor that gave it.

    An error E in HᵀH moves β by (HᵀH + alpha I)⁻¹ E β. The entries of E are modelled as
    independent, of the sizes that the moments record, and a few random draws are solved for.
    """
    size = len(coef)
    noise = moments.rounding[:size]
    moves = solve_factorised(factor, draw_rounding_noise(noise))
    overlaps = moves.T @ (moments.scatter[:size, :size] @ moves)
    return estimate_errors(noise, moves, overlaps, relative_noise(moments, width, coef))


def draw_rounding_noise(noise: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((len(noise), _PROBES)) * np.sqrt(noise)[:, None]


def estimate_errors(
    noise: np.ndarray, moves: np.ndarray, overlaps: np.ndarray, relative_noise: float
) -> Errors:
    """`moves` are the draws solved for, and `overlaps` is movesᵀ HᵀH moves."""
    if not noise @ np.mean(moves**2, axis=1) < LINEAR_RANGE**2:
        return Errors(np.inf, np.inf)
    effect = abs(overlaps.trace()) / _PROBES
    # The fewer directions the error lies in, the more the probes overlap, and the more of the
    # error falls on a few outlying rows. The factors are from trials on hard cases.
    overlap = np.sqrt(np.mean(overlaps[np.triu_indices(_PROBES, 1)] ** 2))
    typical = float(np.sqrt(effect * relative_noise))
    return Errors(typical, float(typical * (5 + 100 * overlap / effect)) if effect else 0.0)


def relative_noise(moments: Any, width: int, coef: np.ndarray) -> float:
    """The square of the rounding in HᵀH β - HᵀY, relative to the target that it hurts most."""
    noise = moments.rounding[: len(coef)] @ coef**2 + moments.rounding[width:]
    total_squares = moments.squares[width:]
    return np.divide(noise, total_squares, out=np.zeros_like(noise), where=total_squares > 0).max()


def factorise(matrix: np.ndarray, alpha: Alpha) -> np.ndarray | None:
    """Cholesky of matrix + alpha I, in place. The factor is the lower triangle of the result."""
    np.fill_diagonal(matrix, matrix.diagonal() + alpha)
    if not np.isfinite(matrix.diagonal()).all():
        return None
    return matrix.T if lapack.in_place("potrf", matrix) else None


def factorise_with_jitter(matrix: np.ndarray, alpha: Alpha) -> np.ndarray:
    """As `factorise`, of a copy, and with as little added to the diagonal as lets it succeed."""
    size = np.abs(matrix.diagonal()).max() or 1
    for extra in size * 10.0 ** np.arange(-14, 4):
        if (factor := factorise(matrix.copy(), alpha + extra)) is not None:
            return factor
    raise InputError("The sums of squares overflowed. Scale y or the weights down.")


def eigen(moments: Moments, size: int, driver: str = "evd") -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of HᵀH for the first columns of H."""
    gram = moments.scatter[:size, :size].copy()
    return scipy.linalg.eigh(gram.T, overwrite_a=True, check_finite=False, driver=driver)


def singular(factor: QRFactor, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and Vᵀ for the first columns of H, without values within the rounding of H itself."""
    U, s, Vt = scipy.linalg.svd(factor.root[:, :size], full_matrices=False, check_finite=False)
    uncentred = np.hypot(s[0], np.sqrt(factor.weight) * np.linalg.norm(factor.mean[:size]))
    rank = np.count_nonzero(s > _EPS * max(size, 100) * uncentred)
    return U[:, :rank], s[:rank], Vt[:rank]


def solve_factorised(factor: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return scipy.linalg.cho_solve((factor, True), sides, check_finite=False)


def _solution(mean: np.ndarray, coef: np.ndarray, error: float) -> Solution:
    return Solution(coef, mean[len(coef) :] - mean[: len(coef)] @ coef, error)

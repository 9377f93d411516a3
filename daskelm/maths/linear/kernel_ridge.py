"""Exact kernel ridge, from the matrix of the kernel on all the rows."""

import numpy as np
import scipy.linalg

from daskelm.maths.linear.ridge import Solution, factorise, solve_factorised

_EPS = np.finfo(float).eps
_WORST_CONDITION = 1e10  # for a Cholesky factor


def kernel_ridge(K: np.ndarray, Y: np.ndarray, weight: np.ndarray, alpha: np.ndarray) -> Solution:
    """The a and b that minimise Σ w ‖y - K a - b‖² + alpha aᵀ K a, with an alpha for each target.

    At alpha = 0 there is no intercept, and a = K†Y. With K = L Lᵀ that gives the predictions
    L* L† Y of Parviainen et al., equations 6 to 10. It overwrites K, and holds two more like it.
    """
    root = np.sqrt(weight)[:, None]
    K *= root
    K *= root.T
    coef, intercept = np.empty_like(Y), np.zeros(Y.shape[1])
    for strength in np.unique(alpha).tolist():
        own = alpha == strength
        mean = weight @ Y[:, own] / weight.sum() * bool(strength)
        found, unreachable = _solve(K, strength, root * np.c_[Y[:, own] - mean, np.ones(len(K))])
        offset = np.zeros_like(mean)
        if strength:  # the one that makes the weighted residuals sum to 0
            pulls = root[:, 0] @ (strength * found + unreachable)
            offset = pulls[:-1] / pulls[-1]
        coef[:, own] = root * (found[:, :-1] - found[:, -1:] * offset)
        intercept[own] = mean + offset
    return Solution(coef, intercept, 0.0)


def _solve(K: np.ndarray, alpha: float, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(K + alpha I)⁻¹ sides within the range of K, and the part of the sides that is outside it."""
    if alpha * _WORST_CONDITION > K.trace() and (factor := factorise(K.copy(), alpha)) is not None:
        return solve_factorised(factor, sides), np.zeros_like(sides)
    values, vectors = scipy.linalg.eigh(K, check_finite=False, driver="evr")
    # Rounding has moved the others as far as it has moved the least below 0.
    kept = values > max(len(K) * _EPS * values[-1], -2 * values[0])
    rotated = vectors.T @ sides
    gain = np.divide(1, values + alpha, out=np.zeros(len(K)), where=kept)
    return vectors @ (gain[:, None] * rotated), vectors @ (~kept[:, None] * rotated)

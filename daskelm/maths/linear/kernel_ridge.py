"""Exact kernel ridge, from the matrix of the kernel on all the rows."""

import numpy as np
import scipy.linalg

from daskelm.maths.linear.ridge import Solution, factorise, solve_factorised

_EPS = np.finfo(float).eps
_MAX_CONDITION = 1e10  # the condition number up to which a Cholesky factor is used


def kernel_ridge(K: np.ndarray, Y: np.ndarray, weight: np.ndarray, alpha: np.ndarray) -> Solution:
    """Return the a and b that minimise Σ w ‖y - K a - b‖² + alpha aᵀ K a.

    K has shape (n, n), Y and a have shape (n, n_targets), and there is an alpha for each target. At
    alpha = 0 there is no intercept, and a = K†Y. With K = L Lᵀ that gives the predictions L* L† Y
    of Parviainen et al., equations 6 to 10. It overwrites K, and holds two more like it.
    """
    root_weight = np.sqrt(weight)[:, None]
    K *= root_weight
    K *= root_weight.T
    coef = np.empty_like(Y)
    intercept = np.zeros(Y.shape[1])
    for strength in np.unique(alpha).tolist():
        columns = alpha == strength
        mean = weight @ Y[:, columns] / weight.sum()
        if not strength:
            mean *= 0  # there is no intercept
        # The last right-hand side is the intercept's column of ones.
        solved, outside_range = _solve_in_range(
            K, strength, root_weight * np.c_[Y[:, columns] - mean, np.ones(len(K))]
        )
        offset = np.zeros_like(mean)
        if strength:  # the offset is the one that makes the weighted residuals sum to 0
            residual_sums = root_weight[:, 0] @ (strength * solved + outside_range)
            offset = residual_sums[:-1] / residual_sums[-1]
        coef[:, columns] = root_weight * (solved[:, :-1] - solved[:, -1:] * offset)
        intercept[columns] = mean + offset
    return Solution(coef, intercept, 0.0)


def _solve_in_range(K: np.ndarray, alpha: float, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (K + alpha I)⁻¹ rhs within the range of K, and the part of rhs outside that range."""
    if alpha * _MAX_CONDITION > K.trace():
        factor = factorise(K.copy(), alpha)
        if factor is not None:
            return solve_factorised(factor, rhs), np.zeros_like(rhs)
    values, vectors = scipy.linalg.eigh(K, check_finite=False, driver="evr")
    # Rounding may have moved any eigenvalue as far as it has moved the smallest below 0.
    is_in_range = values > max(len(K) * _EPS * values[-1], -2 * values[0])
    rotated = vectors.T @ rhs
    gain = np.divide(1, values + alpha, out=np.zeros(len(K)), where=is_in_range)
    return vectors @ (gain[:, None] * rotated), vectors @ (~is_in_range[:, None] * rotated)

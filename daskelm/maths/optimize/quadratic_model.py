"""A quadratic model of the objective, from the Hessian of a sample of the rows."""

import numpy as np
import scipy.linalg

from daskelm.maths.linear.lasso import lasso
from daskelm.maths.linear.ridge import factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.objective import Penalty

_PROBES = 6  # random directions for each Hessian, from which the rows' leverages are estimated


class QuadraticModel:
    """The model gradientᵀ step + ½ stepᵀ (Hessian + ridge) step, plus any L1 penalty.

    `hessians` has shape (blocks, units + 1, units + 1), with a block for each score or one that
    they share, and a Cholesky factor of each is held. The model ignores how the scores interact.
    """

    def __init__(self, hessians: np.ndarray, penalty: Penalty) -> None:
        self.hessians = hessians
        self.penalty = penalty
        self._ridge = 2 * penalty.ridge(len(hessians[0]))
        self._factors = [factorise_with_jitter(hessian, self._ridge) for hessian in hessians]

    def step(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the step from `coef` to the model's minimum, with the L1 penalty included.

        `gradient` is that of the loss and the squared penalties.
        """
        if self.penalty.l1:
            columns = zip(coef.T, gradient.T, strict=True)
            return np.column_stack([self._sparse_step(j, *pair) for j, pair in enumerate(columns)])
        rhs = np.hsplit(-gradient, len(self._factors))
        return np.hstack([solve_factorised(*pair) for pair in zip(self._factors, rhs, strict=True)])

    def probes(self) -> np.ndarray:
        """Return random directions whose covariance is the inverse of the model's Hessian."""
        draws = np.random.default_rng(0).standard_normal((len(self._ridge), _PROBES)) / _PROBES**0.5
        solve = scipy.linalg.solve_triangular
        return np.hstack(
            [solve(factor, draws, "T", lower=True, check_finite=False) for factor in self._factors]
        )

    def _sparse_step(self, column: int, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the step for one score under the L1 penalty, by solving a lasso.

        The intercept, which has no penalty, is first solved for in terms of the other coefficients.
        """
        hessian = self.hessians[column % len(self.hessians)]
        total_curvature = max(hessian[-1, -1], 1e-12 * np.abs(gradient[-1]), np.finfo(float).tiny)
        mean = hessian[-1, :-1] / total_curvature
        A = hessian[:-1, :-1] - total_curvature * np.outer(mean, mean)
        np.fill_diagonal(A, A.diagonal() + self._ridge[:-1])
        c = A @ coef[:-1] - gradient[:-1] + gradient[-1] * mean
        step = lasso(A, c, self.penalty.l1, coef[:-1]) - coef[:-1]
        return np.r_[step, -gradient[-1] / total_curvature - mean @ step]

"""A quadratic model of the objective, from the Hessian of a sample of the rows."""

import numpy as np
import scipy.linalg

from daskelm.maths.linear.lasso import lasso
from daskelm.maths.linear.ridge import factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.objective import Penalty

_PROBES = 6


class QuadraticModel:
    """One block for each score, or one that they share. It ignores how the scores interact."""

    def __init__(self, hessians: np.ndarray, penalty: Penalty) -> None:
        self.hessians, self.penalty = hessians, penalty
        self._ridge = 2 * penalty.ridge(len(hessians[0]))
        self._factors = [factorise_with_jitter(hessian, self._ridge) for hessian in hessians]

    def step(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """To the model's minimum, L1 penalty included. `gradient` is that of all the rest."""
        if self.penalty.l1:
            columns = zip(coef.T, gradient.T, strict=True)
            return np.column_stack([self._sparse_step(j, *pair) for j, pair in enumerate(columns)])
        sides = np.hsplit(-gradient, len(self._factors))
        return np.hstack(
            [solve_factorised(*pair) for pair in zip(self._factors, sides, strict=True)]
        )

    def probes(self) -> np.ndarray:
        """Random directions whose covariance is the model's inverse."""
        draws = np.random.default_rng(0).standard_normal((len(self._ridge), _PROBES)) / _PROBES**0.5
        solve = scipy.linalg.solve_triangular
        return np.hstack(
            [solve(f, draws, "T", lower=True, check_finite=False) for f in self._factors]
        )

    def _sparse_step(self, column: int, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The intercept, which has no penalty, is first solved for in terms of the others."""
        hessian = self.hessians[column % len(self.hessians)]
        total = max(hessian[-1, -1], 1e-12 * np.abs(gradient[-1]), np.finfo(float).tiny)
        mean = hessian[-1, :-1] / total
        A = hessian[:-1, :-1] - total * np.outer(mean, mean)
        np.fill_diagonal(A, A.diagonal() + self._ridge[:-1])
        c = A @ coef[:-1] - gradient[:-1] + gradient[-1] * mean
        step = lasso(A, c, self.penalty.l1, coef[:-1]) - coef[:-1]
        return np.r_[step, -gradient[-1] / total - mean @ step]

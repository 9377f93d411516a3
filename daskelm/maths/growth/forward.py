"""Forward selection for ridge, on a Cholesky factor that grows by a block of units at a time."""

import numpy as np

from daskelm.maths.jit import kernel


class GrowingRidge:
    """The ridge fit of centred targets on the units so far. Unit 0, the constant, has no penalty.

    With L Lᵀ = HᵀH + penalty · I, it keeps L⁻¹, so that every step is a matrix product, which
    needs no GIL.
    """

    def __init__(self, capacity: int, n_targets: int, weight: float, penalty: float) -> None:
        self._penalty = penalty
        self._inverse = np.zeros((capacity, capacity))  # L⁻¹
        self._inverse[0, 0] = weight**-0.5
        self._solved = np.zeros((capacity, n_targets))  # L⁻¹ HᵀY
        self._gram = np.zeros((capacity, capacity))  # the lower triangle of HᵀH
        self._gram[0, 0] = weight
        self._size = 1

    @property
    def coef(self) -> np.ndarray:
        """The solution, of shape (targets, units)."""
        return self._solved[: self._size].T @ self._inverse[: self._size, : self._size]

    def coef_at(self, penalty: float) -> np.ndarray:
        """Return the solution on the same units at another penalty."""
        lower = np.tril(self._gram[: self._size, : self._size])
        matrix = lower + np.tril(lower, -1).T
        del lower
        is_penalised = np.arange(self._size) > 0
        coef = self.coef
        cross = coef @ matrix + self._penalty * is_penalised * coef  # YᵀH
        np.fill_diagonal(matrix, matrix.diagonal() + penalty * is_penalised)
        return np.linalg.solve(matrix, cross.T).T

    def add_best(
        self, products: np.ndarray, cross: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add `count` of some candidates C, each in turn the one that lowers the objective most.

        `products` is [H | C]ᵀC, and `cross` is Cᵀr for the fit's residual r. Returns the positions
        of those that were added, and by how much each lowered the objective.
        """
        size, new_size = self._size, self._size + count
        inverse = self._inverse[:size, :size]
        projected = inverse @ products[:size]
        schur = products[size:] - projected.T @ projected + self._penalty * np.eye(len(cross))
        chosen, factor, solved = _select(schur, cross.copy(), count, self._penalty)

        corner = np.linalg.inv(np.tril(factor[:, chosen].T))
        self._inverse[size:new_size, :size] = -corner @ (projected[:, chosen].T @ inverse)
        self._inverse[size:new_size, size:new_size] = corner
        self._solved[size:new_size] = solved
        self._gram[size:new_size, :new_size] = products[np.r_[:size, size + chosen]][:, chosen].T
        self._size = new_size
        return chosen, np.square(solved).sum(axis=1)


@kernel
def _select(
    schur: np.ndarray, cross: np.ndarray, count: int, penalty: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run `count` steps of a Cholesky factorisation whose pivot is the candidate of most gain.

    Returns the pivots, the rows of the factor's transpose, and the rows of factor⁻¹ cross.
    """
    n_candidates, n_targets = cross.shape
    chosen = np.empty(count, np.int64)
    factor, solved = np.empty((count, n_candidates)), np.empty((count, n_targets))
    is_free = np.ones(n_candidates, np.bool_)
    for step in range(count):
        best, best_gain = 0, -1.0
        for j in range(n_candidates):
            gain = 0.0
            for target in range(n_targets):
                gain += cross[j, target] ** 2
            gain /= max(schur[j, j], penalty)  # it is less only by rounding
            if is_free[j] and gain > best_gain:
                best, best_gain = j, gain
        chosen[step], is_free[best] = best, False

        pivot = np.sqrt(max(schur[best, best], penalty))
        for j in range(n_candidates):
            factor[step, j] = schur[best, j] / pivot
        factor[step, best] = pivot
        for target in range(n_targets):
            solved[step, target] = cross[best, target] / pivot
        for i in range(n_candidates):
            for j in range(n_candidates):
                schur[i, j] -= factor[step, i] * factor[step, j]
            for target in range(n_targets):
                cross[i, target] -= factor[step, i] * solved[step, target]
    return chosen, factor, solved

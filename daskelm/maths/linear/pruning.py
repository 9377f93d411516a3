"""Ranks hidden units by how much each adds to those before it, from the moments alone."""

import numpy as np

from daskelm.maths.linear.moments import Moments

_STEPS_PER_UPDATE = 128  # steps between updates of the whole matrix


def rank_units(
    moments: Moments, width: int, alpha: float, first: np.ndarray, count: int
) -> np.ndarray:
    """Return an order of H's columns: those in `first`, the best up to `count`, then the rest.

    This is forward selection. Each step takes the column that lowers the ridge objective most when
    all the weights are fitted again, with every target counted relative to its standard deviation.
    It runs as a Cholesky factorisation with those columns as pivots, and holds two copies of HᵀH.
    """
    gram = moments.scatter[:width, :width].copy()
    np.fill_diagonal(gram, gram.diagonal() + alpha)
    std = np.sqrt(moments.scatter.diagonal()[width:])
    cross = moments.scatter[:width, width:] / np.where(std > 0, std, 1)
    pivots = gram.diagonal().copy()  # each column's squares that the chosen ones do not explain
    min_pivot = 100 * moments.rounding[:width]

    order: list[int] = []
    # Rows of the Cholesky factor that have not yet been subtracted from `gram`.
    pending = np.empty((_STEPS_PER_UPDATE, width))
    n_pending = 0
    for step in range(count):
        usable = pivots > min_pivot  # the others are taken, or add only rounding
        gain = np.einsum("ij,ij->i", cross, cross) / np.where(usable, pivots, 1)
        if step < len(first):
            j = int(first[step])
        else:
            j = int(np.argmax(np.where(usable, gain, -1)))
            if not usable[j]:
                break
        order.append(j)
        if usable[j]:
            root = np.sqrt(pivots[j])
            row = (gram[j] - pending[:n_pending, j] @ pending[:n_pending]) / root
            pending[n_pending] = row
            cross -= np.outer(row, cross[j] / root)
            pivots -= row**2
            n_pending += 1
        pivots[j] = -np.inf
        if n_pending == _STEPS_PER_UPDATE:
            gram -= pending.T @ pending
            n_pending = 0
    return np.concatenate([order, np.setdiff1d(np.arange(width), order)]).astype(np.intp)

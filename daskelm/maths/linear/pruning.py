"""Ranks hidden units by how much each adds to those before it, from the moments alone."""

import numpy as np

from daskelm.maths.linear.moments import Moments

_BLOCK = 128  # steps between updates of the whole matrix


def ranked(moments: Moments, width: int, alpha: float, first: np.ndarray, count: int) -> np.ndarray:
    """All the columns of H: those in `first`, then the best up to `count`, then the rest.

    This is forward selection. Each step takes the column that lowers the ridge objective most
    when all the weights are fitted again, with every target counted relative to its spread. It
    runs as a Cholesky factorisation with those columns as pivots, and holds two copies of HᵀH.
    """
    gram = moments.scatter[:width, :width].copy()
    np.fill_diagonal(gram, gram.diagonal() + alpha)
    std = np.sqrt(moments.scatter.diagonal()[width:])
    cross = moments.scatter[:width, width:] / np.where(std > 0, std, 1)
    novelty, floor = gram.diagonal().copy(), 100 * moments.rounding[:width]

    order: list[int] = []
    block, done = np.empty((_BLOCK, width)), 0
    for step in range(count):
        usable = novelty > floor  # the others are taken, or add only rounding
        gain = np.einsum("ij,ij->i", cross, cross) / np.where(usable, novelty, 1)
        j = int(first[step] if step < len(first) else np.argmax(np.where(usable, gain, -1)))
        if not usable[j] and step >= len(first):
            break
        order.append(j)
        if usable[j]:
            root = np.sqrt(novelty[j])
            block[done] = row = (gram[j] - block[:done, j] @ block[:done]) / root
            cross -= np.outer(row, cross[j] / root)
            novelty -= row**2
            done += 1
        novelty[j] = -np.inf
        if done == _BLOCK:
            gram -= block.T @ block
            done = 0
    return np.concatenate([order, np.setdiff1d(np.arange(width), order)]).astype(np.intp)

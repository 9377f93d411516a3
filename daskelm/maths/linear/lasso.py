"""The L1 penalty on a quadratic: minimise ½ βᵀAβ - cᵀβ + strength · |β|₁.

Hidden units are far too alike for coordinate descent, so this takes Newton steps from the inside,
whose number does not depend on the conditioning. They run on a growing set of likely units.
"""

import numpy as np

from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.ridge import (
    Alpha,
    Solution,
    factorise_with_jitter,
    rounding_errors,
    solve_factorised,
)

_FIRST_SET = 32
_SLACK = 1e-7  # by which a unit that is left out may exceed the strength
_GAP, _MOST_STEPS = 1e-13, 100


def elastic_net(
    moments: Moments, width: int, alpha: Alpha, l1_ratio: float, start: np.ndarray | None = None
) -> Solution:
    """The squared loss with both penalties, on the first `len(start)` columns of H, or on all."""
    cross = moments.scatter[:width, width:]
    coef, error = np.zeros_like(cross) if start is None else start.copy(), 0.0
    size = len(coef)
    for j, strength in enumerate(np.resize(alpha, coef.shape[1]).tolist()):
        A, l1 = moments.scatter[:size, :size].copy(), strength * l1_ratio / 2
        np.fill_diagonal(A, A.diagonal() + strength * (1 - l1_ratio))
        c = cross[:size, j]
        coef[:, j] = (
            lasso(A, c, l1, coef[:, j]) if l1 else solve_factorised(factorise_with_jitter(A, 0), c)
        )
        if len(used := np.flatnonzero(coef[:, j])):
            # Units that are copies of each other share their weight, at no risk to the predictions.
            factor = factorise_with_jitter(
                A[np.ix_(used, used)], 1e-3 * l1 / np.abs(coef[:, j]).max()
            )
            own = moments.take(np.r_[used, width + j], 0)
            error = max(error, rounding_errors(own, len(used), factor, coef[used, j, None]).worst)
    return Solution(coef, moments.mean[width:] - moments.mean[:size] @ coef, min(error, 1))


def lasso(A: np.ndarray, c: np.ndarray, strength: float, start: np.ndarray) -> np.ndarray:
    """A is positive semidefinite. `start` is a guess at which units are in use, and their signs."""
    working = np.flatnonzero(start)
    beta, exact = _with_signs(A, c, strength, start), True
    if beta is None:
        beta, exact = start, False
    while True:
        excess = np.abs(c - A @ beta) - strength * (1 + _SLACK)
        excess[working] = -np.inf
        if exact and not (excess > 0).any():
            return beta
        likeliest = np.argsort(-excess)[: max(len(working), _FIRST_SET)]
        working = np.r_[working, likeliest[excess[likeliest] > -strength / 10]]
        beta, exact = np.zeros(len(c)), True
        beta[working] = _from_inside(A[np.ix_(working, working)], c[working], strength)


def _with_signs(
    A: np.ndarray, c: np.ndarray, strength: float, guess: np.ndarray
) -> np.ndarray | None:
    """The best solution on the guess's units, if it has the guess's signs."""
    used, beta = np.flatnonzero(guess), np.zeros(len(c))
    if len(used):
        factor = factorise_with_jitter(A[np.ix_(used, used)], 0)
        beta[used] = solve_factorised(factor, c[used] - strength * np.sign(guess[used]))
    return beta if np.array_equal(np.sign(beta), np.sign(guess)) else None


def _from_inside(A: np.ndarray, c: np.ndarray, strength: float) -> np.ndarray:
    """Mehrotra's primal-dual method, with β as the difference of two positive parts.

    At the optimum Aβ - c + z = 0, and each part is 0 unless its room, strength ∓ z, is.
    """
    sides, diagonal = np.array([[1.0], [-1.0]]), A.diagonal()
    size = np.abs(c).max() / diagonal.max() if diagonal.any() else 0
    if not size:
        return np.zeros(len(c))
    parts, room = np.full((2, len(c)), size), np.full((2, len(c)), float(strength))
    for _ in range(_MOST_STEPS):
        beta, z, gap = parts[0] - parts[1], (room[1] - room[0]) / 2, np.mean(parts * room)
        residual = c - A @ beta - z
        if gap < _GAP * strength * max(np.abs(beta).max(), 1e-3 * size):
            break
        give = (parts / room).sum(axis=0)
        factor, wanted = factorise_with_jitter(A, 1 / give), -parts * room
        for predicting in (True, False):
            drift = (sides * wanted / room).sum(axis=0)
            move = solve_factorised(factor, residual + drift / give)
            room_step = -sides * (move - drift) / give
            parts_step = (wanted - parts * room_step) / room
            length = 1 / max(1, -np.min([parts_step / parts, room_step / room]) / 0.995)
            next_parts, next_room = parts + length * parts_step, room + length * room_step
            if predicting:
                wanted += np.mean(next_parts * next_room) ** 3 / gap**2 - parts_step * room_step
        parts, room = next_parts, next_room
    return np.where(np.abs(beta) * diagonal > room.min(axis=0), beta, 0)

"""The L1 penalty on a quadratic: minimise ½ βᵀAβ - cᵀβ + strength · |β|₁.

Hidden units are far too alike for coordinate descent, so this uses an interior-point method, whose
number of Newton steps does not depend on the conditioning. It runs on a growing working set of the
units that are likely to have a nonzero coefficient.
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

_MIN_SET_GROWTH = 32  # units that may join the working set in a round; a larger set may double
# The share by which the gradient of a unit outside the working set may exceed the strength.
_VIOLATION_TOLERANCE = 1e-7
_GAP_TOLERANCE = 1e-13  # the relative duality gap at which the interior-point method stops
_MAX_STEPS = 100  # of that method


def elastic_net(
    moments: Moments, width: int, alpha: Alpha, l1_ratio: float, start: np.ndarray | None = None
) -> Solution:
    """Minimise Σ w ‖y - hβ - b‖² + alpha (l1_ratio |β|₁ + (1 - l1_ratio) ‖β‖²) for each target.

    `start` is a guess at β, of shape (size, n_targets), and only the first `size` columns of H are
    then used. Targets are solved in turn, each with a copy of HᵀH and a factor of part of it.
    """
    cross = moments.scatter[:width, width:]
    coef = np.zeros_like(cross) if start is None else start.copy()
    size = len(coef)
    error = 0.0
    for j, strength in enumerate(np.resize(alpha, coef.shape[1]).tolist()):
        A = moments.scatter[:size, :size].copy()
        np.fill_diagonal(A, A.diagonal() + strength * (1 - l1_ratio))
        c = cross[:size, j]
        l1 = strength * l1_ratio / 2
        if l1:
            coef[:, j] = lasso(A, c, l1, coef[:, j])
        else:
            coef[:, j] = solve_factorised(factorise_with_jitter(A, 0), c)

        active = np.flatnonzero(coef[:, j])
        if len(active):
            # Units that are copies of each other share their weight, at no risk to the predictions.
            damping = 1e-3 * l1 / np.abs(coef[:, j]).max()
            factor = factorise_with_jitter(A[np.ix_(active, active)], damping)
            active_moments = moments.take(np.r_[active, width + j], 0)
            errors = rounding_errors(active_moments, len(active), factor, coef[active, j, None])
            error = max(error, errors.worst)
    intercept = moments.mean[width:] - moments.mean[:size] @ coef
    return Solution(coef, intercept, min(error, 1))


def lasso(A: np.ndarray, c: np.ndarray, strength: float, start: np.ndarray) -> np.ndarray:
    """Return the β that minimises ½ βᵀAβ - cᵀβ + strength · |β|₁.

    A is positive semidefinite, of shape (size, size), and `start` is a guess at which coefficients
    are nonzero, and at their signs. It holds two matrices the size of the working set's block of A.
    """
    working = np.flatnonzero(start)
    beta = _solve_with_signs(A, c, strength, start)
    is_solved = beta is not None  # whether beta is the optimum within the working set
    if beta is None:
        beta = start
    while True:
        violation = np.abs(c - A @ beta) - strength * (1 + _VIOLATION_TOLERANCE)
        violation[working] = -np.inf
        if is_solved and not (violation > 0).any():
            return beta
        likeliest = np.argsort(-violation)[: max(len(working), _MIN_SET_GROWTH)]
        working = np.r_[working, likeliest[violation[likeliest] > -strength / 10]]
        beta = np.zeros(len(c))
        beta[working] = _solve_by_interior_point(A[np.ix_(working, working)], c[working], strength)
        is_solved = True


def _solve_with_signs(
    A: np.ndarray, c: np.ndarray, strength: float, guess: np.ndarray
) -> np.ndarray | None:
    """Solve Aβ = c - strength · sign(guess) on the units where the guess is nonzero.

    That is the optimum on those units if it has the guess's signs. Otherwise None is returned.
    """
    active = np.flatnonzero(guess)
    beta = np.zeros(len(c))
    if len(active):
        factor = factorise_with_jitter(A[np.ix_(active, active)], 0)
        beta[active] = solve_factorised(factor, c[active] - strength * np.sign(guess[active]))
    return beta if np.array_equal(np.sign(beta), np.sign(guess)) else None


def _solve_by_interior_point(A: np.ndarray, c: np.ndarray, strength: float) -> np.ndarray:
    """Solve the lasso by Mehrotra's primal-dual predictor-corrector method.

    β is the difference of two positive parts, and z is the dual variable. At the optimum

        Aβ - c + z = 0

    and each part is 0 unless its slack, strength ∓ z, is. `parts` and `slack` have a row for each
    of the two parts. Each step factorises A plus a diagonal.
    """
    signs = np.array([[1.0], [-1.0]])
    diagonal = A.diagonal()
    scale = np.abs(c).max() / diagonal.max() if diagonal.any() else 0
    if not scale:
        return np.zeros(len(c))
    parts = np.full((2, len(c)), scale)
    slack = np.full((2, len(c)), float(strength))
    for _ in range(_MAX_STEPS):
        beta = parts[0] - parts[1]
        z = (slack[1] - slack[0]) / 2
        gap = np.mean(parts * slack)
        residual = c - A @ beta - z
        if gap < _GAP_TOLERANCE * strength * max(np.abs(beta).max(), 1e-3 * scale):
            break
        inverse_barrier = (parts / slack).sum(axis=0)
        factor = factorise_with_jitter(A, 1 / inverse_barrier)
        product_change = -parts * slack  # that a step aims for; the predictor aims at 0
        for is_predictor in (True, False):
            drift = (signs * product_change / slack).sum(axis=0)
            beta_step = solve_factorised(factor, residual + drift / inverse_barrier)
            slack_step = -signs * (beta_step - drift) / inverse_barrier
            parts_step = (product_change - parts * slack_step) / slack
            # The step stops just short of where a part or a slack would reach 0.
            step_length = 1 / max(1, -np.min([parts_step / parts, slack_step / slack]) / 0.995)
            next_parts = parts + step_length * parts_step
            next_slack = slack + step_length * slack_step
            if is_predictor:
                product_change += (
                    np.mean(next_parts * next_slack) ** 3 / gap**2 - parts_step * slack_step
                )
        parts, slack = next_parts, next_slack
    return np.where(np.abs(beta) * diagonal > slack.min(axis=0), beta, 0)

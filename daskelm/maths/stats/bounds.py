"""Bounds on the true risk of a loss in [0, 1], which fail with probability at most delta.

`nats` is ln(1 / (delta · p)) for a candidate of prior weight p. docs/trust.md has the conditions.
The bounds that rank candidates take arrays, and are not cut off at 1.
"""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

# Of the balls about which Rademacher's bound speaks, in units of 1 / √(h + 1).
RADII = 2.0 ** (np.arange(32) / 2)
UNIT_SLOPE = np.ones(1)  # of the ramp loss about which uniform stability speaks


def kl_inverse(mean: float, budget: float) -> float:
    """The largest r for which the divergence of a coin of bias `mean` from r is within budget."""

    def excess(r: float) -> float:
        divergence = scipy.special.rel_entr(mean, r) + scipy.special.rel_entr(1 - mean, 1 - r)
        return divergence - budget

    top = 1 - 1e-15
    if mean >= top or excess(top) <= 0:
        return 1.0
    return float(scipy.optimize.brentq(excess, mean, top, xtol=1e-15))


def clopper_pearson(errors: int, n: int, nats: float) -> float:
    """The largest rate at which so few errors are not too unlikely."""
    if errors >= n:
        return 1.0
    return float(scipy.special.betainccinv(errors + 1, n - errors, np.exp(-nats)))


def rademacher(risks: np.ndarray, trace: Any, n: float, rivals: int, nats: float) -> Any:
    """The best over the radii, which are the last axis of `risks`.

    `trace` is Σ ‖φ‖² / (h + 1), and `rivals` the number of classes if each has a score, else 1.
    """
    factor = 2 if rivals == 1 else 4 * np.sqrt(rivals)
    complexity = factor * RADII * np.sqrt(trace)[..., None] / n
    confidence = 3 * np.sqrt((np.log(2 * len(RADII)) + nats) / (2 * n))
    return np.min(risks + complexity, axis=-1) + confidence


def uniform_stability(risk: Any, beta: Any, n: float, nats: float) -> Any:
    """Theorem 12 of Bousquet and Elisseeff (2002)."""
    return risk + 2 * beta + (4 * n * beta + 1) * np.sqrt(nats / (2 * n))


def hypothesis_stability(left_out_risk: Any, beta: Any, n: float, nats: float) -> Any:
    """Their Theorem 11, at half of delta. The other half is for `beta`, an upper estimate."""
    return left_out_risk + np.sqrt(2 * np.exp(min(nats, 600)) * (1 / (2 * n) + 3 * beta))

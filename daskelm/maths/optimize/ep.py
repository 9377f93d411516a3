"""Gaussian process classification by expectation propagation, with the probit likelihood.

Each row's likelihood Φ(y f) is replaced by a Gaussian site, chosen so that the posterior's mean
and variance at that row are what they would be with the true one (Minka, 2001; Rasmussen and
Williams, 2006, section 3.6). All the sites move at once, so a round is two calls of LAPACK.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from daskelm.errors import InputError
from daskelm.maths.features.kernel_layer import invert_factor
from daskelm.maths.linear.ridge import factorise
from daskelm.storage.stored_names import stored_as

_LEAST_PRECISION = 1e-8  # a cavity's variance is found by dividing by it
_MOST_ROUNDS, _LEAST_SHARE = 200, 0.1


@stored_as("Sites", "precision pull")
@dataclass(frozen=True)
class Sites:
    precision: np.ndarray
    pull: np.ndarray  # the precision times the mean

    @classmethod
    def uninformative(cls, n_rows: int) -> Self:
        return cls(np.full(n_rows, _LEAST_PRECISION), np.zeros(n_rows))


@dataclass(frozen=True)
class Posterior:
    """For the kernel's values k at a new row, f has mean k·coef and variance k** - ‖k·shrink‖²."""

    coef: np.ndarray
    shrink: np.ndarray  # upper triangular
    log_determinant: float  # of the Cholesky factor of I + √τ K √τ, with τ the sites' precisions

    @classmethod
    def of(cls, K: np.ndarray, sites: Sites) -> Self:
        root = np.sqrt(sites.precision)
        shrink = K * root
        shrink *= root[:, None]
        if factorise(shrink, 1.0) is None:
            raise InputError("The kernel's values are too large. Lower amplitude.")
        log_determinant = float(np.log(shrink.diagonal()).sum())
        invert_factor(shrink)
        shrink *= root[:, None]
        return cls(shrink @ ((sites.pull / sites.precision) @ shrink), shrink, log_determinant)


@dataclass(frozen=True)
class EPResult:
    sites: Sites
    log_evidence: float  # the log of the marginal likelihood
    rounds: int
    converged: bool


def run_ep(K: np.ndarray, signs: np.ndarray, sites: Sites, tol: float) -> EPResult:
    """Start from `sites`. It ends once no site would move a row's probit by more than `tol`."""
    share, before = 1.0, None
    for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
        posterior = Posterior.of(K, sites)
        mean, variance = _cavities(posterior, sites)
        log_fit, wanted = _matched(mean, variance, signs)
        evidence = _log_evidence(posterior, sites, mean, variance) + log_fit.sum()
        del posterior
        step = np.array([wanted.precision - sites.precision, wanted.pull - sites.pull])
        effect = step * np.sqrt(1 + variance)
        if (change := np.abs(effect).max()) <= tol:
            break
        if before is not None:  # sites that move at once overshoot; Aitken's rule says how far
            turn = before - effect
            share = np.clip(share * np.vdot(before, turn) / np.vdot(turn, turn), _LEAST_SHARE, 1)
        sites = Sites(sites.precision + share * step[0], sites.pull + share * step[1])
        before = effect
    return EPResult(sites, float(evidence), rounds, bool(change <= tol))


def _cavities(posterior: Posterior, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each row's f, given all the other rows' sites."""
    diagonal = np.einsum("ij,ij->i", posterior.shrink, posterior.shrink)  # of (K + 1/τ)⁻¹
    mean = sites.pull / sites.precision - posterior.coef / diagonal
    return mean, np.maximum(1 / diagonal - 1 / sites.precision, 0)


def _matched(mean: np.ndarray, variance: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, Sites]:
    """The log of each label's chance under its cavity, and the site that acts as the label does."""
    std = np.sqrt(1 + variance)
    z = signs * mean / std
    log_fit = log_ndtr(z)
    ratio = np.exp(-(z**2) / 2 - log_fit) / np.sqrt(2 * np.pi)
    slope, bend = signs * ratio / std, ratio * (z + ratio) / std**2
    precision = np.maximum(bend / (1 - variance * bend), _LEAST_PRECISION)
    return log_fit, Sites(precision, precision * (mean + variance * slope) + slope)


def _log_evidence(
    posterior: Posterior, sites: Sites, mean: np.ndarray, variance: np.ndarray
) -> float:
    """All but the labels' own chances (equation 3.65 of Rasmussen and Williams)."""
    centres, growth = sites.pull / sites.precision, 1 + sites.precision * variance
    misses = sites.precision * (mean - centres) ** 2 / growth
    total = np.sum(np.log(growth) + misses - centres * posterior.coef)
    return float(total / 2 - posterior.log_determinant)

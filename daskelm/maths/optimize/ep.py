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

_MIN_PRECISION = 1e-8  # of a site, since a cavity's variance is found by dividing by it
_MAX_ROUNDS = 200
_MIN_STEP_SHARE = 0.1  # the smallest share of its update by which a site moves


@stored_as("Sites", "precision pull", renamed={"pull": "precision_mean"})
@dataclass(frozen=True)
class Sites:
    """The Gaussian that stands in for each row's likelihood, by its natural parameters."""

    precision: np.ndarray
    precision_mean: np.ndarray  # the precision times the mean

    @classmethod
    def uninformative(cls, n_rows: int) -> Self:
        """Return sites that say next to nothing, from which a first run starts."""
        return cls(np.full(n_rows, _MIN_PRECISION), np.zeros(n_rows))


@dataclass(frozen=True)
class Posterior:
    """The Gaussian posterior of the latent function f, given the sites.

    For the kernel's values k at a new row, f has mean k·coef and variance k** - ‖k·shrink‖², where
    k** is the kernel of that row with itself.
    """

    coef: np.ndarray
    shrink: np.ndarray  # upper triangular
    log_determinant: float  # of the Cholesky factor of I + √τ K √τ, with τ the sites' precisions

    @classmethod
    def of(cls, K: np.ndarray, sites: Sites) -> Self:
        """Return the posterior for the kernel matrix K, holding one more matrix like it.

        With τ the sites' precisions and μ their means, shrink shrinkᵀ = (K + diag(1 / τ))⁻¹, and
        coef is that matrix times μ.
        """
        root = np.sqrt(sites.precision)
        shrink = K * root
        shrink *= root[:, None]
        if factorise(shrink, 1.0) is None:
            raise InputError("The kernel's values are too large. Lower amplitude.")
        log_determinant = float(np.log(shrink.diagonal()).sum())
        invert_factor(shrink)
        shrink *= root[:, None]
        coef = shrink @ ((sites.precision_mean / sites.precision) @ shrink)
        return cls(coef, shrink, log_determinant)


@dataclass(frozen=True)
class EPResult:
    """The sites that expectation propagation ended with, and how it ended."""

    sites: Sites
    log_evidence: float  # the log of the marginal likelihood
    rounds: int
    converged: bool


def run_ep(K: np.ndarray, signs: np.ndarray, sites: Sites, tol: float) -> EPResult:
    """Run expectation propagation from `sites`, for a kernel matrix and labels of ±1.

    It ends once no site would move a row's probit by more than `tol`. K has shape (n, n), and one
    more matrix like it is held.
    """
    share = 1.0
    previous_effect = None
    for rounds in range(1, _MAX_ROUNDS + 1):  # noqa: B007
        posterior = Posterior.of(K, sites)
        mean, variance = _compute_cavities(posterior, sites)
        log_likelihood, matched = _match_moments(mean, variance, signs)
        evidence = _log_evidence(posterior, sites, mean, variance) + log_likelihood.sum()
        del posterior
        step = np.array(
            [matched.precision - sites.precision, matched.precision_mean - sites.precision_mean]
        )
        effect = step * np.sqrt(1 + variance)
        change = np.abs(effect).max()
        if change <= tol:
            break
        # Sites that move at once overshoot, and Aitken's rule says how far.
        if previous_effect is not None:
            difference = previous_effect - effect
            share = share * np.vdot(previous_effect, difference) / np.vdot(difference, difference)
            share = np.clip(share, _MIN_STEP_SHARE, 1)
        sites = Sites(sites.precision + share * step[0], sites.precision_mean + share * step[1])
        previous_effect = effect
    return EPResult(sites, float(evidence), rounds, bool(change <= tol))


def _compute_cavities(posterior: Posterior, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each row's f, given all the other rows' sites."""
    diagonal = np.einsum("ij,ij->i", posterior.shrink, posterior.shrink)  # of (K + 1/τ)⁻¹
    mean = sites.precision_mean / sites.precision - posterior.coef / diagonal
    return mean, np.maximum(1 / diagonal - 1 / sites.precision, 0)


def _match_moments(
    mean: np.ndarray, variance: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, Sites]:
    """Return each label's log likelihood under its cavity, and the site that acts as it does."""
    std = np.sqrt(1 + variance)
    z = signs * mean / std
    log_likelihood = log_ndtr(z)
    ratio = np.exp(-(z**2) / 2 - log_likelihood) / np.sqrt(2 * np.pi)
    slope = signs * ratio / std
    curvature = ratio * (z + ratio) / std**2
    precision = np.maximum(curvature / (1 - variance * curvature), _MIN_PRECISION)
    return log_likelihood, Sites(precision, precision * (mean + variance * slope) + slope)


def _log_evidence(
    posterior: Posterior, sites: Sites, mean: np.ndarray, variance: np.ndarray
) -> float:
    """Return the log marginal likelihood, less the labels' log likelihoods under their cavities.

    It is equation 3.65 of Rasmussen and Williams. `mean` and `variance` are the cavities'.
    """
    site_means = sites.precision_mean / sites.precision
    variance_ratio = 1 + sites.precision * variance
    squared_errors = sites.precision * (mean - site_means) ** 2 / variance_ratio
    total = np.sum(np.log(variance_ratio) + squared_errors - site_means * posterior.coef)
    return float(total / 2 - posterior.log_determinant)

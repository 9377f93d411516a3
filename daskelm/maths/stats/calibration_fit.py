"""Fits a `Calibration` to the scores of held-out rows, by penalised maximum likelihood."""

from dataclasses import dataclass

import numpy as np
import scipy  # which loads its submodules on first use

from daskelm.maths.stats.calibration import Calibration, Pieces

# The quantiles of the scores that become knots. None falls on the edge between two rows.
_QUANTILES = (0.0301, 0.2001, 0.5001, 0.8001, 0.9701)
_LOG_SLOPE_RANGE = (-7.0, 12.0)
_MAX_LOG_SCALE = 4.0  # in magnitude
_MAX_SHIFT = 50.0  # of a column's logits, in magnitude
_MINIMISER_OPTIONS = {"maxcor": 60, "ftol": 1e-6, "gtol": 1e-6, "maxiter": 300}  # of L-BFGS-B
_SIGNIFICANCE = 0.01  # of the test that the columns need scales and offsets of their own

# The factors of the squares that are added to the rows' negative log-likelihood.
_SMOOTHING = 2.0  # of each step in the log of the slope
_SCALE_PENALTY = 2.0  # of the log of each scale
_OFFSET_PENALTY = 0.1  # of each shift


@dataclass(frozen=True)
class HeldOut:
    """The scores of rows that their model had not seen, with their true labels."""

    scores: np.ndarray  # (rows, columns)
    truth: np.ndarray  # boolean, of the same shape
    weight: np.ndarray
    exclusive: bool  # whether the columns are mutually exclusive classes
    n_rows: float  # the number of rows that these stand for, by their weights
    rates: np.ndarray  # for each column, the share of its rows that was sampled


def fit_calibration(rows: HeldOut, base_offsets: np.ndarray | None = None) -> Calibration:
    """Return one function for all the columns or, if that fits clearly worse, one for each.

    A likelihood ratio test decides, so the likeliest class stays the one with the highest score
    unless the rows speak against that. `base_offsets` are known beforehand, and always apply.
    They already change the likeliest class, so with them any gain beyond chance is taken.
    """
    k = rows.scores.shape[1]
    likelihood = _Likelihood(rows, np.zeros(k) if base_offsets is None else base_offsets)
    shared = likelihood.maximise(np.ones(len(likelihood.knots) + 1), per_column=False)
    separate = likelihood.maximise(shared.x, per_column=True)

    statistic = 2 * (shared.fun - separate.fun) * rows.n_rows * rows.rates.max()
    degrees_of_freedom = 2 * (k - 1) if rows.exclusive else 2 * k - 1
    level = _SIGNIFICANCE if base_offsets is None else 0.5
    if scipy.special.chdtrc(degrees_of_freedom, max(statistic, 0)) < level:
        slopes, scales, offsets = likelihood.unpack(separate.x)
        return Calibration(
            likelihood.knots,
            slopes,
            rows.exclusive,
            scales=scales,
            offsets=offsets,
            out_of_fold=True,
        )
    return Calibration(
        likelihood.knots, np.exp(shared.x), rows.exclusive, offsets=base_offsets, out_of_fold=True
    )


class _Likelihood:
    """The mean log loss and its penalties, as a function of one vector of parameters.

    The vector holds the logs of the slopes and then, if the columns have their own, the logs of
    the scales and the shifts. A scale turns a column's logits about a pivot among its true rows,
    which keeps it nearly independent of the shift.
    """

    def __init__(self, rows: HeldOut, base_offsets: np.ndarray) -> None:
        self.knots = _choose_knots(rows)
        self._rows = rows
        self._base_offsets = base_offsets
        self._pieces = Pieces.of(self.knots, rows.scores)
        self._share = rows.weight[:, None] / rows.weight.sum()
        # One more row is shared among the outcomes, so that no probability is exactly 0 or 1.
        outcomes = rows.scores.shape[1] if rows.exclusive else 2
        smoothed_truth = (rows.truth * rows.n_rows + 1 / outcomes) / (rows.n_rows + 1)
        self._true_share = self._share * smoothed_truth
        self._prevalence = self._true_share.sum(axis=0)
        pivots = np.sum(self._true_share * rows.scores, axis=0) / self._prevalence
        self._pivots = Pieces.of(self.knots, pivots)
        self._one_row = 1 / (rows.n_rows * rows.rates)  # its share of the loss, for each column

    def maximise(self, log_slopes: np.ndarray, per_column: bool) -> "scipy.optimize.OptimizeResult":
        """Minimise the penalised log loss by L-BFGS-B, starting from these slopes.

        With `per_column`, each column also gets a scale and a shift. The parameters are rescaled to
        have like curvatures. The result has the parameters as `x`, and the loss as `fun`.
        """
        start = log_slopes
        units = np.ones(len(log_slopes))
        low, high = (np.full(len(start), end) for end in _LOG_SLOPE_RANGE)
        variances = self._prevalence * (1 - self._prevalence)
        if per_column:
            curvature = variances + self._one_row
            units = np.r_[units, np.tile(np.sqrt(curvature.sum() / curvature), 2)]
            start = np.pad(start, (0, 2 * len(curvature)))
            limit = np.repeat([_MAX_LOG_SCALE, _MAX_SHIFT], len(curvature))
            low, high = np.r_[low, -limit], np.r_[high, limit]
        size = variances.sum()  # of the loss, roughly, so that the tolerances suit a rare class

        def rescaled(x: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._objective(x * units)
            return loss / size, gradient * units / size

        bounds = scipy.optimize.Bounds(low / units, high / units)
        best = scipy.optimize.minimize(
            rescaled, start / units, jac=True, bounds=bounds, options=_MINIMISER_OPTIONS
        )
        return scipy.optimize.OptimizeResult(x=best.x * units, fun=best.fun * size)

    def unpack(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the slopes, the scales and the offsets."""
        log_slopes, log_scales, shifts = self._split(parameters)
        slopes, scales = np.exp(log_slopes), np.exp(log_scales)
        offsets = self._base_offsets + shifts + (1 - scales) * self._pivots.values(slopes)
        return slopes, scales, offsets

    def _split(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Return the log slopes, log scales and shifts, with zeros for any that are not given."""
        n_slopes = len(self.knots) + 1
        k = len(self._prevalence)
        padded = np.pad(parameters, (0, n_slopes + 2 * k - len(parameters)))
        return np.split(padded, [n_slopes, n_slopes + k])

    def _objective(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalised mean log loss, and its gradient in the parameters."""
        log_slopes, log_scales, shifts = self._split(parameters)
        slopes, scales, offsets = self.unpack(parameters)
        values = self._pieces.values(slopes)
        loss, by_logit = self._log_loss(values * scales + offsets)

        by_shift = by_logit.sum(axis=0)
        by_scale = np.einsum("ij,ij->j", by_logit, values) - by_shift * self._pivots.values(slopes)
        by_slope = self._pieces.gradient(by_logit * scales)
        by_slope += self._pivots.gradient(by_shift * (1 - scales))

        steps = np.diff(log_slopes)
        smoothing = _SMOOTHING / self._rows.n_rows
        loss += smoothing * float(steps @ steps)
        loss += self._one_row @ (_SCALE_PENALTY * log_scales**2 + _OFFSET_PENALTY * shifts**2)
        gradient = np.r_[
            by_slope * slopes - 2 * smoothing * np.diff(steps, prepend=0, append=0),
            by_scale * scales + 2 * _SCALE_PENALTY * self._one_row * log_scales,
            by_shift + 2 * _OFFSET_PENALTY * self._one_row * shifts,
        ]
        return loss, gradient[: len(parameters)]

    def _log_loss(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss, and its derivative in each logit."""
        if self._rows.exclusive:
            max_logit = logits.max(axis=1, keepdims=True)
            probabilities = np.exp(logits - max_logit)
            total = probabilities.sum(axis=1, keepdims=True)
            normalisers = max_logit + np.log(total)
            probabilities /= total
        else:
            normalisers = np.logaddexp(0, logits)
            probabilities = scipy.special.expit(logits)
        loss = np.sum(self._share * normalisers) - np.vdot(self._true_share, logits)
        return float(loss), self._share * probabilities - self._true_share


def _choose_knots(rows: HeldOut) -> np.ndarray:
    """Return 0, and quantiles of the scores of the true columns and of the false ones."""
    scores = rows.scores
    truth = rows.truth
    weights = np.broadcast_to(rows.weight[:, None], scores.shape)
    is_false = ~truth
    if rows.exclusive:  # only a row's strongest
        is_false &= scores == np.where(truth, -np.inf, scores).max(axis=1, keepdims=True)
    quantiles = [
        np.quantile(scores[mask], _QUANTILES, method="inverted_cdf", weights=weights[mask])
        for mask in (truth, is_false)
        if mask.any()
    ]
    return np.unique(np.round(np.concatenate([[0], *quantiles]), 6))

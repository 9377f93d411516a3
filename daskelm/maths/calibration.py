"""Turns a classifier's scores into probabilities, without changing which class it prefers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.optimize
import scipy.special

from daskelm.maths.layer import have_shapes
from daskelm.storage.stored_names import stored_as

_QUANTILES = (0.0301, 0.2001, 0.5001, 0.8001, 0.9701)  # none falls on the edge between two rows
_SMOOTHING = 2.0  # what a step of 1 in the log of the slope costs, in rows' log-likelihood
_LOG_SLOPES = (-7.0, 12.0)


@stored_as("Calibration", "knots slopes exclusive")
@dataclass(frozen=True)
class Calibration:
    """The softmax of g(score), or for a yes-or-no score its logistic function.

    g is increasing and piecewise linear, with g(0) = 0. Least squares scores are nearly linear in
    the probability, so the one slope of Platt's method fits them badly.
    """

    knots: np.ndarray  # sorted, and 0 is one of them
    slopes: np.ndarray  # before the first knot, and after each
    exclusive: bool  # whether the columns are rival classes

    @classmethod
    def identity(cls, exclusive: bool) -> Self:
        """For scores that are log odds already."""
        return cls(np.zeros(1), np.ones(2), exclusive)

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        truth: np.ndarray,
        weight: np.ndarray,
        exclusive: bool,
        n_rows: float,
    ) -> Self:
        """By maximum likelihood, on scores of rows that their model had not seen.

        `truth` is boolean, of the scores' shape. It is softened by one row in `n_rows`, so that
        classes that are told apart perfectly do not get probabilities of exactly 0 and 1.
        """
        weights = np.broadcast_to(weight[:, None], scores.shape)
        rivals = ~truth
        if exclusive:  # only a row's strongest
            rivals &= scores == np.where(truth, -np.inf, scores).max(axis=1, keepdims=True)
        marks = [
            np.quantile(scores[part], _QUANTILES, method="inverted_cdf", weights=weights[part])
            for part in (truth, rivals)
            if part.any()
        ]
        knots = np.unique(np.round(np.concatenate([[0], *marks]), 6))
        share = weight[:, None] / weight.sum()
        outcomes = scores.shape[1] if exclusive else 2
        wanted = (truth * n_rows + 1 / outcomes) / (n_rows + 1)
        pieces = _Pieces.of(knots, scores)

        def objective(log_slopes: np.ndarray) -> tuple[float, np.ndarray]:
            slopes, steps = np.exp(log_slopes), np.diff(log_slopes) * (_SMOOTHING / n_rows)
            logits = pieces.values(slopes)
            if exclusive:
                logs = scipy.special.log_softmax(logits, axis=1)
                loss, found = -np.sum(share * wanted * logs), np.exp(logs)
            else:
                loss = np.sum(share * (np.logaddexp(0, logits) - wanted * logits))
                found = scipy.special.expit(logits)
            gradient = pieces.gradient(share * (found - wanted)) * slopes
            gradient -= 2 * np.diff(steps, prepend=0, append=0)
            return loss + steps @ np.diff(log_slopes), gradient

        start = np.ones(len(knots) + 1)
        best = scipy.optimize.minimize(
            objective, start, jac=True, bounds=[_LOG_SLOPES] * len(start), tol=1e-7
        )
        return cls(knots, np.exp(best.x), exclusive)

    def is_consistent(self) -> bool:
        count = len(self.knots)
        return have_shapes((self.knots, (count,)), (self.slopes, (count + 1,)))

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return _Pieces.of(self.knots, scores).values(self.slopes)

    def probabilities(self, scores: np.ndarray, n_columns: int) -> np.ndarray:
        """Two classes that share one score get a column each."""
        logits = self.logits(scores)
        if self.exclusive:
            return scipy.special.softmax(logits, axis=1)
        both = np.c_[-logits, logits] if n_columns > logits.shape[1] else logits
        return scipy.special.expit(both)

    def odds_and_losses(
        self, scores: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values that order each column as its probabilities do, and each row's log loss."""
        logits = self.logits(scores)
        if self.exclusive:
            logs = scipy.special.log_softmax(logits, axis=1)
            return logs, -logs[truth]
        return logits, np.mean(np.logaddexp(0, logits) - truth * logits, axis=1)


@dataclass(frozen=True)
class _Pieces:
    """Scores placed among the knots. g is then linear in its slopes."""

    piece: np.ndarray
    beyond: np.ndarray  # each score's distance from the knot at which its piece is anchored
    spans: np.ndarray  # [i, j]: the signed length of piece j between 0 and the anchor of piece i

    @classmethod
    def of(cls, knots: np.ndarray, scores: np.ndarray) -> Self:
        low, high = np.r_[-np.inf, knots], np.r_[knots, np.inf]
        anchors, piece = np.clip(0, low, high), np.searchsorted(knots, scores)
        return cls(piece, scores - anchors[piece], np.clip(anchors[:, None], low, high) - anchors)

    def values(self, slopes: np.ndarray) -> np.ndarray:
        return (self.spans @ slopes)[self.piece] + slopes[self.piece] * self.beyond

    def gradient(self, pull: np.ndarray) -> np.ndarray:
        """Of Σ pull · values."""
        totals, moments = (
            np.bincount(self.piece.ravel(), terms.ravel(), len(self.spans))
            for terms in (pull, pull * self.beyond)
        )
        return totals @ self.spans + moments

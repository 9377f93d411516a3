"""Turns a classifier's scores into probabilities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.special

from daskelm.maths.features.layer import have_shapes
from daskelm.storage.stored_names import stored_as


@stored_as("Calibration", "knots slopes exclusive", added="scales offsets out_of_fold stale")
@dataclass(frozen=True)
class Calibration:
    """A map from scores to probabilities, by way of the logits scale · g(score) + offset.

    Those go through a softmax or, for yes-or-no scores, the logistic function.

    g is increasing and piecewise linear, with g(0) = 0. Least squares scores are nearly linear in
    the probability, so the one slope of Platt's method fits them badly. All the columns share g,
    and each may have its own scale and offset. Without those, the likeliest class is the one with
    the highest score, and no negative yes-or-no score gets more than a half.
    """

    knots: np.ndarray  # sorted, and 0 is one of them
    slopes: np.ndarray  # before the first knot, and after each
    exclusive: bool  # whether the columns are mutually exclusive classes
    scales: np.ndarray | None = None
    offsets: np.ndarray | None = None
    out_of_fold: bool | None = None  # whether known to fit held-out rows, without class weights
    stale: bool | None = None  # whether the model has been updated since

    @classmethod
    def identity(cls, exclusive: bool) -> Self:
        """Return the calibration for scores that are log odds already."""
        return cls(np.zeros(1), np.ones(2), exclusive)

    @property
    def steepest_slope(self) -> float:
        """The most that a logit can change for each unit of its score."""
        max_scale = 1 if self.scales is None else self.scales.max()
        return float(self.slopes.max() * max_scale)

    def is_consistent(self) -> bool:
        """Return whether the knots and the slopes, which may come from a file, fit together."""
        count = len(self.knots)
        return have_shapes((self.knots, (count,)), (self.slopes, (count + 1,)))

    def has_scores(self, n_scores: int) -> bool:
        """Return whether any scales and offsets are for this many columns of scores."""
        given = (values for values in (self.scales, self.offsets) if values is not None)
        return have_shapes(*((values, (n_scores,)) for values in given))

    def of_other_outcome(self) -> Self:
        """Return the calibration that gives minus the logit to minus a yes-or-no score."""
        offsets = None if self.offsets is None else -self.offsets
        return replace(self, knots=-self.knots[::-1], slopes=self.slopes[::-1], offsets=offsets)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Return scale · g(score) + offset for each score."""
        logits = Pieces.of(self.knots, scores).values(self.slopes)
        if self.scales is not None:
            logits *= self.scales
        if self.offsets is not None:
            logits += self.offsets
        return logits

    def probabilities(self, scores: np.ndarray, n_columns: int) -> np.ndarray:
        """Return the probabilities. Two classes that share one score get a column each."""
        logits = self.logits(scores)
        if self.exclusive:
            return scipy.special.softmax(logits, axis=1)
        if n_columns > logits.shape[1]:
            logits = np.c_[-logits, logits]
        return scipy.special.expit(logits)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        """Return the logits or, for classes that exclude each other, the log probabilities."""
        logits = self.logits(scores)
        return scipy.special.log_softmax(logits, axis=1) if self.exclusive else logits

    def odds_and_losses(
        self, scores: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return values that order each column as its probabilities do, and each row's log loss."""
        logits = self.log_odds(scores)
        if self.exclusive:
            return logits, -logits[truth]
        return logits, np.mean(np.logaddexp(0, logits) - truth * logits, axis=1)


@dataclass(frozen=True)
class Pieces:
    """Scores that have been placed among the knots, so that g of them is linear in g's slopes."""

    piece: np.ndarray  # the index of the linear piece that each score lies in
    beyond: np.ndarray  # each score's distance from the knot at which its piece is anchored
    spans: np.ndarray  # [i, j]: the signed length of piece j between 0 and the anchor of piece i

    @classmethod
    def of(cls, knots: np.ndarray, scores: np.ndarray) -> Self:
        """Place the scores among the knots."""
        low, high = np.r_[-np.inf, knots], np.r_[knots, np.inf]
        anchors = np.clip(0, low, high)  # the end of each piece that is nearer to 0
        piece = np.searchsorted(knots, scores)
        spans = np.clip(anchors[:, None], low, high) - anchors
        return cls(piece, scores - anchors[piece], spans)

    def values(self, slopes: np.ndarray) -> np.ndarray:
        """Return g of each score, for these slopes."""
        return (self.spans @ slopes)[self.piece] + slopes[self.piece] * self.beyond

    def gradient(self, factors: np.ndarray) -> np.ndarray:
        """Return the gradient of Σ factors · values in the slopes."""
        totals, moments = (
            np.bincount(self.piece.ravel(), terms.ravel(), len(self.spans))
            for terms in (factors, factors * self.beyond)
        )
        return totals @ self.spans + moments

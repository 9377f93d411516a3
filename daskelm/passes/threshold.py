"""Decides between two classes by the probability of one of them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.special

from daskelm.engine.plan import Cost
from daskelm.maths.stats.calibration import Calibration
from daskelm.passes.predict import Predictor
from daskelm.storage.stored_names import stored_as

_MAX_LOG_ODDS = 1000.0  # which stand for a threshold of 0 or 1


@stored_as("Threshold", "probability positive")
class Threshold(NamedTuple):
    """The rule that a row gets the positive class if that has at least this probability."""

    probability: float
    positive: int  # its position among the two classes

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the position of each row's class."""
        is_positive = probabilities[:, self.positive] >= self.probability
        return np.where(is_positive, self.positive, 1 - self.positive)


@stored_as("ThresholdPredictor", "features coef intercept targets calibration base log_odds")
@dataclass(frozen=True, kw_only=True)
class ThresholdPredictor(Predictor):
    """A predictor whose score is positive where another's probability is above a threshold.

    It has the same probabilities, so every metric and certificate can take it as it is.
    """

    base: Predictor
    log_odds: float  # of the threshold

    @classmethod
    def of(cls, base: Predictor, threshold: float) -> Self:
        log_odds = float(np.clip(scipy.special.logit(threshold), -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        calibration = Calibration(
            np.zeros(1), np.ones(2), exclusive=False, offsets=np.array([log_odds])
        )
        return cls(
            features=base.features,
            coef=base.coef,
            intercept=base.intercept,
            targets=base.targets,
            calibration=calibration,
            base=base,
            log_odds=log_odds,
        )

    def without_idle_units(self) -> Self:
        return self

    def unchecked_scores(self, X: np.ndarray) -> np.ndarray:
        assert self.base.calibration is not None
        return self.base.calibration.logits(self.base.unchecked_scores(X)) - self.log_odds

    def cost(self, n_entries: int | None) -> Cost:
        return self.base.cost(n_entries)

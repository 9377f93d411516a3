"""The losses in [0, 1] that the generalisation bounds are for."""

from dataclasses import dataclass

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.features.targets import (
    ClassTargets,
    CountTargets,
    RegressionTargets,
    Targets,
    is_multiclass,
    scored_columns,
)
from daskelm.maths.stats.bounds import RADII
from daskelm.storage.stored_names import stored_as


@stored_as("Risk", "targets clip slopes")
@dataclass(frozen=True)
class Risk:
    """A loss in [0, 1] for each row, which is the mean over the row's targets or labels.

    For regression it is min(|residual| / clip, 1). For classes it is a mistake or, with `slopes`,
    the ramp clip(1 - slope · margin, 0, 1) at each of them, which is never less. In a search it
    stands in for a `Scorer`.
    """

    targets: Targets
    clip: np.ndarray  # one for all the targets, or one for each
    slopes: np.ndarray | None = None

    name = "neg_bound"
    from_moments = False
    weighs_classes = True

    @classmethod
    def of(cls, targets: Targets, clip: np.ndarray, ramp_slopes: np.ndarray | None) -> "Risk":
        """Return the risk of these targets. Only classes have a ramp loss."""
        return cls(targets, clip, None if isinstance(targets, RegressionTargets) else ramp_slopes)

    @property
    def columns(self) -> slice:
        """The columns of Y that have a score."""
        return scored_columns(self.targets)

    @property
    def description(self) -> str:
        """The mean loss in words, for a certificate."""
        if isinstance(self.targets, ClassTargets):
            return "the error rate"
        if not isinstance(self.targets, RegressionTargets):
            return "the share of wrong labels"
        clips = " or ".join(f"{clip:.6g}" for clip in self.clip[:4])
        if len(self.clip) > 4:
            clips += " ..."
        over_targets = " over the targets" if self.targets.n_columns > 1 else ""
        return f"the mean{over_targets} of min(|error| / {clips}, 1)"

    @property
    def error_name(self) -> str:
        """The name of the mean loss, in the style of scikit-learn's scores."""
        if isinstance(self.targets, RegressionTargets):
            return "clipped_error"
        return "error_rate" if isinstance(self.targets, ClassTargets) else "hamming_loss"

    @property
    def n_competing(self) -> int:
        """The number of scores that compete for a row."""
        return self.targets.n_columns if is_multiclass(self.targets) else 1

    @property
    def normalises(self) -> bool:
        """Whether the scores are to be divided by ‖w‖ √(h + 1) first."""
        return self.slopes is not None and len(self.slopes) > 1

    def losses(self, scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Return the loss of each row and candidate, at each slope.

        `scores` has shape (rows, ..., columns), and the result (rows, ..., slopes or 1).
        """
        Y = np.expand_dims(Y[:, self.columns], tuple(range(1, scores.ndim - 1)))
        if isinstance(self.targets, RegressionTargets):
            errors = np.abs(Y - self.targets.inverse_link(scores))
            return np.minimum(errors / self.clip, 1).mean(axis=-1, keepdims=True)
        if self.slopes is not None:
            margins = self._margins(scores, Y)[..., None]
            return np.clip(1 - margins * self.slopes, 0, 1).mean(axis=-2)
        if self.n_competing > 1:
            wrong = (scores.argmax(axis=-1) != Y.argmax(axis=-1))[..., None]
        else:
            wrong = ((scores > 0) != (Y > 0)).mean(axis=-1, keepdims=True)
        return wrong + 0 * scores[..., :1]  # which passes NaN on

    def sums(
        self, scores: np.ndarray, Y: np.ndarray, weight: np.ndarray, centre: np.ndarray
    ) -> np.ndarray:
        """Return each candidate's weighted sum of losses, stacked with the rows' total weight."""
        total = np.tensordot(weight, self.losses(scores, Y), 1)
        return np.stack(np.broadcast_arrays(total, weight.sum()), axis=-2)

    def finish(self, sums: np.ndarray) -> np.ndarray:
        """Return minus the mean loss, from the total of `sums`."""
        return -sums[..., 0, :] / sums[..., 1, :]

    def finish_splits(self, by_split: list[np.ndarray]) -> list[np.ndarray | None]:
        return [self.finish(sums) for sums in by_split]

    def standard_error(self, score: np.ndarray, rows: int) -> np.ndarray:
        """Return the largest standard error that a mean of losses in [0, 1] can have."""
        return np.full_like(score, 0.5 / np.sqrt(rows))

    def standard_error_of_mean(self, error: np.ndarray, rows: int) -> np.ndarray:
        """Return the standard error of a mean loss, for binomial mistakes or Gaussian residuals."""
        variance = np.abs(error * (1 - error))  # no loss in [0, 1] with this mean varies more
        if isinstance(self.targets, RegressionTargets):
            variance = np.minimum(variance, (np.pi / 2 - 1) * error**2)
        return np.sqrt(variance / rows)

    def risks_by_radius(self, risks: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Return the risk for each of the radii of the Rademacher bound, along the last axis.

        It is inf where the coefficients lie outside that ball. A classifier's can be scaled into
        any.
        """
        if self.normalises:
            return risks
        return np.where(norms[..., None] / self.clip.min() <= RADII, risks, np.inf)

    def _margins(self, scores: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Return y · score or, where classes compete, the true class's lead over the best other."""
        if self.n_competing == 1:
            return Y * scores
        true_score = np.where(Y > 0, scores, -np.inf).max(axis=-1, keepdims=True)
        return true_score - np.where(Y > 0, -np.inf, scores).max(axis=-1, keepdims=True)


def require_identity_link(targets: Targets) -> None:
    """Refuse a Rademacher bound if the error can change faster than the score does."""
    if isinstance(targets, CountTargets):
        raise InputError(
            "The Rademacher bound needs predictions that are linear in the coefficients, and those "
            "of loss='poisson' are not. Use another method."
        )


def norms(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """Return ‖w‖ √(h + 1), with w the intercepts and the first and last axes of `coef`."""
    squares = np.sum(np.square(coef, dtype=float), axis=(0, -1)) + np.sum(intercept**2, axis=-1)
    return np.sqrt(np.maximum(squares, 1e-300) * (len(coef) + 1))

"""Calibrates the chosen classifier's probabilities on the rows that its search held out."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.reduce import Batches, Pass
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import ClassTargets, Targets, is_multiclass
from daskelm.maths.stats.calibration import Calibration
from daskelm.maths.stats.calibration_fit import HeldOut, fit_calibration
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.predict import Predictor
from daskelm.passes.sampling import RowSampler
from daskelm.selection.fold_batches import CellSorter
from daskelm.selection.validation import FoldModels
from daskelm.storage.stored_names import stored_as

_COMPARED_ROWS = 8192  # on which the final model is compared with the folds' models
_STRIP_ROWS = 256  # of a batch, whose H is held at a time
_EDGE_QUANTILE = 0.0501  # the share of the rarer outcome's rows that lie outside a `_Focus`
_OUTSIDE_WEIGHT = 0.02  # times the rarer outcome's share: the weight of a row outside it
_SLOPE_RANGE = (0.25, 10.0)  # beyond these, the folds' models say little about the final one


@stored_as("Rescaled", "scores Y weight sample_weight fold_scores")
@dataclass(frozen=True)
class RescaledRows(ScoredRows):
    """Held-out rows whose `scores` are on the scale of the final model."""

    fold_scores: np.ndarray  # as the folds' models gave them

    def with_classes_swapped(self) -> Self:
        return replace(super().with_classes_swapped(), fold_scores=-self.fold_scores)


def rescale_to_final_model(
    rows: Rows, out_of_fold: ScoredRows, models: FoldModels, final: Predictor
) -> ScoredRows:
    """Return the held-out scores, mapped to those that the final model would be expected to give.

    A fold's model has fewer rows for the same alpha, so its scores are shrunk more and are
    noisier. The map is the regression of the final model's scores on the folds', column by column.
    It takes a pass over a sample of the rows that both trained on, so no held-out label enters it.
    """
    folds = models.batcher.folds
    if folds.is_leave_one_out:  # one row fewer makes no difference
        return out_of_fold
    sampler = RowSampler.uniform(_COMPARED_ROWS, models.n_rows, seed=0)
    models = replace(models, batcher=replace(models.batcher, sampler=sampler))
    focus = _Focus.of(out_of_fold)
    cost = models.cost(rows)
    final_cost = final.cost(rows["X"].n_entries)
    cost = replace(
        cost,
        task_bytes=cost.task_bytes + final_cost.task_bytes,
        shared_bytes=cost.shared_bytes + final_cost.shared_bytes,
    )
    job = Pass("comparing with the folds", partial(_sum_regression, models, final, focus), cost)
    weight, *totals = run_pass(job, rows).sums
    if not weight.all():  # the sample missed the few rows that have a weight
        return out_of_fold
    x, y, xx, xy = (total / weight for total in totals)
    variance, covariance = xx - x * x, xy - x * y
    slope = np.divide(covariance, variance, out=np.ones_like(x), where=variance > 1e-12)
    slope = np.clip(slope, *_SLOPE_RANGE)
    scores = focus.edge + y + slope * (out_of_fold.scores - focus.edge - x)
    return RescaledRows(
        scores,
        out_of_fold.Y,
        out_of_fold.weight,
        out_of_fold.sample_weight,
        fold_scores=out_of_fold.scores,
    )


def calibrate_probabilities(
    out_of_fold: ScoredRows, sample: RowSampler | None, targets: Targets
) -> Calibration:
    """Return a calibration to the observed rates, which count sample weights but no class weights.

    `sample` is how the rows of `out_of_fold` were drawn from all those that were held out.
    """
    scores, weight = out_of_fold.scores, out_of_fold.sample_weight
    rates = np.ones(1)
    if sample and sample.reweights:
        rates = sample.rates if is_multiclass(targets) else sample.rates.max(keepdims=True)
    held_out = HeldOut(
        scores,
        out_of_fold.truth,
        weight,
        exclusive=is_multiclass(targets),
        n_rows=max(len(scores) / rates.max(), weight.sum()),  # a weight of 2 is a repeated row
        rates=np.resize(rates, scores.shape[1]),
    )
    return fit_calibration(held_out, _offsets_for_class_weights(targets))


def _offsets_for_class_weights(targets: Targets) -> np.ndarray | None:
    """Return the offsets that undo class weights, which multiply each class's odds."""
    if not isinstance(targets, ClassTargets) or targets.class_weight is None:
        return None
    weights = np.where(targets.class_weight > 0, targets.class_weight, 1)
    offsets = -np.log(weights)
    return offsets if is_multiclass(targets) else np.diff(offsets)


class _Focus(NamedTuple):
    """For each column, the range of scores in which its rarer outcome occurs.

    The regression is fitted mainly there. The bulk of the rows lies far from a rare class's, and a
    line through the bulk would miss them.
    """

    edge: np.ndarray
    side: np.ndarray  # 1 if the range lies above the edge, and -1 if below
    outside: np.ndarray  # the weight of a row outside the range

    @classmethod
    def of(cls, out_of_fold: ScoredRows) -> "_Focus":
        """Return the ranges that these held-out rows show."""
        weight = out_of_fold.sample_weight
        share = weight @ out_of_fold.truth / weight.sum()
        side = np.where(share <= 0.5001, 1, -1)
        rarer = (out_of_fold.truth == (side > 0)) * weight[:, None]
        rarer[:, ~rarer.any(axis=0)] = 1  # a column with one outcome has all its rows in range
        edge = np.quantile(
            side * out_of_fold.scores, _EDGE_QUANTILE, axis=0, method="inverted_cdf", weights=rarer
        )
        return cls(side * edge, side, _OUTSIDE_WEIGHT * np.minimum(share, 1 - share) + 1e-9)

    def weights(self, distances: np.ndarray) -> np.ndarray:
        """Return the weights of scores that are these signed distances from the edge."""
        return np.where(self.side * distances >= -1e-6, 1, self.outside)


class _RegressionSums(NamedTuple):
    """The sums for a weighted regression of y on x, in each column of scores."""

    sums: np.ndarray  # [Σ w, Σ w x, Σ w y, Σ w x², Σ w x y; column]

    def merge(self, other: "_RegressionSums") -> "_RegressionSums":
        return _RegressionSums(self.sums + other.sums)


def _sum_regression(
    models: FoldModels, final: Predictor, focus: _Focus, batches: Batches
) -> _RegressionSums:
    """Sum over each split's training rows, with x its model's scores and y the final model's."""
    sums = np.zeros((5, len(focus.edge)))
    is_trained = models.batcher.folds.train[list(models.paths)] > 0  # [split, cell]
    is_needed = np.any(is_trained, axis=0)
    for cell, encoded, sample_weight in CellSorter(models.batcher, batches, is_needed):
        for first in range(0, len(sample_weight), _STRIP_ROWS):
            strip = slice(first, first + _STRIP_ROWS)
            X, weight = encoded.X[strip], sample_weight[strip]
            H = models.layer.features(X, models.precision)
            y = final.unchecked_scores(X) - focus.edge
            for path in compress(models.paths.values(), is_trained[:, cell]):
                x = path.scores(H, encoded.Y[strip], weight)[:, 0, 0] - focus.edge
                if np.isfinite(x).all():
                    focus_weight = focus.weights(x)
                    sums += [weight @ (focus_weight * term) for term in (1, x, y, x * x, x * y)]
    return _RegressionSums(sums)

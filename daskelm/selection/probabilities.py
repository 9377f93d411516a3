"""Calibrates the chosen classifier's probabilities on the rows that its search held out."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from daskelm.engine.reduce import Pass, Tiles
from daskelm.engine.rows import Rows
from daskelm.engine.running import run
from daskelm.maths.calibration import Calibration
from daskelm.maths.calibration_fit import HeldOut, fit_calibration
from daskelm.maths.targets import Classes, Targets, has_rivals
from daskelm.selection.validation import FoldModels
from daskelm.solvers.apply import Predictor
from daskelm.solvers.score import Scored
from daskelm.solvers.thinning import Thinning

_COMPARED_ROWS, _STRIP_ROWS = 8192, 256
_SLOPES = (0.25, 10.0)  # beyond these, the folds' models say little about the final one


@dataclass(frozen=True)
class Rescaled(Scored):
    """Held-out rows whose `scores` are on the scale of the final model."""

    fold_scores: np.ndarray  # as the folds' models gave them


def on_final_scale(rows: Rows, unseen: Scored, models: FoldModels, final: Predictor) -> Scored:
    """Return the held-out scores, mapped to those that the final model would be expected to give.

    A fold's model has fewer rows for the same alpha, so its scores are shrunk more and are
    noisier. The map is the regression of the final model's scores on the folds', column by column.
    It takes a pass over a sample of the rows that both trained on, so no held-out label enters it.
    """
    folds = models.feed.folds
    if folds.leaves_out:  # one row fewer makes no difference
        return unseen
    thinning = Thinning.even(_COMPARED_ROWS, models.n_rows, seed=0)
    models = replace(models, feed=replace(models.feed, thinning=thinning))
    centre = np.average(unseen.scores, axis=0, weights=unseen.sample_weight)
    cost = models.cost(rows)
    cost = replace(
        cost,
        task_bytes=cost.task_bytes + final.cost.task_bytes,
        shared_bytes=cost.shared_bytes + final.cost.shared_bytes,
    )
    job = Pass("comparing with the folds", partial(_compare, models, final, centre), cost)
    weight, *totals = run(job, rows).sums
    if not weight.all():  # the sample missed the few rows that have a weight
        return unseen
    x, y, xx, xy = (total / weight for total in totals)
    variance, covariance = xx - x * x, xy - x * y
    slope = np.divide(covariance, variance, out=np.ones_like(x), where=variance > 1e-12)
    slope = np.clip(slope, *_SLOPES)
    scores = centre + y + slope * (unseen.scores - centre - x)
    return Rescaled(scores, unseen.Y, unseen.weight, unseen.sample_weight, unseen.scores)


def calibrate_probabilities(
    unseen: Scored, sample: Thinning | None, targets: Targets
) -> Calibration:
    """Return a calibration to the observed rates, which count sample weights but no class weights.

    `sample` is how the rows of `unseen` were drawn from all those that were held out.
    """
    scores, weight = unseen.scores, unseen.sample_weight
    rates = np.ones(1)
    if sample and sample.reweighs:
        rates = sample.rates if has_rivals(targets) else sample.rates.max(keepdims=True)
    held_out = HeldOut(
        scores,
        unseen.truth,
        weight,
        exclusive=has_rivals(targets),
        n_rows=max(len(scores) / rates.max(), weight.sum()),  # a weight of 2 is a repeated row
        rates=np.resize(rates, scores.shape[1]),
    )
    return fit_calibration(held_out, _offsets_for_class_weights(targets))


def _offsets_for_class_weights(targets: Targets) -> np.ndarray | None:
    """Return the offsets that undo class weights, which multiply each class's odds."""
    if not isinstance(targets, Classes) or targets.class_weight is None:
        return None
    weights = np.where(targets.class_weight > 0, targets.class_weight, 1)
    offsets = -np.log(weights)
    return offsets if has_rivals(targets) else np.diff(offsets)


class _RegressionSums(NamedTuple):
    sums: np.ndarray  # [Σ w, Σ w x, Σ w y, Σ w x², Σ w x y; column]

    def merge(self, other: "_RegressionSums") -> "_RegressionSums":
        return _RegressionSums(self.sums + other.sums)


def _compare(
    models: FoldModels, final: Predictor, centre: np.ndarray, tiles: Tiles
) -> _RegressionSums:
    """Sum over each split's training rows, with x its model's scores and y the final model's."""
    sums, trained = np.zeros((5, len(centre))), models.feed.folds.train[list(models.paths)] > 0
    for cell, batch, sample_weight in models.feed.batches(tiles, [], np.any(trained, axis=0)):
        for first in range(0, len(sample_weight), _STRIP_ROWS):
            strip = slice(first, first + _STRIP_ROWS)
            X, weight = batch.X[strip], sample_weight[strip]
            H, y = models.layer.features(X, models.precision), final.raw_scores(X) - centre
            for path in compress(models.paths.values(), trained[:, cell]):
                x = path.scores(H, batch.Y[strip], weight)[:, 0, 0] - centre
                if np.isfinite(x).all():
                    sums += [weight @ term for term in (np.ones_like(x), x, y, x * x, x * y)]
    return _RegressionSums(sums)

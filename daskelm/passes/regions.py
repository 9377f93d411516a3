"""Gives a batch its conformal intervals or sets, which are its *prediction regions*.

A row's nonconformity says how badly a target fits the model's scores. An interval or a set holds
every target whose nonconformity is within a limit, which is a quantile of that of held-out rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.engine.mapping import RowMap
from daskelm.engine.rows import Batch
from daskelm.maths.features.targets import CountTargets, RegressionTargets
from daskelm.maths.stats.conformal import Limit, ScaledLimits
from daskelm.maths.stats.error_scale import ErrorScale
from daskelm.passes.predict import Predictor


def scores_and_regions(
    predictor: Predictor, limit: Limit, batch: Batch
) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's scores, and the answers whose nonconformity is within the limit.

    Those are intervals of shape (rows, [targets,] 2), or whether each class is in each row's set.
    """
    targets = predictor.targets
    if not isinstance(targets, RegressionTargets):
        assert isinstance(limit, np.ndarray)
        scores = predictor.scores(batch)
        return scores, class_nonconformity(predictor, scores) <= widen_for_sets(predictor, limit)

    if isinstance(limit, ScaledLimits):
        extended = with_scale_columns(predictor, limit.scale)
        scores, scales = split_off_scales(extended.scores(batch), limit.scale)
        bands = limit.scale.bands(targets.inverse_link(scores))
        scales += score_error(extended)[targets.n_columns :]
        half_widths = np.take_along_axis(limit.limits, bands, axis=0) * scales
    else:
        scores, half_widths = predictor.scores(batch), limit
    return scores, _intervals(predictor, targets, scores, half_widths)


def regions_map(predictor: Predictor, limit: Limit) -> RowMap:
    """Return the map from rows of X to their intervals or sets."""
    apply = partial(_regions, predictor, limit)
    example = apply(Batch(0, 0, np.empty((0, predictor.features.layer.shape.n_inputs))))
    if isinstance(limit, ScaledLimits):
        predictor = with_scale_columns(predictor, limit.scale)
    return RowMap("predicting", apply, example.shape[1:], dtype=example.dtype, cost=predictor.cost)


def class_nonconformity(predictor: Predictor, scores: np.ndarray) -> np.ndarray:
    """Return the nonconformity that each row would have with each class.

    It is minus the class's score or, for a calibrated multiclass model, minus its probability.
    """
    if scores.shape[1] < predictor.targets.n_columns:  # two classes share one score
        return np.c_[scores, -scores]
    if predictor.calibration and predictor.calibration.exclusive:
        return -predictor.calibration.probabilities(scores, scores.shape[1])
    return -scores


def with_scale_columns(predictor: Predictor, scale: ErrorScale) -> Predictor:
    """Return the predictor with more scores, which give the scales from the same H."""
    coef = np.zeros(predictor.coef.shape)
    coef[scale.units] = scale.coef
    intercept = np.r_[predictor.intercept, scale.intercept]
    return replace(predictor, coef=np.hstack([predictor.coef, coef]), intercept=intercept)


def split_off_scales(scores: np.ndarray, scale: ErrorScale) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's own scores and their scales, from the scores of `with_scale_columns`."""
    own, scales = np.hsplit(scores, 2)
    return own, np.maximum(scales, scale.floor)


def _regions(predictor: Predictor, limit: Limit, batch: Batch) -> np.ndarray:
    return scores_and_regions(predictor, limit, batch)[1]


def _intervals(
    predictor: Predictor, targets: RegressionTargets, scores: np.ndarray, half_widths: np.ndarray
) -> np.ndarray:
    """Return the intervals about the predictions. Those of counts do not go below 0."""
    centres = targets.inverse_link(scores)
    error = targets.inverse_link(scores + score_error(predictor)) - centres
    half_widths = half_widths * (1 + relative_error(predictor)) + error
    intervals = np.stack([centres - half_widths, centres + half_widths], axis=-1)
    if isinstance(targets, CountTargets):
        intervals = np.maximum(intervals, 0)
    return intervals.reshape(len(scores), *targets.row_shape, 2)


def widen_for_sets(predictor: Predictor, limit: np.ndarray) -> np.ndarray:
    """Return a classifier's limit with the allowance for the rounding of its scores."""
    error = score_error(predictor).max()
    if predictor.calibration:
        error *= predictor.calibration.steepest_slope + 1
    return (
        limit + error + relative_error(predictor) * np.abs(np.nan_to_num(limit, posinf=0, neginf=0))
    )


def score_error(predictor: Predictor) -> np.ndarray:
    """Return how far rounding may move each score. Every region is widened by that.

    With discrete inputs many rows tie with the limit, and a score's last bits vary by batch.
    """
    norms = np.linalg.norm(predictor.coef, axis=0)
    return relative_error(predictor) * norms + 1e-14 * np.abs(predictor.intercept)


def relative_error(predictor: Predictor) -> float:
    """Return the share of a value by which a few roundings may move it."""
    return 8 * max(float(np.finfo(predictor.features.precision).eps), 1e-13)

"""The graph's outputs, and the nodes that make them from the scores."""

from typing import Any

import numpy as np

from daskelm.errors import InputError, format_values
from daskelm.export.graph import Port, Tensor, integers
from daskelm.maths.features.targets import (
    MAX_LOG_MEAN,
    ClassTargets,
    CountTargets,
    MultilabelTargets,
    RegressionTargets,
)
from daskelm.maths.stats.calibration import Calibration
from daskelm.maths.stats.conformal import Limit, ScaledLimits
from daskelm.passes import regions
from daskelm.passes.predict import Predictor
from daskelm.passes.threshold import Threshold

_FLOAT = np.dtype(float)


def add_regression_outputs(
    predictor: Predictor, scores: Tensor, limit: Limit | None, coverage: float | None
) -> None:
    """Add the prediction and any interval. With `ScaledLimits`, the scales follow the scores."""
    targets = predictor.targets
    assert isinstance(targets, RegressionTargets)
    graph, k = scores.graph, targets.n_columns
    own_scores = scores.take(np.arange(k), axis=1)
    centres = _inverse_link(targets, own_scores)
    port = Port("prediction", _FLOAT, targets.row_shape, "the predicted value")
    graph.add_output(port, _as_rows_of(targets, centres))
    if limit is None:
        return

    half_widths: Any = limit
    if isinstance(limit, ScaledLimits):
        extended = regions.with_scale_columns(predictor, limit.scale)
        scales = scores.take(np.arange(k, 2 * k), axis=1).apply("Max", limit.scale.floor)
        half_widths = limit.limits[0]
        for edges, limits in zip(limit.scale.edges, limit.limits[1:], strict=True):
            half_widths = (centres > edges).where(limits, half_widths)
        half_widths = (scales + regions.score_error(extended)[k:]) * half_widths
    rounding = _inverse_link(targets, own_scores + regions.score_error(predictor)) - centres
    half_widths = rounding + half_widths * (1 + regions.relative_error(predictor))
    ends = [(centres - half_widths).expand_dims(2), (centres + half_widths).expand_dims(2)]
    intervals = graph.concatenate(ends, axis=2)
    if isinstance(targets, CountTargets):
        intervals = intervals.apply("Relu")
    description = f"the lower and the upper end, at a coverage of {coverage:g}"
    port = Port("interval", _FLOAT, (*targets.row_shape, 2), description)
    graph.add_output(port, _as_rows_of(targets, intervals))


def add_class_outputs(
    predictor: Predictor,
    scores: Tensor,
    *,
    limit: Limit | None,
    coverage: float | None,
    threshold: Threshold | None,
) -> None:
    """Add the predicted class or labels, any probabilities, and any set."""
    graph, targets, calibration = scores.graph, predictor.targets, predictor.calibration
    k = targets.n_columns
    share_one_score = len(predictor.intercept) < k
    probabilities = _probabilities(calibration, scores, share_one_score) if calibration else None

    if isinstance(targets, MultilabelTargets):
        dtype = np.dtype(bool if targets.dtype == "bool" else np.int64)
        port = Port("prediction", dtype, (k,), "whether the row has each label")
        graph.add_output(port, (scores > 0).astype(dtype))
    else:
        assert isinstance(targets, ClassTargets)
        if probabilities and threshold:
            is_positive = probabilities.take(threshold.positive, axis=1) >= threshold.probability
            chosen = is_positive.where(
                integers(threshold.positive), integers(1 - threshold.positive)
            )
        elif share_one_score:
            chosen = (scores.take(0, axis=1) > 0).astype(np.int64)
        else:
            chosen = scores.apply("ArgMax", axis=1, keepdims=0)
        labels = plain_labels(targets.labels)
        port = Port("prediction", labels.dtype, (), "the predicted class")
        graph.add_output(port, graph.constant(labels).take(chosen, axis=0))

    order = "label" if isinstance(targets, MultilabelTargets) else "of the metadata's classes"
    if probabilities:
        graph.add_output(
            Port("probabilities", _FLOAT, (k,), f"one for each {order}"), probabilities
        )
    if isinstance(limit, np.ndarray):
        if share_one_score:
            nonconformity = graph.concatenate([scores, -scores], axis=1)
        elif probabilities and calibration and calibration.exclusive:
            nonconformity = -probabilities
        else:
            nonconformity = -scores
        description = f"whether each {order} is in the set, at a coverage of {coverage:g}"
        in_set = nonconformity <= regions.widen_for_sets(predictor, limit)
        graph.add_output(Port("in_set", np.dtype(bool), (k,), description), in_set)


def plain_labels(labels: np.ndarray) -> np.ndarray:
    """Return the classes as strings, booleans, 64-bit integers or floats, or refuse them."""
    values = labels.tolist()
    if all(isinstance(value, str) for value in values):
        return np.array(values, object)
    plain = np.array(values)
    if labels.dtype.kind in "mM" or plain.dtype.kind not in "biuf" or plain.tolist() != values:
        raise InputError(
            f"The classes, such as {format_values(labels[:2])}, are of a type that ONNX lacks. "
            "Train with labels that are text, numbers or booleans."
        )
    return plain


def _inverse_link(targets: RegressionTargets, scores: Tensor) -> Tensor:
    if isinstance(targets, CountTargets):
        return scores.apply("Min", MAX_LOG_MEAN).apply("Exp")
    return scores


def _as_rows_of(targets: RegressionTargets, values: Tensor) -> Tensor:
    """Return values without their axis of the targets, if y was a vector."""
    return values if targets.row_shape else values.apply("Squeeze", integers([1]))


def _probabilities(calibration: Calibration, scores: Tensor, share_one_score: bool) -> Tensor:
    """Return what `calibration.probabilities` does, from how far a score runs in each piece."""
    low, high = np.r_[-np.inf, calibration.knots], np.r_[calibration.knots, np.inf]
    logits: Any = -np.clip(0, low, high) @ calibration.slopes
    for start, stop, slope in zip(low, high, calibration.slopes, strict=True):
        logits = scores.clip(start, stop) * slope + logits
    if calibration.scales is not None:
        logits = logits * calibration.scales
    if calibration.offsets is not None:
        logits = logits + calibration.offsets
    if calibration.exclusive:
        return logits.apply("Softmax", axis=1)
    if share_one_score:
        logits = scores.graph.concatenate([-logits, logits], axis=1)
    return logits.apply("Sigmoid")

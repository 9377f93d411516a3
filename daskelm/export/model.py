"""Puts a model's whole graph together."""

import json
from typing import Any

import onnx

import daskelm
from daskelm.estimators.trained import TrainedModel
from daskelm.export.graph import Graph, Tensor
from daskelm.export.inputs import ArrayInput, inputs_for
from daskelm.export.outputs import add_class_outputs, add_regression_outputs, plain_labels
from daskelm.export.scores import check_exportable, compute_scores, refuse_missing
from daskelm.maths.features.targets import ClassTargets
from daskelm.maths.stats.conformal import ScaledLimits
from daskelm.passes.regions import with_scale_columns
from daskelm.passes.threshold import Threshold


def to_onnx(
    model: TrainedModel, *, coverage: float | None, threshold: Threshold | None
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return a model's graph, and its inputs, outputs and metadata as plain values."""
    check_exportable(model.layer)
    inputs = inputs_for(model.schema, model.layer.shape.n_inputs)
    limit = None if coverage is None else model.conformal_limit(coverage)
    predictor = scoring = model.predictor
    if isinstance(limit, ScaledLimits):
        scoring = with_scale_columns(predictor, limit.scale)
    policies = (predictor.features.missing, model.schema and model.schema.missing)
    refuses_missing = "error" in policies and not inputs.fills_cells

    def score_strip(coded: Tensor) -> Tensor:
        X = inputs.expand(coded)
        return compute_scores(scoring, refuse_missing(X) if refuses_missing else X)

    graph = Graph(inputs.names)
    scores = graph.by_strips(score_strip, inputs.read(graph), inputs.width, len(scoring.intercept))
    if model.classifies:
        add_class_outputs(predictor, scores, limit=limit, coverage=coverage, threshold=threshold)
    else:
        add_regression_outputs(predictor, scores, limit, coverage)

    facts: dict[str, Any] = {"coverage": coverage, "threshold": None}
    if isinstance(model.targets, ClassTargets):
        facts["classes"] = plain_labels(model.targets.labels).tolist()
        if threshold:
            facts["threshold"] = threshold.probability
            facts["positive"] = facts["classes"][threshold.positive]
    else:
        facts["targets"] = model.column_names
    if isinstance(inputs, ArrayInput) and inputs.schema:
        facts["columns"] = inputs.schema.inputs
    metadata = {name: json.dumps(value) for name, value in facts.items() if value is not None}
    ports = {
        "inputs": {port.name: port.describe() for port in graph.inputs},
        "outputs": {port.name: port.describe() for port in graph.outputs},
    }
    return graph.to_model(model.name, daskelm.__version__, metadata), ports | facts

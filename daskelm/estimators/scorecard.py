"""A model's metrics on some rows as plain values, for `evaluate` and for the report."""

from typing import Any

from daskelm.engine.rows import Rows
from daskelm.estimators.trained import TrainedModel
from daskelm.maths.stats.metrics import Confusion
from daskelm.passes.constant import constant_scores
from daskelm.passes.evaluate import Evaluation


def describe_scores(model: TrainedModel, evaluation: Evaluation, rows: Rows) -> dict[str, Any]:
    """Return the metrics of an evaluation of these rows, and those of a "constant" answer."""
    scores = evaluation.scores()
    quantile = model.options.quantile if model.options.loss_function.uses_quantile else None
    if quantile is not None:
        scores |= evaluation.sums.quantile_scores(quantile)
    constant = constant_scores(evaluation, rows, quantile)
    metrics = [name for name, value in scores.items() if isinstance(value, float)]
    scores["constant"] = {name: constant[name] for name in metrics}

    if isinstance(evaluation.sums, Confusion):
        scores["by_class"] = _scores_by_class(evaluation)
    elif model.target_names and not model.classifies:
        by_name = evaluation.sums.target_scores()
        scores["by_target"] = {
            target: {name: float(values[j]) for name, values in by_name.items()}
            for j, target in enumerate(model.target_names)
        }
    return scores


def _scores_by_class(evaluation: Evaluation) -> dict[str, dict[str, float | None]]:
    """Return each class's metrics against the rest, under its label as text."""
    labels = evaluation.sums.labels.tolist()
    rankings = evaluation.rankings
    if len(rankings) == 1 and len(labels) == 2:  # which share one score
        rankings = [rankings[0].opposite(), rankings[0]]
    by_name = evaluation.sums.scores_by_class()
    by_class: dict[str, dict[str, float | None]] = {
        str(label): {name: float(values[j]) for name, values in by_name.items()}
        for j, label in enumerate(labels)
    }
    for scores, ranking in zip(by_class.values(), rankings, strict=False):
        is_ranked = ranking.has_both_outcomes
        scores["average_precision"] = ranking.average_precision() if is_ranked else None
    return by_class

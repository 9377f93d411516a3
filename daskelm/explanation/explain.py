"""Explains a model on a sample of rows: what to score by, how many rows, and what to return."""

from typing import Any

import numpy as np

from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError, format_values
from daskelm.estimators.trained import TrainedModel
from daskelm.explanation.columns import user_columns
from daskelm.explanation.dependence import output_kind, partial_dependence
from daskelm.explanation.importance import ShuffleTest
from daskelm.maths.features.targets import ClassTargets, CountTargets
from daskelm.maths.stats.joint_scoring import RankScorer
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.maths.stats.scoring import FOR_CLASSES, FOR_NUMBERS, Scorer
from daskelm.passes.row_sample import read_sample

MAX_COLUMNS = 10_000
REPEATS = 5

# The default sample has as many rows as this much work can score, within these limits.
_BUDGET_FLOPS = 1e12
_MIN_ROWS = 500
_MAX_ROWS = 20_000
_MAX_VALUES = 2**23  # in its X

_N_LEADING = 6  # the columns that get a partial dependence
_DEPENDENCE_ROWS = 1000  # over which that is averaged
_MIN_SKILL = 0.02  # the share of a constant's errors that a model must avoid for accuracy to tell


def explain_model(
    model: TrainedModel,
    rows: Rows,
    *,
    scoring: str | None = None,
    size: int | None = None,
    repeats: int = REPEATS,
    seed: int = 0,
) -> dict[str, Any]:
    """Return what `pipeline.explain` does, from a sample of `size` of these rows."""
    sample = read_sample(model.predictor, rows, size or default_size(model, repeats), seed)
    scorer = _make_scorer(model, scoring or _default_scoring(model, sample))
    columns = user_columns(model.schema, model.layer.shape.n_inputs)
    test = ShuffleTest.of(model.predictor, scorer, sample, repeats, seed)
    unshuffled = test.score(sample.X)
    importances = test.importances([user.inputs for user in columns], unshuffled)

    ranked = sorted(zip(columns, importances, strict=True), key=lambda pair: -pair[1].mean)
    leading = [user for user, _ in ranked if user.column.kind != "vector"][:_N_LEADING]
    averaged = sample.select(slice(_DEPENDENCE_ROWS))
    return {
        "rows": len(sample),
        "repeats": repeats,
        "scoring": scorer.name,
        "score": float(unshuffled[0]),
        "importance": {user.column.name: found.mean for user, found in ranked},
        "standard_error": {user.column.name: found.standard_error for user, found in ranked},
        "output": output_kind(model),
        "partial_dependence": {
            user.column.name: partial_dependence(model, averaged, user) for user in leading
        },
    }


def check_explainable(model: TrainedModel, scoring: str | None) -> None:
    """Refuse, before any row is read, too many columns or a score that the model cannot have."""
    if model.n_columns > MAX_COLUMNS:
        raise InputError(
            f"The model has {model.n_columns:,} columns, and each would be shuffled in turn. The "
            f"limit is {MAX_COLUMNS:,}."
        )
    names = list(FOR_CLASSES if model.classifies else FOR_NUMBERS)
    if model.classifies and not model.calibration:
        names.remove("neg_log_loss")
    if not model.classifies and not isinstance(model.targets, CountTargets):
        names.remove("neg_mean_poisson_deviance")
    if scoring not in (None, *names):
        raise InputError(
            f"For this model, scoring must be one of {format_values(names, 10)}; got {scoring!r}."
        )


def flops_per_row(model: TrainedModel, repeats: int) -> float:
    """Return the work that each row of the sample takes."""
    return model.n_columns * repeats * model.predictor.cost(None).flops


def default_size(model: TrainedModel, repeats: int, budget_flops: float = _BUDGET_FLOPS) -> int:
    """Return the rows of a sample that takes about this much work."""
    size = min(
        budget_flops / flops_per_row(model, repeats), _MAX_VALUES / model.layer.shape.n_inputs
    )
    return int(np.clip(round(size, -2), _MIN_ROWS, _MAX_ROWS))


def _default_scoring(model: TrainedModel, sample: Batch) -> str:
    """Return the score of the model's loss, or ROC AUC if its accuracy is about a constant's."""
    task = "classification" if model.classifies else "regression"
    targets = model.targets
    if isinstance(targets, ClassTargets):
        Y, _ = targets.encode(sample.y, sample.weight)
        by_class = sample.weight @ (Y > 0)
        chosen = targets.choose(model.predictor.unchecked_scores(sample.X))
        errors = sample.weight @ (chosen != Y.argmax(axis=1))
        constant_errors = by_class.sum() - by_class.max()
        if np.count_nonzero(by_class) > 1 and errors > (1 - _MIN_SKILL) * constant_errors:
            return "roc_auc"
    return model.options.loss_function.default_scoring[task]


def _make_scorer(model: TrainedModel, name: str) -> Scorer:
    kind = RankScorer if name in RANK_SCORES else Scorer
    return kind(name, model.targets, weighs_classes=False, quantile=model.options.quantile)

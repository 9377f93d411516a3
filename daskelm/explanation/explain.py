"""Explains a model on a sample of rows: what to score by, how many rows, and what to return."""

import logging
from typing import Any

import numpy as np

from daskelm.engine.rows import Batch, Rows
from daskelm.engine.timing import seconds_for
from daskelm.errors import InputError, format_count, format_values
from daskelm.estimators.trained import TrainedModel
from daskelm.explanation.columns import user_columns
from daskelm.explanation.dependence import output_kind, output_scales, partial_dependence
from daskelm.explanation.importance import ShuffleTest
from daskelm.maths.features.targets import IMBALANCED_SHARE, ClassTargets, CountTargets, LabelCounts
from daskelm.maths.stats.kept_scorers import RankScorer
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.maths.stats.scoring import FOR_CLASSES, FOR_NUMBERS, Scorer
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.row_sample import read_sample

log = logging.getLogger("daskelm")

MAX_COLUMNS = 10_000
REPEATS = 5

# The default sample has as many rows as this much work can score, within these limits.
_BUDGET_FLOPS = 1e12
_MIN_ROWS = 500
_MAX_ROWS = 20_000
_MAX_VALUES = 2**23  # in its X

_N_LEADING = 6  # the columns that get a partial dependence
_DEPENDENCE_ROWS = 1000  # over which that is averaged
_FEW_ROWS = 30  # of the rarer classes, below which a standard error cannot be trusted
_LONG_SECONDS = 120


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
    if np.isnan(unshuffled[0]):
        raise InputError(f"The sample has rows of only one class, which have no {scorer.name}.")
    _announce(model, sample, repeats)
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
        "caution": _caution(model, sample),
        "output": output_kind(model),
        "output_scale": dict(zip(model.score_names, output_scales(model).tolist(), strict=True)),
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
    """Return the score that suits the model's loss, unless accuracy would say too little."""
    if model.selection and model.selection.scoring in (*RANK_SCORES, "neg_log_loss"):
        return model.selection.scoring
    if isinstance(model.targets, ClassTargets):
        by_class = LabelCounts.of(sample.y.ravel(), sample.weight).weight
        if len(by_class) > 1 and by_class.max() > IMBALANCED_SHARE * by_class.sum():
            return "roc_auc"
    task = "classification" if model.classifies else "regression"
    return model.options.loss_function.default_scoring[task]


def _announce(model: TrainedModel, sample: Batch, repeats: int) -> None:
    """Log it if the work will take long, or if the model was trained on these rows."""
    seconds = seconds_for(len(sample) * flops_per_row(model, repeats))
    if seconds > _LONG_SECONDS:
        log.info("This may take %.0f minutes. Lower rows= or repeats= to save time.", seconds / 60)
    if model.has_seen(RowSketch.of(sample.X)):
        log.info("The model was trained on some of these rows, which flatters what it overfitted.")


def _caution(model: TrainedModel, sample: Batch) -> str | None:
    """Return a sentence on why the importances are rough, if the rarer classes have few rows."""
    if not isinstance(model.targets, ClassTargets):
        return None
    n_rare = len(sample) - LabelCounts.of(sample.y.ravel(), sample.weight).rows.max()
    if n_rare >= _FEW_ROWS:
        return None
    return (
        f"The sample has only {format_count(n_rare, 'row')} outside its largest class, so the "
        "importances and their errors are rough."
    )


def _make_scorer(model: TrainedModel, name: str) -> Scorer:
    kind = RankScorer if name in RANK_SCORES else Scorer
    return kind(name, model.targets, weighs_classes=False, quantile=model.options.quantile)

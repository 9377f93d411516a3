"""The rows on which a report judges a model, and what it finds on them."""

from dataclasses import dataclass
from typing import Any, Self

from daskelm.engine.rows import Rows
from daskelm.errors import format_count
from daskelm.estimators.scorecard import describe_scores
from daskelm.estimators.trained import TrainedModel
from daskelm.maths.features.targets import IMBALANCED_SHARE
from daskelm.passes.evaluate import Evaluation, ScoredRows, evaluate_predictor
from daskelm.report.errors import evaluate_out_of_fold, sample_rows


@dataclass(frozen=True)
class Evidence:
    """A model's errors on some rows."""

    description: str  # of the rows; it follows "On"
    is_optimistic: bool  # whether the model may have been trained on them
    is_out_of_fold: bool
    evaluation: Evaluation
    scores: dict[str, Any]  # as `evaluate` gives them
    sample: ScoredRows

    @property
    def calls_for_ranking(self) -> bool:
        """Whether one answer is so common that ROC AUC says more than accuracy does."""
        return "roc_auc" in self.scores and self.scores["constant"]["accuracy"] > IMBALANCED_SHARE

    @classmethod
    def of_rows(cls, model: TrainedModel, rows: Rows) -> Self:
        """Score a model on these rows."""
        evaluation = evaluate_predictor(model.predictor, rows, ranks=True)
        sketch = evaluation.row_counts.sketch
        may_have_seen = not model.sketch or not sketch or model.has_seen(sketch)
        description = format_count(evaluation.row_counts.rows, "row")
        return cls(
            description if may_have_seen else f"{description} that it was not trained on",
            is_optimistic=may_have_seen,
            is_out_of_fold=False,
            evaluation=evaluation,
            scores=describe_scores(model, evaluation, rows),
            sample=sample_rows(model, rows),
        )

    @classmethod
    def out_of_fold(cls, model: TrainedModel) -> Self | None:
        """Return the errors on the rows that the model's search held out, if it has kept them."""
        if model.out_of_fold is None:
            return None
        is_calibrated_out_of_fold = model.calibration and model.calibration.out_of_fold
        had_no_folds = model.selection and model.selection.folds == "training rows"
        is_optimistic = bool(had_no_folds and not is_calibrated_out_of_fold)
        evaluation, rows = evaluate_out_of_fold(model)
        description = format_count(len(rows), "row")
        return cls(
            description if is_optimistic else f"{description} that were held out in validation",
            is_optimistic=is_optimistic,
            is_out_of_fold=True,
            evaluation=evaluation,
            scores=describe_scores(model, evaluation, rows),
            sample=model.out_of_fold,
        )

"""The pass that compares a model's predictions with y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, get_type_hints

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import (
    ClassTargets,
    CountTargets,
    LabelCounts,
    RegressionTargets,
    label_positions,
)
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.metrics import Confusion, MultilabelConfusion, Residuals
from daskelm.maths.stats.rank_histogram import HISTOGRAM_BYTES, RankHistogram
from daskelm.maths.stats.ranking import RANK_SCORES, Ranking, mean_rank_score
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.predict import Predictor
from daskelm.passes.statistics import indicators, require_rows
from daskelm.storage.stored_names import stored_as

# A function that makes a summary of its own from a batch's usable rows and their scores. Its
# return type must be annotated, since a checkpoint needs to know it.
Observer = Callable[[Batch, np.ndarray], Any]

_SUMMARY_TYPES = (  # that a checkpoint of an evaluation holds
    Residuals,
    ColumnStats,
    Confusion,
    MultilabelConfusion,
    LabelCounts,
    RankHistogram,
    RowCounts,
    RowSketch,
)


@stored_as("Comparison", "sums tally ranking log_loss observed", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class Evaluation:
    """The summary of some rows: the sums from which a model's metrics on them follow."""

    sums: Any  # Residuals, Confusion or MultilabelConfusion, by the kind of target
    row_counts: RowCounts
    ranking: RankHistogram | None = None  # if it was asked for
    log_loss: float | None = None  # times the weight of the ranked rows
    observed: Any = None  # the observer's summary

    def merge(self, other: Self) -> Self:
        return type(self)(
            sums=self.sums.merge(other.sums),
            row_counts=self.row_counts.merge(other.row_counts),
            ranking=self.ranking.merge(other.ranking) if self.ranking and other.ranking else None,
            log_loss=None if self.log_loss is None else self.log_loss + (other.log_loss or 0),
            observed=self.observed.merge(other.observed) if self.observed else None,
        )

    @property
    def rankings(self) -> list[Ranking]:
        """The ranking of each column of scores, if the rows were ranked."""
        return self.ranking.rankings() if self.ranking else []

    def scores(self) -> dict[str, Any]:
        """Return the metrics by name, with any of the ranking and the log loss that are known."""
        scores = self.sums.scores()
        for name in RANK_SCORES:
            if (score := mean_rank_score(name, self.rankings)) is not None:
                scores[name] = score
        if self.ranking and self.ranking.weight and self.log_loss is not None:
            scores["log_loss"] = self.log_loss / self.ranking.weight
        return scores


@stored_as("Scored", "scores Y weight sample_weight")
@dataclass(frozen=True)
class ScoredRows:
    """A model's scores for a sample of rows."""

    scores: np.ndarray  # (rows, columns)
    Y: np.ndarray  # as the targets encode y
    weight: np.ndarray  # as training weighs the rows, with any class weights
    sample_weight: np.ndarray  # as the user gave it

    @property
    def truth(self) -> np.ndarray:
        """A mask of the scores that should be high, for a classifier."""
        return self.Y[:, -self.scores.shape[1] :] > 0

    def with_classes_swapped(self) -> Self:
        """Return the rows of two classes as they are with the first of them as the second."""
        return replace(self, scores=-self.scores, Y=-self.Y)

    def merge(self, other: Self) -> Self:
        return type(self)(*(np.r_[a, getattr(other, name)] for name, a in vars(self).items()))


def evaluate_predictor(
    predictor: Predictor, rows: Rows, ranks: bool = False, observer: Observer | None = None
) -> Evaluation:
    """Compare a model's predictions with y, in one pass.

    With `ranks`, a classifier is also scored on how it orders the rows.
    """
    ranks &= not isinstance(predictor.targets, RegressionTargets)
    types: tuple[type, ...] = (Evaluation, *_SUMMARY_TYPES)
    if observer:
        types += (get_type_hints(observer)["return"],)
    job = Pass(
        "evaluating",
        summarise=partial(_evaluate_leaf, predictor, ranks, observer),
        cost=evaluation_cost(predictor, rows, ranks),
        memo=Memo("evaluating", types),
    )
    evaluation = run_pass(job, rows)
    require_rows(evaluation.row_counts)
    return evaluation


def evaluation_cost(predictor: Predictor, rows: Rows, ranks: bool) -> Cost:
    """Return the cost of the pass that `evaluate_predictor` runs."""
    targets = predictor.targets
    cost = predictor.cost(rows["X"].n_entries)
    row_bytes = cost.row_bytes
    summary_bytes = 0
    if isinstance(targets, ClassTargets):
        summary_bytes += 8 * targets.n_columns**2  # the confusion matrix
    if ranks:
        row_bytes += 80 * targets.n_columns
        summary_bytes += HISTOGRAM_BYTES
    return replace(
        cost,
        row_bytes=row_bytes,
        summary_bytes=summary_bytes,
        task_bytes=cost.task_bytes + 3 * summary_bytes,
    )


def sample_scores(predictor: Predictor, rows: Rows, max_rows: int) -> ScoredRows:
    """Return the scores of about `max_rows` random rows, of those whose labels the model knows."""
    summarise = partial(_sample_leaf, predictor, max_rows / len(rows))
    sample = run_pass(Pass("sampling", summarise, predictor.cost(rows["X"].n_entries)), rows)
    if not len(sample.scores):
        raise InputError("No row has both a weight and a label that the model knows.")
    return sample


def _sample_leaf(predictor: Predictor, share: float, batches: Batches) -> ScoredRows:
    def sample_batch(batch: Batch) -> ScoredRows:
        batch, _ = rows_with_targets(predictor, batch.with_row_numbers())
        is_drawn = uniform_from_hash(batch.row_numbers, 0) < share
        batch = rows_with_known_labels(predictor, batch.select(is_drawn))
        return _scored_rows(predictor, batch, predictor.unchecked_scores(batch.X))

    return merge_all(map(sample_batch, batches))


@stored_as("_summarise")
def _evaluate_leaf(
    predictor: Predictor, ranks: bool, observer: Observer | None, batches: Batches
) -> Evaluation:
    def evaluate_batch(batch: Batch) -> Evaluation:
        batch, row_counts = rows_with_targets(predictor, batch)
        scores = predictor.unchecked_scores(batch.X)
        evaluation = replace(
            evaluate_scores(predictor, batch, scores, ranks), row_counts=row_counts
        )
        if observer:
            evaluation = replace(evaluation, observed=observer(batch, scores))
        return evaluation

    return merge_all(map(evaluate_batch, batches))


def evaluate_scores(
    predictor: Predictor, batch: Batch, scores: np.ndarray, ranks: bool
) -> Evaluation:
    """Return the evaluation of a batch of usable rows, whose scores are known."""
    evaluation = Evaluation(_compare_with_targets(predictor, batch, scores), RowCounts(len(batch)))
    if not ranks:
        return evaluation
    ranking, log_loss = _rank_rows(predictor, batch, scores)
    return replace(evaluation, ranking=ranking, log_loss=log_loss)


def _compare_with_targets(
    predictor: Predictor, batch: Batch, scores: np.ndarray
) -> Residuals | Confusion | MultilabelConfusion:
    """Return the sums of a batch's errors that suit the kind of target."""
    targets = predictor.targets
    weight = batch.weight
    if isinstance(targets, RegressionTargets):
        Y, _ = targets.encode(batch.y, weight)
        residuals = Residuals.of(Y, targets.inverse_link(scores), weight)
        if isinstance(targets, CountTargets):
            return residuals.with_deviance(Y, scores, weight)
        return residuals
    if isinstance(targets, ClassTargets):
        return Confusion.of(targets.labels, batch.y.ravel(), targets.choose(scores), weight)
    return MultilabelConfusion.of(indicators(batch.y), scores > 0, weight)


def _rank_rows(
    predictor: Predictor, batch: Batch, scores: np.ndarray
) -> tuple[RankHistogram, float | None]:
    """Return the ranking of the rows with known labels, and their total log loss if calibrated."""
    known = rows_with_known_labels(predictor, replace(batch, X=scores))  # which selects scores too
    scored = _scored_rows(predictor, known, known.X)
    ranked_values = scored.scores
    log_loss = None
    if predictor.calibration:
        ranked_values, losses = predictor.calibration.odds_and_losses(scored.scores, scored.truth)
        log_loss = float(known.weight @ losses)
    return RankHistogram.of(ranked_values, scored.truth, known.weight), log_loss


def rows_with_targets(predictor: Predictor, batch: Batch) -> tuple[Batch, RowCounts]:
    """Return the rows of a batch that can be scored, and their counts."""
    return filter_rows(batch, predictor.features.policy, sketch=True)


def rows_with_known_labels(predictor: Predictor, batch: Batch) -> Batch:
    """Return the batch without the rows of any class that the model was not trained on."""
    targets = predictor.targets
    if isinstance(targets, ClassTargets):
        return batch.select(label_positions(batch.y.ravel(), targets.labels) >= 0)
    return batch


def _scored_rows(predictor: Predictor, batch: Batch, scores: np.ndarray) -> ScoredRows:
    Y, weight = predictor.targets.encode(batch.y, batch.weight)
    return ScoredRows(scores, Y, weight, sample_weight=batch.weight)

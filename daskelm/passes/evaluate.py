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
from daskelm.maths.features.targets import ClassTargets, LabelCounts, RegressionTargets, positions
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.metrics import Confusion, MultilabelConfusion, Residuals
from daskelm.maths.stats.roc_auc import RANKING_BYTES, RankHistogram
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.predict import Predictor
from daskelm.passes.statistics import indicators, require_rows
from daskelm.storage.stored_names import stored_as

Observer = Callable[[Batch, np.ndarray], Any]  # from usable rows and their scores to a summary


@stored_as("Comparison", "sums tally ranking log_loss observed", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class Evaluation:
    sums: Any  # Residuals, Confusion or TagConfusion, by the kind of target
    row_counts: RowCounts
    ranking: RankHistogram | None = None
    log_loss: float | None = None  # times the weight of the ranked rows
    observed: Any = None  # the observer's summary

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.sums.merge(other.sums),
            self.row_counts.merge(other.row_counts),
            self.ranking and other.ranking and self.ranking.merge(other.ranking),
            None if self.log_loss is None else self.log_loss + (other.log_loss or 0),
            self.observed and self.observed.merge(other.observed),
        )

    def scores(self) -> dict[str, Any]:
        scores = self.sums.scores()
        if self.ranking and (area := self.ranking.area()) is not None:
            scores["roc_auc"] = area
        if self.ranking and self.ranking.weight and self.log_loss is not None:
            scores["log_loss"] = self.log_loss / self.ranking.weight
        return scores


@stored_as("Scored", "scores Y weight sample_weight")
@dataclass(frozen=True)
class ScoredRows:
    """A model's scores for a sample of rows."""

    scores: np.ndarray  # (rows, columns)
    Y: np.ndarray  # as the targets encode y
    weight: np.ndarray  # of training
    sample_weight: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """For a classifier, which scores should be high."""
        return self.Y[:, -self.scores.shape[1] :] > 0

    def merge(self, other: Self) -> Self:
        return type(self)(*(np.r_[a, getattr(other, name)] for name, a in vars(self).items()))


def evaluate_predictor(
    predictor: Predictor, rows: Rows, ranks: bool = False, observer: Observer | None = None
) -> Evaluation:
    """With `ranks`, a classifier is also scored on how it orders the rows."""
    ranks &= not isinstance(predictor.targets, RegressionTargets)
    cost = evaluation_cost(predictor, ranks)
    types = (
        Evaluation,
        Residuals,
        ColumnStats,
        Confusion,
        MultilabelConfusion,
        LabelCounts,
        RankHistogram,
    )
    observed = [get_type_hints(observer)["return"]] if observer else []
    memo = Memo("evaluating", (*types, RowCounts, RowSketch, *observed))
    summarise = partial(_summarise, predictor, ranks, observer)
    evaluation = run_pass(Pass("evaluating", summarise, cost, memo), rows)
    require_rows(evaluation.row_counts)
    return evaluation


def evaluation_cost(predictor: Predictor, ranks: bool) -> Cost:
    targets, cost = predictor.targets, predictor.cost
    size = 8 * targets.n_columns**2 * isinstance(targets, ClassTargets) + ranks * RANKING_BYTES
    return replace(
        cost,
        row_bytes=cost.row_bytes + ranks * 80 * targets.n_columns,
        summary_bytes=size,
        task_bytes=cost.task_bytes + 3 * size,
    )


def sample_scores(predictor: Predictor, rows: Rows, max_rows: int) -> ScoredRows:
    """For about `max_rows` random rows, of those whose labels the model knows."""
    job = Pass("sampling", partial(_sample, predictor, max_rows / len(rows)), predictor.cost)
    found = run_pass(job, rows)
    if not len(found.scores):
        raise InputError("No row has both a weight and a label that the model knows.")
    return found


def _sample(predictor: Predictor, share: float, batches: Batches) -> ScoredRows:
    def scored(batch: Batch) -> ScoredRows:
        batch = rows_with_targets(predictor, batch.with_row_numbers())[0]
        batch = rows_with_known_labels(
            predictor, batch.select(uniform_from_hash(batch.row_numbers, 0) < share)
        )
        return _scored(predictor, batch, predictor.unchecked_scores(batch.X))

    return merge_all(map(scored, batches))


@stored_as("_summarise")
def _summarise(
    predictor: Predictor, ranks: bool, observer: Observer | None, batches: Batches
) -> Evaluation:
    def compared(batch: Batch) -> Evaluation:
        batch, row_counts = rows_with_targets(predictor, batch)
        found = _compare_batch(
            predictor, ranks, batch, row_counts, scores := predictor.unchecked_scores(batch.X)
        )
        return replace(found, observed=observer and observer(batch, scores))

    return merge_all(map(compared, batches))


def _compare_batch(
    predictor: Predictor, ranks: bool, batch: Batch, row_counts: RowCounts, scores: np.ndarray
) -> Evaluation:
    targets, weight = predictor.targets, batch.weight
    if isinstance(targets, RegressionTargets):
        return Evaluation(
            Residuals.of(targets.encode(batch.y, weight)[0], scores, weight), row_counts
        )
    if isinstance(targets, ClassTargets):
        sums: Any = Confusion.of(targets.labels, batch.y.ravel(), targets.choose(scores), weight)
    else:
        sums = MultilabelConfusion.of(indicators(batch.y), scores > 0, weight)
    if not ranks:
        return Evaluation(sums, row_counts)

    known = rows_with_known_labels(predictor, replace(batch, X=scores))
    found, loss = _scored(predictor, known, known.X), None
    scores = found.scores
    if calibration := predictor.calibration:
        scores, losses = calibration.odds_and_losses(scores, found.truth)
        loss = float(known.weight @ losses)
    return Evaluation(sums, row_counts, RankHistogram.of(scores, found.truth, known.weight), loss)


def rows_with_targets(predictor: Predictor, batch: Batch) -> tuple[Batch, RowCounts]:
    """Every row gets a prediction, so every row that has a target is scored."""
    return filter_rows(
        batch, "error" if predictor.features.missing == "error" else "impute", sketch=True
    )


def rows_with_known_labels(predictor: Predictor, batch: Batch) -> Batch:
    if isinstance(targets := predictor.targets, ClassTargets):
        return batch.select(positions(batch.y.ravel(), targets.labels) >= 0)
    return batch


def _scored(predictor: Predictor, batch: Batch, scores: np.ndarray) -> ScoredRows:
    return ScoredRows(scores, *predictor.targets.encode(batch.y, batch.weight), batch.weight)

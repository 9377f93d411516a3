"""The pass that compares a model's predictions with y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, get_type_hints

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Memo, Pass, Tiles, merged
from daskelm.engine.rows import Rows, Tile
from daskelm.engine.running import run
from daskelm.errors import InputError
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import Classes, LabelCounts, Numbers, positions
from daskelm.maths.hashing import uniform
from daskelm.maths.stats.metrics import Confusion, Residuals, TagConfusion
from daskelm.maths.stats.roc_auc import RANKING_BYTES, Ranking
from daskelm.maths.stats.sketch import Sketch
from daskelm.passes.checks import Tally, screen
from daskelm.passes.predict import Predictor
from daskelm.passes.statistics import indicators, require_rows
from daskelm.storage.stored_names import stored_as

Observer = Callable[[Tile, np.ndarray], Any]  # from usable rows and their scores to a summary


@stored_as("Comparison", "sums tally ranking log_loss observed")
@dataclass(frozen=True)
class Comparison:
    sums: Any  # Residuals, Confusion or TagConfusion, by the kind of target
    tally: Tally
    ranking: Ranking | None = None
    log_loss: float | None = None  # times the weight of the ranked rows
    observed: Any = None  # the observer's summary

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.sums.merge(other.sums),
            self.tally.merge(other.tally),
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
class Scored:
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


def compare(
    predictor: Predictor, rows: Rows, ranks: bool = False, observer: Observer | None = None
) -> Comparison:
    """With `ranks`, a classifier is also scored on how it orders the rows."""
    ranks &= not isinstance(predictor.targets, Numbers)
    cost = comparison_cost(predictor, ranks)
    kinds = (Comparison, Residuals, ColumnStats, Confusion, TagConfusion, LabelCounts, Ranking)
    observed = [get_type_hints(observer)["return"]] if observer else []
    memo = Memo("evaluating", (*kinds, Tally, Sketch, *observed))
    summarise = partial(_summarise, predictor, ranks, observer)
    comparison = run(Pass("evaluating", summarise, cost, memo), rows)
    require_rows(comparison.tally)
    return comparison


def comparison_cost(predictor: Predictor, ranks: bool) -> Cost:
    targets, cost = predictor.targets, predictor.cost
    size = 8 * targets.n_columns**2 * isinstance(targets, Classes) + ranks * RANKING_BYTES
    return replace(
        cost,
        row_bytes=cost.row_bytes + ranks * 80 * targets.n_columns,
        summary_bytes=size,
        task_bytes=cost.task_bytes + 3 * size,
    )


def sample_scores(predictor: Predictor, rows: Rows, most: int) -> Scored:
    """For about `most` random rows, of those whose labels the model knows."""
    job = Pass("sampling", partial(_sample, predictor, most / len(rows)), predictor.cost)
    found = run(job, rows)
    if not len(found.scores):
        raise InputError("No row has both a weight and a label that the model knows.")
    return found


def _sample(predictor: Predictor, share: float, tiles: Tiles) -> Scored:
    def scored(tile: Tile) -> Scored:
        tile = usable_rows(predictor, tile.numbered())[0]
        tile = known_rows(predictor, tile.select(uniform(tile.numbers, 0) < share))
        return _scored(predictor, tile, predictor.raw_scores(tile.X))

    return merged(map(scored, tiles))


@stored_as("_summarise")
def _summarise(
    predictor: Predictor, ranks: bool, observer: Observer | None, tiles: Tiles
) -> Comparison:
    def compared(tile: Tile) -> Comparison:
        tile, tally = usable_rows(predictor, tile)
        found = _compare_tile(predictor, ranks, tile, tally, scores := predictor.raw_scores(tile.X))
        return replace(found, observed=observer and observer(tile, scores))

    return merged(map(compared, tiles))


def _compare_tile(
    predictor: Predictor, ranks: bool, tile: Tile, tally: Tally, scores: np.ndarray
) -> Comparison:
    targets, weight = predictor.targets, tile.weight
    if isinstance(targets, Numbers):
        return Comparison(Residuals.of(targets.encode(tile.y, weight)[0], scores, weight), tally)
    if isinstance(targets, Classes):
        sums: Any = Confusion.of(targets.labels, tile.y.ravel(), targets.choose(scores), weight)
    else:
        sums = TagConfusion.of(indicators(tile.y), scores > 0, weight)
    if not ranks:
        return Comparison(sums, tally)

    known = known_rows(predictor, replace(tile, X=scores))
    found, loss = _scored(predictor, known, known.X), None
    scores = found.scores
    if calibration := predictor.calibration:
        scores, losses = calibration.odds_and_losses(scores, found.truth)
        loss = float(known.weight @ losses)
    return Comparison(sums, tally, Ranking.of(scores, found.truth, known.weight), loss)


def usable_rows(predictor: Predictor, tile: Tile) -> tuple[Tile, Tally]:
    """Every row gets a prediction, so every row that has a target is scored."""
    return screen(tile, "error" if predictor.features.missing == "error" else "impute", sketch=True)


def known_rows(predictor: Predictor, tile: Tile) -> Tile:
    if isinstance(targets := predictor.targets, Classes):
        return tile.select(positions(tile.y.ravel(), targets.labels) >= 0)
    return tile


def _scored(predictor: Predictor, tile: Tile, scores: np.ndarray) -> Scored:
    return Scored(scores, *predictor.targets.encode(tile.y, tile.weight), tile.weight)

"""The pass that compares a model's predictions with y."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from daskelm.engine.reduce import Pass, Tiles, merged, run
from daskelm.engine.rows import Rows, Tile
from daskelm.maths.metrics import Confusion, Residuals, TagConfusion
from daskelm.maths.targets import Classes, Numbers
from daskelm.solvers.apply import Predictor
from daskelm.solvers.screen import Tally, screen
from daskelm.solvers.survey import indicators, require_rows


@dataclass(frozen=True)
class Comparison:
    sums: Any  # Residuals, Confusion or TagConfusion, by the kind of target
    tally: Tally

    def merge(self, other: Self) -> Self:
        return type(self)(self.sums.merge(other.sums), self.tally.merge(other.tally))


def compare(predictor: Predictor, rows: Rows) -> Comparison:
    targets, cost = predictor.targets, predictor.cost
    if isinstance(targets, Classes):
        size = 8 * targets.n_columns**2
        cost = replace(cost, summary_bytes=size, task_bytes=cost.task_bytes + 2 * size)
    comparison = run(Pass("evaluating", partial(_summarise, predictor), cost), rows)
    require_rows(comparison.tally)
    return comparison


def _summarise(predictor: Predictor, tiles: Tiles) -> Comparison:
    return merged(_compare_tile(predictor, tile) for tile in tiles)


def _compare_tile(predictor: Predictor, tile: Tile) -> Comparison:
    # Every row gets a prediction, so every row that has a target is scored.
    tile, tally = screen(tile, "error" if predictor.features.missing == "error" else "impute")
    targets, scores = predictor.targets, predictor.raw_scores(tile.X)
    if isinstance(targets, Numbers):
        Y, weight = targets.encode(tile.y, tile.weight)
        return Comparison(Residuals.of(Y, scores, weight), tally)
    if isinstance(targets, Classes):
        chosen = targets.choose(scores)
        return Comparison(Confusion.of(targets.labels, tile.y.ravel(), chosen, tile.weight), tally)
    return Comparison(TagConfusion.of(indicators(tile.y), scores > 0, tile.weight), tally)

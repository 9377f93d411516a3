"""The passes of a search: each cell's sums, every candidate's score, and one candidate's scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, Stage
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer, LayerShape, SharedProjection
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.maths.linear.qr import QRFactor
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.checks import RowCounts
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import SUM_TYPES, GramAccumulator
from daskelm.passes.predict import layer_cost
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection.fold_batches import CellBatch, FoldBatcher
from daskelm.storage.stored_names import stored_as

_STRIP_ROWS, _STRIP_SCORES = 512, 2**20

Paths = Sequence[dict[int, RidgePath]]  # for each layer, by split


@stored_as("CellSums", "sums rows tally", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class CellSums:
    sums: list[list[Any]]  # [layer][cell], all Moments or all Factors
    rows: np.ndarray  # in each cell
    row_counts: RowCounts

    def merge(self, other: Self) -> Self:
        sums = [
            [a.merge(b) for a, b in zip(mine, theirs, strict=True)]
            for mine, theirs in zip(self.sums, other.sums, strict=True)
        ]
        return type(self)(sums, self.rows + other.rows, self.row_counts.merge(other.row_counts))

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for layer in self.sums for part in layer)


@stored_as("ScoreSums", "sums")
@dataclass(frozen=True)
class ScoreSums:
    sums: dict[tuple[int, ...], np.ndarray]  # those of `Scorer.sums`, by layer, split and scorer

    def merge(self, other: Self) -> Self:
        both = {key: self.sums[key] + other.sums[key] for key in self.sums.keys() & other.sums}
        return type(self)(self.sums | other.sums | both)


def gathering(
    layers: Sequence[Layer], batcher: FoldBatcher, method: SolveMethod, cost: Cost, stage: Stage
) -> Pass[CellSums]:
    memo = Memo(stage.stored_name, (CellSums, *SUM_TYPES))
    return Pass(stage.label, partial(_gather, layers, batcher, method), cost, memo)


def scoring(
    layers: Sequence[Layer],
    paths: Paths,
    batcher: FoldBatcher,
    scorers: Sequence[Scorer | Risk],
    centre: np.ndarray,
    cost: Cost,
) -> Pass[ScoreSums]:
    summarise = partial(_score, layers, paths, batcher, scorers, centre)
    return Pass("scoring", summarise, cost, Memo("scoring", (ScoreSums,)))


def predicting(
    layer: Layer, paths: dict[int, RidgePath], batcher: FoldBatcher, cost: Cost
) -> Pass[ScoredRows]:
    """For paths of one solution."""
    return Pass(
        "checking", partial(_predict, layer, paths, batcher), cost, Memo("checking", (ScoredRows,))
    )


def gathering_cost(
    rows: Rows, shape: LayerShape, n_layers: int, batcher: FoldBatcher, method: SolveMethod
) -> Cost:
    one = method.cost(shape, batcher.targets.n_columns, len(rows))
    item = np.dtype(method.precision).itemsize
    projection = 2 * shape.n_inputs * shape.n_hidden * item / 4
    held = 8 * len(rows) * shape.width * (n_layers - 1) * (not one.summary_bytes)
    cost = replace(
        one,
        flops=projection + n_layers * (one.flops - projection),
        row_bytes=one.row_bytes + item * shape.n_hidden * (n_layers > 1),
        summary_bytes=n_layers * batcher.folds.n_cells * one.summary_bytes,
        shared_bytes=one.shared_bytes + 2 * held,
    )
    return batcher.cost(rows, cost)


def scoring_cost(
    rows: Rows,
    shape: LayerShape,
    n_layers: int,
    batcher: FoldBatcher,
    precision: str,
    path: tuple[int, int],
) -> Cost:
    """`path` is how many scores one path gives for a row, and how many numbers it holds."""
    layer, item = layer_cost(shape, precision), np.dtype(precision).itemsize
    (n_scores, numbers), folds = path, batcher.folds
    strip = _strip_rows(n_scores)
    cost = Cost(
        flops=n_layers
        * folds.test.astype(bool).sum()
        / folds.n_cells
        * (layer.flops + numbers * item / 2 + 200 * n_scores),
        row_bytes=24 * batcher.targets.n_columns,
        task_bytes=strip * (layer.row_bytes + 4 * item * shape.width + 40 * n_scores),
        summary_bytes=80 * n_layers * folds.n_splits * n_scores,
        shared_bytes=layer.shared_bytes + n_layers * folds.n_splits * numbers * item,
        advice="search fewer widths and alphas",
    )
    return batcher.cost(rows, cost)


@stored_as("_gather")
def _gather(
    layers: Sequence[Layer], batcher: FoldBatcher, method: SolveMethod, batches: Batches
) -> CellSums:
    n_cells, n_targets = batcher.folds.n_cells, batcher.targets.n_columns
    kind: Any = Moments if method.solver == "gram" else QRFactor
    sums = [[kind.empty(layer.shape.width + n_targets) for _ in range(n_cells)] for layer in layers]
    adder = (
        GramAccumulator(layers, n_targets, dtype=method.precision, max_rows=batches.max_rows)
        if kind is Moments
        else None
    )
    rows, running_counts = np.zeros(n_cells, np.int64), [RowCounts()]
    for cell, encoded, _ in batcher.batches(batches, running_counts, np.ones(n_cells, bool)):
        rows[cell] += len(encoded.X)
        if not encoded.weight.any():  # a class may have weight 0
            continue
        if adder:
            adder.add(encoded, [cells[cell] for cells in sums])
        else:
            for layer, cells in zip(layers, sums, strict=True):
                cells[cell] = cells[cell].merge(QRFactor.of([encoded], layer, n_targets))
    return CellSums(sums, rows, running_counts[0])


@stored_as("_score")
def _score(
    layers: Sequence[Layer],
    paths: Paths,
    batcher: FoldBatcher,
    scorers: Sequence[Scorer | Risk],
    centre: np.ndarray,
    batches: Batches,
) -> ScoreSums:
    total: dict[tuple[int, ...], np.ndarray] = {}
    for (layer, split), scores, (cell, encoded, weight) in _tested(layers, paths, batcher, batches):
        for i, scorer in enumerate(scorers):
            counted = batcher.folds.test[split, cell] * (
                encoded.weight if scorer.weighs_classes else weight
            )
            own = scores / paths[layer][split].norms[..., None] if scorer.normalises else scores
            sums = scorer.sums(own, encoded.Y, counted, centre)
            total[layer, split, i] = total.get((layer, split, i), 0) + sums
    return ScoreSums(total)


@stored_as("_predict")
def _predict(
    layer: Layer, paths: dict[int, RidgePath], batcher: FoldBatcher, batches: Batches
) -> ScoredRows:
    columns, nothing = next(iter(paths.values())).intercepts.shape[-1], np.empty(0)
    parts = [(np.empty((0, columns)), np.empty((0, batcher.targets.n_columns)), nothing, nothing)]
    for (_, split), scores, (cell, encoded, weight) in _tested([layer], [paths], batcher, batches):
        if split == next(other for other in paths if batcher.folds.test[other, cell]):  # a row once
            sound = np.isfinite(scores).all(axis=(1, 2, 3))
            parts.append(
                (scores[sound, 0, 0], encoded.Y[sound], encoded.weight[sound], weight[sound])
            )
    return ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))


def _tested(
    layers: Sequence[Layer], paths: Paths, batcher: FoldBatcher, batches: Batches
) -> Iterator[tuple[tuple[int, int], np.ndarray, CellBatch]]:
    """The scores of each layer and split for strips of the rows that the split tests."""
    example, splits = next(iter(paths[0].values())), np.array(list(paths[0]))
    strip, width = (
        min(_strip_rows(example.intercepts.size), batches.max_rows),
        layers[0].shape.width,
    )
    project = SharedProjection(layers, strip, width, example.coefs[0].dtype.name)
    tested = batcher.folds.test[splits] > 0
    for cell, encoded, weight in batcher.batches(batches, [], tested.any(axis=0)):
        for first in range(0, len(weight), strip):
            part = EncodedBatch(*(array[first : first + strip] for array in encoded))
            cell_batch = CellBatch(cell, part, weight[first : first + strip])
            Y = part.Y[:, -example.intercepts.shape[-1] :]
            for i, (inputs, batch) in enumerate(project(part.X)):
                layers[i].activate(inputs, batch)
                for split in splits[tested[:, cell]].tolist():
                    yield (
                        (i, split),
                        paths[i][split].scores(batch[:, :width], Y, part.weight),
                        cell_batch,
                    )


def _strip_rows(n_scores: int) -> int:
    return min(max(_STRIP_SCORES // n_scores, 16), _STRIP_ROWS)

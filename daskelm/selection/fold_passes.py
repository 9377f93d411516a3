"""The passes that a search makes over the rows, and their costs.

    cell_sums_pass   sums HᵀH and HᵀY for each cell, from which every split is trained
    scoring_pass     sums the score of every candidate over the test rows of every split
    prediction_pass  keeps one candidate's scores of each test row

The last two work on strips of a batch, since every candidate's scores for all of it would be large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, Stage
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer, LayerShape, SharedProjection
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.maths.linear.qr import QRFactor, Sums
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.stats.kept_scores import CandidateScores, KeptScores, ScoreHistogram
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.checks import RowCounts
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import SUM_TYPES, GramAccumulator
from daskelm.passes.predict import layer_cost, values_per_row
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection.fold_batches import CellBatch, CellSorter, FoldBatcher
from daskelm.storage.stored_names import stored_as

# A strip has as many rows as give this many scores, within these limits.
_STRIP_SCORES = 2**20
_MIN_STRIP_ROWS = 16
_MAX_STRIP_ROWS = 512

Paths = Sequence[dict[int, RidgePath]]  # for each layer, by split


@stored_as("CellSums", "sums rows tally", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class CellSums:
    """The summary of `cell_sums_pass`: the sums of each cell's rows, through each layer."""

    sums: list[list[Any]]  # [layer][cell], each a Moments or each a QRFactor
    rows: np.ndarray  # the number in each cell
    row_counts: RowCounts

    def merge(self, other: Self) -> Self:
        sums = [
            [a.merge(b) for a, b in zip(cells, other_cells, strict=True)]
            for cells, other_cells in zip(self.sums, other.sums, strict=True)
        ]
        return type(self)(sums, self.rows + other.rows, self.row_counts.merge(other.row_counts))

    def __sizeof__(self) -> int:
        return sum(cell.__sizeof__() for cells in self.sums for cell in cells)


@stored_as("ScoreSums", "sums")
@dataclass(frozen=True)
class ScoreSums:
    """The summary of `scoring_pass`. A split none of whose test rows were seen has no entry."""

    sums: dict[tuple[int, ...], Any]  # those of `Scorer.sums`, by layer, split and scorer

    def merge(self, other: Self) -> Self:
        both = {key: self.sums[key] + other.sums[key] for key in self.sums.keys() & other.sums}
        return type(self)(self.sums | other.sums | both)


_SCORE_TYPES = (ScoreSums, KeptScores, CandidateScores, ScoreHistogram)  # that a checkpoint holds


class _ScoredStrip(NamedTuple):
    """The scores that one layer and split give to a strip of that split's test rows."""

    layer: int
    split: int
    scores: np.ndarray  # [row, width, alpha, column]
    strip: CellBatch


def pool_cells(cells: list[Any], counts: np.ndarray) -> Sums:
    """Return the sums of the cells' rows together, with each cell taken `counts` times."""
    return cells[0].pool(cells, counts)


def cell_sums_pass(
    layers: Sequence[Layer], batcher: FoldBatcher, method: SolveMethod, *, cost: Cost, stage: Stage
) -> Pass[CellSums]:
    """Return the pass that sums each cell's rows through each of the layers."""
    memo = Memo(stage.stored_name, (CellSums, *SUM_TYPES))
    return Pass(stage.label, partial(_sum_cells, layers, batcher, method), cost, memo)


def scoring_pass(
    layers: Sequence[Layer],
    paths: Paths,
    *,
    batcher: FoldBatcher,
    scorers: Sequence[Scorer | Risk],
    centre: np.ndarray,
    cost: Cost,
) -> Pass[ScoreSums]:
    """Return the pass that scores every path on its split's test rows, by each of the scorers.

    `centre` is a rough mean of Y, about which the scorers sum its squares.
    """
    summarise = partial(_sum_scores, layers, paths, batcher, scorers, centre)
    return Pass("scoring", summarise, cost, Memo("scoring", _SCORE_TYPES))


def prediction_pass(
    layer: Layer, paths: dict[int, RidgePath], batcher: FoldBatcher, cost: Cost
) -> Pass[ScoredRows]:
    """Return the pass that keeps the scores of each test row, from paths of one solution each."""
    summarise = partial(_collect_scores, layer, paths, batcher)
    return Pass("checking", summarise, cost, Memo("checking", (ScoredRows,)))


def cell_sums_cost(
    rows: Rows, shape: LayerShape, *, n_layers: int, batcher: FoldBatcher, method: SolveMethod
) -> Cost:
    """Return the cost of `cell_sums_pass`, for layers that share their projection XW."""
    single = method.cost(shape, batcher.targets.n_columns, rows)  # one layer and one cell
    itemsize = np.dtype(method.precision).itemsize
    n_values = values_per_row(shape, rows["X"].n_entries)
    projection_flops = 2 * n_values * shape.n_hidden * itemsize / 4
    row_bytes = single.row_bytes
    if n_layers > 1:  # the projection needs a buffer of its own
        row_bytes += itemsize * shape.n_hidden
    shared_bytes = single.shared_bytes
    if not single.summary_bytes:  # with few rows all of H is kept, twice, and for each layer
        shared_bytes += 2 * 8 * len(rows) * shape.width * (n_layers - 1)
    cost = replace(
        single,
        flops=projection_flops + n_layers * (single.flops - projection_flops),
        row_bytes=row_bytes,
        summary_bytes=n_layers * batcher.folds.n_cells * single.summary_bytes,
        shared_bytes=shared_bytes,
    )
    return batcher.add_cost(rows, cost)


def scoring_cost(
    rows: Rows,
    shape: LayerShape,
    *,
    n_layers: int,
    batcher: FoldBatcher,
    precision: str,
    n_scores: int,
    path_numbers: int,
) -> Cost:
    """Return the cost of `scoring_pass` or `prediction_pass`.

    One path gives `n_scores` scores for a row, and holds `path_numbers` numbers.
    """
    folds = batcher.folds
    layer = layer_cost(shape, precision, rows["X"].n_entries)
    itemsize = np.dtype(precision).itemsize
    paths_per_row = n_layers * folds.test.astype(bool).sum() / folds.n_cells
    strip_row_bytes = layer.row_bytes + 4 * itemsize * shape.width + 40 * n_scores
    n_paths = n_layers * folds.n_splits
    cost = Cost(
        flops=paths_per_row * (layer.flops + path_numbers * itemsize / 2 + 200 * n_scores),
        row_bytes=24 * batcher.targets.n_columns,
        task_bytes=_strip_rows(n_scores) * strip_row_bytes,
        summary_bytes=80 * n_paths * n_scores,
        shared_bytes=layer.shared_bytes + n_paths * path_numbers * itemsize,
        advice="search fewer widths and alphas",
    )
    return batcher.add_cost(rows, cost)


@stored_as("_gather")
def _sum_cells(
    layers: Sequence[Layer], batcher: FoldBatcher, method: SolveMethod, batches: Batches
) -> CellSums:
    """Sum the batches of one leaf, for each layer and cell."""
    n_cells = batcher.folds.n_cells
    n_targets = batcher.targets.n_columns
    kind: Any = Moments if method.solver == "gram" else QRFactor
    sums = [[kind.empty(layer.shape.width + n_targets) for _ in range(n_cells)] for layer in layers]
    accumulator = None
    if kind is Moments:
        accumulator = GramAccumulator(
            layers, n_targets, dtype=method.precision, max_rows=batches.max_rows
        )
    n_rows = np.zeros(n_cells, np.int64)
    sorter = CellSorter(batcher, batches, np.ones(n_cells, bool), counts_rows=True)
    for cell, encoded, _ in sorter:
        n_rows[cell] += len(encoded.X)
        if not encoded.weight.any():  # a class may have weight 0
            continue
        if accumulator:
            accumulator.add(encoded, [cells[cell] for cells in sums])
        else:
            for layer, cells in zip(layers, sums, strict=True):
                cells[cell] = cells[cell].merge(QRFactor.of([encoded], layer, n_targets))
    return CellSums(sums, n_rows, sorter.row_counts)


@stored_as("_score")
def _sum_scores(
    layers: Sequence[Layer],
    paths: Paths,
    batcher: FoldBatcher,
    scorers: Sequence[Scorer | Risk],
    centre: np.ndarray,
    batches: Batches,
) -> ScoreSums:
    """Sum what each scorer needs over the test rows of one leaf, for each layer and split."""
    totals: dict[tuple[int, ...], Any] = {}
    for layer, split, scores, strip in _score_strips(layers, paths, batcher, batches):
        times_tested = batcher.folds.test[split, strip.cell]
        for i, scorer in enumerate(scorers):
            weight = strip.encoded.weight if scorer.weighs_classes else strip.sample_weight
            scaled = scores / paths[layer][split].norms[..., None] if scorer.normalises else scores
            sums = scorer.sums(scaled, strip.encoded.Y, times_tested * weight, centre)
            key = (layer, split, i)
            totals[key] = totals[key] + sums if key in totals else sums
    return ScoreSums(totals)


@stored_as("_predict")
def _collect_scores(
    layer: Layer, paths: dict[int, RidgePath], batcher: FoldBatcher, batches: Batches
) -> ScoredRows:
    """Return a leaf's test rows, each scored by the first split that tests it.

    A row whose scores are not all finite is left out.
    """
    n_scores = next(iter(paths.values())).intercepts.shape[-1]
    no_scores = np.empty((0, n_scores))
    no_targets = np.empty((0, batcher.targets.n_columns))
    parts = [(no_scores, no_targets, np.empty(0), np.empty(0))]  # in case no row is tested
    for _, split, scores, strip in _score_strips([layer], [paths], batcher, batches):
        first_split = next(other for other in paths if batcher.folds.test[other, strip.cell])
        if split == first_split:
            is_finite = np.isfinite(scores).all(axis=(1, 2, 3))
            _, Y, weight = strip.encoded
            sample_weight = strip.sample_weight[is_finite]
            parts.append((scores[is_finite, 0, 0], Y[is_finite], weight[is_finite], sample_weight))
    return ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))


def _score_strips(
    layers: Sequence[Layer], paths: Paths, batcher: FoldBatcher, batches: Batches
) -> Iterator[_ScoredStrip]:
    """Yield the scores of each strip of a leaf, by each layer and each split that tests it."""
    example = next(iter(paths[0].values()))  # all the paths have the same shapes
    n_columns = example.intercepts.shape[-1]
    strip_rows = min(_strip_rows(example.intercepts.size), batches.max_rows)
    width = layers[0].shape.width
    project = SharedProjection(layers, strip_rows, width, example.coefs[0].dtype.name)
    splits = np.array(list(paths[0]))
    is_tested = batcher.folds.test[splits] > 0  # [split, cell]

    for cell, encoded, sample_weight in CellSorter(batcher, batches, is_tested.any(axis=0)):
        for first in range(0, len(sample_weight), strip_rows):
            span = slice(first, first + strip_rows)
            X, Y, weight = (array[span] for array in encoded)
            if batcher.limits:
                X = batcher.limits[cell].apply(X)
            strip = CellBatch(cell, EncodedBatch(X, Y, weight), sample_weight[span])
            for i, (inputs, buffer) in enumerate(project(X)):
                layers[i].activate(inputs, buffer)
                H = buffer[:, :width]
                for split in splits[is_tested[:, cell]].tolist():
                    path = paths[i][split]
                    yield _ScoredStrip(i, split, path.scores(H, Y[:, -n_columns:], weight), strip)


def _strip_rows(n_scores: int) -> int:
    """Return the rows of a strip, if a path gives this many scores for each."""
    return min(max(_STRIP_SCORES // n_scores, _MIN_STRIP_ROWS), _MAX_STRIP_ROWS)

"""The Bag of Little Bootstraps (Kleiner et al.), as Oneto et al. select with it.

A little subset of the rows is resampled to the size of them all, by way of weights. Models trained
on that are scored on rows outside the subset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear import ridge_path
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.maths.linear.qr import QRFactor
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.passes.checks import RowCounts
from daskelm.passes.gram import GramSums, sum_moments
from daskelm.passes.predict import layer_cost
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import fold_passes
from daskelm.selection.folds import Folds
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.subsamples import Subsamples
from daskelm.selection.validation import ValidationResult
from daskelm.solvers import in_memory
from daskelm.storage.stored_names import stored_as

_EXPONENT = 0.7  # the paper's 0.5 leaves too few rows, and chooses models that underfit
_SUBSETS, _RESAMPLES = 5, 2
_BATCH_ROWS = 2048


def folds_for(n_rows: int, n_usable: int, count: int | None, size: int | None, seed: int) -> Folds:
    """A split for each resample of each subset."""
    size = size or round(n_usable**_EXPONENT)
    if not 2 <= size < n_usable:
        raise InputError(
            f"A subset needs from 2 rows to fewer than the data's {n_usable:,}; got {size:,}."
        )
    blocks = Subsamples(min(count or _SUBSETS, n_usable // size), size, n_usable, n_rows, seed)
    train = np.repeat(np.eye(blocks.count, blocks.count + 1, dtype=int), _RESAMPLES, axis=0)
    return Folds("little subsets", blocks, train, 1 - train)


def validate(
    rows: Rows, grid: CandidateGrid, layers: Sequence[Layer]
) -> Iterator[ValidationResult]:
    batcher, blocks = grid.batcher, subsamples_of(grid)
    tested, row_counts = (
        np.full(batcher.folds.n_splits, grid.subsampling.n_tested),
        RowCounts(blocks.n_usable),
    )
    with blocks.draw(rows, batcher.targets, batcher.missing) as partitions:
        for layer in layers:
            work = partial(blocks.each, partial(_resampled, grid, layer))
            subsets = partitions.map("training subsets", work, cost(rows, grid), [RidgePath])
            if len(subsets) < blocks.count:
                raise InputError("A subset has no usable rows. Raise block_size=.")
            paths = dict(enumerate(each for found, _ in subsets for each in found))
            scoring = grid.costs(rows, 1, SolveMethod("gram"))["scoring"]
            job = fold_passes.scoring(
                [layer], [paths], grid.scored_batcher, grid.scorers, subsets[0][1], scoring
            )
            scores, tiebreak = grid.finish_scores(run_pass(job, rows).sums, 0, list(paths))
            nothing = GramSums(Moments.empty(0), row_counts, SolveMethod("gram"))
            yield ValidationResult(layer, scores, tiebreak, tested, nothing, paths, batcher)


def cost(rows: Rows, grid: CandidateGrid) -> Cost:
    blocks, size = subsamples_of(grid), grid.shape.width + grid.batcher.targets.n_columns
    rank, layer = min(blocks.size, size), layer_cost(grid.shape, "float64")
    held = _BATCH_ROWS if grid.options.is_ridge else 3 * blocks.size
    solving = ridge_path.flops(grid.sizes, len(grid.alphas), False) * (rank / size) ** 2
    one = blocks.size * (layer.flops + 2 * size * rank) + solving
    return replace(
        layer,
        task_bytes=blocks.partition_bytes(rows, grid.batcher.targets)
        + 8 * size * (held + 6 * rank),
        finish_flops=grid.batcher.folds.n_splits * one * (1 if grid.options.is_ridge else 30),
        advice="search narrower models, or lower block_size=",
    )


def subsamples_of(grid: CandidateGrid) -> Subsamples:
    assert isinstance(grid.batcher.folds.assigner, Subsamples)
    return grid.batcher.folds.assigner


@stored_as("_resampled")
def _resampled(
    grid: CandidateGrid, layer: Layer, number: int, subset: EncodedBatch
) -> tuple[list[RidgePath], np.ndarray]:
    """A path for each resample, and the mean of Y."""
    blocks, m = subsamples_of(grid), len(subset.X)
    rng, paths = np.random.default_rng([blocks.seed, number]), []
    for counts in rng.multinomial(blocks.n_usable, np.full(m, 1 / m), _RESAMPLES):
        X, Y, weight = (array[counts > 0] for array in subset)
        paths.append(_path(grid, layer, EncodedBatch(X, Y, weight * counts[counts > 0])))
    return paths, subset.Y.mean(axis=0)


def _path(grid: CandidateGrid, layer: Layer, rows: EncodedBatch) -> RidgePath:
    targets, width = grid.batcher.targets, grid.shape.width
    if not grid.options.is_ridge:
        H = grid.features(layer, rows.X, "float64")
        found = [
            in_memory.solutions(
                grid.options, targets, H[:, :size], rows.Y, rows.weight, grid.alphas
            )
            for size in grid.sizes
        ]
        return RidgePath.of_solutions(grid.natural_order, found)
    firsts = range(0, len(rows.X), _BATCH_ROWS)
    batches = (
        EncodedBatch(*(array[first : first + _BATCH_ROWS] for array in rows)) for first in firsts
    )
    if 2 * len(rows.X) < width:
        sums: QRFactor | Moments = QRFactor.of(batches, layer, targets.n_columns)
    else:
        sums = sum_moments(batches, layer, targets.n_columns, dtype="float64", max_rows=_BATCH_ROWS)
    solved = RidgePath.of(sums, width, grid.sizes, grid.alphas, grid.natural_order)
    return solved.for_scoring(grid.scorer.columns, "float64")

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
from daskelm.engine.running import run
from daskelm.errors import InputError
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear import ridge_path
from daskelm.maths.linear.moments import Batch, Moments
from daskelm.maths.linear.qr import Factor
from daskelm.maths.linear.ridge_path import Path
from daskelm.passes.checks import Tally
from daskelm.passes.gram import Gathered, Method
from daskelm.passes.predict import layer_cost
from daskelm.selection import fold_passes
from daskelm.selection.folds import Folds
from daskelm.selection.grid import Study
from daskelm.selection.subsamples import Blocks
from daskelm.selection.validation import Validated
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
    blocks = Blocks(min(count or _SUBSETS, n_usable // size), size, n_usable, n_rows, seed)
    train = np.repeat(np.eye(blocks.count, blocks.count + 1, dtype=int), _RESAMPLES, axis=0)
    return Folds("little subsets", blocks, train, 1 - train)


def validate(rows: Rows, study: Study, layers: Sequence[Layer]) -> Iterator[Validated]:
    feed, blocks = study.feed, _blocks(study)
    tested, tally = np.full(feed.folds.n_splits, study.little.n_tested), Tally(blocks.n_usable)
    with blocks.drawn(rows, feed.targets, feed.missing) as piles:
        for layer in layers:
            work = partial(blocks.each, partial(_resampled, study, layer))
            batches = piles.map("training subsets", work, cost(rows, study), [Path])
            subsets = [subset for batch in batches for subset in batch]
            if len(subsets) < blocks.count:
                raise InputError("A subset has no usable rows. Raise block_size=.")
            paths = dict(enumerate(each for found, _ in subsets for each in found))
            scoring = study.costs(rows, 1, Method("gram"))["scoring"]
            job = fold_passes.scoring(
                [layer], [paths], study.scored_feed, study.scorers, subsets[0][1], scoring
            )
            scores, tiebreak = study.finished(run(job, rows).sums, 0, list(paths))
            nothing = Gathered(Moments.empty(0), tally, Method("gram"))
            yield Validated(layer, scores, tiebreak, tested, nothing, paths, feed)


def cost(rows: Rows, study: Study) -> Cost:
    blocks, size = _blocks(study), study.shape.width + study.feed.targets.n_columns
    rank, layer = min(blocks.size, size), layer_cost(study.shape, "float64")
    held = _BATCH_ROWS if study.recipe.is_ridge else 3 * blocks.size
    solving = ridge_path.flops(study.sizes, len(study.alphas), False) * (rank / size) ** 2
    one = blocks.size * (layer.flops + 2 * size * rank) + solving
    return replace(
        layer,
        task_bytes=blocks.batch_bytes(rows, study.feed.targets) + 8 * size * (held + 6 * rank),
        finish_flops=study.feed.folds.n_splits * one * (1 if study.recipe.is_ridge else 30),
        advice="search narrower models, or lower block_size=",
    )


def _blocks(study: Study) -> Blocks:
    assert isinstance(study.feed.folds.dealer, Blocks)
    return study.feed.folds.dealer


@stored_as("_resampled")
def _resampled(
    study: Study, layer: Layer, number: int, subset: Batch
) -> tuple[list[Path], np.ndarray]:
    """A path for each resample, and the mean of Y."""
    blocks, m = _blocks(study), len(subset.X)
    rng, paths = np.random.default_rng([blocks.seed, number]), []
    for counts in rng.multinomial(blocks.n_usable, np.full(m, 1 / m), _RESAMPLES):
        X, Y, weight = (array[counts > 0] for array in subset)
        paths.append(_path(study, layer, Batch(X, Y, weight * counts[counts > 0])))
    return paths, subset.Y.mean(axis=0)


def _path(study: Study, layer: Layer, rows: Batch) -> Path:
    targets, width = study.feed.targets, study.shape.width
    if not study.recipe.is_ridge:
        H = study.features(layer, rows.X, "float64")
        found = [
            in_memory.solutions(
                study.recipe, targets, H[:, :size], rows.Y, rows.weight, study.alphas
            )
            for size in study.sizes
        ]
        return Path.of_solutions(study.natural_order, found)
    firsts = range(0, len(rows.X), _BATCH_ROWS)
    batches = (Batch(*(array[first : first + _BATCH_ROWS] for array in rows)) for first in firsts)
    if 2 * len(rows.X) < width:
        sums: Factor | Moments = Factor.of(batches, layer, targets.n_columns)
    else:
        sums = Moments.of(batches, layer, targets.n_columns, "float64", _BATCH_ROWS)
    solved = Path.of(sums, width, study.sizes, study.alphas, study.natural_order)
    return solved.for_scoring(study.scorer.columns, "float64")

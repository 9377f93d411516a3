"""Reads a random sample of a model's labelled rows into memory, whatever their number."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.engine.mapping import map_batches
from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.engine.sparse import to_dense
from daskelm.errors import InputError, format_count
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.samples import BottomKSample
from daskelm.passes.checks import filter_rows
from daskelm.passes.evaluate import rows_with_known_labels
from daskelm.passes.predict import Predictor

_MIN_ROWS = 4


def read_sample(predictor: Predictor, rows: Rows, size: int, seed: int) -> Batch:
    """Return up to `size` rows in random order, of those with a weight and a known target.

    One pass over y draws their numbers, and a second reads them. Their X is dense.
    """
    draw = partial(_draw_leaf, predictor, size, seed)
    cost = Cost(flops=3000, summary_bytes=16 * min(size, len(rows)))
    row_numbers = run_pass(Pass("sampling", draw, cost), rows.without("X")).values
    if len(row_numbers) < _MIN_ROWS:
        raise InputError(
            f"The data has {format_count(len(row_numbers), 'row')} with both a weight and a target "
            f"that the model knows, and at least {_MIN_ROWS} are needed."
        )
    cost = Cost(later_bytes=3 * 8 * len(row_numbers) * rows["X"].shape[1], advice="lower rows=")
    parts = map_batches(partial(_select, predictor, np.sort(row_numbers)), rows, cost)
    sample = Batch.concatenate(parts)
    return sample.select(np.searchsorted(sample.row_numbers, row_numbers))


def _draw_leaf(predictor: Predictor, size: int, seed: int, batches: Batches) -> BottomKSample:
    def draw(batch: Batch) -> BottomKSample:
        usable, _ = filter_rows(batch.with_row_numbers(), predictor.features.policy)
        numbers = rows_with_known_labels(predictor, usable).row_numbers
        return BottomKSample.of(size, uniform_from_hash(numbers, seed), numbers)

    return merge_all(map(draw, batches))


def _select(predictor: Predictor, row_numbers: np.ndarray, batch: Batch) -> Batch:
    """Return those of a batch's rows that have these numbers, which are in ascending order."""
    usable, _ = filter_rows(batch.with_row_numbers(), predictor.features.policy)
    first, last = np.searchsorted(row_numbers, [batch.start, batch.stop])
    drawn = usable.select(np.isin(usable.row_numbers, row_numbers[first:last]))
    return replace(drawn, X=to_dense(drawn.X))

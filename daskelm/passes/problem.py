"""Turns the raw batches of a leaf into rows that are ready for training."""

from collections.abc import Iterator
from dataclasses import dataclass

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches
from daskelm.engine.rows import Batch, Rows
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.storage.stored_names import stored_as


@stored_as("Problem", "layer targets missing thinning", renamed={"thinning": "sampler"})
@dataclass(frozen=True)
class Problem:
    """All that a task needs to turn rows of X and y into rows of H and Y."""

    layer: Layer
    targets: Targets
    missing: str  # the policy for missing values
    sampler: RowSampler | None = None  # if only a sample of the rows is to be used

    def cost(self, method: SolveMethod, rows: Rows) -> Cost:
        """Return the cost of summing these rows for the method, and of its solve."""
        return method.cost(self.layer.shape, self.targets.n_columns, rows, self.sampler)


class BatchEncoder:
    """Iterates over the usable rows of a leaf, in batches whose targets are encoded as Y.

    `row_counts` counts the rows that have gone by. With `sketch`, it also holds their fingerprint.
    """

    def __init__(self, problem: Problem, batches: Batches, sketch: bool = True) -> None:
        self._problem = problem
        self._batches = batches
        self._sketch = sketch
        self.row_counts = RowCounts()

    def __iter__(self) -> Iterator[EncodedBatch]:
        problem = self._problem
        waiting: list[Batch] = []  # the rows of a sample, until there are enough to multiply fast
        for batch in self._batches:
            usable, counts = filter_rows(batch.with_row_numbers(), problem.missing, self._sketch)
            self.row_counts = self.row_counts.merge(counts)
            if problem.sampler:
                usable = problem.sampler.apply(usable)
            if sum(map(len, waiting)) + len(usable) > self._batches.max_rows:
                yield from self._flush(waiting)
            waiting.append(usable)
            if not problem.sampler:
                yield from self._flush(waiting)
        yield from self._flush(waiting)

    def _flush(self, waiting: list[Batch]) -> Iterator[EncodedBatch]:
        """Yield the waiting rows as one batch, if any has a weight, and empty the list."""
        if sum(map(len, waiting)):
            batch = Batch.concatenate(waiting) if len(waiting) > 1 else waiting[0]
            Y, weight = self._problem.targets.encode(batch.y, batch.weight)
            if weight.any():  # a class may have weight 0
                yield EncodedBatch(batch.X, Y, weight)
        waiting.clear()

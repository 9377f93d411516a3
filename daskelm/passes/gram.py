"""The training pass: rows go through the hidden layer into a summary that ridge can solve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Memo, Pass, Stage
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.maths.linear.qr import QRFactor, Sums, as_moments
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.predict import layer_cost
from daskelm.passes.sampling import RowSampler
from daskelm.storage.stored_names import stored_as

SUMS = (Moments, QRFactor, RowCounts, RowSketch)

TRAINING = Stage("training", stored_name="training")
PILOT = Stage("sampling", stored_name="sampling")  # tries a method on the first rows
WARM_START = Stage("starting", stored_name="starting")  # gives an iterative solver its start


@stored_as("Method", "solver precision")
@dataclass(frozen=True)
class Method:
    """A solver, and the precision of its products."""

    solver: str
    precision: str = "float64"

    def cost(
        self, shape: LayerShape, n_targets: int, n_rows: int, sample: RowSampler | None = None
    ) -> Cost:
        cost = self._cost_of_all(shape, n_targets, n_rows)
        return replace(cost, flops=cost.flops * sample.rates.min()) if sample else cost

    def _cost_of_all(self, shape: LayerShape, n_targets: int, n_rows: int) -> Cost:
        layer = layer_cost(shape, self.precision)
        item, size = np.dtype(self.precision).itemsize, shape.width + n_targets
        rank = min(n_rows, size)
        matrix = 8 * size * rank
        cost = replace(
            layer,
            row_bytes=layer.row_bytes + (24 + item) * n_targets,
            advice="use fewer hidden units" if shape.width > n_targets else "use fewer targets",
        )
        if self.solver == "gram":
            return replace(
                cost,
                flops=cost.flops + size**2 * item / 4,
                task_bytes=item * size**2,
                summary_bytes=8 * size**2,
                finish_bytes=8 * size**2 + 32 * size * n_targets,
                finish_flops=size**3,
            )
        if self.solver == "dual":
            cost = replace(
                cost, finish_bytes=8 * rank**2, finish_flops=2 * size * rank**2 + rank**3
            )
        else:
            finish, flops = 2 * matrix + 40 * rank**2, 12 * size * rank**2 + 40 * rank**3
            cost = replace(cost, finish_bytes=finish, finish_flops=flops)
        if n_rows <= size:  # all of H is kept, and is there twice while its parts are joined
            shared, finish = cost.shared_bytes + 2 * matrix, max(cost.finish_bytes - matrix, 0)
            return replace(cost, shared_bytes=shared, finish_bytes=finish, batch_rows=256)
        # NumPy's QR makes two copies of the stacked rows, and runs at a third of HᵀH's speed.
        return replace(
            cost,
            flops=cost.flops + 12 * size**2,
            row_bytes=cost.row_bytes + 32 * size,
            task_bytes=4 * matrix,
            summary_bytes=matrix,
        )


@stored_as("Problem", "layer targets missing thinning", renamed={"thinning": "sampler"})
@dataclass(frozen=True)
class Problem:
    """What turns rows of X and y into rows of H and Y."""

    layer: Layer
    targets: Targets
    missing: str
    sampler: RowSampler | None = None

    def cost(self, method: Method, n_rows: int) -> Cost:
        return method.cost(self.layer.shape, self.targets.n_columns, n_rows, self.sampler)


@stored_as("Gathered", "sums tally method", renamed={"tally": "row_counts"})
@dataclass(frozen=True)
class GramSums:
    sums: Sums
    row_counts: RowCounts
    method: Method

    def merge(self, other: Self) -> Self:
        sums, row_counts = (
            merge_sums(self.sums, other.sums),
            self.row_counts.merge(other.row_counts),
        )
        return type(self)(sums, row_counts, self.method)

    def __sizeof__(self) -> int:
        return self.sums.__sizeof__()


def accumulate_gram(
    rows: Rows, problem: Problem, method: Method, stage: Stage = TRAINING
) -> GramSums:
    cost = problem.cost(method, len(rows))
    memo = Memo(stage.stored_name, (GramSums, Method, *SUMS))
    return run_pass(Pass(stage.label, partial(_summarise, problem, method), cost, memo), rows)


@cache
def precompile(activation: str, precision: str) -> None:
    """Train on one made-up row, so that a memory plan finds the compiler's share already held."""
    layer = RandomLayer(
        activation, 1.0, np.ones((1, 1), np.float32), np.ones(1), False, Scaler.identity(1)
    )
    RowSketch.of(row := np.ones((1, 1), precision))
    Moments.of([EncodedBatch(row, np.ones((1, 1)), np.ones(1))], layer, 1, precision, max_rows=1)


def merge_sums(first: Sums, second: Sums) -> Sums:
    if isinstance(first, QRFactor) and isinstance(second, QRFactor):
        return first.merge(second)
    return as_moments(first).merge(as_moments(second))


class BatchEncoder:
    """A leaf's usable rows, with their targets encoded. `row_counts` is of those that have passed."""

    def __init__(self, problem: Problem, batches: Batches, sketch: bool = True) -> None:
        self._problem, self._tiles, self._sketch, self.row_counts = (
            problem,
            batches,
            sketch,
            RowCounts(),
        )

    def __iter__(self) -> Iterator[EncodedBatch]:
        """The rows of a sample wait until there are enough to multiply fast."""
        problem, waiting = self._problem, list[Batch]()
        for batch in self._tiles:
            usable, row_counts = filter_rows(
                batch.with_row_numbers(), problem.missing, self._sketch
            )
            self.row_counts = self.row_counts.merge(row_counts)
            usable = problem.sampler.apply(usable) if problem.sampler else usable
            if sum(map(len, waiting)) + len(usable) > self._tiles.max_rows:
                yield from self._encoded(waiting)
            waiting.append(usable)
            if not problem.sampler:
                yield from self._encoded(waiting)
        yield from self._encoded(waiting)

    def _encoded(self, waiting: list[Batch]) -> Iterator[EncodedBatch]:
        if sum(map(len, waiting)):
            batch = Batch.joined(waiting) if len(waiting) > 1 else waiting[0]
            encoded = EncodedBatch(batch.X, *self._problem.targets.encode(batch.y, batch.weight))
            if encoded.weight.any():  # a class may have weight 0
                yield encoded
        waiting.clear()


@stored_as("_summarise")
def _summarise(problem: Problem, method: Method, batches: Batches) -> GramSums:
    encoder = BatchEncoder(problem, batches)
    layer, n_targets = problem.layer, problem.targets.n_columns
    if method.solver == "gram":
        sums: Sums = Moments.of(encoder, layer, n_targets, method.precision, batches.max_rows)
    else:
        sums = QRFactor.of(encoder, layer, n_targets)
    return GramSums(sums, encoder.row_counts, method)

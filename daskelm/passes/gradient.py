"""The passes of iterative solvers. H is stored once, or made again in each (Oneto et al.)."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import add
from typing import Self, TypeVar

import numpy as np

from daskelm.engine import settings
from daskelm.engine.blas import blas_threads_for
from daskelm.engine.cache import cache_records
from daskelm.engine.machine import Machine
from daskelm.engine.plan import FLOPS_PER_SECOND, Cost, Plan, make_plan, replan_for_cluster
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Batches, Memo, Pass
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import execute_resumably
from daskelm.engine.scratch import disk_rate
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.layer import LayerShape, aligned_buffer
from daskelm.maths.optimize.derivatives import WAITING_ROWS, FeatureStrip, compute_derivatives
from daskelm.maths.optimize.lbfgs import ROWS_PER_UNIT
from daskelm.maths.optimize.objective import (
    DerivativeRequest,
    Derivatives,
    SolverSteps,
    run_solvers,
)
from daskelm.passes.checks import filter_rows
from daskelm.passes.predict import layer_cost
from daskelm.passes.problem import Problem
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")
AssignCells = Callable[
    [Iterable[Batch]], Iterable[Batch]
]  # puts each row's cell in place of its group

CACHES = ("auto", "memory", "disk", "none")

_STRIP_BYTES, _STRIP_ROWS = 9_000_000, (256, 8192)  # so that H is used while it is in the cache
_READ_BYTES = 2**23
_HESSIAN_BYTES = 2**28  # in one pass
_MOST_SCORES = 256  # in one pass, unless a softmax has more
_UNASKED_BYTES = 2**29  # of H in memory, if the user has set no limit
_READ_FLOPS = 100  # what a byte of a compressed store costs, in a matrix product's operations


@dataclass(frozen=True)
class SolverGroup:
    """The sizes of some solvers that are to share their passes."""

    shape: LayerShape
    n_targets: int
    solvers: int
    scores: int  # of each
    precision: str
    blocks: int = 0  # of each one's Hessian

    @property
    def record(self) -> np.dtype:
        """A stored row, with the fields of a Strip."""
        H, Y = (self.precision, (self.shape.width,)), ("f8", (self.n_targets,))
        return np.dtype(
            [*zip(FeatureStrip._fields, (H, Y, "f8", "i8", "i8"), strict=True)], align=True
        )

    @property
    def record_bytes(self) -> int:
        """The size of `record`, also for a width that is too large for NumPy to make it."""
        H = np.dtype(self.precision).itemsize * self.shape.width
        return -(-H // 8) * 8 + 8 * (self.n_targets + 3)

    @property
    def strip_rows(self) -> int:
        """With more scores, the interpreter's time for each counts for more than the cache."""
        rows = _STRIP_BYTES * min(self.solvers, 4) // self.record_bytes
        return int(np.clip(2 ** (rows.bit_length() - 1), *_STRIP_ROWS))

    def feature_cost(self) -> Cost:
        """The cost of H."""
        layer = layer_cost(self.shape, self.precision)
        strips = self.strip_rows * (layer.row_bytes + self.record_bytes)
        row_bytes = 10 * self.shape.n_inputs + 24 * self.n_targets
        return replace(layer, flops=layer.flops + 5000, row_bytes=row_bytes, task_bytes=strips)

    def cost(self, n_rows: int, stored: bool) -> Cost:
        size, scores = self.shape.width + 1, self.solvers * self.scores
        matrix, blocks = 8 * size**2, self.solvers * self.blocks
        sampled = min(ROWS_PER_UNIT * size / n_rows, 1) / 3  # not every pass makes a Hessian
        H = (
            Cost(batch_rows=max(self.strip_rows, _READ_BYTES // self.record_bytes))
            if stored
            else self.feature_cost()
        )
        strip = self.strip_rows * (200 * self.scores + 100 * scores + 32 * size * bool(blocks))
        return replace(
            H,
            flops=H.flops
            + 60 * size
            + scores * (10 * size + 5000)
            + 2 * blocks * sampled * size**2,
            task_bytes=H.task_bytes
            + strip
            + matrix * bool(blocks)
            + blocks * WAITING_ROWS * 8 * size,
            summary_bytes=blocks * matrix + 8 * size * scores,
            later_bytes=2 * blocks * matrix + 500 * size * scores,  # the solvers' own
            finish_bytes=(self.blocks + 4) * matrix * bool(blocks),
            finish_flops=blocks * size**3,
            advice="use fewer hidden units" + ", or solver='sgd'" * bool(blocks),
        )


@dataclass(frozen=True)
class GradientPasses:
    """How many solvers share a pass, and where H is kept."""

    group: SolverGroup
    cache: str
    plan: Plan

    @classmethod
    def of(cls, rows: Rows, wanted: SolverGroup, cache: str, *, hessians: bool) -> "GradientPasses":
        """The most that fits in memory. Raises a MemoryLimitError if even the least does not."""
        *loads, least = _loads(wanted, hessians)
        for group in loads:
            with suppress(MemoryLimitError):
                return cls._cached(rows, group, cache)
        return cls._cached(rows, least, cache)

    def run(
        self,
        rows: Rows,
        problem: Problem,
        solvers: Iterable[SolverSteps[T]],
        assign: AssignCells = iter,
        leaf_step: int = 0,
    ) -> list[T]:
        """Each asker's result."""
        group, stored = self.group, self.cache != "none"
        making = replace(group.feature_cost(), leaf_step=leaf_step)
        records = partial(_records, problem, group, assign)
        place = cache_records(records, rows, dtype=group.record, cost=making, place=self.cache)
        with place if stored else nullcontext((rows, None)) as (source, machine):
            cost = replace(group.cost(len(rows), stored), leaf_step=leaf_step * (not stored))
            strips = partial(_read, group) if stored else partial(_made, problem, group, assign)
            plan = make_plan("iterating", source, cost, machine)
            passes, began = count(1), time.monotonic()

            def ask(queries: list[DerivativeRequest]) -> list[Derivatives]:
                nonlocal plan
                identity = rows, problem, assign, group.precision, queries
                memo = Memo("iterating", (_Answers, Derivatives), identity, divisible=not stored)
                job = Pass("iterating", partial(_Answers.of, queries, strips, group), cost, memo)
                plan = replan_for_cluster(plan, job.name, source, cost)
                name, client = f"pass {next(passes)}", plan.machine.client
                with Progress(name, len(rows), client, waited=time.monotonic() - began) as progress:
                    return execute_resumably(job, source, plan, progress).checked()

            with blas_threads_for(group.shape.width):
                return run_solvers(solvers, ask, group.solvers)

    @classmethod
    def _cached(cls, rows: Rows, group: SolverGroup, cache: str) -> "GradientPasses":
        machine, size = Machine.current(), len(rows) * group.record_bytes

        def planned(cache: str) -> "GradientPasses":
            cost = group.cost(len(rows), stored=cache != "none")
            if cache == "memory":
                advice = "use cache='disk' or cache='none'"
                cost = replace(cost, shared_bytes=size // machine.processes, advice=advice)
            read = rows if cache == "none" else rows.without("X")
            return cls(group, cache, make_plan("iterating", read, cost))

        if cache != "auto":
            return planned(cache)
        again = planned("none")
        if size <= _UNASKED_BYTES or settings.memory_limit() or machine.client:
            with suppress(MemoryLimitError):
                held = planned("memory")
                if held.plan.threads >= min(again.plan.threads, len(held.plan.leaves)):
                    return held
        seconds = (
            group.feature_cost().flops + _READ_FLOPS * rows["X"].row_bytes
        ) / FLOPS_PER_SECOND
        if not machine.client and seconds * disk_rate(size) > group.record_bytes:
            return planned("disk")
        return again


def _loads(wanted: SolverGroup, hessians: bool) -> list[SolverGroup]:
    """From the fewest passes to the least memory. The blocks of a softmax may share one Hessian."""
    max_rows = max(_HESSIAN_BYTES // (8 * (wanted.shape.width + 1) ** 2), 1)
    blocks = (wanted.scores if wanted.scores <= max_rows else 1) * hessians
    solvers = min(
        wanted.solvers, _MOST_SCORES // wanted.scores, max_rows // blocks if blocks else 2**30
    )
    counts = [solvers >> halvings for halvings in range(solvers.bit_length())] or [1]
    loads = [replace(wanted, solvers=n, blocks=blocks) for n in counts]
    return loads + [replace(wanted, solvers=1, blocks=1)] * (blocks > 1)


@stored_as("_Answers", "answers")
@dataclass(frozen=True)
class _Answers:
    answers: list[Derivatives]

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(
        cls,
        queries: list[DerivativeRequest],
        strips: Callable[[Batches], Iterator[FeatureStrip]],
        group: SolverGroup,
        batches: Batches,
    ) -> Self:
        return cls(
            compute_derivatives(queries, strips(batches), group.shape.width, group.precision)
        )

    def merge(self, other: Self) -> Self:
        pairs = zip(self.answers, other.answers, strict=True)
        return type(self)([Derivatives(*map(add, *pair)) for pair in pairs])

    def checked(self) -> list[Derivatives]:
        if not all(np.isfinite(found.value + found.gradient.sum()) for found in self.answers):
            raise InputError("The loss overflowed. Scale y or the weights down, or use float64.")
        return self.answers

    def __sizeof__(self) -> int:
        return sum(found.hessians.nbytes + found.gradient.nbytes for found in self.answers)


def _made(
    problem: Problem, group: SolverGroup, assign: AssignCells, batches: Batches
) -> Iterator[FeatureStrip]:
    """The usable rows, through the hidden layer."""
    layer, step = problem.layer, min(group.strip_rows, batches.max_rows)
    buffer = aligned_buffer(step, layer.shape.width, group.precision)
    for batch in assign(batches):
        usable = filter_rows(batch.with_row_numbers(), problem.missing)[0]
        cells = 0 * usable.row_numbers if usable.groups is None else usable.groups
        rest = *problem.targets.encode(usable.y, usable.weight), cells, usable.row_numbers
        for first in range(0, len(usable), step):
            X = usable.X[first : first + step]
            layer.write(X, buffer[: len(X)])
            H = buffer[: len(X), : layer.shape.width]
            yield FeatureStrip(H, *(array[first : first + step] for array in rest))


def _records(
    problem: Problem, group: SolverGroup, assign: AssignCells, batches: Batches
) -> Iterator[tuple[int, np.ndarray]]:
    """A record for every row. Those that stand for rows that are not usable have weight 0."""
    block = np.zeros(min(group.strip_rows, batches.max_rows), group.record)
    for batch in assign(batches):
        position = batch.start
        for strip in _made(problem, group, iter, Batches(batches.max_rows, iter([batch]))):
            for name, values in strip._asdict().items():
                block[name][: len(values)] = values
            yield position, block[: len(strip.H)]
            position += len(strip.H)
        for first in range(position, batch.stop, len(block)):
            yield first, np.zeros(min(len(block), batch.stop - first), group.record)


def _read(group: SolverGroup, batches: Batches) -> Iterator[FeatureStrip]:
    step = group.strip_rows
    for batch in batches:
        for first in range(0, len(batch), step):
            yield FeatureStrip(
                *(batch.X[name][first : first + step] for name in FeatureStrip._fields)
            )

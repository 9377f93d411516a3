"""The passes of the iterative solvers, each of which sums a loss and its derivatives over the rows.

A solver never sees the rows. It asks for the derivatives at some coefficients, and one pass answers
the requests of several solvers at once. In a leaf, H is used in strips: parts of a batch that are
small enough to stay in the processor's cache between the products that need them.

1. `SolverGroup` gives the sizes of the solvers, and from them the cost of a pass.
2. `GradientPasses.of` chooses how many solvers share a pass, and whether H is cached in memory or
   on disk, or is made again from X in each pass (Oneto et al.).
3. `GradientPasses.run` fills the cache if there is one, and runs passes until every solver is done.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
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
from daskelm.maths.optimize.derivatives import HESSIAN_BATCH_ROWS, FeatureStrip, compute_derivatives
from daskelm.maths.optimize.lbfgs import ROWS_PER_UNIT
from daskelm.maths.optimize.objective import (
    DerivativeRequest,
    Derivatives,
    SolverSteps,
    run_solvers,
)
from daskelm.passes.checks import filter_rows
from daskelm.passes.predict import advice_on_width, layer_cost, values_per_row
from daskelm.passes.problem import Problem
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

# A function that puts each row's cell of a cross-validation, such as its fold, in `Batch.groups`.
AssignCells = Callable[[Iterable[Batch]], Iterable[Batch]]

CACHES = ("auto", "memory", "disk", "none")

_STRIP_BYTES = 9_000_000  # of one solver's strip, so that it stays in the processor's cache
_STRIP_ROW_RANGE = (256, 8192)
_CACHED_BATCH_BYTES = 2**23  # of the cached records that a leaf reads at a time
_MAX_HESSIAN_BYTES = 2**28  # of all the Hessians that one pass sums
_MAX_SCORES = 256  # of all the solvers in one pass, unless a single softmax has more
_MAX_AUTO_CACHE_BYTES = 2**29  # of H that "auto" keeps in memory, if the user has set no limit
_FLOPS_PER_STORED_BYTE = 100  # the time to read a byte of a compressed store, as operations


@dataclass(frozen=True)
class SolverGroup:
    """The sizes of some solvers that are to share their passes."""

    shape: LayerShape
    n_targets: int  # the columns of Y
    solvers: int  # how many there are
    n_scores: int  # the columns of each solver's coefficients
    precision: str  # of H
    blocks: int = 0  # the matrices in each solver's Hessian: none, one, or one for each score

    @property
    def record_dtype(self) -> np.dtype:
        """The type of one cached row, which has the fields of a `FeatureStrip`."""
        H = (self.precision, (self.shape.width,))
        Y = ("f8", (self.n_targets,))
        field_types = (H, Y, "f8", "i8", "i8")  # and then the weight, the cell and the row's number
        return np.dtype(list(zip(FeatureStrip._fields, field_types, strict=True)), align=True)

    @property
    def record_bytes(self) -> int:
        """The size of `record_dtype`, even if the layer is too wide for NumPy to make that type."""
        H_bytes = np.dtype(self.precision).itemsize * self.shape.width
        aligned_H_bytes = -(-H_bytes // 8) * 8
        return aligned_H_bytes + 8 * (self.n_targets + 3)

    @property
    def strip_rows(self) -> int:
        """The rows in a strip, which are a power of two.

        More solvers get longer strips, since Python's time for each solver and strip then counts
        for more than the processor's cache.
        """
        max_rows = _STRIP_BYTES * min(self.solvers, 4) // self.record_bytes
        return int(np.clip(2 ** (max_rows.bit_length() - 1), *_STRIP_ROW_RANGE))

    def feature_cost(self, rows: Rows) -> Cost:
        """Return the cost of making the strips of H from X."""
        n_entries = rows["X"].n_entries
        layer = layer_cost(self.shape, self.precision, n_entries)
        return replace(
            layer,
            flops=layer.flops + 5000,
            row_bytes=10 * values_per_row(self.shape, n_entries) + 24 * self.n_targets,
            task_bytes=self.strip_rows * (layer.row_bytes + self.record_bytes),
        )

    def cost(self, rows: Rows, *, is_cached: bool) -> Cost:
        """Return the cost of one pass, which reads H from a cache or else makes it."""
        if is_cached:
            cost = Cost(batch_rows=max(self.strip_rows, _CACHED_BATCH_BYTES // self.record_bytes))
        else:
            cost = self.feature_cost(rows)
        size = self.shape.width + 1  # the coefficients of one score, with its intercept
        all_scores = self.solvers * self.n_scores
        cost = replace(
            cost,
            flops=cost.flops + 60 * size + all_scores * (10 * size + 5000),
            task_bytes=cost.task_bytes + self.strip_rows * (200 * self.n_scores + 100 * all_scores),
            summary_bytes=8 * size * all_scores,
            later_bytes=500 * size * all_scores,  # what the solvers themselves hold
            advice=advice_on_width(self.shape),
        )
        return self._add_cost_of_hessians(cost, len(rows)) if self.blocks else cost

    def _add_cost_of_hessians(self, cost: Cost, n_rows: int) -> Cost:
        """Add the cost of summing the Hessians over a sample of rows, and of factorising them."""
        size = self.shape.width + 1
        matrix_bytes = 8 * size**2
        all_blocks = self.solvers * self.blocks
        sampled_share = min(ROWS_PER_UNIT * size / n_rows, 1) / 3  # not every pass makes a Hessian
        sample_bytes = self.strip_rows * 32 * size + all_blocks * HESSIAN_BATCH_ROWS * 8 * size
        return replace(
            cost,
            flops=cost.flops + 2 * all_blocks * sampled_share * size**2,
            task_bytes=cost.task_bytes + sample_bytes + matrix_bytes,
            summary_bytes=cost.summary_bytes + all_blocks * matrix_bytes,
            later_bytes=cost.later_bytes + 2 * all_blocks * matrix_bytes,
            finish_bytes=(self.blocks + 4) * matrix_bytes,
            finish_flops=all_blocks * size**3,
            advice=advice_on_width(self.shape, "use fewer hidden units, or solver='sgd'"),
        )


@dataclass(frozen=True)
class GradientPasses:
    """A way to run the solvers' passes that fits in memory."""

    group: SolverGroup  # the solvers that share a pass; any others wait for their turn
    cache: str  # where H is kept between passes: "memory", "disk" or "none"
    plan: Plan  # of one pass

    @classmethod
    def of(
        cls, rows: Rows, all_solvers: SolverGroup, cache: str, *, hessians: bool
    ) -> "GradientPasses":
        """Choose the largest group of the solvers that fits in memory, and the cache for it.

        `cache` is one of `CACHES`. It raises a MemoryLimitError if even one solver does not fit.
        """
        *larger_groups, smallest_group = _candidate_groups(all_solvers, hessians)
        for group in larger_groups:
            with suppress(MemoryLimitError):
                return _choose_cache(rows, group, cache)
        return _choose_cache(rows, smallest_group, cache)

    def run(
        self,
        rows: Rows,
        problem: Problem,
        solvers: Iterable[SolverSteps[T]],
        assign: AssignCells = iter,
        leaf_step: int = 0,
    ) -> list[T]:
        """Run passes until every solver has finished, and return the solvers' results in order.

        In a cross-validation `assign` gives the rows their cells, and `leaf_step` says at which
        rows it can begin. By default the batches are left as they are.
        """
        group = self.group
        is_cached = self.cache != "none"
        cost = group.cost(rows, is_cached=is_cached)
        with ExitStack() as stack:
            if is_cached:
                cache = cache_records(
                    partial(_make_records, problem, group, assign),
                    rows,
                    dtype=group.record_dtype,
                    cost=replace(group.feature_cost(rows), leaf_step=leaf_step),
                    place=self.cache,
                )
                rows_to_read, machine = stack.enter_context(cache)
                get_strips = partial(_read_strips, group)
            else:
                rows_to_read, machine = rows, None
                get_strips = partial(_make_strips, problem, group, assign)
                cost = replace(cost, leaf_step=leaf_step)
            plan = make_plan("iterating", rows_to_read, cost, machine)
            pass_numbers = count(1)
            start_time = time.monotonic()

            def answer(requests: list[DerivativeRequest]) -> list[Derivatives]:
                """Run one pass, and return the derivatives that each request asks for."""
                nonlocal plan
                memo = Memo(
                    "iterating",
                    types=(_DerivativeSums, Derivatives),
                    identity=(rows, problem, assign, group.precision, requests),
                    divisible=not is_cached,  # the cache moves a batch's usable rows to its front
                )
                summarise = partial(_DerivativeSums.of, requests, get_strips, group)
                job = Pass("iterating", summarise, cost, memo)
                plan = replan_for_cluster(plan, job.name, rows_to_read, cost)
                label = f"pass {next(pass_numbers)}"
                waited = time.monotonic() - start_time
                with Progress(label, len(rows), plan.machine.client, waited=waited) as progress:
                    sums = execute_resumably(job, rows_to_read, plan, progress)
                sums.require_finite()
                return sums.derivatives

            with blas_threads_for(group.shape.width):
                return run_solvers(solvers, answer, group.solvers)


def _candidate_groups(all_solvers: SolverGroup, hessians: bool) -> list[SolverGroup]:
    """Return the groups to try, from that of the fewest passes to that of the least memory.

    The number of solvers is halved each time. Last, or if a block for each would be too large,
    the scores of a softmax share one block of the Hessian.
    """
    n_scores = all_solvers.n_scores
    n_solvers = min(all_solvers.solvers, _MAX_SCORES // n_scores)
    n_blocks = 0
    if hessians:
        matrix_bytes = 8 * (all_solvers.shape.width + 1) ** 2
        max_blocks = max(_MAX_HESSIAN_BYTES // matrix_bytes, 1)
        n_blocks = n_scores if n_scores <= max_blocks else 1
        n_solvers = min(n_solvers, max_blocks // n_blocks)
    n_solvers = max(n_solvers, 1)

    groups = []
    while n_solvers:
        groups.append(replace(all_solvers, solvers=n_solvers, blocks=n_blocks))
        n_solvers //= 2
    if n_blocks > 1:
        groups.append(replace(all_solvers, solvers=1, blocks=1))
    return groups


def _choose_cache(rows: Rows, group: SolverGroup, cache: str) -> GradientPasses:
    """Plan a group's passes with the given cache or, for "auto", with the fastest that fits.

    "auto" takes memory if that costs no threads, and else the disk if reading H beats making it.
    """
    machine = Machine.current()
    if cache != "auto":
        return _plan_with_cache(rows, group, cache, machine)

    uncached = _plan_with_cache(rows, group, "none", machine)
    cache_bytes = len(rows) * group.record_bytes
    if cache_bytes <= _MAX_AUTO_CACHE_BYTES or settings.memory_limit() or machine.client:
        with suppress(MemoryLimitError):
            in_memory = _plan_with_cache(rows, group, "memory", machine)
            if in_memory.plan.threads >= min(uncached.plan.threads, len(in_memory.plan.leaves)):
                return in_memory

    flops_to_make_row = (
        group.feature_cost(rows).flops + _FLOPS_PER_STORED_BYTE * rows["X"].row_bytes
    )
    seconds_to_make_row = flops_to_make_row / FLOPS_PER_SECOND
    if not machine.client and seconds_to_make_row * disk_rate(cache_bytes) > group.record_bytes:
        return _plan_with_cache(rows, group, "disk", machine)
    return uncached


def _plan_with_cache(
    rows: Rows, group: SolverGroup, cache: str, machine: Machine
) -> GradientPasses:
    """Plan a group's passes with the cache "memory", "disk" or "none"."""
    is_cached = cache != "none"
    cost = group.cost(rows, is_cached=is_cached)
    if cache == "memory":
        cost = replace(
            cost,
            shared_bytes=len(rows) * group.record_bytes // machine.processes,
            advice="use cache='disk' or cache='none'",
        )
    rows_to_read = rows.without("X") if is_cached else rows
    return GradientPasses(group, cache, make_plan("iterating", rows_to_read, cost))


@stored_as("_Answers", "answers", renamed={"answers": "derivatives"})
@dataclass(frozen=True)
class _DerivativeSums:
    """The summary of some rows: the sums that each of a pass's requests asks for."""

    derivatives: list[Derivatives]

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # `require_finite` reports an overflow
    def of(
        cls,
        requests: list[DerivativeRequest],
        get_strips: Callable[[Batches], Iterator[FeatureStrip]],
        group: SolverGroup,
        batches: Batches,
    ) -> Self:
        """Sum the derivatives over the strips of one leaf."""
        strips = get_strips(batches)
        return cls(compute_derivatives(requests, strips, group.shape.width, group.precision))

    def merge(self, other: Self) -> Self:
        pairs = zip(self.derivatives, other.derivatives, strict=True)
        return type(self)([Derivatives(*map(add, first, second)) for first, second in pairs])

    def require_finite(self) -> None:
        if not all(np.isfinite(sums.value + sums.gradient.sum()) for sums in self.derivatives):
            raise InputError("The loss overflowed. Scale y or the weights down, or use float64.")

    def __sizeof__(self) -> int:
        return sum(sums.hessians.nbytes + sums.gradient.nbytes for sums in self.derivatives)


def _make_strips(
    problem: Problem, group: SolverGroup, assign: AssignCells, batches: Batches
) -> Iterator[FeatureStrip]:
    """Yield a leaf's usable rows, through the hidden layer. Each strip's H overwrites the last."""
    layer = problem.layer
    strip_rows = min(group.strip_rows, batches.max_rows)
    buffer = aligned_buffer(strip_rows, layer.shape.width, group.precision)
    for batch in assign(batches):
        usable, _ = filter_rows(batch.with_row_numbers(), problem.missing)
        cells = np.zeros_like(usable.row_numbers) if usable.groups is None else usable.groups
        Y, weight = problem.targets.encode(usable.y, usable.weight)
        for first in range(0, len(usable), strip_rows):
            strip = slice(first, first + strip_rows)
            X = usable.X[strip]
            layer.write(X, buffer[: len(X)])
            H = buffer[: len(X), : layer.shape.width]
            yield FeatureStrip(H, Y[strip], weight[strip], cells[strip], usable.row_numbers[strip])


def _make_records(
    problem: Problem, group: SolverGroup, assign: AssignCells, batches: Batches
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a leaf's records for the cache, in slices, each after the place of its first record.

    The cache has a place for every row. A batch's usable rows take the first of its places, and
    the rest are filled with records of weight 0.
    """
    buffer = np.zeros(min(group.strip_rows, batches.max_rows), group.record_dtype)
    for batch in assign(batches):
        place = batch.start
        one_batch = Batches(batches.max_rows, iter([batch]))
        for strip in _make_strips(problem, group, iter, one_batch):  # it has its cells already
            for name, values in strip._asdict().items():
                buffer[name][: len(values)] = values
            yield place, buffer[: len(strip.H)]
            place += len(strip.H)
        for first in range(place, batch.stop, len(buffer)):
            yield first, np.zeros(min(len(buffer), batch.stop - first), group.record_dtype)


def _read_strips(group: SolverGroup, batches: Batches) -> Iterator[FeatureStrip]:
    """Yield the strips of a leaf whose X is the cached records."""
    strip_rows = group.strip_rows
    for batch in batches:
        for first in range(0, len(batch), strip_rows):
            strip = slice(first, first + strip_rows)
            yield FeatureStrip(*(batch.X[name][strip] for name in FeatureStrip._fields))

"""The memory plan: the sizes with which a pass fits within the limit, chosen before it runs.

A pass states its `Cost`. `make_plan` goes through the possible numbers of threads, leaves and rows
in a batch from the fastest to the smallest, predicts the peak memory of each, and returns the first
`Plan` that fits.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from daskelm.engine.machine import Machine
from daskelm.engine.rows import Rows
from daskelm.engine.settings import format_size
from daskelm.engine.sources import DaskSource, InMemorySource
from daskelm.errors import MemoryLimitError
from daskelm.storage.stored_names import stored_as

_MB = 2**20

# What one core roughly does in a second. These size the leaves; results do not depend on them.
FLOPS_PER_SECOND = 5e10
_BYTES_PER_SECOND = 5e8

_SHORTEST_LEAF = 0.05  # seconds of work below which a leaf is not worth a thread
_USUAL_LEAF = 5.0  # seconds of work in a leaf, if the limits below allow that many leaves
_LEAVES_PER_THREAD = 4  # in one process: enough to even out fast and slow cores
_LEAVES_PER_WORKER_THREAD = 1000  # a lost worker costs little, yet the graph stays small
_MAX_LEAVES = 20_000  # a scheduler spends about a millisecond on each
_MERGES_PER_LEAF = 60  # a leaf takes at least this many times as long as its summary's merge

_BATCH_BYTES = 96 * _MB  # the most that a batch takes, unless the summary is over twice as large
_LEAF_BYTES = 48 * _MB  # of a dask array's chunks in one leaf, which holds them all at once
_MERGE_BYTES = 16 * _MB  # of the summaries that one task merges, if there are more than two
_MIN_FAST_BATCH_ROWS = 512  # below this many rows, the matrix products slow down a lot

# The memory of compiled code, stacks, BLAS's packing buffers and what the allocator keeps back.
_PROCESS_OVERHEAD = 24 * _MB
_THREAD_OVERHEAD = 12 * _MB


@stored_as(
    "Cost",
    "flops row_bytes task_bytes summary_bytes shared_bytes later_bytes "
    "finish_bytes finish_flops tile_rows whole_tiles leaf_step advice",
    renamed={"tile_rows": "batch_rows", "whole_tiles": "whole_batches"},
)
@dataclass(frozen=True)
class Cost:
    """The time and memory that a pass needs beyond reading its rows, and how they may be cut.

    Its finish is what the calling process then does with the summary, such as a solve.
    """

    flops: float = 0  # the work for each row, counted as float32 operations
    row_bytes: int = 0  # the working memory for each row of a batch
    task_bytes: int = 0  # the rest of a running leaf's memory, apart from its summary
    summary_bytes: int = 0  # the size of one summary
    shared_bytes: int = 0  # needed once in each process, as the hidden layer is
    later_bytes: int = 0  # that the calling process does not hold yet, but will during the pass
    finish_bytes: int = 0  # the memory of the finish, apart from the summary
    finish_flops: float = 0  # the work of the finish
    batch_rows: int = 8192  # the best size of a batch; a plan takes less if memory is short
    whole_batches: bool = False  # if so, batches have exactly that size, and no leaf splits one
    leaf_step: int = 0  # if not 0, leaves begin only at multiples of this many rows
    advice: str = ""  # how the user can shrink the pass; it completes "Raise the limit, or ..."

    @property
    def cut_step(self) -> int:
        """The number at whose multiples the rows may be cut, or 0 if they may be cut anywhere."""
        return self.batch_rows if self.whole_batches else self.leaf_step


@dataclass(frozen=True)
class Plan:
    """How a pass is to run, and the memory and the time that it is predicted to take."""

    machine: Machine  # where it runs
    threads: int  # how many leaves run at once in each process
    leaves: list[tuple[int, int]]  # the range of rows of each leaf, as (start, stop)
    batch_rows: int  # the most rows in a batch
    fan_in: int  # how many summaries a task merges; 1 means a running total, which holds fewest
    peak_bytes: int  # the most memory that one process will hold, counting what it holds already
    core_seconds: float  # the time of the pass and its finish on one core of `FLOPS_PER_SECOND`


@dataclass(frozen=True)
class PlannedPass:
    """One step of a job as `daskelm plan` lists it: a pass, and how many times it will run."""

    name: str
    rows: Rows
    plan: Plan
    repeats: int = 1


def make_plan(name: str, rows: Rows, cost: Cost, machine: Machine | None = None) -> Plan:
    """Return the fastest plan that fits, or raise a MemoryLimitError that gives both sizes.

    `name` is that of the pass, for the message. The default machine is the current one.
    """
    machine = machine or Machine.current()
    plan = _first_plan_that_fits(rows, cost, machine)
    if plan is None:
        machine = machine.with_memory_released()
        plan = _first_plan_that_fits(rows, cost, machine)
    if plan is None:
        smallest = min(plan.peak_bytes for plan in _candidate_plans(rows, cost, machine))
        raise _memory_error(name, smallest, machine, _choose_advice(rows, cost, machine))
    _check_client_memory(name, cost, machine)
    return plan


def replan_for_cluster(plan: Plan, name: str, rows: Rows, cost: Cost) -> Plan:
    """Return a new plan if workers have joined or left and one fits, and otherwise the old one."""
    if plan.machine.client:
        old, new = plan.machine, Machine.current()
        has_changed = (new.processes, new.threads) != (old.processes, old.threads)
        if has_changed and not new.is_assumed:
            with suppress(MemoryLimitError):
                return make_plan(name, rows, cost, new)
    return plan


def plan_for_first_workers(plan: Plan, name: str, rows: Rows, cost: Cost) -> Plan:
    """Wait for an empty cluster's first worker, and plan for its threads and its memory.

    The rows are still cut for as many workers as were assumed, since more are likely to follow.
    """
    machine = plan.machine.wait_for_workers()
    processes = max(machine.processes, plan.machine.processes)
    return make_plan(name, rows, cost, replace(machine, processes=processes))


def plan_for_round(plan: Plan, round_rows: Rows, cost: Cost) -> Plan:
    """Return the plan with its leaves replaced by those of one round.

    They are no longer than the plan's own, and there are enough to keep every thread busy.
    """
    longest_leaf = max(stop - start for start, stop in plan.leaves)
    total_threads = plan.threads * plan.machine.processes
    n_leaves = math.ceil(len(round_rows) / longest_leaf / total_threads) * total_threads
    n_leaves = min(n_leaves, len(round_rows))
    return replace(plan, leaves=_cut_into_leaves(round_rows, n_leaves, cost.cut_step))


def max_parallel_tasks(name: str, cost: Cost, machine: Machine) -> int:
    """Return how many tasks of `cost.task_bytes`, which read no rows, a process can run at once.

    It raises a MemoryLimitError if one does not fit or, on a cluster, if one for each of a worker's
    threads does not. Before it refuses a local job, it returns freed memory to the system.
    """
    thread_bytes = cost.task_bytes + _THREAD_OVERHEAD
    min_threads = machine.threads if machine.client else 1
    fixed_bytes = _PROCESS_OVERHEAD + cost.shared_bytes
    needed = fixed_bytes + min_threads * thread_bytes
    if not machine.client and machine.held + needed > machine.limit:
        machine = replace(machine, held=machine.with_memory_released().held)
    free_bytes = machine.limit - machine.held
    if needed > free_bytes:
        raise _memory_error(name, machine.held + needed, machine, cost.advice)
    return min(machine.threads, (free_bytes - fixed_bytes) // thread_bytes)


def plan_tasks(name: str, count: int, cost: Cost) -> Plan:
    """Plan `count` tasks that read no rows, and whose work in all is `cost.finish_flops`."""
    threads = max_parallel_tasks(name, cost, Machine.current())
    machine = Machine.current()  # The call above may have released memory.
    process_bytes = machine.held + _PROCESS_OVERHEAD + cost.shared_bytes
    return Plan(
        machine,
        threads=threads,
        leaves=[(0, cost.batch_rows)] * count,
        batch_rows=cost.batch_rows,
        fan_in=1,
        peak_bytes=process_bytes + threads * (cost.task_bytes + _THREAD_OVERHEAD),
        core_seconds=cost.finish_flops / FLOPS_PER_SECOND,
    )


def _first_plan_that_fits(rows: Rows, cost: Cost, machine: Machine) -> Plan | None:
    for plan in _candidate_plans(rows, cost, machine):
        if plan.peak_bytes <= machine.limit:
            return plan
    return None


def _candidate_plans(rows: Rows, cost: Cost, machine: Machine) -> Iterator[Plan]:
    """Yield plans from the fastest to the smallest.

    Other leaves and smaller batches are tried first, then fewer threads, and last the batches that
    are too small to multiply fast. A cluster's workers always use all their threads.
    """
    read_bytes = sum(
        source.row_bytes
        for source in rows.sources.values()
        if not isinstance(source, InMemorySource)
    )
    pass_seconds = len(rows) * (cost.flops / FLOPS_PER_SECOND + read_bytes / _BYTES_PER_SECOND)
    core_seconds = pass_seconds + cost.finish_flops / FLOPS_PER_SECOND
    batch_sizes = _batch_sizes(rows, cost)
    fast_sizes = [size for size in batch_sizes if size >= _MIN_FAST_BATCH_ROWS] or batch_sizes[:1]
    slow_sizes = batch_sizes[len(fast_sizes) :]
    thread_counts = [machine.threads] if machine.client else range(machine.threads, 0, -1)
    fan_ins = _fan_ins(cost, machine)

    for sizes, threads in product((fast_sizes, slow_sizes), thread_counts):
        leaf_counts = _leaf_counts(rows, cost, machine, threads=threads, seconds=pass_seconds)
        leaf_lists = [_cut_into_leaves(rows, count, cost.cut_step) for count in leaf_counts]
        for batch_rows, leaves, fan_in in product(sizes, leaf_lists, fan_ins):
            busy_threads = min(threads, len(leaves))
            added_bytes = _added_peak_bytes(
                rows,
                cost,
                threads=busy_threads,
                leaves=leaves,
                batch_rows=batch_rows,
                fan_in=fan_in,
                processes=machine.processes,
            )
            yield Plan(
                machine,
                threads=busy_threads,
                leaves=leaves,
                batch_rows=batch_rows,
                fan_in=fan_in,
                peak_bytes=machine.held + added_bytes,
                core_seconds=core_seconds,
            )


def _fan_ins(cost: Cost, machine: Machine) -> list[int]:
    """Return the values of `Plan.fan_in` to try, the best first.

    In one process a tree saves no time, so large summaries go straight into a running total.
    """
    tree_fan_in = min(max(_MERGE_BYTES // max(cost.summary_bytes, 1), 2), 16)
    if machine.client:
        return [tree_fan_in]
    return [1] if cost.summary_bytes > _MERGE_BYTES else [tree_fan_in, 1]


def _batch_sizes(rows: Rows, cost: Cost) -> list[int]:
    """Return the numbers of rows in a batch to try, the largest first.

    They are powers of two, which line up with the chunks of our own stores.
    """
    if cost.whole_batches:
        return [cost.batch_rows]
    row_bytes = max(cost.row_bytes + rows.widest.row_bytes, 1)
    max_rows = min(cost.batch_rows, max(_BATCH_BYTES, cost.summary_bytes // 2) // row_bytes)
    max_power = max(max_rows, 1).bit_length() - 1
    min_power = max(min(max_power - 4, 5), 0)  # 32 rows, or a 16th of the largest if that is fewer
    return [2**power for power in range(max_power, min_power - 1, -1)]


def _leaf_counts(
    rows: Rows, cost: Cost, machine: Machine, *, threads: int, seconds: float
) -> list[int]:
    """Return the numbers of leaves to try, the best first, for `seconds` of work on one core."""
    total_threads = threads * machine.processes
    min_leaves = max(min(total_threads, int(seconds / _SHORTEST_LEAF)), 1)

    def count_of_length(leaf_seconds: float) -> int:
        """Return how many leaves of this length there are, if each thread gets as many."""
        return max(min_leaves, int(seconds / leaf_seconds) // total_threads * total_threads)

    max_per_thread = min(
        _LEAVES_PER_WORKER_THREAD if machine.client else _LEAVES_PER_THREAD,
        max(_MAX_LEAVES // total_threads, _LEAVES_PER_THREAD),
    )
    seconds_worth_a_merge = _MERGES_PER_LEAF * cost.summary_bytes / _BYTES_PER_SECOND
    n_chunks = -(-len(rows) // rows.widest.chunk_rows)
    best = min(
        count_of_length(_USUAL_LEAF),
        count_of_length(max(seconds_worth_a_merge, 1e-12)),
        max_per_thread * total_threads,
        max(min_leaves, n_chunks),
    )

    dask_bytes = len(rows) * sum(
        source.packed_row_bytes
        for source in rows.sources.values()
        if isinstance(source, DaskSource)
    )
    if dask_bytes:  # a leaf holds all its rows of a dask array, so more leaves take less memory
        leaf_sizes = (_LEAF_BYTES, _LEAF_BYTES // 4, _LEAF_BYTES // 16)
        counts = [max(best, -(-dask_bytes // leaf_bytes)) for leaf_bytes in leaf_sizes]
        counts = [-(-count // min_leaves) * min_leaves for count in counts]
    elif machine.client:
        counts = [best]
    else:
        counts = [best, min_leaves]
    return list(dict.fromkeys(min(count, len(rows)) for count in counts))


def _cut_into_leaves(rows: Rows, count: int, step: int) -> list[tuple[int, int]]:
    """Return at most `count` ranges of about equal length that cover the rows.

    They end on multiples of `step`. If that is 0, they end with a dask array's chunks if they can.
    """
    cuts = rows.start + np.linspace(0, len(rows), count + 1)[1:-1].astype(np.int64)
    widest = rows.widest
    if step:
        cuts = (cuts + step // 2) // step * step
    elif isinstance(widest, DaskSource) and widest.chunk_rows * count <= 2 * len(rows):
        cuts = widest.bounds[np.searchsorted(widest.bounds, cuts)]
    inner_cuts = {cut for cut in cuts.tolist() if rows.start < cut < rows.stop}
    return list(pairwise([rows.start, *sorted(inner_cuts), rows.stop]))


def _added_peak_bytes(
    rows: Rows,
    cost: Cost,
    *,
    threads: int,
    leaves: list[tuple[int, int]],
    batch_rows: int,
    fan_in: int,
    processes: int,
) -> int:
    """Return the most memory that a pass adds to one process: in its leaves, merges or finish."""
    leaf_rows = max(stop - start for start, stop in leaves)
    batch_rows = min(batch_rows, leaf_rows)
    reading_bytes = sum(
        source.held_bytes(threads, leaf_rows, batch_rows) for source in rows.sources.values()
    )
    leaf_bytes = cost.summary_bytes + cost.task_bytes + batch_rows * cost.row_bytes
    n_queued = max(len(leaves) // processes - threads, 0)  # leaves that must wait for a thread
    n_unmerged = _max_unmerged_summaries(n_queued, threads, fan_in)
    summarising = reading_bytes + threads * leaf_bytes + n_unmerged * cost.summary_bytes

    merging = 0
    if len(leaves) > 1:  # a merge holds its inputs and its result while other leaves go on
        merging = (max(n_unmerged, 1) + 2) * cost.summary_bytes
        if n_queued:
            merging += (threads - 1) * leaf_bytes + reading_bytes
        else:
            merging += (threads - 2) * leaf_bytes

    fixed_bytes = _PROCESS_OVERHEAD + threads * _THREAD_OVERHEAD + cost.shared_bytes
    finishing = 0
    if processes == 1:
        fixed_bytes += cost.later_bytes
        finishing = cost.summary_bytes + cost.finish_bytes
    return fixed_bytes + max(summarising, merging, finishing)


def _max_unmerged_summaries(n_queued: int, threads: int, fan_in: int) -> int:
    """Return how many finished summaries can be waiting for their siblings in one process."""
    if fan_in == 1:
        return min(n_queued, threads)
    levels = math.ceil(math.log(n_queued + 1, fan_in))  # up to fan_in - 1 wait on each
    return min(n_queued, (fan_in - 1) * levels + threads - 1)


def _check_client_memory(name: str, cost: Cost, machine: Machine) -> None:
    """Refuse a cluster's pass if this process has no room to receive and finish its summary."""
    if machine.client:
        local = Machine.local()
        needed = local.held + _PROCESS_OVERHEAD + cost.shared_bytes + cost.later_bytes
        needed += cost.summary_bytes + cost.finish_bytes
        if needed > local.limit:
            raise _memory_error(name, needed, local, cost.advice)


def _choose_advice(rows: Rows, cost: Cost, machine: Machine) -> str:
    """Return how to make a pass fit, or "" if even an empty pass would exceed the limit."""
    chunk_bytes = max(source.chunk_rows * source.row_bytes for source in rows.sources.values())
    if machine.held + _PROCESS_OVERHEAD + _THREAD_OVERHEAD > machine.limit:
        return ""
    if chunk_bytes > max(cost.summary_bytes, _BATCH_BYTES // 4):
        size = format_size(chunk_bytes)
        return f"store the data in smaller chunks: one chunk, of {size}, is read whole"
    return cost.advice


def _memory_error(name: str, needed: float, machine: Machine, advice: str) -> MemoryLimitError:
    process = "each worker" if machine.client else "this process"
    remedy = f"Raise the limit, or {advice}." if advice else "Raise the limit."
    return MemoryLimitError(
        f"{name.capitalize()} needs at least {format_size(needed)} in {process}, counting the "
        f"{format_size(machine.held)} of its libraries and of what it holds already, but the "
        f"memory limit is {format_size(machine.limit)}. {remedy}"
    )

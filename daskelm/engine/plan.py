"""The memory plan: the sizes with which a pass fits within the limit, chosen before it runs."""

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

_SHORTEST_LEAF, _USUAL_LEAF = 0.05, 5.0  # seconds
_LEAVES_PER_THREAD = 4  # enough to even out fast and slow cores
_LEAVES_PER_WORKER_THREAD = 1000  # a lost worker costs little, yet the graph stays small
_MOST_LEAVES = 20_000  # a scheduler spends about a millisecond on each
_MERGES_PER_LEAF = 60  # a leaf takes at least this many times as long as its summary's merge
_BATCH_BYTES, _LEAF_BYTES, _MERGE_BYTES = 96 * _MB, 48 * _MB, 16 * _MB
_THIN_BATCH = 512  # below this many rows, the matrix products slow down a lot

# Compiled code, stacks, BLAS's packing buffers and what the allocator keeps back.
_PROCESS_OVERHEAD, _THREAD_OVERHEAD = 24 * _MB, 12 * _MB


@stored_as(
    "Cost",
    "flops row_bytes task_bytes summary_bytes shared_bytes later_bytes "
    "finish_bytes finish_flops tile_rows whole_tiles leaf_step advice",
    renamed={"tile_rows": "batch_rows", "whole_tiles": "whole_batches"},
)
@dataclass(frozen=True)
class Cost:
    """What a pass needs beyond reading its rows. Sizes are in bytes."""

    flops: float = 0  # for each row, counted as float32 operations
    row_bytes: int = 0  # for each row of a tile
    task_bytes: int = 0  # for each running leaf, beside its summary
    summary_bytes: int = 0
    shared_bytes: int = 0  # once in each process
    later_bytes: int = 0  # that this process will hold by the time of a pass planned ahead
    finish_bytes: int = 0  # after the pass, beside the summary
    finish_flops: float = 0
    batch_rows: int = 8192  # the best size, memory allowing
    whole_batches: bool = False  # if so, tiles have exactly that size and no leaf splits one
    leaf_step: int = 0  # if given, leaves begin at its multiples
    advice: str = ""  # how the user can make the pass smaller

    @property
    def cut(self) -> int:
        """If not 0, the rows may be cut only at its multiples."""
        return self.batch_rows if self.whole_batches else self.leaf_step


@dataclass(frozen=True)
class Plan:
    machine: Machine
    threads: int  # leaves that run at once in a process
    leaves: list[tuple[int, int]]
    batch_rows: int
    fan_in: int  # 1 stands for a running total, which holds the fewest summaries
    peak_bytes: int
    core_seconds: float


@dataclass(frozen=True)
class PlannedPass:
    """One step of a job as `daskelm plan` lists it: a pass, and how many times it will run."""

    name: str
    rows: Rows
    plan: Plan
    repeats: int = 1


def make_plan(name: str, rows: Rows, cost: Cost, machine: Machine | None = None) -> Plan:
    """The fastest plan that fits, or a MemoryLimitError that gives both sizes."""
    machine = machine or Machine.current()
    plan = _fitting(rows, cost, machine)
    if plan is None:
        machine = machine.with_memory_released()
        plan = _fitting(rows, cost, machine)
    if plan is None:
        smallest = min(plan.peak_bytes for plan in _candidates(rows, cost, machine))
        raise _refusal(name, smallest, machine, _advice(rows, cost, machine))
    _check_client(name, cost, machine)
    return plan


def replan_for_cluster(plan: Plan, name: str, rows: Rows, cost: Cost) -> Plan:
    """A new plan if workers have joined or left, and one fits."""
    if plan.machine.client:
        old, new = plan.machine, Machine.current()
        changed = (new.processes, new.threads) != (old.processes, old.threads)
        if changed and not new.is_assumed:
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


def plan_for_part(plan: Plan, part: Rows, cost: Cost) -> Plan:
    """For some of the rows, in leaves that are no longer, and enough to keep every thread busy."""
    longest, slots = max(b - a for a, b in plan.leaves), plan.threads * plan.machine.processes
    count = math.ceil(len(part) / longest / slots) * slots
    return replace(plan, leaves=_split(part, min(count, len(part)), cost.cut))


def max_parallel_tasks(name: str, cost: Cost, machine: Machine) -> int:
    """How many tasks of `cost.task_bytes`, which read no rows, a process can run at once."""
    held = machine.held + _PROCESS_OVERHEAD + cost.shared_bytes
    each = cost.task_bytes + _THREAD_OVERHEAD
    if held + (least := each * (machine.threads if machine.client else 1)) > machine.limit:
        raise _refusal(name, held + least, machine, cost.advice)
    return min(machine.threads, (machine.limit - held) // each)


def plan_tasks(name: str, count: int, cost: Cost) -> Plan:
    """For such tasks, whose work in all is `cost.finish_flops`."""
    machine = Machine.current()
    threads, seconds = max_parallel_tasks(name, cost, machine), cost.finish_flops / FLOPS_PER_SECOND
    peak = machine.held + _PROCESS_OVERHEAD + cost.shared_bytes
    peak += threads * (cost.task_bytes + _THREAD_OVERHEAD)
    return Plan(machine, threads, [(0, cost.batch_rows)] * count, cost.batch_rows, 1, peak, seconds)


def _fitting(rows: Rows, cost: Cost, machine: Machine) -> Plan | None:
    return next(
        (p for p in _candidates(rows, cost, machine) if p.peak_bytes <= machine.limit), None
    )


def _candidates(rows: Rows, cost: Cost, machine: Machine) -> Iterator[Plan]:
    """Plans from fastest to smallest: thinner tiles and fewer leaves, then fewer threads."""
    read_bytes = sum(
        s.row_bytes for s in rows.sources.values() if not isinstance(s, InMemorySource)
    )
    seconds = len(rows) * (cost.flops / FLOPS_PER_SECOND + read_bytes / _BYTES_PER_SECOND)
    batch_sizes = _batch_sizes(rows, cost)
    roomy = [size for size in batch_sizes if size >= _THIN_BATCH] or batch_sizes[:1]
    thread_counts = [machine.threads] if machine.client else range(machine.threads, 0, -1)
    fan_ins = _fan_ins(cost, machine)
    total = seconds + cost.finish_flops / FLOPS_PER_SECOND

    for sizes in (roomy, batch_sizes[len(roomy) :]):
        for threads in thread_counts:
            splits = [
                _split(rows, count, cost.cut)
                for count in _leaf_counts(rows, seconds, cost.summary_bytes, threads, machine)
            ]
            for size, leaves, fan_in in product(sizes, splits, fan_ins):
                running = min(threads, len(leaves))
                added = _peak(rows, cost, running, leaves, size, fan_in, machine.processes)
                yield Plan(machine, running, leaves, size, fan_in, machine.held + added, total)


def _fan_ins(cost: Cost, machine: Machine) -> list[int]:
    """In one process a tree saves no time, so large summaries go straight into a running total."""
    wide = min(max(_MERGE_BYTES // max(cost.summary_bytes, 1), 2), 16)
    if machine.client:
        return [wide]
    return [1] if cost.summary_bytes > _MERGE_BYTES else [wide, 1]


def _batch_sizes(rows: Rows, cost: Cost) -> list[int]:
    """Powers of two, largest first. They line up with the chunks of our own stores."""
    if cost.whole_batches:
        return [cost.batch_rows]
    row_bytes = max(cost.row_bytes + rows.widest.row_bytes, 1)
    most = min(cost.batch_rows, max(_BATCH_BYTES, cost.summary_bytes // 2) // row_bytes)
    largest = max(most, 1).bit_length() - 1
    return [2**power for power in range(largest, max(min(largest - 4, 5), 0) - 1, -1)]


def _leaf_counts(
    rows: Rows, seconds: float, summary_bytes: int, threads: int, machine: Machine
) -> list[int]:
    """How many leaves to cut the rows into, the best number first."""
    slots = threads * machine.processes
    fewest = max(min(slots, int(seconds / _SHORTEST_LEAF)), 1)
    best = max(fewest, int(seconds / _USUAL_LEAF) // slots * slots)
    best = min(best, max(_MOST_LEAVES // slots, _LEAVES_PER_THREAD) * slots)
    best = min(best, (_LEAVES_PER_WORKER_THREAD if machine.client else _LEAVES_PER_THREAD) * slots)
    merging = _MERGES_PER_LEAF * summary_bytes / _BYTES_PER_SECOND
    best = min(best, max(fewest, int(seconds / max(merging, 1e-12)) // slots * slots))
    best = min(best, max(fewest, -(-len(rows) // rows.widest.chunk_rows)))

    held = len(rows) * sum(
        s.packed_row_bytes for s in rows.sources.values() if isinstance(s, DaskSource)
    )
    if held:  # a leaf holds all its rows, so more leaves are smaller ones
        counts = [max(best, -(-held // (_LEAF_BYTES >> halvings))) for halvings in (0, 2, 4)]
        counts = [-(-count // fewest) * fewest for count in counts]
    else:
        counts = [best] if machine.client else [best, fewest]
    return list(dict.fromkeys(min(count, len(rows)) for count in counts))


def _split(rows: Rows, count: int, step: int) -> list[tuple[int, int]]:
    """About equal ranges, which end on a multiple of `step` or else, if they can, with a chunk."""
    cuts = rows.start + np.linspace(0, len(rows), count + 1)[1:-1].astype(np.int64)
    widest = rows.widest
    if step:
        cuts = (cuts + step // 2) // step * step
    elif isinstance(widest, DaskSource) and widest.chunk_rows * count <= 2 * len(rows):
        cuts = widest.bounds[np.searchsorted(widest.bounds, cuts)]
    inner = {cut for cut in cuts.tolist() if rows.start < cut < rows.stop}
    return list(pairwise([rows.start, *sorted(inner), rows.stop]))


def _peak(
    rows: Rows,
    cost: Cost,
    threads: int,
    leaves: list[tuple[int, int]],
    batch_rows: int,
    fan_in: int,
    processes: int,
) -> int:
    """The most that one process adds to what it holds: in the leaves, a merge, or the finish."""
    leaf_rows = max(stop - start for start, stop in leaves)
    batch_rows = min(batch_rows, leaf_rows)
    reading = sum(s.held_bytes(threads, leaf_rows, batch_rows) for s in rows.sources.values())
    leaf = cost.summary_bytes + cost.task_bytes + batch_rows * cost.row_bytes

    # Finished summaries wait for their siblings, up to fan_in - 1 on each level of the tree.
    later = max(len(leaves) // processes - threads, 0)
    if fan_in == 1:
        waiting = min(later, threads)
    else:
        waiting = min(later, (fan_in - 1) * math.ceil(math.log(later + 1, fan_in)) + threads - 1)
    summarising = reading + threads * leaf + waiting * cost.summary_bytes
    merging = 0
    if len(leaves) > 1:  # a merge holds its inputs and its result while other leaves go on
        others = threads - 1 if later else threads - 2
        merging = (max(waiting, 1) + 2) * cost.summary_bytes + others * leaf + reading * bool(later)
    finishing = cost.summary_bytes + cost.finish_bytes if processes == 1 else 0
    overhead = _PROCESS_OVERHEAD + threads * _THREAD_OVERHEAD
    held = cost.shared_bytes + cost.later_bytes * (processes == 1)
    return overhead + held + max(summarising, merging, finishing)


def _check_client(name: str, cost: Cost, machine: Machine) -> None:
    """The last summary of a cluster's pass comes back to this process, and is finished here."""
    if machine.client:
        here = Machine.local()
        needed = here.held + _PROCESS_OVERHEAD + cost.shared_bytes + cost.later_bytes
        needed += cost.summary_bytes + cost.finish_bytes
        if needed > here.limit:
            raise _refusal(name, needed, here, cost.advice)


def _advice(rows: Rows, cost: Cost, machine: Machine) -> str:
    chunk = max(source.chunk_rows * source.row_bytes for source in rows.sources.values())
    if machine.held + _PROCESS_OVERHEAD + _THREAD_OVERHEAD > machine.limit:
        return ""
    if chunk > max(cost.summary_bytes, _BATCH_BYTES // 4):
        return (
            f"store the data in smaller chunks: one chunk, of {format_size(chunk)}, is read whole"
        )
    return cost.advice


def _refusal(name: str, needed: float, machine: Machine, advice: str) -> MemoryLimitError:
    process = "each worker" if machine.client else "this process"
    return MemoryLimitError(
        f"{name.capitalize()} needs at least {format_size(needed)} in {process}, counting the "
        f"{format_size(machine.held)} that it holds already, but the memory limit is "
        f"{format_size(machine.limit)}. Raise the limit{advice and f', or {advice}'}."
    )

"""Plans a pass and runs it: at once or, with a checkpoint, in rounds that are each saved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from daskelm.engine import checkpoint
from daskelm.engine.fingerprint import digest
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Plan, make_plan, plan_for_part, replan_for_cluster
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Pass, S, execute
from daskelm.engine.rows import Rows
from daskelm.engine.sources import cut_points
from daskelm.errors import MemoryLimitError

_ROUNDS, _SHORTEST_ROUND, _LONGEST_ROUND = 16, 1.0, 120.0  # seconds
_ROUND_PER_BYTE = 5e-8  # of the summary: about 15 times what saving it takes


def run_pass(job: Pass[S], rows: Rows, machine: Machine | None = None) -> S:
    """The summary of all the rows."""
    plan = make_plan(job.name, rows, job.cost, machine)
    with Progress(job.name, len(rows), plan.machine.client) as progress:
        return execute_resumably(job, rows, plan, progress)


def execute_resumably(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> S:
    """As `execute`, from as far as the checkpoint has come."""
    if job.memo is None or (saved := checkpoint.current()) is None:
        return execute(job, rows, plan, progress)
    key, types = key_of(job, rows), job.memo.types
    reached, total = saved.recall(key, types) or (rows.start, None)
    if reached < rows.stop and not job.memo.divisible:
        reached, total = rows.start, None
    progress.advance(reached - rows.start)
    for part, part_plan in _rounds(job, rows, reached, plan):
        summary = execute(job, part, part_plan, progress)
        total = summary if total is None else total.merge(summary)
        del summary
        saved.record(key, types, (part.stop, total))
    assert total is not None
    return total


def key_of(job: Pass[S], rows: Rows) -> str:
    assert job.memo is not None
    identity = job.memo.identity or (job.summarise, rows)
    return digest((job.memo.stored_name, identity, rows.start, rows.stop))


def _rounds(job: Pass[S], rows: Rows, reached: int, plan: Plan) -> Iterator[tuple[Rows, Plan]]:
    """Of the rows from `reached` on. With no room for the total beside the leaves, there is one."""
    cost, step = job.cost, rows.stop
    seconds = plan.core_seconds / (plan.machine.threads * plan.machine.processes)
    wanted = min(max(seconds / _ROUNDS, _SHORTEST_ROUND), _LONGEST_ROUND)
    wanted = max(wanted, _ROUND_PER_BYTE * cost.summary_bytes)
    if reached < rows.stop and seconds > 2 * wanted and job.memo and job.memo.divisible:
        with suppress(MemoryLimitError):
            totals = cost.summary_bytes * (2 if reached == rows.start else 1)
            plan = make_plan(job.name, rows, replace(cost, later_bytes=cost.later_bytes + totals))
            unit = cost.cut or min(rows.widest.chunk_rows, 2**17)
            step = max(round(len(rows) * wanted / seconds / unit), 1) * unit
    stops = cut_points(reached, rows.stop, step)[1:] if reached < rows.stop else []
    for start, stop in zip([reached, *stops], stops, strict=False):
        plan, part = replan_for_cluster(plan, job.name, rows, cost), rows.between(start, stop)
        yield part, plan if len(part) == len(rows) else plan_for_part(plan, part, cost)

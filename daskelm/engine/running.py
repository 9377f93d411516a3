"""Plans a pass and runs it: at once or, with a checkpoint, in rounds that are each saved.

A round is a range of the rows that is summarised in parallel like a whole pass. After each, the
checkpoint is given the total so far and the row that it reaches, from which a later run goes on.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from daskelm.engine import checkpoint
from daskelm.engine.fingerprint import digest
from daskelm.engine.machine import Machine
from daskelm.engine.plan import Plan, make_plan, plan_for_round, replan_for_cluster
from daskelm.engine.progress import Progress
from daskelm.engine.reduce import Pass, S, execute
from daskelm.engine.rows import Rows
from daskelm.engine.sources import cut_points
from daskelm.errors import MemoryLimitError

_ROUNDS = 16  # in a pass, if that gives them a length between the two below
_SHORTEST_ROUND = 1.0  # seconds
_LONGEST_ROUND = 120.0  # seconds
_ROUND_PER_BYTE = 5e-8  # seconds for each byte of the summary: about 15 times what saving takes
_MAX_ALIGNED_CHUNK_ROWS = 2**17  # rounds are multiples of a chunk, or of this if chunks are longer


def run_pass(job: Pass[S], rows: Rows, machine: Machine | None = None) -> S:
    """Plan a pass, run it with a progress bar, and return the summary of all the rows."""
    plan = make_plan(job.name, rows, job.cost, machine)
    with Progress(job.name, len(rows), plan.machine.client) as progress:
        return execute_resumably(job, rows, plan, progress)


def execute_resumably(job: Pass[S], rows: Rows, plan: Plan, progress: Progress) -> S:
    """Run a pass by the given plan, from as far as the checkpoint has come, and save each round.

    With no checkpoint or no memo, it is the same as `execute`.
    """
    if job.memo is None or (saved := checkpoint.current()) is None:
        return execute(job, rows, plan, progress)
    key = key_of(job, rows)
    types = job.memo.types
    reached, total = saved.recall(key, types) or (rows.start, None)
    if reached < rows.stop and not job.memo.divisible:
        reached, total = rows.start, None
    progress.advance(reached - rows.start)
    for part, part_plan in _plan_rounds(job, rows, reached, plan):
        summary = execute(job, part, part_plan, progress)
        total = summary if total is None else total.merge(summary)
        del summary
        saved.record(key, types, (part.stop, total))
    assert total is not None
    return total


def key_of(job: Pass[S], rows: Rows) -> str:
    """Return the key under which a checkpoint keeps the summary of these rows."""
    assert job.memo is not None
    identity = job.memo.identity or (job.summarise, rows)
    return digest((job.memo.stored_name, identity, rows.start, rows.stop))


def _plan_rounds(job: Pass[S], rows: Rows, reached: int, plan: Plan) -> Iterator[tuple[Rows, Plan]]:
    """Yield the rows and the plan of each round, from the row `reached` on.

    There is only one round if the pass is short or not divisible, or if the total of the earlier
    rounds would not fit in memory beside the leaves.
    """
    if reached >= rows.stop:
        return
    cost = job.cost
    pass_seconds = plan.core_seconds / (plan.machine.threads * plan.machine.processes)
    round_seconds = min(max(pass_seconds / _ROUNDS, _SHORTEST_ROUND), _LONGEST_ROUND)
    round_seconds = max(round_seconds, _ROUND_PER_BYTE * cost.summary_bytes)
    round_rows = rows.stop
    if pass_seconds > 2 * round_seconds and job.memo and job.memo.divisible:
        with suppress(MemoryLimitError):
            n_totals = 2 if reached == rows.start else 1  # a recalled total is in memory already
            later_bytes = cost.later_bytes + cost.summary_bytes * n_totals
            plan = make_plan(job.name, rows, replace(cost, later_bytes=later_bytes))
            step = cost.cut_step or min(rows.widest.chunk_rows, _MAX_ALIGNED_CHUNK_ROWS)
            round_rows = max(round(len(rows) * round_seconds / pass_seconds / step), 1) * step

    for start, stop in pairwise(cut_points(reached, rows.stop, round_rows)):
        plan = replan_for_cluster(plan, job.name, rows, cost)
        part = rows.between(start, stop)
        if len(part) == len(rows):
            yield part, plan
        else:
            yield part, plan_for_round(plan, part, cost)

"""What a fit would do, without doing it."""

from collections.abc import Iterable
from typing import Any

from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.parts import Paths
from daskelm.engine.plan import PlannedPass
from daskelm.engine.timing import predicted_seconds
from daskelm.estimators.interface import max_width, plan_estimator
from daskelm.pipeline.holdout import Holdout
from daskelm.pipeline.inputs import Data
from daskelm.pipeline.job import Job, request_for, task_for
from daskelm.selection.search_plan import SearchPlan
from daskelm.solvers.request import FitPlan


def plan(
    data: Paths,
    *,
    target: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    groups: ColumnName | None = None,
    task: str | None = None,
    holdout: float | None = None,
    delta: float = 0.05,
    **parameters: Any,
) -> dict[str, Any]:
    """What `train` would do: its passes, peak memory and time. A store's X is not read.

    Raises `MemoryLimitError` where `train` would. Sizes are in bytes, for the whole process or,
    on a cluster, for each worker.
    """
    source, task = Data.take(data, parameters), task_for(task, parameters)
    holding = Holdout.take(holdout, delta, parameters)
    with source.open(request_for(target, drop, groups, task, parameters, holding)) as table:
        dataset, held = holding.split(table.dataset) if holding else (table.dataset, None)
        job = Job(dataset, task)
        estimator = job.estimator(parameters)
        after_training = []
        if holding and held:
            width = max_width(estimator, dataset, job.targets)
            after_training.append(holding.plan(held, width, job.targets))
        fit_plan = plan_estimator(estimator, dataset, job.targets)
        return _describe(job, fit_plan, after_training)


def _describe(job: Job, plan: FitPlan, after_training: list[PlannedPass]) -> dict[str, Any]:
    """Return a plan as plain values, with the predicted time of each pass."""
    passes = [*plan.passes, *after_training]
    first, *fallbacks = plan.methods
    rows, machine = passes[0].rows, passes[0].plan.machine
    search = seconds_in_float64 = None
    if isinstance(plan, SearchPlan):
        search = plan.sizes
        if plan.passes_in_float64 is not None:
            seconds_in_float64 = _seconds(plan.passes_in_float64)
    return {
        "task": job.task,
        "rows": len(rows),
        "inputs": plan.shape.n_inputs,
        "search": search,
        "cache": plan.cache,
        "reason": plan.reason,
        "seconds_in_float64": seconds_in_float64,
        "hidden": plan.shape.n_hidden,
        "solver": first.solver,
        "precision": first.precision,
        "fallbacks": [f"{method.solver} in {method.precision}" for method in fallbacks],
        "passes": [_describe_pass(step) for step in passes],
        "processes": machine.processes,
        "peak_bytes": max(step.plan.peak_bytes for step in passes),
        "memory_limit": machine.limit,
        "seconds": _seconds(passes),
    }


def _describe_pass(step: PlannedPass) -> dict[str, Any]:
    plan = step.plan
    return {
        "name": step.name,
        "reads": list(step.rows.sources),
        "tasks": len(plan.leaves),
        "task_rows": max(stop - start for start, stop in plan.leaves),
        "tile_rows": min(plan.batch_rows, len(step.rows)),
        "threads": plan.threads,
        "repeats": step.repeats,
        "peak_bytes": plan.peak_bytes,
        "seconds": _seconds([step]),
    }


def _seconds(passes: list[PlannedPass]) -> float:
    return sum(step.repeats * predicted_seconds(step.plan) for step in passes)

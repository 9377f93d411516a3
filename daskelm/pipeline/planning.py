"""`plan`, which says what a fit would do, without doing it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.parts import Paths
from daskelm.engine.plan import PlannedPass
from daskelm.engine.timing import predicted_seconds, seconds_for
from daskelm.errors import MemoryLimitError
from daskelm.estimators.interface import max_width, plan_estimator
from daskelm.maths.features.ensemble import EnsembleShape
from daskelm.maths.features.random_layer import RandomShape
from daskelm.pipeline.estimator_factory import resolve_task
from daskelm.pipeline.holdout import HoldoutSplitter
from daskelm.pipeline.inputs import DataFiles
from daskelm.pipeline.job import Job, make_table_request
from daskelm.pipeline.layer_choice import is_open_to_growth, is_too_sparse_to_grow, trial_seconds
from daskelm.selection.search_plan import SearchPlan
from daskelm.solvers.request import FitPlan

# What a plan cannot know of a search, as means over the tables of the benchmarks.
_FLOAT64_SHARE = 1 / 3  # the share of a random layer's search that is repeated in float64
_GROWN_SHARE = 0.75  # the time of a grown layer, over that of the largest one
_EARLY_STOP_SHARE = 0.1  # the same, if the target is mostly noise

_WEIGHT_FLOPS = 3000  # which take as long as drawing one weight and saving it


def plan(
    data: Paths,
    *,
    target: ColumnName | Iterable[ColumnName] | None = None,
    sample_weight: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    groups: ColumnName | None = None,
    task: str | None = None,
    holdout: float | None = None,
    delta: float = 0.05,
    **parameters: Any,
) -> dict[str, Any]:
    """Return what `train` would do: its passes, peak memory and time. A store's X is not read.

    Raises `MemoryLimitError` where `train` would. Sizes are in bytes, for the whole process or,
    on a cluster, for each worker. If the layer is left to a trial, which reads X, the plan is that
    of the random layer, and its entry "if_grown" is that of the other.

    "seconds" is the likely time of the whole fit, and "seconds_range" what the data may make of it.
    Both count "setup_seconds", which is the time that this call took to read any table and to load
    or compile the kernels, and that of any trial and of drawing the weights.
    """
    start = time.perf_counter()
    files = DataFiles.take(data, parameters)
    task = resolve_task(task, parameters)
    splitter = HoldoutSplitter.take(holdout, delta, parameters)
    request = make_table_request(
        parameters,
        target=target,
        sample_weight=sample_weight,
        drop=drop,
        groups=groups,
        task=task,
        splitter=splitter,
    )
    with files.open(request) as table:
        dataset, held_out = splitter.split(table.dataset) if splitter else (table.dataset, None)
        job = Job(dataset, task, all_rows=table.dataset)

        def plan_with(parameters: dict[str, Any]) -> dict[str, Any]:
            estimator = job.choose_estimator(parameters)
            after_training = []
            if splitter and held_out:
                width = max_width(estimator, dataset, job.targets)
                after_training.append(splitter.plan(held_out, width, job.targets))
            fit_plan = plan_estimator(estimator, dataset, job.targets)
            return _describe(job, fit_plan, after_training)

        has_trial = is_open_to_growth(parameters) and not is_too_sparse_to_grow(dataset)
        described, if_grown = plan_with(parameters), None
        if has_trial:
            with suppress(MemoryLimitError):
                if_grown = plan_with(parameters | {"layer": "grown"})
        setup_seconds = time.perf_counter() - start + (trial_seconds() if has_trial else 0)
        return with_setup(described | {"if_grown": if_grown}, setup_seconds)


def with_setup(described: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Return what `plan` gives, for a fit that takes this much longer to start."""
    if_grown = described.get("if_grown")
    return described | {
        "setup_seconds": described["setup_seconds"] + seconds,
        "seconds": described["seconds"] + seconds,
        "seconds_range": [end + seconds for end in described["seconds_range"]],
        **({"if_grown": with_setup(if_grown, seconds)} if if_grown else {}),
    }


def _describe(job: Job, plan: FitPlan, after_training: list[PlannedPass]) -> dict[str, Any]:
    """Return a plan as plain values, with the predicted time of each pass."""
    passes = [*plan.passes, *after_training]
    first_method, *fallbacks = plan.methods
    machine = passes[0].plan.machine
    search_sizes = seconds_in_float64 = None
    if isinstance(plan, SearchPlan):
        search_sizes = plan.sizes
        if plan.passes_in_float64 is not None:
            seconds_in_float64 = _total_seconds(plan.passes_in_float64)
    least, likely, most = _likely_seconds(plan, _total_seconds(passes), seconds_in_float64)
    n_weights = plan.shape.n_inputs * plan.shape.n_hidden
    is_random = isinstance(plan.shape, RandomShape)
    described = {
        "task": job.task,
        "rows": len(passes[0].rows),
        "inputs": plan.shape.n_inputs,
        "search": search_sizes,
        "cache": plan.cache,
        "reason": plan.reason,
        "seconds_in_float64": seconds_in_float64,
        "hidden": plan.shape.n_hidden,
        "members": plan.shape.n_members if isinstance(plan.shape, EnsembleShape) else None,
        "solver": first_method.solver,
        "precision": first_method.precision,
        "fallbacks": [f"{method.solver} in {method.precision}" for method in fallbacks],
        "passes": [_describe_pass(step) for step in passes],
        "processes": machine.processes,
        "peak_bytes": max(step.plan.peak_bytes for step in passes),
        "memory_limit": machine.limit,
        "setup_seconds": 0.0,
        "seconds": likely,
        "seconds_range": [least, most],
    }
    return with_setup(described, seconds_for(_WEIGHT_FLOPS * n_weights) if is_random else 0)


def _likely_seconds(
    plan: FitPlan, planned: float, in_float64: float | None
) -> tuple[float, float, float]:
    """Return the least, the likely and the most time of passes that take `planned` as listed."""
    if isinstance(plan.shape, EnsembleShape):
        return _EARLY_STOP_SHARE * planned, _GROWN_SHARE * planned, planned
    least = planned
    if isinstance(plan, SearchPlan) and plan.sizes["sample_rows"]:
        least -= _total_seconds(plan.passes[-1:])  # which a narrow winner makes next to nothing
    if in_float64 and plan.methods[0].precision == "float32" and len(plan.methods) > 1:
        return least, planned + _FLOAT64_SHARE * in_float64, planned + in_float64
    return least, planned, planned


def _describe_pass(step: PlannedPass) -> dict[str, Any]:
    """Return one pass of a plan as plain values."""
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
        "seconds": _total_seconds([step]),
    }


def _total_seconds(passes: list[PlannedPass]) -> float:
    return float(sum(step.repeats * predicted_seconds(step.plan) for step in passes))

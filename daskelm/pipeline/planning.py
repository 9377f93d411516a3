"""What a fit would do, without doing it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskelm.data.store_reader import known_statistics
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.parts import Paths
from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.engine.timing import predicted_seconds
from daskelm.errors import MemoryLimitError
from daskelm.estimators.gp import GPClassifier
from daskelm.estimators.inputs import as_rows
from daskelm.estimators.kernel_model import KernelModel, exact_cost
from daskelm.estimators.search import BaseSearch
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import Targets
from daskelm.passes.centres import Centres
from daskelm.passes.gram import Method
from daskelm.passes.statistics import must_read_inputs, statistics_pass
from daskelm.pipeline.holdout import Holdout
from daskelm.pipeline.inputs import Data
from daskelm.pipeline.job import Job, request_for, task_for
from daskelm.selection.search import Search
from daskelm.solvers import iterative
from daskelm.solvers.fit import route
from daskelm.solvers.options import WIDE, SolverOptions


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
        estimator, last = job.estimator(parameters), []
        if holding and held:
            plans = holding.plans(held, job.max_features(estimator), job.targets)
            largest = max(plans.values(), key=lambda found: found.peak_bytes)
            last = [
                _entry("holdout", as_rows(held.X, held.y, held.sample_weight), largest, len(plans))
            ]
        return _plan(job, estimator, last)


def _plan(job: Job, estimator: Any, last_passes: list[dict[str, Any]]) -> dict[str, Any]:
    data = job.dataset
    rows = as_rows(data.X, data.y, data.sample_weight)
    of_job = _of_search if isinstance(estimator, BaseSearch) else _of_one_fit
    facts, passes = of_job(job, estimator, rows)

    columns, known = estimator._needs_statistics, known_statistics(rows["X"])
    read = rows if must_read_inputs(rows, estimator.missing, columns, known) else rows.without("X")
    cost = statistics_pass(read, estimator.missing, job.task == "classification").cost
    surveying = make_plan("surveying", read, cost)
    passes.insert(0, _entry("survey", read, surveying))
    passes += last_passes
    return {
        "task": job.task,
        "rows": len(rows),
        "inputs": rows["X"].shape[1],
        "search": None,
        "cache": None,
        "reason": None,
        "seconds_in_float64": None,
        **facts,
        "passes": passes,
        "processes": surveying.machine.processes,
        "peak_bytes": max(entry["peak_bytes"] for entry in passes),
        "memory_limit": surveying.machine.limit,
        "seconds": sum(entry["seconds"] for entry in passes),
    }


def _of_one_fit(job: Job, model: Any, rows: Rows) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    rows = model._rows(job.dataset.X, job.dataset.y, job.dataset.sample_weight, first=True)
    if isinstance(model, GPClassifier):
        plan = make_plan("training", rows, model._cost(rows, len(rows), job.targets))
        return _exact("ep", rows, plan)
    shape, options = model._shape(rows), model._options
    model._plan(rows, shape, job.targets)
    if isinstance(model, KernelModel) and not shape.whitens:
        return _exact("dual", rows, make_plan("training", rows, exact_cost(rows, len(rows))))
    first, facts = _centres(rows, shape), {"hidden": shape.n_hidden}
    if not options.iterates:
        way = route(rows, shape, job.targets, model._alpha, options)
        methods = [Method(way.solver, precision) for precision in way.precisions]
        methods = methods if way.solver in WIDE else model._ladder(shape, len(rows)).methods
        passes = [_entry(name, rows, plan, times) for name, plan, times in way.stages]
        return facts | _solvers(methods, options) | {"reason": way.reason}, first + passes
    methods = [Method("", p) for p in iterative.precisions(shape, len(rows), options.precision)]
    cache, passes = _iterations(rows, shape, job.targets, options)
    return facts | _solvers(methods, options) | {"cache": cache}, first + passes


def _iterations(
    rows: Rows, shape: LayerShape, targets: Targets, options: SolverOptions
) -> tuple[str, list[dict[str, Any]]]:
    """Where one iterative fit keeps H, and its passes."""
    gradient_passes = iterative.first_sweep(rows, shape, targets, options)
    before = iterative.preparations(rows, gradient_passes, options).items()
    solvers = iterative.solver_group(
        shape, targets, options, gradient_passes.load.precision
    ).solvers
    repeats = iterative.usual_passes(options, targets) * -(-solvers // gradient_passes.load.solvers)
    passes = [_entry(name, rows, found) for name, found in before]
    return gradient_passes.cache, [*passes, _entry("iterate", rows, gradient_passes.plan, repeats)]


def _exact(solver: str, rows: Rows, plan: Plan) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Of a model in which every row is a centre."""
    facts = {"hidden": len(rows)} | _solvers([Method(solver)], SolverOptions())
    return facts, [_entry("train", rows, plan)]


def _centres(rows: Rows, shape: LayerShape) -> list[dict[str, Any]]:
    if not shape.whitens:
        return []
    plan = make_plan("drawing centres", rows, Centres.cost(rows, shape.n_hidden))
    return [_entry("centres", rows, plan)]


def _of_search(job: Job, model: Any, rows: Rows) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    outline = job.outline(model)
    grid, n_sigmas = outline.grid, outline.max_sigmas
    search = {"method": model.method, "splits": grid.batcher.folds.n_splits, "sigmas": n_sigmas}
    search |= {"widths": len(grid.widths), "alphas": len(grid.alphas)}
    facts: dict[str, Any] = {"hidden": grid.shape.n_hidden, "search": search}
    final: list[dict[str, Any]] = []
    if grid.options.iterates:
        facts["cache"] = grid.gradient_passes(rows, grid.methods(rows, 1)[0].precision).cache
        passes = _iterations(rows, grid.shape, job.targets, grid.options)[1]
        final = [entry for entry in passes if entry["name"] != "start"]  # it has the search's sums
    with suppress(MemoryLimitError):  # small alphas often need it, and a search goes straight to it
        facts["seconds_in_float64"] = sum(p["seconds"] for p in _stages(outline, fallback=True))
    passes = _centres(rows, grid.shape) + _stages(outline) + final
    return facts | _solvers(grid.methods(rows, n_sigmas), grid.options), passes


def _stages(search: Search, fallback: bool = False) -> list[dict[str, Any]]:
    passes = []
    for grid, n_sigmas in search.stages():
        schedule = search.schedule(grid, n_sigmas, fallback)
        rounds = -(-n_sigmas // schedule.layers) * len(schedule.splits)
        iterations = iterative.usual_passes(grid.options, grid.batcher.targets)
        iterations = iterations * (len(grid.alphas) + 1) // 2  # warm starts save about half
        for name, found in schedule.plans.items():
            repeats = rounds * (iterations if name == "iterating" else 1)
            passes.append(_entry(name, search.rows, found, repeats))
    return passes + [_entry(name, search.rows, found) for name, found in search.tasks().items()]


def _solvers(methods: list[Method], options: SolverOptions) -> dict[str, Any]:
    first, *later = [(options.iteration or method.solver, method.precision) for method in methods]
    return {"solver": first[0], "precision": first[1], "fallbacks": list(map(" in ".join, later))}


def _entry(name: str, rows: Rows, found: Plan, repeats: int = 1) -> dict[str, Any]:
    return {
        "name": name,
        "reads": list(rows.sources),
        "tasks": len(found.leaves),
        "task_rows": max(stop - start for start, stop in found.leaves),
        "tile_rows": min(found.batch_rows, len(rows)),
        "threads": found.threads,
        "repeats": repeats,
        "peak_bytes": found.peak_bytes,
        "seconds": repeats * predicted_seconds(found),
    }

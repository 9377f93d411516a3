"""What a fit would do, without doing it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskelm.data.store_reader import known_statistics
from daskelm.data.tables.formats import Paths
from daskelm.data.tables.names import ColumnName
from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.engine.timing import predicted_seconds
from daskelm.errors import MemoryLimitError
from daskelm.estimators.inputs import as_rows
from daskelm.estimators.search import BaseSearch
from daskelm.pipeline.choosing import Job, request_for
from daskelm.pipeline.opening import Data
from daskelm.selection.search import Search
from daskelm.solvers.survey import must_read_inputs, survey_pass


def plan(
    data: Paths,
    *,
    target: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    groups: ColumnName | None = None,
    task: str | None = None,
    **parameters: Any,
) -> dict[str, Any]:
    """What `train` would do: its passes, peak memory and time. A store's X is not read.

    Raises `MemoryLimitError` where `train` would. Sizes are in bytes, for the whole process or,
    on a cluster, for each worker.
    """
    source = Data.take(data, parameters)
    with source.open(request_for(target, drop, groups, task, parameters)) as table:
        job = Job(table.dataset, task)
        return _plan(job, job.estimator(parameters))


def _plan(job: Job, estimator: Any) -> dict[str, Any]:
    data, search, exact = job.dataset, None, []
    rows = as_rows(data.X, data.y, data.sample_weight)
    if isinstance(estimator, BaseSearch):
        outline = job.outline(estimator)
        study, n_sigmas = outline.study, outline.most_sigmas
        hidden, methods = study.shape.n_hidden, study.methods(rows, n_sigmas)
        passes = _of_search(outline)
        with suppress(MemoryLimitError):
            exact = _of_search(outline, fallback=True)
        search = {"method": estimator.method, "splits": study.feed.folds.n_splits}
        search |= {"sigmas": n_sigmas, "widths": len(study.widths), "alphas": len(study.alphas)}
    else:
        ladder = estimator._ladder(estimator._rows(data.X, data.y, data.sample_weight, first=True))
        hidden, methods = estimator.n_hidden, ladder.methods
        passes = [_entry("train", rows, estimator._plan(rows, ladder, job.targets.n_columns))]

    columns, known = estimator._needs_statistics, known_statistics(rows["X"])
    read = rows if must_read_inputs(rows, estimator.missing, columns, known) else rows.without("X")
    cost = survey_pass(read, estimator.missing, job.task == "classification").cost
    surveying = make_plan("surveying", read, cost)
    passes.insert(0, _entry("survey", read, surveying))
    return {
        "task": job.task,
        "rows": len(rows),
        "inputs": rows["X"].shape[1],
        "hidden": hidden,
        "search": search,
        "solver": methods[0].solver,
        "precision": methods[0].precision,
        "fallbacks": [f"{method.solver} in {method.precision}" for method in methods[1:]],
        "passes": passes,
        "processes": surveying.machine.processes,
        "peak_bytes": max(entry["peak_bytes"] for entry in passes),
        "memory_limit": surveying.machine.limit,
        "seconds": sum(entry["seconds"] for entry in passes),
        # Small alphas often need float64, and a search then goes straight to it.
        "seconds_in_float64": sum(entry["seconds"] for entry in exact) or None,
    }


def _of_search(search: Search, fallback: bool = False) -> list[dict[str, Any]]:
    passes = []
    for study, n_sigmas in search.stages():
        schedule = search.schedule(study, n_sigmas, fallback)
        rounds = -(-n_sigmas // schedule.layers) * len(schedule.splits)
        passes += [_entry(name, search.rows, p, rounds) for name, p in schedule.plans.items()]
    return passes


def _entry(name: str, rows: Rows, found: Plan, repeats: int = 1) -> dict[str, Any]:
    return {
        "name": name,
        "reads": list(rows.sources),
        "tasks": len(found.leaves),
        "task_rows": max(stop - start for start, stop in found.leaves),
        "tile_rows": min(found.tile_rows, len(rows)),
        "threads": found.threads,
        "repeats": repeats,
        "peak_bytes": found.peak_bytes,
        "seconds": repeats * predicted_seconds(found),
    }

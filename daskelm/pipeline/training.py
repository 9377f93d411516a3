"""Training on a store or on tables, and the plan of doing so."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from daskelm.data.dataset import Dataset
from daskelm.data.files import PathLike, check_output
from daskelm.data.store_reader import known_statistics
from daskelm.data.tables.formats import Paths
from daskelm.data.tables.names import ColumnName, as_list
from daskelm.data.tables.table import Request
from daskelm.engine.plan import make_plan
from daskelm.engine.timing import predicted_seconds
from daskelm.errors import InputError
from daskelm.estimators.classifier import ELMClassifier
from daskelm.estimators.elm import BaseELM
from daskelm.estimators.parameters import check_parameters
from daskelm.estimators.regressor import ELMRegressor
from daskelm.pipeline.opening import Data
from daskelm.solvers.survey import must_read_inputs, survey_pass
from daskelm.solvers.task import Guess, guess_task

log = logging.getLogger("daskelm")

_ESTIMATORS = {"regression": ELMRegressor, "classification": ELMClassifier}


def train(
    data: Paths,
    model: PathLike | None = None,
    *,
    target: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    task: str | None = None,
    overwrite: bool = False,
    compact: bool = False,
    **parameters: Any,
) -> Any:
    """Train an ELM on a store or on tables, and return it.

    Parameters
    ----------
    data : path, or list of paths
    model : str or path, optional
        Where to save the model. It is checked before the work starts.
    target : str or int
        A table's column, or a store's array if it is not "y".
    drop : column, or list of columns
    task : {"regression", "classification"}, optional
        By default it is inferred from the targets, and logged.
    overwrite, compact : bool
        As for `ELMRegressor.save`.
    **parameters
        For `ELMRegressor` or `ELMClassifier`; the options of `import_table` for reading tables;
        and `x` and `absent_chunks`, as for `open_dataset`.
    """
    source = Data.take(data, parameters)
    if model is not None:
        check_output(model, overwrite, source.inputs)
    with source.open(_request(target, drop, task, parameters), model) as table:
        dataset = table.dataset
        estimator = _estimator(task or _infer(dataset).task, parameters)
        estimator.fit(dataset.X, dataset.y, dataset.sample_weight)
    if model is not None:
        estimator.save(model, overwrite=overwrite, compact=compact)
    return estimator


def plan(
    data: Paths,
    *,
    target: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    task: str | None = None,
    **parameters: Any,
) -> dict[str, Any]:
    """What `train` would do: its passes, peak memory and time. Of a store, only y is read.

    Raises `MemoryLimitError` where `train` would. Sizes are in bytes, for the whole process or,
    on a cluster, for each worker.
    """
    source = Data.take(data, parameters)
    with source.open(_request(target, drop, task, parameters)) as table:
        return _plan(table.dataset, task, parameters)


def _request(target: Any, drop: Any, task: str | None, parameters: dict[str, Any]) -> Request:
    """What to ask of a table, once the parameters are seen to be sound: it may be long to read."""
    check_parameters(_estimator(task or "classification", parameters).get_params())
    kind = "number" if task == "regression" else None
    missing = parameters.get("missing", "impute")
    return Request(target=target, target_kind=kind, drop=as_list(drop), missing=missing)


def _plan(dataset: Dataset, task: str | None, parameters: dict[str, Any]) -> dict[str, Any]:
    guess = _infer(dataset) if task is None else guess_task(dataset.y)
    task = task or guess.task
    estimator = _estimator(task, parameters)
    rows = estimator._rows(dataset.X, dataset.y, dataset.sample_weight, first=True)
    classes, ladder = task == "classification", estimator._ladder(rows)
    n_targets = guess.n_labels if classes and guess.n_columns == 1 else guess.n_columns

    training = estimator._plan(rows, ladder, n_targets)
    columns, known = estimator._needs_statistics, known_statistics(rows["X"])
    surveyed = (
        rows if must_read_inputs(rows, estimator.missing, columns, known) else rows.without("X")
    )
    surveying = make_plan(
        "surveying", surveyed, survey_pass(surveyed, estimator.missing, classes).cost
    )
    passes: list[dict[str, Any]] = [
        {
            "name": name,
            "reads": list(read.sources),
            "tasks": len(found.leaves),
            "task_rows": max(stop - start for start, stop in found.leaves),
            "tile_rows": min(found.tile_rows, len(rows)),
            "threads": found.threads,
            "peak_bytes": found.peak_bytes,
            "seconds": predicted_seconds(found),
        }
        for name, read, found in (("survey", surveyed, surveying), ("train", rows, training))
    ]
    first, *fallbacks = ladder.methods
    return {
        "task": task,
        "rows": len(rows),
        "inputs": rows["X"].shape[1],
        "hidden": estimator.n_hidden,
        "solver": first.solver,
        "precision": first.precision,
        "fallbacks": [f"{method.solver} in {method.precision}" for method in fallbacks],
        "passes": passes,
        "processes": training.machine.processes,
        "peak_bytes": max(entry["peak_bytes"] for entry in passes),
        "memory_limit": training.machine.limit,
        "seconds": float(np.sum([entry["seconds"] for entry in passes])),
    }


def _infer(dataset: Dataset) -> Guess:
    guess = guess_task(dataset.y)
    log.info("Task: %s, since the target %s. Change that with task=.", guess.task, guess.reason)
    return guess


def _estimator(task: str, parameters: dict[str, Any]) -> BaseELM:
    if task not in _ESTIMATORS:
        raise InputError(f"task must be 'regression' or 'classification'; got {task!r}.")
    if unknown := sorted(parameters.keys() - _ESTIMATORS[task]().get_params().keys()):
        raise InputError(f"{unknown[0]}= is not a parameter for {task}.")
    return _ESTIMATORS[task](**parameters)

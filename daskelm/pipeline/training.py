"""Training on a store or on tables."""

from collections.abc import Iterable
from typing import Any

from daskelm import report as reports
from daskelm.data.tables.formats import Paths
from daskelm.data.tables.names import ColumnName
from daskelm.errors import InputError
from daskelm.estimators.model_file import MODEL
from daskelm.estimators.search import BaseSearch
from daskelm.pipeline.choosing import Job, request_for, task_for
from daskelm.pipeline.holding import Holdout
from daskelm.pipeline.opening import Data
from daskelm.report.style import require_matplotlib
from daskelm.storage.files import PathLike, check_output


def train(
    data: Paths,
    model: PathLike | None = None,
    *,
    target: ColumnName | None = None,
    drop: ColumnName | Iterable[ColumnName] | None = None,
    groups: ColumnName | None = None,
    task: str | None = None,
    holdout: float | None = None,
    delta: float = 0.05,
    report: PathLike | None = None,
    overwrite: bool = False,
    compact: bool = False,
    **parameters: Any,
) -> Any:
    """Train a model on a store or on tables, and return it.

    Of `n_hidden`, `sigma` and `alpha`, those that are not given as one value are chosen by
    validation: from the list that is given, or from the default grid.

    Parameters
    ----------
    data : path, or list of paths
    model : str or path, optional
        Where to save the model. It is checked before the work starts.
    target : str or int
        A table's column, or a store's array if it is not "y".
    drop : column, or list of columns
    groups : column, optional
        A table's column, or a store's array if it is not "groups", that validation follows.
    task : {"regression", "classification"}, optional
        By default it is inferred from the loss or the targets, and logged.
    holdout : float, optional
        A share of the rows to keep out of training. They give the model a certificate, at `delta`
        and any `clip`, and calibrate its intervals or sets.
    report : str or path, optional
        Where to write an HTML page on the data, the choice and the timings.
    overwrite, compact : bool
        As for `ELMRegressor.save`.
    family : {"elm", "nnk", "gp"}
        Random units (the default), a kernel with `n_hidden` centres, or a Gaussian process.
    select : str, optional
        The `method` of `ELMRegressorCV`, or "none" to take the estimators' defaults instead.
    **parameters
        For the estimators and their searches; the options of `import_table` for reading tables;
        and `x` and `absent_chunks`, as for `open_dataset`.
    """
    source, task = Data.take(data, parameters), task_for(task, parameters)
    held = Holdout.take(holdout, delta, parameters)
    outputs = [
        check_output(path, overwrite, source.inputs, kind)
        for path, kind in ((model, MODEL), (report, None))
        if path is not None
    ]
    if report is not None:
        require_matplotlib()
        if len(set(map(str, outputs))) < len(outputs):
            raise InputError("The model and the report need different names.")
    with source.open(request_for(target, drop, groups, task, parameters), model) as table:
        dataset = held.training(table.dataset) if held else table.dataset
        estimator = Job(dataset, task).estimator(parameters)
        arrays = dataset.X, dataset.y, dataset.sample_weight
        if isinstance(estimator, BaseSearch):
            unseen = estimator._kind._classifies or report is not None
            fitted = estimator._fit(*arrays, dataset.groups, unseen).best_estimator_
        else:
            fitted = estimator.fit(*arrays)
        if held:
            held.settle(fitted, table.dataset)
        if model is not None:
            fitted.save(model, overwrite=overwrite, compact=compact)
        if report is not None:
            shown = () if fitted._unseen else arrays
            shown = (*arrays[:2], held.weights(table.dataset, True)) if held else shown
            title = ", ".join(path.name for path in source.paths[:3])
            reports.write(fitted, report, *shown, title=title, overwrite=overwrite)
    return fitted

"""Training on a store or on tables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from daskelm import report as reports
from daskelm.data.tables.names import ColumnName
from daskelm.data.tables.parts import Paths
from daskelm.errors import InputError, warn
from daskelm.estimators.interface import fit_estimator, max_width, trained_model
from daskelm.estimators.model_file import MODEL
from daskelm.pipeline.holdout import Holdout
from daskelm.pipeline.inputs import Data
from daskelm.pipeline.job import Job, dependence_of, request_for, task_for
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
        A table's column, or a store's array if it is not "groups". Validation and `holdout`
        keep each group whole.
    task : {"regression", "classification"}, optional
        By default it is inferred from the loss or the targets, and logged.
    holdout : float, optional
        A share of the rows to keep out of training. They give the model a certificate, at `delta`
        and any `clip`, and calibrate its intervals or sets. They are whole groups if there are any,
        and the last rows if the folds follow time.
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
    holding = Holdout.take(holdout, delta, parameters)
    outputs = [
        check_output(path, overwrite, source.inputs, kind)
        for path, kind in ((model, MODEL), (report, None))
        if path is not None
    ]
    if report is not None:
        require_matplotlib()
        if len(set(map(str, outputs))) < len(outputs):
            raise InputError("The model and the report need different names.")
    request = request_for(target, drop, groups, task, parameters, holding)
    with source.open(request, model) as table:
        dataset, held = holding.split(table.dataset) if holding else (table.dataset, None)
        job = Job(dataset, task)
        estimator = job.estimator(parameters)
        if holding and held:  # a job that would fail after training is refused before it
            holding.plan(held, max_width(estimator, dataset, job.targets), job.targets)
        fitted = fit_estimator(
            estimator,
            dataset,
            dependence=dependence_of(dataset, parameters),
            with_out_of_fold=report is not None,
        )
        try:
            if holding and held:
                with _keeping_the_model("certified", model):
                    holding.certify_and_calibrate(fitted, held)
        finally:
            if model is not None:
                fitted.save(model, overwrite=overwrite, compact=compact)
        if report is not None:
            shown = held or (None if trained_model(fitted).out_of_fold else dataset)
            arrays = (shown.X, shown.y, shown.sample_weight) if shown else ()
            title = ", ".join(path.name for path in source.paths[:3])
            with _keeping_the_model("reported on", model):
                reports.write(fitted, report, *arrays, title=title, overwrite=overwrite)
    return fitted


@contextmanager
def _keeping_the_model(step: str, path: PathLike | None) -> Iterator[None]:
    """Around a step that follows training. An error would lose a model that has no file."""
    try:
        yield
    except (InputError, OSError, MemoryError) as error:
        cause = str(error) or "Out of memory."
        if path is None:
            warn(f"The model was trained, but could not be {step}. {cause}")
            return
        kind = InputError if isinstance(error, MemoryError) else type(error)
        raise kind(f"The model is saved as {path}, but could not be {step}. {cause}") from error

"""Using a trained model on a store or on tables."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskelm.data.outputs import STANDARD_OUTPUT, RowOutputs, check_destination, write_rows
from daskelm.data.tables.names import ColumnName, as_list
from daskelm.data.tables.parts import Paths
from daskelm.data.tables.table import TableRequest
from daskelm.engine.rows import Batch
from daskelm.engine.sources import schema_of
from daskelm.errors import InputError, format_values, warn
from daskelm.estimators.classification import UNCALIBRATED, describe_unknown_labels
from daskelm.estimators.inputs import make_rows
from daskelm.estimators.interface import Estimator
from daskelm.estimators.trained import TrainedModel, warn_of_missing
from daskelm.estimators.trust import add_holdout_caveats, certifier_for
from daskelm.maths.features.targets import ClassTargets, as_label
from daskelm.passes.conformal import intervals_or_sets
from daskelm.passes.evaluate import evaluate_predictor
from daskelm.passes.predict import Predictor
from daskelm.pipeline.inputs import Data, open_model, schema_for
from daskelm.storage.files import PathLike
from daskelm.storage.stored_names import stored_as


def predict(
    model: PathLike | Estimator,
    data: Paths,
    out: PathLike,
    *,
    keep: ColumnName | Iterable[ColumnName] | None = None,
    probabilities: bool = False,
    coverage: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> int:
    """Write a prediction for each row, in order, and return the number of rows.

    Parameters
    ----------
    model : str, path or fitted estimator
    data : path, or list of paths
        A store, or tables, whose columns are matched by name.
    out : str or path
        A name that ends in .zarr, .parquet or .csv, or "-" for CSV on standard output. The array
        or column is called "prediction". The output appears only once it is whole.
    keep : column, or list of columns
        A table's columns, such as an identifier, to copy to the output.
    probabilities : bool
        Add a classifier's probabilities, as "probability_" and each class.
    coverage : float, optional
        Add "lower" and "upper", or "in_set_" and each class, which hold that share of the truths.
    overwrite : bool
        Whether to replace an output that is there already.
    **options
        Those of `import_table` for reading tables, and `x` and `absent_chunks` for stores.
    """
    source = _data(data, options)
    check_destination(
        out, overwrite, source.inputs + ([] if isinstance(model, Estimator) else [model])
    )
    trained = open_model(model)
    if probabilities and not trained.calibration:
        raise InputError(
            UNCALIBRATED
            if trained.classifies
            else "A regressor has no probabilities. For intervals, use coverage=."
        )
    if probabilities and trained.probability_caveat:
        warn(trained.probability_caveat)
    predictor, titles = trained.predictor, _spelled_classes(trained)
    is_csv = out == STANDARD_OUTPUT or str(out).lower().endswith(".csv")
    if (
        is_csv
        and isinstance(predictor.targets, ClassTargets)
        and predictor.targets.labels.dtype == bool
    ):
        predictor = replace(predictor, targets=replace(predictor.targets, labels=titles))
    limit = None if coverage is None else trained.conformal_limit(coverage)
    make = partial(_predictions, predictor, probabilities, limit)
    example = make(Batch(0, 0, np.empty((0, trained.layer.shape.n_inputs))))
    results = RowOutputs(make, example, predictor.cost, titles)
    request = TableRequest(schema=schema_for(trained), labelled=False, keep=as_list(keep))
    with source.open(request, out) as table:
        rows = make_rows(trained.inputs(table.dataset.X), None, None)
        write_rows(out, results, rows, overwrite, table.passthrough)
    return len(rows)


def evaluate(
    model: PathLike | Estimator,
    data: Paths,
    *,
    target: ColumnName | None = None,
    delta: float = 0.05,
    clip: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a model in one pass, with the store's sample weights if it has any.

    A table's target is by default the column that the model was trained for. The options are
    those of `predict`.

    Returns
    -------
    dict
        "rows", and for regression "r2", "rmse" and "mae", with "pinball_loss" and "share_below"
        for a quantile. For classification: "accuracy",
        "balanced_accuracy", "f1" and "roc_auc" (means over the classes), "log_loss" if the model
        has probabilities, "classes" and "confusion_matrix" (true class by row). Multilabel has
        "confusion_matrices" in place of the last two. "certificate" holds the fields of
        `certify`'s by holdout, at `delta` and `clip`.
    """
    source, trained = _data(data, options), open_model(model)
    certifier = certifier_for(trained, "holdout", delta, clip)
    classes = getattr(trained.estimator, "classes_", None)
    task = "regression" if classes is None else "classification"
    request = TableRequest(schema=schema_for(trained), target=target, task=task, classes=classes)
    with source.open(request) as table:
        dataset = table.dataset
        rows = trained.rows(dataset.X, dataset.y, dataset.sample_weight)
        evaluation = evaluate_predictor(
            trained.predictor, rows, ranks=True, observer=certifier.observe
        )
        if dataset.groups is not None:
            certifier = replace(certifier, subject=replace(certifier.subject, related=True))
        certificate = add_holdout_caveats(
            certifier.finish(evaluation), trained, rows, schema_of(dataset.X)
        )
    warn_of_missing(evaluation.row_counts)
    if message := describe_unknown_labels(evaluation):
        if evaluation.sums.unknown.rows.sum() == evaluation.row_counts.rows:
            raise InputError(f"{message} Spell them as in the training data.")
        warn(f"{message} They count as errors.")
    scores = {"rows": evaluation.row_counts.rows, **evaluation.scores()}
    if trained.options.loss_function.uses_quantile:
        scores |= evaluation.sums.quantile_scores(trained.options.quantile)
    return scores | {"certificate": certificate.describe()}


@stored_as("_predictions")
def _predictions(
    predictor: Predictor, probabilities: bool, limit: np.ndarray | None, batch: Batch
) -> dict[str, np.ndarray]:
    scores = predictor.scores(batch)
    arrays = {"prediction": predictor.targets.decode(scores)}
    if probabilities and (calibration := predictor.calibration):
        arrays["probability"] = calibration.probabilities(scores, predictor.targets.n_columns)
    if limit is not None:
        found = intervals_or_sets(predictor, limit, scores)
        arrays |= (
            {"in_set": found}
            if found.dtype == bool
            else {"lower": found[..., 0], "upper": found[..., 1]}
        )
    return arrays


def _spelled_classes(trained: TrainedModel) -> Any:
    """Return a model's classes, with booleans as the CSV file that it was trained on had them."""
    classes, schema = getattr(trained.estimator, "classes_", np.empty(0)), trained.schema
    if classes.dtype != bool or not (schema and schema.labels) or schema.typed:
        return classes
    spellings = {as_label(word, classes): word for word in schema.labels}
    return np.array([spellings.get(label, str(label)) for label in classes.tolist()], object)


def _data(data: Paths, options: dict[str, Any]) -> Data:
    source = Data.take(data, options)
    if options:
        raise TypeError(f"Unexpected argument {format_values(options)}.")
    return source

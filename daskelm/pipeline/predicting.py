"""Using a trained model on a store."""

from typing import Any

from daskelm.data.dataset import open_dataset
from daskelm.data.files import PathLike
from daskelm.data.outputs import check_destination, write_rows
from daskelm.errors import InputError, warn
from daskelm.estimators.classifier import unknown_labels
from daskelm.estimators.elm import BaseELM
from daskelm.estimators.inputs import as_rows
from daskelm.pipeline.opening import labelled, trained


def predict(
    model: PathLike | BaseELM,
    data: PathLike,
    out: PathLike,
    *,
    x: str = "X",
    overwrite: bool = False,
) -> int:
    """Write a prediction for each row of a store, in order, and return the number of rows.

    Parameters
    ----------
    model : str, path or fitted estimator
    data : str or path
    out : str or path
        A name that ends in .zarr, .parquet or .csv, or "-" for CSV on standard output. The array
        or column is called "prediction". The output appears only once it is whole.
    x : str
        The name of the store's array of inputs.
    overwrite : bool
        Whether to replace an output that is there already.
    """
    check_destination(out, overwrite, [data] if isinstance(model, BaseELM) else [data, model])
    estimator = trained(model)
    X = open_dataset(data, x=x, y=None, sample_weight=None).X
    rows = as_rows(estimator._inputs(X), None, None)
    write_rows(out, estimator._predictor.prediction_map(), rows, overwrite)
    return len(rows)


def evaluate(
    model: PathLike | BaseELM, data: PathLike, *, target: str | None = None, x: str = "X"
) -> dict[str, Any]:
    """Score a model on a store in one pass, with the store's sample weights if it has any.

    Returns
    -------
    dict
        "rows", and for regression "r2", "rmse" and "mae". For classification: "accuracy",
        "balanced_accuracy", "f1" (the mean over classes), "classes" and "confusion_matrix"
        (true class by row). Multilabel has "confusion_matrices" in place of the last two.
    """
    estimator, dataset = trained(model), labelled(data, x, target)
    comparison = estimator._compare(dataset.X, dataset.y, dataset.sample_weight)
    if message := unknown_labels(comparison):
        if comparison.sums.unknown.rows.sum() == comparison.tally.rows:
            raise InputError(f"{message} Spell them as in the training data.")
        warn(f"{message} They count as errors.")
    return {"rows": comparison.tally.rows, **comparison.sums.scores()}

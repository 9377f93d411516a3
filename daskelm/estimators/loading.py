"""Makes an estimator of a model file."""

from typing import Any

import numpy as np

from daskelm.data.files import PathLike
from daskelm.errors import DamagedFileError, InputError
from daskelm.estimators import model_file
from daskelm.estimators.classifier import ELMClassifier
from daskelm.estimators.regressor import ELMRegressor
from daskelm.estimators.search import BaseSearch
from daskelm.estimators.searches import ELMClassifierCV, ELMRegressorCV
from daskelm.estimators.transformer import RandomHiddenLayer
from daskelm.maths.activations import ACTIVATIONS

_CLASSES = {
    kind.__name__: kind
    for kind in (ELMRegressor, ELMClassifier, ELMRegressorCV, ELMClassifierCV, RandomHiddenLayer)
}


def load(path: PathLike, *, compact: bool = False) -> Any:
    """Read a model that `save` or `daskelm fit` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path
    compact : bool
        Leave the training sums on disk, which saves memory if the model is only to predict.
    """
    record = model_file.read(path, sums=not compact)
    if record.get("class") not in list(_CLASSES):
        raise InputError(
            f"{path} holds a {record.get('class')!r}, which this daskelm does not have. "
            "Upgrade daskelm."
        )
    try:
        return _restored(record)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is not a valid model file: {error}") from error


def _restored(record: dict[str, Any]) -> Any:
    model = _CLASSES[record["class"]](**record["parameters"])
    if isinstance(model, BaseSearch):
        return model._adopt(_restored(record["best"]))
    state = record["state"].items()
    model.__dict__.update({k: v for k, v in state if getattr(type(model), k, None) in (None, ())})
    _check_sizes(model)
    return model


def _check_sizes(model: Any) -> None:
    """The kernels do not check their indices, so the arrays must agree before they reach one."""
    layer = model._layer
    shape = layer.shape
    expected: list[tuple[np.ndarray, tuple[int, ...]]] = [(layer.bias, (shape.n_hidden,))]
    expected += [(values, (shape.n_inputs,)) for values in vars(layer.scaler).values()]
    if hasattr(model, "coef_"):
        expected.append((np.atleast_2d(model.coef_), (np.size(model.intercept_), shape.width)))
        size = shape.width + model._targets.n_columns
        for name, values in vars(model._sums).items() if model._sums else ():
            if name != "weight":
                rows = {"root": values.shape[:1], "scatter": (size,)}.get(name, ())
                expected.append((values, (*rows, size)))
    if (
        layer.activation not in ACTIVATIONS
        or (len(model._schema.inputs) if model._schema else model.n_features_in_) != shape.n_inputs
        or any(values.shape != wanted or values.dtype.kind != "f" for values, wanted in expected)
    ):
        raise ValueError("its arrays do not fit together")

"""Loads an estimator from a model file."""

from typing import Any

from daskelm.errors import DamagedFileError, InputError
from daskelm.estimators import model_file
from daskelm.estimators.elm import ELMClassifier, ELMRegressor
from daskelm.estimators.elm_cv import ELMClassifierCV, ELMRegressorCV
from daskelm.estimators.gp import GPClassifier
from daskelm.estimators.nnk import NNKClassifier, NNKRegressor
from daskelm.estimators.nnk_cv import NNKClassifierCV, NNKRegressorCV
from daskelm.estimators.search import BaseSearch
from daskelm.estimators.transformer import RandomHiddenLayer
from daskelm.storage.files import PathLike

# The only classes that a file can name.
_CLASSES = {
    kind.__name__: kind
    for kind in (
        ELMRegressor,
        ELMClassifier,
        ELMRegressorCV,
        ELMClassifierCV,
        RandomHiddenLayer,
        NNKRegressor,
        NNKClassifier,
        NNKRegressorCV,
        NNKClassifierCV,
        GPClassifier,
    )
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
    name = record.get("class")
    if isinstance(name, str) and name not in _CLASSES:
        raise InputError(
            f"{path} holds a {name!r}, which this daskelm does not have. Upgrade daskelm."
        )
    try:
        return _make_estimator(record)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is not a valid model file: {error}") from error


def _make_estimator(record: dict[str, Any]) -> Any:
    """Return the fitted estimator that a file's record describes, after checking it."""
    model: Any = _CLASSES[record["class"]](**record["parameters"])
    if isinstance(model, BaseSearch):
        return model._adopt_best(_make_estimator(record["best"]))
    for stored_name, value in record["state"].items():
        name = model_file.python_attribute(stored_name)
        # A file may set fitted attributes, but may not hide a method or a constant of the class.
        if getattr(type(model), name, None) in (None, ()):
            vars(model)[name] = value
    model._restore()
    return model

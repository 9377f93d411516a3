"""The public ELM estimators: the classes of `elm.py` and `elm_cv.py`, on scikit-learn's bases."""

from typing import Any

from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin

from daskelm.errors import ConvergenceWarning
from daskelm.estimators import elm, elm_cv
from daskelm.estimators.plain import PlainEstimator


class NotConvergedWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A solver did not converge. Filters for daskelm's or for scikit-learn's warning catch it."""


def _public_class(plain: type, *mixins: type, **overrides: Any) -> Any:
    """Return a copy of a class, with scikit-learn's bases in place of `PlainEstimator`.

    The copy is no subclass, so the class's own methods must name the base that they extend, and not
    call `super()`.
    """
    bases = [base for base in plain.__bases__ if base is not PlainEstimator]
    namespace = {**vars(plain), "__module__": __name__, **overrides}
    return type(plain)(plain.__name__, (*bases, *mixins, BaseEstimator), namespace)


ELMRegressor = _public_class(elm.ELMRegressor, MultiOutputMixin, RegressorMixin)
ELMClassifier = _public_class(elm.ELMClassifier, ClassifierMixin)
ELMRegressorCV = _public_class(
    elm_cv.ELMRegressorCV, MultiOutputMixin, RegressorMixin, _model_class=ELMRegressor
)
ELMClassifierCV = _public_class(elm_cv.ELMClassifierCV, ClassifierMixin, _model_class=ELMClassifier)

"""What an estimator needs of scikit-learn's interface, without importing scikit-learn.

That import would take a third of a short command's time. So the ELMs and their searches are written
as plain classes, which the commands use. `scikit.py` makes the public estimators from them.
"""

import inspect
from typing import Any, Self


class PlainEstimator:
    """Stands in for scikit-learn's base classes, as the last base of a plain class."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name."""
        names = sorted(inspect.signature(type(self)).parameters)
        return {name: getattr(self, name) for name in names}

    def set_params(self, **parameters: Any) -> Self:
        """Change these parameters."""
        vars(self).update(parameters)
        return self


def require_fitted(estimator: Any) -> None:
    """Raise scikit-learn's NotFittedError, unless this is a fitted model or search."""
    if not (hasattr(estimator, "_layer") or hasattr(estimator, "best_estimator_")):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(estimator)

"""Takes X, y and weights as scikit-learn's conventions say, without loading what is lazy."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from daskelm.data import arrays
from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source, dense
from daskelm.errors import InputError


def as_inputs(X: Any) -> Any:
    """X as a checked dask array if it is lazy, and otherwise as a NumPy array."""
    if arrays.is_lazy(X):
        X = arrays.to_dask(X, "X")
    elif not (type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size):
        X = dense(X) if np.ma.isMaskedArray(X) else X
        X = check_array(X, ensure_all_finite=False, input_name="X")  # `screen` names the row
    arrays.check_inputs(X)
    return X


def as_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """The aligned rows of an X that `as_inputs` has checked."""
    inputs = arrays.to_source(X, "X")
    arrays.check_inputs(inputs)  # its length may not have been known before
    targets = weight = None
    if y is not None:
        arrays.check_targets(targets := arrays.to_source(y, "y"))
    if isinstance(sample_weight, Real):
        sample_weight = np.broadcast_to(float(sample_weight), inputs.shape[:1])
    if sample_weight is not None:
        arrays.check_weights(weight := arrays.to_source(sample_weight, "sample_weight"))
    return Rows.of(X=inputs, y=targets, weight=weight)


def require_quantities(y: Source) -> None:
    if y.dtype.kind not in "biuf":
        raise InputError(
            f"Regression needs numbers in y, but its dtype is {y.dtype}. If it holds labels, use "
            "classification."
        )

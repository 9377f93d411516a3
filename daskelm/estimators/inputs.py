"""Takes X, y and weights as scikit-learn's conventions say, without loading what is lazy."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from daskelm.data import arrays
from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source, dense, schema_of
from daskelm.errors import InputError, listed
from daskelm.storage.files import is_path


def first_inputs(X: Any, missing: str) -> tuple[Any, Schema | None]:
    """The X of a fit as an array, and its schema if it is a table or was imported from one."""
    if arrays.is_frame(X):
        from daskelm.data.tables import frames

        schema, array = frames.learn(X, missing)
        return array, schema
    array = _as_array(X)
    return array, schema_of(array)


def later_inputs(X: Any, schema: Schema | None, width: int, owner: str) -> Any:
    """Any later X as an array that has the same columns."""
    if arrays.is_frame(X) and schema:
        from daskelm.data.tables import frames

        return frames.encode(X, schema)
    array = _as_array(X)
    if schema and (other := schema_of(array)) and other.inputs != schema.inputs:
        differing = sorted(set(schema.inputs) ^ set(other.inputs))
        raise InputError(
            f"The data was imported with another schema than the model's: they differ in "
            f"{listed(differing, 4) or 'order'}. Give the table itself or, if the model was "
            "trained on a store, import it again with like= and that store."
        )
    if array.shape[1] != width:
        advice = " It was trained on a table, so give it one." if schema else ""
        raise InputError(
            f"X has {array.shape[1]} features, but {owner} is expecting {width} features as "
            f"input.{advice}"
        )
    return array


def as_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """The aligned rows of an X that has been checked."""
    inputs = arrays.to_source(X, "X")
    arrays.check_inputs(inputs)  # its length may not have been known before
    targets = weight = None
    if y is not None:
        arrays.check_targets(targets := arrays.to_source(y, "y"))
    if isinstance(sample_weight, Real):
        sample_weight = np.broadcast_to(float(sample_weight), inputs.shape[:1])
    if sample_weight is not None:
        arrays.check_weights(weight := arrays.to_source(sample_weight, "sample_weight"))
    rows = Rows.of(X=inputs, y=targets, weight=weight)
    for source in rows.sources.values():
        source.digest = None  # a store may have been rewritten since the last job
    return rows


def with_groups(rows: Rows, groups: Any) -> Rows:
    if groups is None:
        return rows
    arrays.check_groups(source := arrays.to_source(groups, "groups"))
    source.digest = None
    return Rows.of(**rows.sources, groups=source)


def require_quantities(y: Source) -> None:
    if y.dtype.kind not in "biuf":
        raise InputError(
            f"Regression needs numbers in y, but its dtype is {y.dtype}. If it holds labels, use "
            "classification."
        )


def _as_array(X: Any) -> Any:
    """A dask array if X is lazy, and otherwise something whose rows can be sliced."""
    if is_path(X):
        raise InputError(
            f"X must be an array or a data frame, not the path {X}. Open a store with "
            "daskelm.open_dataset, or give the path to daskelm.pipeline."
        )
    if arrays.is_lazy(X):
        X = arrays.to_dask(X, "X")
    elif scipy.sparse.issparse(X):
        X = X.tocsr()
    elif not (
        arrays.is_sliceable(X)
        or (type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size)
    ):
        X = dense(X) if np.ma.isMaskedArray(X) else X
        X = check_array(X, ensure_all_finite=False, input_name="X")  # `screen` names the row
    arrays.check_inputs(X)
    return X

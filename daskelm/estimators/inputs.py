"""Takes X, y and weights as scikit-learn's conventions say, without loading what is lazy."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from daskelm.data import arrays
from daskelm.data.alignment import align_rows
from daskelm.data.column_matching import match_model_columns, select_columns
from daskelm.data.frame_columns import is_frame
from daskelm.data.tables import frames, names
from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source, to_dense
from daskelm.errors import InputError, format_values
from daskelm.storage.files import is_path


def prepare_training_inputs(X: Any, missing: str) -> tuple[Any, Schema | None]:
    """The X of a fit as an array, and its schema if it is a table or has named columns."""
    if is_frame(X):
        schema, array = frames.learn_schema(X, missing)
        return array, schema
    return _as_array(X), arrays.find_schema(X)


def prepare_new_inputs(X: Any, schema: Schema | None, width: int, owner: str) -> Any:
    """Any later X as an array that has the same columns."""
    if is_frame(X) and schema:
        return frames.encode(X, schema)
    array = _as_array(X)
    if schema and (own := arrays.find_schema(X)):
        array = match_model_columns(array, own, schema)
    if array.shape[1] != width:
        advice = (
            " It was trained on a table, so give it one."
            if schema and not schema.names_only
            else ""
        )
        raise InputError(
            f"X has {array.shape[1]} features, but {owner} is expecting {width} features as "
            f"input.{advice}"
        )
    return array


def target_names(y: Any) -> tuple[str, ...] | None:
    """Return the names of several targets, if y has them."""
    schema = arrays.find_schema(y)
    return schema.header if schema and len(schema.header) > 1 else None


def reorder_targets(y: Any, trained: tuple[str, ...] | None) -> Any:
    """Return y with its columns in the order of training, where both have names in common."""
    own = target_names(y)
    places = names.match(trained, own) if trained and own else []
    found = [place for place in places if place is not None]
    if not found or places == list(range(len(places))):
        return y
    if len(found) < len(places):
        raise InputError(
            f"y has the columns {format_values(own or ())}, but the model was trained on "
            f"{format_values(trained or ())}."
        )
    return select_columns(arrays.to_array(y, "y"), found)


def align_with_targets(
    owner: str, X: Any, y: Any, sample_weight: Any, groups: Any = None
) -> Sequence[Any]:
    """Return the four arrays with their rows in one order. `owner` is the estimator that needs y."""
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None.")
    return align_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)


def make_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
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
        X = to_dense(X) if np.ma.isMaskedArray(X) else X
        X = check_array(X, ensure_all_finite=False, input_name="X")  # `filter_rows` names the row
    arrays.check_inputs(X)
    return X

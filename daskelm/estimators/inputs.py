"""Takes X, y and weights as scikit-learn's conventions say, without loading what is lazy."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse

from daskelm.data import arrays
from daskelm.data.alignment import align_rows
from daskelm.data.column_matching import match_model_columns, select_columns
from daskelm.data.frame_columns import is_a, is_frame, is_grid
from daskelm.data.tables import frames, names, records
from daskelm.data.tables.schema import Schema
from daskelm.engine import checkpoint
from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source
from daskelm.engine.sparse import as_sliceable, to_dense
from daskelm.errors import InputError, format_values
from daskelm.storage.files import is_path


def prepare_training_inputs(X: Any, missing: str) -> tuple[Any, Schema | None]:
    """Return the X of a fit as an array, and its schema if it is a table or has named columns."""
    if is_frame(X):
        schema, array = frames.learn_schema(X, missing)
        return array, schema
    return _as_array(X), arrays.find_schema(X)


def prepare_new_inputs(X: Any, schema: Schema | None, n_inputs: int, estimator_name: str) -> Any:
    """Return an X that comes after the fit as an array with the columns of training."""
    if records.are_records(X):
        X = records.to_frame(X, schema)
    if is_frame(X) and schema:
        return frames.encode(X, schema)
    array = _as_array(X)
    if schema and (new_schema := arrays.find_schema(X)):
        array = match_model_columns(array, new_schema, schema)
    if array.shape[1] != n_inputs:
        message = (
            f"X has {array.shape[1]} features, but {estimator_name} is expecting {n_inputs} "
            "features as input."
        )
        if schema and not schema.names_only:
            message += " It was trained on a table, so give it one."
        raise InputError(message)
    return array


def target_names(y: Any) -> tuple[str, ...] | None:
    """Return the names of several targets, if y has them."""
    schema = arrays.find_schema(y)
    return schema.header if schema and len(schema.header) > 1 else None


def reorder_targets(y: Any, trained_names: tuple[str, ...] | None) -> Any:
    """Return y with its columns in the order of training, where both have names in common."""
    given_names = target_names(y)
    if not (trained_names and given_names):
        return y
    positions = names.match(trained_names, given_names)
    matched = [position for position in positions if position is not None]
    if not matched or positions == list(range(len(positions))):
        return y
    if len(matched) < len(positions):
        raise InputError(
            f"y has the columns {format_values(given_names)}, but the model was trained on "
            f"{format_values(trained_names)}."
        )
    return select_columns(arrays.to_array(y, "y"), matched)


def align_with_targets(
    estimator_name: str, X: Any, y: Any, sample_weight: Any, groups: Any = None
) -> Sequence[Any]:
    """Return X, y, the weights and the groups with their rows in one order. y must be given."""
    if y is None:
        raise InputError(f"{estimator_name} requires y to be passed, but the target y is None.")
    if is_grid(X):  # xarray aligns its cells by their coordinates
        return X, y, sample_weight, groups
    return align_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)


def make_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """Check any y and weights, and return them as `Rows` with an X that has been prepared."""
    inputs = arrays.to_source(X, "X")
    arrays.check_inputs(inputs)  # its length may not have been known before
    if inputs.n_entries and (saved := checkpoint.current()) and saved.is_of_first_release:
        inputs = inputs.with_dense_batches()  # by whose digests its results are filed
    targets = weight = None
    if y is not None:
        targets = arrays.to_source(y, "y")
        arrays.check_targets(targets)
    if isinstance(sample_weight, Real):
        sample_weight = np.broadcast_to(float(sample_weight), inputs.shape[:1])
    if sample_weight is not None:
        weight = arrays.to_source(sample_weight, "sample_weight")
        arrays.check_weights(weight)
    rows = Rows.of(X=inputs, y=targets, weight=weight)
    for source in rows.sources.values():
        source.digest = None  # a store may have been rewritten since the last job
    return rows


def with_groups(rows: Rows, groups: Any) -> Rows:
    """Return the rows with their groups, if there are any, after checking those."""
    if groups is None:
        return rows
    source = arrays.to_source(groups, "groups")
    arrays.check_groups(source)
    source.digest = None  # as in `make_rows`
    return Rows.of(**rows.sources, groups=source)


def require_numeric_targets(y: Source) -> None:
    """Refuse a y for regression that does not hold numbers."""
    if y.dtype.kind not in "biuf":
        raise InputError(
            f"Regression needs numbers in y, but its dtype is {y.dtype}. If it holds labels, use "
            "classification."
        )


def _as_array(X: Any) -> Any:
    """Check X, and return a dask array if it is lazy, or else something that slices by rows."""
    if is_path(X):
        raise InputError(
            f"X must be an array or a data frame, not the path {X}. Open a store with "
            "daskelm.open_dataset, or give the path to daskelm.pipeline."
        )
    if is_a(X, "pandas", "Series") or is_a(X, "polars", "Series"):
        raise InputError(
            "X must have two dimensions, but is a Series. For one column, of numbers or of "
            "vectors, give X.to_frame(). To predict one row, give X.to_dict()."
        )
    if arrays.is_lazy(X) or is_grid(X):
        X = arrays.to_dask(X, "X")
    elif scipy.sparse.issparse(X):
        X = as_sliceable(X)
    elif not (arrays.is_sliceable(X) or _is_float_matrix(X)):
        from sklearn.utils import check_array

        if np.ma.isMaskedArray(X):
            X = to_dense(X)
        # NaN and inf are left to `filter_rows`, whose message names the row.
        X = check_array(X, ensure_all_finite=False, input_name="X")
    arrays.check_inputs(X)
    return X


def _is_float_matrix(X: Any) -> bool:
    """Return whether X is a plain NumPy matrix of floats that is not empty."""
    return type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size > 0

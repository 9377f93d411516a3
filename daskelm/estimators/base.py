"""What every estimator with a hidden layer has in common."""

from dataclasses import replace
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskelm.data.alignment import warn_of_lazy_order
from daskelm.data.store_reader import known_statistics
from daskelm.data.tables.levels import near_twins
from daskelm.data.tables.schema import Schema
from daskelm.engine import mapping
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.estimators import model_file
from daskelm.estimators.inputs import first_inputs, later_inputs
from daskelm.estimators.outliers import warn_of_outliers
from daskelm.estimators.parameters import check_parameters
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.maths.features.targets import is_text
from daskelm.migration import with_current_fields
from daskelm.passes.checks import RowCounts
from daskelm.passes.statistics import Statistics, compute_statistics
from daskelm.storage.files import PathLike
from daskelm.storage.typecheck import annotations, require_types

_SAVED = (
    *("_layer", "_schema", "_targets", "_class_rows", "_sums", "_selection", "_calibration"),
    *("_sketch", "_target_std", "_learned", "_conformal", "_certificate", "_sites"),
    *("_target_names", "_dependence"),
)


class LayerEstimator(BaseEstimator):
    sigma: float | str
    bias_scale: float | str
    scaling: str | Scaler | None
    missing: str
    random_state: Any

    n_features_in_: int
    _layer: Layer
    _schema: Schema | None

    @property
    def scaler_(self) -> Scaler:
        """The scaling that was learned. Pass it as `scaling=` to give another model the same."""
        check_is_fitted(self)
        names = tuple(self._schema.inputs) if self._schema and self._schema.named else None
        return replace(self._layer.scaler, inputs=names)

    @property
    def sigma_(self) -> float:
        """The standard deviation of the hidden weights."""
        check_is_fitted(self)
        return self._layer.sigma

    def save(self, path: PathLike, *, overwrite: bool = True, compact: bool = False) -> None:
        """Write the model to one file, which `daskelm.load` reads.

        Parameters
        ----------
        path : str or path
        overwrite : bool
            Whether to replace a model that is there. It stays until the new one is whole. No
            other file is ever replaced.
        compact : bool
            Leave out the training sums, about 4 · n_hidden² bytes. The model then predicts as
            before, but cannot `partial_fit`, `forget` or `merge`.
        """
        model_file.write(path, self._record(compact), overwrite)

    def _record(self, compact: bool) -> dict[str, Any]:
        check_is_fitted(self)
        self._check()  # as loading will
        state = {model_file.stored_attribute(k): v for k, v in vars(self).items() if _is_state(k)}
        if compact and "_sums" in state:
            state["_sums"] = None
        return {"class": type(self).__name__, "parameters": self.get_params(), "state": state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            self.__dict__[model_file.python_attribute(name)] = with_current_fields(value)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layer")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _check(self) -> None:
        check_parameters(self.get_params(deep=False))

    def _unfitted_copy(self) -> Self:
        """An unfitted twin. Fits work on it, so that one that fails leaves this model as it was."""
        return type(self)(**self.get_params(deep=False))

    def _take_state_of(self, draft: Self) -> Self:
        for name in [k for k in vars(self) if _is_state(k) or k == "_out_of_fold"]:
            del self.__dict__[name]
        self.__dict__.update(vars(draft))
        return self

    def _inputs(self, X: Any, *, first: bool = False) -> Any:
        """X as an array, checked against the columns of the first X."""
        if not first:
            check_is_fitted(self)
            warn_of_lazy_order(X)
            return later_inputs(X, self._schema, self._layer.shape.n_inputs, type(self).__name__)
        array, self._schema = first_inputs(X, self.missing)
        self.n_features_in_ = array.shape[1]
        if self._schema:
            self.n_features_in_ = len(self._schema.table_columns)
            if self._schema.named:
                self.feature_names_in_ = np.array(self._schema.table_columns, dtype=object)
        return array

    @property
    def _needs_statistics(self) -> bool:
        given = isinstance(self.scaling, Scaler)
        return not given and (self.scaling is not None or self.missing != "error")

    def _survey(self, rows: Rows, *, classes: bool = False, first: bool = True) -> Statistics:
        columns, known = first and self._needs_statistics, known_statistics(rows["X"])
        found = compute_statistics(
            rows, self.missing, classes=classes, columns=columns, known=known
        )
        if first:
            self._check_survey(rows, found)
        return found

    def _check_survey(self, rows: Rows, found: Statistics) -> None:
        """Warn of what is probably a mistake in the training rows."""
        if self._needs_statistics and getattr(self, "kernel", None) != "precomputed":
            warn_of_outliers(rows, found.columns, self.scaling, self._schema)
        labels = found.labels.labels if found.labels else np.empty(0)
        if is_text(labels) and (twins := near_twins(map(str, labels.tolist()))):
            warn(
                f"The labels {format_values(twins)} differ only in case or spacing, and count as "
                "different classes. If they are one, spell them alike."
            )

    def _scaler(self, n_inputs: int, columns: ColumnStats | None) -> Scaler:
        if isinstance(self.scaling, Scaler):
            if (given := len(self.scaling.center)) != n_inputs:
                raise InputError(f"The scaler has {given} columns, but X has {n_inputs}.")
            return self.scaling.for_inputs(self._schema.inputs if self._schema else ())
        if columns and self._needs_statistics:
            return Scaler.of(columns, self.scaling)
        return Scaler.identity(n_inputs)

    def _sigma(self, n_inputs: int) -> float:
        return n_inputs**-0.5 if self.sigma == "auto" else float(self.sigma)

    def _bias_scale(self, n_inputs: int) -> float:
        return n_inputs**0.5 if self.bias_scale == "auto" else float(self.bias_scale)

    def _restore(self) -> None:
        """Check the state that a file gave, and make what was left out of it."""
        require_types(self, filter(_is_state, annotations(type(self))))
        self._check()
        if not self._is_consistent():
            raise ValueError("its parts do not fit together")

    def _is_consistent(self) -> bool:
        schema, d = self._schema, len(self._layer.scaler.center)
        inputs, columns = (len(schema.inputs), len(schema.table_columns)) if schema else (d, d)
        return inputs == d > 0 and columns == self.n_features_in_ and self._layer.is_consistent()


def _is_state(name: str) -> bool:
    """Whether an attribute is one that a fit sets and a file keeps."""
    return name in _SAVED or (name.endswith("_") and not name.startswith("_"))


def map_rows(function: mapping.RowMap, X: Any) -> Any:
    """Lazy for a dask array, and at once for a NumPy array."""
    return mapping.lazy(function, X) if isinstance(X, da.Array) else mapping.compute(function, X)


def warn_of_missing(row_counts: RowCounts) -> None:
    done = []
    if row_counts.dropped:
        done.append(f"dropped {format_count(row_counts.dropped, 'row')}")
    if row_counts.imputed:
        done.append(
            f"filled {format_count(row_counts.imputed, 'cell')} of X with the column's mean"
        )
    if done:
        warn(f"Missing values: {' and '.join(done)}.")

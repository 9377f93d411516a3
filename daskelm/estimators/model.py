"""Predicting, scoring and calibrating, which all the regressors and classifiers share."""

from abc import ABCMeta, abstractmethod
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.utils.validation import check_is_fitted

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.certify import LEVELS_CHOSEN_HERE, RELATED
from daskelm.data.alignment import aligned
from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.engine.sources import schema_of
from daskelm.errors import ConvergenceWarning, InputError, format_count, warn
from daskelm.estimators.base import LayerEstimator, map_rows, warn_of_missing
from daskelm.estimators.inputs import as_rows, in_trained_order, target_names, with_groups
from daskelm.estimators.parameters import check_options, claim_checkpoint
from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.targets import LabelCounts, Targets, scored_columns
from daskelm.maths.linear.qr import Sums
from daskelm.maths.linear.ridge import Solution
from daskelm.maths.stats.calibration import Calibration
from daskelm.maths.stats.conformal import Conformal
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes import conformal
from daskelm.passes.checks import RowCounts
from daskelm.passes.evaluate import Evaluation, ScoredRows, evaluate_predictor
from daskelm.passes.predict import Features, Predictor
from daskelm.passes.statistics import Statistics
from daskelm.selection.results import Selection
from daskelm.solvers.options import SolverOptions


class NotConvergedWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """Filters for either package's warning catch it."""


class Model(LayerEstimator, metaclass=ABCMeta):
    solver_: str
    precision_: str
    coef_: np.ndarray
    intercept_: Any
    n_iter_: int
    n_samples_seen_: int
    n_dropped_: int
    n_imputed_: int
    _targets: Targets
    _sums: Sums | None = None  # of a model that can be updated
    _class_rows: LabelCounts | None = None  # None but for one class to a row
    _selection: Selection | None = None  # if a search made the model
    _calibration: Calibration | None = None
    _out_of_fold: ScoredRows | None = None  # from that search; not saved
    _sketch: RowSketch | None = None  # of the training rows
    _target_std: np.ndarray | None = None  # of each training target, in regression
    _learned: tuple[str, ...] = ()  # the parameters whose values came from the training rows
    _conformal: Conformal | None = None
    _certificate: Certificate | None = None  # from rows that the pipeline held out
    _target_names: tuple[str, ...] | None = None  # of the columns of y, if it had several
    _dependence: str | None = None  # "group" or "time", if the training rows were not independent
    _classifies = False
    _has_fixed_features = True  # whether the hidden layer is blind to the rows, but for their scale

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows, which need not fit in memory.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            NumPy, dask, zarr, xarray, h5py or sparse, or a pandas, polars, Arrow or dask frame.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            It need not be chunked as X is.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 is the same as a repeated row, and 0 as a dropped one.
        """
        draft = self._unfitted_copy()
        claim_checkpoint(self, rows := draft._rows(X, y, sample_weight, first=True))
        draft._fit(rows)
        return self._take_state_of(draft)

    def predict(self, X: Any) -> Any:
        """The predictions: a NumPy array or, if X is a dask or zarr array, a lazy dask array."""
        X = self._inputs(X)
        return map_rows(self._predictor.prediction_map(), X)

    def hidden_features(self, X: Any) -> Any:
        """H, scaling included, so that the scores are `H @ coef_.T + intercept_`."""
        X = self._inputs(X)
        return map_rows(self._features.row_map(), X)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Learn how wide intervals or sets must be, from rows that the model has not seen."""
        rows, reasons = self._rows(X, y, None), []
        if self._has_related_rows:
            reasons.append(RELATED)
        if self._shares_schema(schema_of(X)) and self._schema and self._schema.pools_levels:
            reasons.append(LEVELS_CHOSEN_HERE)
        return self._calibrate(rows, caveat=" ".join(reasons) or None)

    @property
    def _has_related_rows(self) -> bool:
        """Whether the training rows are known to come in groups, or in time order."""
        folds = self._selection and self._selection.folds  # which is all that format 1 recorded
        return bool(self._dependence) or folds in ("group", "time")

    def _shares_schema(self, schema: Schema | None) -> bool:
        """Return whether the model's schema was learned from the rows that this one describes."""
        return bool(
            schema
            and schema.learned_here
            and self._schema
            and self._schema.columns == schema.columns
        )

    def _calibrate(self, rows: Rows, caveat: str | None) -> Self:
        scores, row_counts = conformal.calibrate(self._predictor, rows)
        self._conformal = replace(scores, caveat=caveat)
        if unknown := int(np.sum(scores.nonconformity == np.inf)):
            warn(
                f"{format_count(unknown, 'calibration row')} had a label that the model does not know. "
                "No set can hold such a label, which limits the coverage that can be met."
            )
        if self._sketch and row_counts.sketch and self._sketch.overlaps(row_counts.sketch):
            warn(
                "The model was trained on some of these rows, so its intervals or sets will cover "
                "less than they state. Calibrate on rows that it has not seen."
            )
        return self

    def _limit(self, coverage: float) -> np.ndarray:
        check_is_fitted(self)
        if self._conformal is None:
            raise InputError(
                "This model has not been calibrated on rows that it has not seen. In Python, give "
                "such rows to its calibrate method. In the shell, use `fit --holdout 0.2`."
            )
        if caveat := self._conformal.caveat:
            warn(f"No guarantee of the coverage. {caveat}")
        return self._conformal.limit(coverage)

    def _cover(self, X: Any, coverage: float) -> Any:
        limit = self._limit(coverage)
        return map_rows(conformal.intervals_or_sets_map(self._predictor, limit), self._inputs(X))

    def _compare(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Evaluation:
        rows = self._rows(X, y, sample_weight)
        evaluation = evaluate_predictor(self._predictor, rows, **options)
        warn_of_missing(evaluation.row_counts)
        return evaluation

    def _check(self) -> None:
        super()._check()
        check_options(self._options, self._classifies)

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, *, first: bool = False, groups: Any = None
    ) -> Rows:
        self._check()
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, y, sample_weight, groups = aligned(X=X, y=y, sample_weight=sample_weight, groups=groups)
        if first:
            self._target_names = target_names(y)
        y = in_trained_order(y, self._target_names)
        rows = with_groups(as_rows(self._inputs(X, first=first), y, sample_weight), groups)
        self._check_y(rows, first)
        if not first:
            found, wanted = rows["y"].n_columns, self._y_columns
            if found != wanted:
                raise InputError(
                    f"y has {format_count(found, 'column')}, but the model was trained on {wanted}."
                )
        return rows

    @property
    def _options(self) -> SolverOptions:
        return SolverOptions(
            **{f.name: vars(self)[f.name] for f in fields(SolverOptions) if f.name in vars(self)}
        )

    @property
    def _features(self) -> Features:
        return Features(self._layer, self.precision_, self.missing)

    @property
    def _whole_predictor(self) -> Predictor:
        coef, intercept = np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_)
        return Predictor(self._features, coef, intercept, self._targets, self._calibration)

    @property
    def _predictor(self) -> Predictor:
        return self._whole_predictor.without_idle_units()

    def _count_rows(self, row_counts: RowCounts) -> None:
        self.n_samples_seen_, self._sketch = row_counts.rows, row_counts.sketch
        self.n_dropped_, self.n_imputed_ = row_counts.dropped, row_counts.imputed
        warn_of_missing(row_counts)

    def _is_consistent(self) -> bool:
        width, k = self._layer.shape.width, self._targets.n_columns
        scores = len(range(k)[scored_columns(self._targets)])
        arrays: list[Any] = [(np.atleast_2d(self.coef_), (scores, width))]
        arrays += [(np.atleast_1d(self.intercept_), (scores,))]
        for name, values in vars(self._sums).items() if self._sums else ():
            if name != "weight":
                rows = {"root": values.shape[:1], "scatter": (width + k,)}.get(name, ())
                arrays.append((values, (*rows, width + k)))
        if self._conformal:
            own = self._conformal.nonconformity
            arrays.append((own, (len(own), 1 if self._classifies else k)))
        found = self._selection
        parts = [self._targets, self._class_rows, self._sketch, self._calibration]
        parts += [found and found.grid, found and found.pruning]  # type: ignore[list-item]
        return (
            super()._is_consistent()
            and self.precision_ in ("float32", "float64")
            and have_shapes(*arrays)
            and all(part.is_consistent() for part in parts if part)
        )

    @abstractmethod
    def _fit(self, rows: Rows) -> None: ...

    # What follows depends on the kind of target.

    @property
    @abstractmethod
    def _y_columns(self) -> int: ...

    @abstractmethod
    def _check_y(self, rows: Rows, first: bool) -> None: ...

    @abstractmethod
    def _define_targets(self, rows: Rows, found: Statistics, whole: bool) -> None: ...

    @abstractmethod
    def _adopt(self, solution: Solution, solver: str) -> None:
        """Set `coef_`, `intercept_` and `solver_`."""

"""Training, updating and scoring, which the regressor and the classifier share."""

from abc import ABCMeta, abstractmethod
from copy import copy
from dataclasses import astuple
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, counted
from daskelm.estimators.base import LayerEstimator, mapped, report_missing
from daskelm.estimators.inputs import as_rows
from daskelm.estimators.parameters import check_parameters
from daskelm.maths.calibration import Calibration
from daskelm.maths.factor import Sums
from daskelm.maths.ridge import Alpha, Solution
from daskelm.maths.targets import Targets
from daskelm.selection.record import Selection
from daskelm.solvers import update
from daskelm.solvers.apply import Features, Predictor
from daskelm.solvers.gather import Gathered, Method, Problem, combined, gather, load_kernels
from daskelm.solvers.ridge import Ladder, train
from daskelm.solvers.score import Comparison, Scored, compare
from daskelm.solvers.screen import Tally
from daskelm.solvers.survey import Survey, require_rows


class BaseELM(LayerEstimator, metaclass=ABCMeta):
    alpha: Alpha
    solver: str

    coef_: np.ndarray
    intercept_: Any
    _targets: Targets
    _sums: Sums | None  # None if the model was saved compact
    _selection: Selection | None = None  # if a search made the model
    _calibration: Calibration | None = None
    _unseen: Scored | None = None  # from that search; not saved
    _classifies = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows, which need not fit in memory.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            NumPy, dask, zarr, xarray, h5py or sparse, or a pandas or dask data frame.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            It need not be chunked as X is.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 is the same as a repeated row, and 0 as a dropped one.
        """
        draft = self._draft()
        rows = draft._rows(X, y, sample_weight, first=True)
        draft._begin(rows, draft._ladder(rows), whole=True)
        draft._train(rows)
        return self._become(draft)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn more rows. The result is that of one fit on all the rows so far.

        The first call fixes the hidden layer and the scaler.
        """
        return self._become(self._with_rows(X, y, sample_weight))

    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Unlearn rows. The result is that of a fit without them, with the same scaler.

        The model keeps sums, not rows, so it must be given rows and weights that it has learned.
        """
        draft = self._editable()
        rows = draft._rows(X, y, sample_weight)
        found = draft._survey(rows, classes=self._classifies, first=False)
        draft._check_learned(found)
        gathered = draft._gather(rows, Method("gram", draft._update_precision))
        draft._sums = update.subtracted(draft._training_sums, gathered.sums)
        draft._drop_targets(found)
        draft.n_samples_seen_ -= gathered.tally.rows
        draft._solve()
        return self._become(draft)

    def merge(self, other: Self) -> Self:
        """Learn the rows that `other` has learned. The result is that of one fit on both sets.

        Both must have the same hidden layer and scaler: give the second the first's parameters,
        with an integer `random_state`, and `scaling=first.scaler_`. `other` is not changed.
        """
        if type(other) is not type(self):
            raise InputError(f"Cannot merge {type(other).__name__} into {type(self).__name__}.")
        draft, twin = self._editable(), other._editable()
        if not self._layer.has_units_of(other._layer):
            raise InputError(
                "The models have different hidden layers. Train both on the same columns with "
                "the same parameters and the same integer random_state."
            )
        if (self._schema and self._schema.inputs) != (other._schema and other._schema.inputs):
            raise InputError("The models were trained on tables with different columns or levels.")
        if self.scaler_ != other.scaler_:
            raise InputError(
                "The models scale their inputs differently. Train the second with "
                "scaling=first.scaler_, or both with scaling=None."
            )
        draft._share_targets(twin)
        draft._sums = combined(draft._training_sums, twin._training_sums)
        draft._count(Tally(other.n_samples_seen_, other.n_dropped_, other.n_imputed_))
        draft._solve()
        return self._become(draft)

    def predict(self, X: Any) -> Any:
        """The predictions: a NumPy array or, if X is a dask or zarr array, a lazy dask array."""
        X = self._inputs(X)
        return mapped(self._predictor.prediction_map(), X)

    def hidden_features(self, X: Any) -> Any:
        """H, scaling included, so that the scores are `H @ coef_.T + intercept_`."""
        X = self._inputs(X)
        return mapped(self._predictor.features.row_map(), X)

    def _compare(self, X: Any, y: Any, sample_weight: Any, ranks: bool = False) -> Comparison:
        rows = self._rows(X, y, sample_weight)
        comparison = compare(self._predictor, rows, ranks)
        report_missing(comparison.tally)
        return comparison

    def _rows(self, X: Any, y: Any, sample_weight: Any, *, first: bool = False) -> Rows:
        check_parameters(self.get_params(deep=False))
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        rows = as_rows(self._inputs(X, first=first), y, sample_weight)
        self._check_y(rows, first)
        n_targets = 1 if self._classifies else (*rows["y"].shape, 1)[1]
        if np.ndim(self.alpha) and (self._classifies or np.size(self.alpha) != n_targets):
            raise InputError(
                f"alpha has {counted(np.size(self.alpha), 'value')}, but it must be one number or, "
                "in regression, one for each column of y. To choose among several, use "
                f"{type(self).__name__}CV."
            )
        if not first:
            found, wanted = (*rows["y"].shape, 1)[1], self._y_columns
            if found != wanted:
                raise InputError(
                    f"y has {counted(found, 'column')}, but the model was trained on {wanted}."
                )
        return rows

    def _ladder(self, rows: Rows) -> Ladder:
        shape = self._shape(rows["X"].shape[1])
        return Ladder.of(shape, len(rows), self._alpha, self.solver, self.precision)

    def _plan(self, rows: Rows, ladder: Ladder, n_targets: int) -> Plan:
        """The memory plan of the first method. Raises if that does not fit."""
        method = ladder.methods[0]
        load_kernels(self.activation, method.precision)
        cost = method.cost(self._shape(rows["X"].shape[1]), n_targets, len(rows))
        return make_plan("training", rows, cost)

    def _begin(self, rows: Rows, ladder: Ladder, *, whole: bool) -> None:
        """Survey the first rows, and set up the hidden layer and the targets."""
        # A model that is too wide is refused now, before any rows are read or weights drawn.
        self._plan(rows, ladder, (*rows["y"].shape, 1)[1])
        found = self._survey(rows, classes=self._classifies)
        self._define_targets(rows, found, whole)
        self._draw_layer(rows, found.columns)
        self.n_samples_seen_ = self.n_dropped_ = self.n_imputed_ = 0

    def _train(self, rows: Rows, at_hand: Gathered | None = None) -> None:
        trained = train(rows, self._problem, self._alpha, self._ladder(rows), at_hand)
        self._sums, self.precision_ = trained.sums, trained.method.precision
        self._adopt(trained.solution, trained.method.solver)
        self.n_samples_seen_, self.n_dropped_, self.n_imputed_ = astuple(trained.tally)
        report_missing(trained.tally)

    def _with_rows(self, X: Any, y: Any, sample_weight: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        draft = self._draft() if first else self._editable()
        draft._check_updatable()
        rows = draft._rows(X, y, sample_weight, first=first)
        before = None if first else draft._training_sums
        n_rows = len(rows) + (0 if first else draft.n_samples_seen_)
        width = (draft._shape(rows["X"].shape[1]) if first else draft._layer.shape).width
        method = update.method_for_new_rows(
            before, n_rows, width, self._alpha, self.solver, self.precision
        )
        if first:
            draft._begin(rows, Ladder([method], 0), whole=False)
            draft.precision_ = method.precision
        elif self._classifies:
            draft._add_targets(draft._survey(rows, classes=True, first=False))
        gathered = draft._gather(rows, method)
        draft._sums = gathered.sums if first else combined(draft._training_sums, gathered.sums)
        draft._count(gathered.tally)
        draft._solve()
        return draft

    def _editable(self) -> Self:
        """A twin to update. The arrays that the two share are replaced, never written to."""
        check_is_fitted(self)
        self._check_updatable()
        return copy(self)

    def _gather(self, rows: Rows, method: Method) -> Gathered:
        gathered = gather(rows, self._problem, method)
        require_rows(gathered.tally)
        report_missing(gathered.tally)
        return gathered

    def _solve(self) -> None:
        width = self._layer.shape.width
        self._adopt(*update.solve_again(self._training_sums, width, self._alpha, self.solver))

    def _count(self, tally: Tally) -> None:
        self.n_samples_seen_ += tally.rows
        self.n_dropped_ += tally.dropped
        self.n_imputed_ += tally.imputed

    @property
    def _alpha(self) -> Alpha:
        return np.array(self.alpha, float) if np.ndim(self.alpha) else self.alpha

    @property
    def _update_precision(self) -> str:
        return "float32" if self.precision == "float32" else "float64"

    @property
    def _training_sums(self) -> Sums:
        if self._sums is None:
            raise InputError(
                "This model was saved compact, without its training sums, so it cannot be updated."
            )
        return self._sums

    @property
    def _problem(self) -> Problem:
        return Problem(self._layer, self._targets, self.missing)

    @property
    def _predictor(self) -> Predictor:
        features = Features(self._layer, self.precision_, self.missing)
        coef, intercept = np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_)
        return Predictor(features, coef, intercept, self._targets, self._calibration)

    # What follows depends on the kind of target.

    @property
    @abstractmethod
    def _y_columns(self) -> int: ...

    @abstractmethod
    def _check_y(self, rows: Rows, first: bool) -> None: ...

    @abstractmethod
    def _define_targets(self, rows: Rows, found: Survey, whole: bool) -> None: ...

    @abstractmethod
    def _adopt(self, solution: Solution, solver: str) -> None:
        """Set `coef_`, `intercept_` and `solver_`."""

    @abstractmethod
    def _share_targets(self, other: Self) -> None:
        """Give both models' sums the same target columns."""

    def _check_updatable(self) -> None:
        """Refuse parameters under which an update would not be exact."""

    def _add_targets(self, found: Survey) -> None:
        """Make room for what new rows bring."""

    def _check_learned(self, found: Survey) -> None:
        """Refuse to forget rows that were plainly never learned."""

    def _drop_targets(self, found: Survey) -> None:
        """Let go of what forgotten rows took with them."""

"""Training, predicting and scoring, which the regressor and the classifier share."""

from abc import ABCMeta, abstractmethod
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.utils.validation import check_is_fitted

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import ConvergenceWarning, InputError, counted, warn
from daskelm.estimators.base import LayerEstimator, mapped, report_missing
from daskelm.estimators.inputs import as_rows
from daskelm.estimators.parameters import check_parameters, check_recipe
from daskelm.maths import losses
from daskelm.maths.calibration import Calibration
from daskelm.maths.conformal import Conformal
from daskelm.maths.factor import Sums
from daskelm.maths.ridge import Alpha, Solution
from daskelm.maths.sketch import Sketch
from daskelm.maths.targets import LabelCounts, Numbers, Targets, has_rivals
from daskelm.selection.certificate import Certificate
from daskelm.selection.record import Selection
from daskelm.solvers import covering, iterate
from daskelm.solvers.apply import Features, Predictor
from daskelm.solvers.gather import Gathered, Problem, load_kernels
from daskelm.solvers.recipe import Recipe
from daskelm.solvers.ridge import Ladder, train
from daskelm.solvers.score import Comparison, Scored, compare
from daskelm.solvers.screen import Tally
from daskelm.solvers.survey import Survey


class NotConvergedWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """Filters for either package's warning catch it."""


class BaseELM(LayerEstimator, metaclass=ABCMeta):
    alpha: Alpha
    loss: str
    l1_ratio: float
    solver: str

    coef_: np.ndarray
    intercept_: Any
    _targets: Targets
    _sums: Sums | None  # None if the model was saved compact, or its solver iterates
    _class_rows: LabelCounts | None = None  # None but for one class to a row
    _selection: Selection | None = None  # if a search made the model
    _calibration: Calibration | None = None
    _unseen: Scored | None = None  # from that search; not saved
    _sketch: Sketch | None = None  # of the training rows
    _spread: np.ndarray | None = None  # of each training target, in regression
    _learned: tuple[str, ...] = ()  # the parameters whose values came from the training rows
    _conformal: Conformal | None = None
    _certificate: Certificate | None = None  # from rows that the pipeline held out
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

    def predict(self, X: Any) -> Any:
        """The predictions: a NumPy array or, if X is a dask or zarr array, a lazy dask array."""
        X = self._inputs(X)
        return mapped(self._predictor.prediction_map(), X)

    def hidden_features(self, X: Any) -> Any:
        """H, scaling included, so that the scores are `H @ coef_.T + intercept_`."""
        X = self._inputs(X)
        return mapped(self._features.row_map(), X)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Learn how wide intervals or sets must be, from rows that the model has not seen."""
        return self._calibrate(self._rows(X, y, None))

    def _calibrate(self, rows: Rows) -> Self:
        self._conformal, tally = covering.calibrate(self._predictor, rows)
        if unknown := int(np.sum(self._conformal.strangeness == np.inf)):
            warn(
                f"{counted(unknown, 'calibration row')} had a label that the model does not know. "
                "No set can hold such a label, which limits the coverage that can be met."
            )
        if self._sketch and tally.sketch and self._sketch.overlaps(tally.sketch):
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
        return self._conformal.limit(coverage)

    def _cover(self, X: Any, coverage: float) -> Any:
        limit = self._limit(coverage)
        return mapped(covering.covering_map(self._predictor, limit), self._inputs(X))

    def _compare(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Comparison:
        rows = self._rows(X, y, sample_weight)
        comparison = compare(self._predictor, rows, **options)
        report_missing(comparison.tally)
        return comparison

    def _check(self) -> None:
        check_parameters(self.get_params(deep=False))
        check_recipe(self._recipe, self._classifies)

    def _rows(self, X: Any, y: Any, sample_weight: Any, *, first: bool = False) -> Rows:
        self._check()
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
        return Ladder.of(shape, len(rows), self._alpha, self.solver, self.precision, self.l1_ratio)

    def _plan(self, rows: Rows, ladder: Ladder, targets: Targets) -> Plan:
        """The memory plan of the first method, or of an iteration. Raises if that does not fit."""
        method, shape = ladder.methods[0], self._shape(rows["X"].shape[1])
        load_kernels(self.activation, method.precision)
        if self._recipe.iterates:
            return iterate.first_sweep(rows, shape, targets, self._recipe).plan
        return make_plan("training", rows, method.cost(shape, targets.n_columns, len(rows)))

    def _begin(self, rows: Rows, ladder: Ladder, *, whole: bool) -> None:
        """Survey the first rows, and set up the hidden layer and the targets."""
        # A model that is too wide is refused now, before any rows are read or weights drawn.
        self._plan(rows, ladder, Numbers(rows["y"].shape[1:]))
        found = self._survey(rows, classes=self._classifies)
        self._define_targets(rows, found, whole)
        self._draw_layer(rows, found.columns)
        self.n_samples_seen_ = self.n_dropped_ = self.n_imputed_ = 0

    def _train(self, rows: Rows, at_hand: Gathered | None = None) -> None:
        tally = (self._iterate if self._recipe.iterates else self._solve_directly)(rows, at_hand)
        self.n_samples_seen_, self.n_dropped_, self.n_imputed_ = (
            tally.rows,
            tally.dropped,
            tally.imputed,
        )
        self._sketch = tally.sketch
        self._note_learned()
        report_missing(tally)

    def _solve_directly(self, rows: Rows, at_hand: Gathered | None) -> Tally:
        trained = train(rows, self._problem, self._alpha, self._ladder(rows), at_hand)
        self._sums, self.precision_, self.n_iter_ = trained.sums, trained.method.precision, 1
        self._adopt(trained.solution, trained.method.solver)
        self._note_spread(trained.sums)
        return trained.tally

    def _note_spread(self, sums: Sums) -> None:
        squares = np.maximum(sums.squares[self._layer.shape.width :], 0)  # rounding can go below
        self._spread = np.sqrt(squares / sums.weight)

    def _note_learned(self) -> None:
        learned = {
            "scaling": self._needs_statistics,
            "class_weight": getattr(self, "class_weight", None) == "balanced",
            "epsilon": self.loss in losses.WITH_EPSILON and self._recipe.epsilon == "auto",
        }
        self._learned = tuple(name for name in learned if learned[name])

    def _iterate(self, rows: Rows, at_hand: Gathered | None) -> Tally:
        recipe = self._measured_recipe(rows)
        found = iterate.train(rows, self._problem, self._alpha, recipe, self._class_rows, at_hand)
        self._sums, self.precision_, self.cache_ = None, found.precision, found.cache
        self._adopt(found.solution, str(recipe.iteration))
        self.n_iter_ = found.outcome.passes
        self._spread = recipe.spread
        if self.loss in losses.WITH_EPSILON:
            epsilons = recipe.epsilons(self._targets.n_columns)
            self.epsilon_ = epsilons if np.ndim(self.intercept_) else float(epsilons[0])
        if self.loss == "logistic":
            self._calibration = Calibration.identity(has_rivals(self._targets))
        if message := iterate.shortfall(found.outcome, recipe):
            warn(message, NotConvergedWarning)
        return found.tally

    def _measured_recipe(self, rows: Rows) -> Recipe:
        recipe = self._recipe
        return (
            recipe if recipe.is_ridge or self._classifies else recipe.measured(rows, self.missing)
        )

    @property
    def _recipe(self) -> Recipe:
        return Recipe(
            **{f.name: vars(self)[f.name] for f in fields(Recipe) if f.name in vars(self)}
        )

    @property
    def _alpha(self) -> Alpha:
        return np.array(self.alpha, float) if np.ndim(self.alpha) else self.alpha

    @property
    def _problem(self) -> Problem:
        return Problem(self._layer, self._targets, self.missing)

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

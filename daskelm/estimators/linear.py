"""Trains an output layer on any hidden layer, by the engine's passes."""

import logging
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from daskelm.engine.plan import make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_count, warn
from daskelm.estimators.model import Model, NotConvergedWarning
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import RegressionTargets, Targets, is_multiclass
from daskelm.maths.linear.qr import Sums
from daskelm.maths.linear.ridge import Alpha
from daskelm.maths.optimize import losses
from daskelm.maths.stats.calibration import Calibration
from daskelm.passes.checks import RowCounts
from daskelm.passes.gram import GramSums, Method, Problem, precompile
from daskelm.passes.statistics import Statistics
from daskelm.selection.default_grid import Family
from daskelm.selection.search import SearchResult
from daskelm.solvers import blocked, cg, iterative
from daskelm.solvers.direct import FallbackChain, train
from daskelm.solvers.fit import Route, route
from daskelm.solvers.options import WIDE, SolverOptions

log = logging.getLogger("daskelm")


class LinearModel(Model):
    alpha: Alpha
    loss: str
    l1_ratio: float
    solver: str
    precision: str

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, *, first: bool = False, groups: Any = None
    ) -> Rows:
        rows = super()._rows(X, y, sample_weight, first=first, groups=groups)
        n_targets = 1 if self._classifies else rows["y"].n_columns
        if np.ndim(self.alpha) and (self._classifies or np.size(self.alpha) != n_targets):
            raise InputError(
                f"alpha has {format_count(np.size(self.alpha), 'value')}, but it must be one number or, "
                "in regression, one for each column of y. To choose among several, use "
                f"{type(self).__name__}CV."
            )
        return rows

    def _ladder(self, shape: LayerShape, n_rows: int) -> FallbackChain:
        return FallbackChain.of(
            shape, n_rows, self._alpha, self.solver, self.precision, self.l1_ratio
        )

    def _plan(
        self, rows: Rows, shape: LayerShape, targets: Targets, method: Method | None = None
    ) -> None:
        """Raises if the fit, or the given method of an update, does not fit in memory."""
        first = method or self._ladder(shape, len(rows)).methods[0]
        precompile(getattr(self, "activation", "erf"), first.precision)
        if method:
            make_plan("training", rows, method.cost(shape, targets.n_columns, len(rows)))
        elif self._options.iterates:
            iterative.first_sweep(rows, shape, targets, self._options)
        else:
            route(rows, shape, targets, self._alpha, self._options)

    def _begin(self, rows: Rows, *, whole: bool, method: Method | None = None) -> Statistics:
        """Survey the first rows, and set up the targets."""
        # A model that is too wide is refused now, before any rows are read or weights drawn.
        self._plan(rows, self._shape(rows), RegressionTargets(rows["y"].shape[1:]), method)
        found = self._survey(rows, classes=self._classifies)
        self._define_targets(rows, found, whole)
        return found

    def _train(self, rows: Rows, precomputed: GramSums | None = None) -> None:
        solve = self._iterate if self._options.iterates else self._solve_ridge
        self._count_rows(solve(rows, precomputed))
        self._note_learned()

    def _solve_ridge(self, rows: Rows, precomputed: GramSums | None) -> RowCounts:
        if precomputed and self.solver not in WIDE:
            return self._solve_directly(rows, precomputed)
        way = route(rows, self._layer.shape, self._targets, self._alpha, self._options)
        if way.solver not in WIDE:
            return self._solve_directly(rows, None)
        if self.solver == "auto":
            log.info("Solver: %s. %s", way.solver, way.reason)
        if way.solver == "cg":
            return self._solve_by_gradients(rows, way)
        solved = blocked.train(rows, self._problem, self._alpha, way.precisions)
        self._adopt(solved.solution, "blocked")
        self.precision_, self._target_std, self.n_iter_ = solved.precision, solved.std, 1
        return solved.row_counts

    def _solve_by_gradients(self, rows: Rows, way: Route) -> RowCounts:
        options = replace(self._options, max_iter=way.patience or self._options.max_iter)
        found, self._target_std = cg.train(
            rows, self._problem, self._alpha, options, self._class_rows, way.precisions
        )
        if way.patience and found.outcome.status != "converged":
            log.info("Conjugate gradients are slow on these rows, so HᵀH is summed after all.")
            return self._solve_directly(rows, None)
        return self._take_iterated(found, "cg", options)

    def _solve_directly(self, rows: Rows, precomputed: GramSums | None) -> RowCounts:
        chain = self._ladder(self._layer.shape, len(rows))
        trained = train(rows, self._problem, self._alpha, chain, precomputed)
        self._sums, self.precision_, self.n_iter_ = trained.sums, trained.method.precision, 1
        self._adopt(trained.solution, trained.method.solver)
        self._note_std(trained.sums)
        return trained.row_counts

    def _note_std(self, sums: Sums) -> None:
        squares = np.maximum(sums.squares[self._layer.shape.width :], 0)  # rounding can go below
        self._target_std = np.sqrt(squares / sums.weight)

    def _note_learned(self) -> None:
        learned = {
            "scaling": self._needs_statistics,
            "class_weight": getattr(self, "class_weight", None) == "balanced",
            "epsilon": self.loss in losses.WITH_EPSILON and self._options.epsilon == "auto",
        }
        self._learned = tuple(name for name in learned if learned[name])

    def _iterate(self, rows: Rows, precomputed: GramSums | None) -> RowCounts:
        options = self._measured_recipe(rows)
        found = iterative.train(
            rows, self._problem, self._alpha, options, self._class_rows, precomputed
        )
        row_counts = self._take_iterated(found, str(options.iteration), options)
        self._target_std = options.std
        if self.loss in losses.WITH_EPSILON:
            epsilons = options.epsilons(self._targets.n_columns)
            self.epsilon_ = epsilons if np.ndim(self.intercept_) else float(epsilons[0])
        if self.loss == "logistic":
            self._calibration = Calibration.identity(is_multiclass(self._targets))
        return row_counts

    def _take_iterated(
        self, found: iterative.Iterated, solver: str, options: SolverOptions
    ) -> RowCounts:
        self.precision_, self.cache_ = found.precision, found.cache
        self.n_iter_ = found.outcome.passes
        self._adopt(found.solution, solver)
        if message := iterative.shortfall(found.outcome, options):
            warn(message, NotConvergedWarning)
        return found.row_counts

    def _measured_recipe(self, rows: Rows) -> SolverOptions:
        options = self._options
        return (
            options
            if options.is_ridge or self._classifies
            else options.measured(rows, self.missing)
        )

    @property
    def _alpha(self) -> Alpha:
        return np.array(self.alpha, float) if np.ndim(self.alpha) else self.alpha

    @property
    def _problem(self) -> Problem:
        return Problem(self._layer, self._targets, self.missing)

    # What follows depends on the kind of hidden layer.

    @abstractmethod
    def _shape(self, rows: Rows) -> LayerShape:
        """Of the layer that these rows would get."""

    @abstractmethod
    def _family(self, rows: Rows, found: Statistics, outline: bool) -> Family:
        """The layers that a search is to choose among. For an outline, no row is read."""

    @abstractmethod
    def _finish_search(
        self, rows: Rows, winner: SearchResult, family: Family, found: Statistics
    ) -> None:
        """Take the winner's parameters, and train on all the rows."""

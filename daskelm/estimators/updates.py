"""Adding and removing rows, which a model of the squared loss can do from its sums."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_values
from daskelm.estimators.availability import unavailable_if
from daskelm.estimators.model import Model
from daskelm.estimators.trained import warn_of_missing
from daskelm.maths.features.targets import RegressionTargets, scored_columns
from daskelm.maths.linear.qr import Sums, merge_sums, target_stds
from daskelm.passes.checks import RowCounts
from daskelm.passes.gram import GramSums, accumulate_gram
from daskelm.passes.problem import Problem
from daskelm.passes.solve_method import SolveMethod
from daskelm.passes.statistics import Statistics, require_rows
from daskelm.solvers import update
from daskelm.solvers.options import WIDE_SOLVERS


def lacks_sums(model: Model) -> str | None:
    """Return why a model with these parameters keeps no HᵀH, or None if it does."""
    options = model._options
    if options.has_known_loss and not options.iterates and options.solver not in WIDE_SOLVERS:
        return None
    return (
        "partial_fit, forget and merge work from HᵀH, so they exist only for loss='squared' with "
        f"a direct solver, and not for loss={options.loss!r} with solver={options.solver!r}. Fit "
        "again on all the rows."
    )


class Updatable(Model):
    """A model that can learn, forget and merge rows by adding and subtracting their HᵀH."""

    @unavailable_if(lacks_sums)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn more rows. The result is that of one fit on all the rows so far.

        The first call fixes the hidden layer and the scaler.
        """
        return self._take_state_of(self._with_rows(X, y, sample_weight))

    @unavailable_if(lacks_sums)
    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Unlearn rows. The result is that of a fit without them, with the same scaler.

        The model keeps sums, not rows, so it must be given rows and weights that it has learned.
        """
        draft = self._editable()
        rows = draft._new_rows(X, y, sample_weight)
        found = draft._compute_statistics(rows, classes=self._classifies, columns=False)
        draft._check_learned(found)
        summed = draft._sum_rows(rows, SolveMethod("gram", draft._update_precision))
        draft._sums = update.subtracted(draft._training_sums(), summed.sums)
        draft._drop_targets(found)
        draft.n_samples_seen_ -= summed.row_counts.rows
        if draft._sketch and summed.row_counts.sketch:
            draft._sketch = draft._sketch.merge(summed.row_counts.sketch, sign=-1)
        draft._solve()
        return self._take_state_of(draft)

    @unavailable_if(lacks_sums)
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
        if not _have_same_inputs(self._schema, other._schema):
            raise InputError("The models were trained on tables with different columns or levels.")
        names, other_names = self._target_names or (), other._target_names or ()
        if names != other_names and set(names) & set(other_names):
            raise InputError(
                f"The models have the targets {format_values(names)} and {format_values(other_names)}. Train "
                "both on the same columns of y, in the same order."
            )
        if self.scaler_ != other.scaler_:
            raise InputError(
                "The models scale their inputs differently. Train the second with "
                "scaling=first.scaler_, or both with scaling=None."
            )
        draft._share_targets(twin)
        draft._learned = tuple(sorted({*self._learned, *other._learned}))
        draft._dependence = self._dependence or other._dependence
        draft._sums = merge_sums(draft._training_sums(), twin._training_sums())
        draft._count(
            RowCounts(other.n_samples_seen_, other.n_dropped_, other.n_imputed_, other._sketch)
        )
        draft._solve()
        return self._take_state_of(draft)

    def _with_rows(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """Return a copy of the model that has learned these rows too."""
        if not self.__sklearn_is_fitted__():
            return self._with_first_rows(X, y, sample_weight)
        draft = self._editable()
        rows = draft._new_rows(X, y, sample_weight)
        method = update.method_for_new_rows(
            draft._fit_request(draft._targets),
            sums=draft._training_sums(),
            n_rows=len(rows) + draft.n_samples_seen_,
            width=draft._layer.shape.width,
        )
        if self._classifies:
            draft._add_targets(draft._compute_statistics(rows, classes=True, columns=False))
        summed = draft._sum_rows(rows, method)
        draft._sums = merge_sums(draft._training_sums(), summed.sums)
        draft._count(summed.row_counts)
        draft._solve()
        return draft

    def _with_first_rows(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """Return a copy that has its scaler and its hidden layer from these rows, and has learned them."""
        draft = self._unfitted_copy()
        draft._check_updatable()
        rows = draft._training_rows(X, y, sample_weight)
        request = draft._fit_request(RegressionTargets(rows["y"].shape[1:]))  # classes come later
        shape = request.family.shapes(rows["X"].shape[1], len(rows))[0]
        method = update.method_for_new_rows(request, sums=None, n_rows=len(rows), width=shape.width)
        update.plan_first_rows(rows, request, shape, method)

        columns = self._needs_column_statistics
        statistics = draft._learn_targets(rows, columns=columns, has_all_rows=False)
        context = draft._layer_context(rows, statistics, draft._targets)
        draft._layer = request.family.fit(rows, shape, context)
        draft.precision_ = method.precision
        draft._learned = draft._parameters_learned_from_rows()
        summed = draft._sum_rows(rows, method)
        draft._sums = summed.sums
        draft._set_row_counts(RowCounts())
        draft._count(summed.row_counts)
        draft._solve()
        return draft

    def _editable(self) -> Self:
        """A twin to update. The arrays that the two share are replaced, never written to."""
        check_is_fitted(self)
        self._check_updatable()
        return copy(self)

    def _sum_rows(self, rows: Rows, method: SolveMethod) -> GramSums:
        summed = accumulate_gram(rows, Problem(self._layer, self._targets, self.missing), method)
        require_rows(summed.row_counts)
        warn_of_missing(summed.row_counts)
        return summed

    def _solve(self) -> None:
        sums, width = self._training_sums(), self._layer.shape.width
        solution, self.solver_ = update.solve_again(self._fit_request(self._targets), sums, width)
        self._set_solution(solution.select(scored_columns(self._targets)))
        self.n_iter_ = 1
        self._target_std = target_stds(sums, width)
        self._conformal = self._certificate = None
        self._out_of_fold = None  # they were the scores of the earlier model
        if self._calibration:
            self._calibration = replace(self._calibration, stale=True)

    def _count(self, row_counts: RowCounts) -> None:
        self.n_samples_seen_ += row_counts.rows
        self.n_dropped_ += row_counts.dropped
        self.n_imputed_ += row_counts.imputed
        self._sketch = RowCounts(sketch=self._sketch).merge(row_counts).sketch

    @property
    def _update_precision(self) -> str:
        return "float32" if self._options.precision == "float32" else "float64"

    def _training_sums(self) -> Sums:
        if self._sums is None and self.solver_ in WIDE_SOLVERS:
            raise InputError(
                f"This model was trained by solver={self.solver_!r}, which keeps no HᵀH, so it "
                "cannot be updated. Fit it with solver='gram'."
            )
        if self._sums is None:
            raise InputError(
                "This model was saved compact, without its training sums, so it cannot be updated."
            )
        return self._sums

    # What follows depends on the kind of target.

    @abstractmethod
    def _share_targets(self, other: Self) -> None:
        """Give both models' sums the same target columns."""

    def _check_updatable(self) -> None:
        """Refuse parameters under which an update would not be exact."""

    def _add_targets(self, found: Statistics) -> None:
        """Make room for what new rows bring."""

    def _check_learned(self, found: Statistics) -> None:
        """Refuse to forget rows that were plainly never learned."""

    def _drop_targets(self, found: Statistics) -> None:
        """Let go of what forgotten rows took with them."""


def _have_same_inputs(first: Schema | None, second: Schema | None) -> bool:
    """An array's columns are taken by position, so they can stand for a store's named ones."""
    if first and second:
        return first.inputs == second.inputs
    return all(schema is None or schema.names_only for schema in (first, second))

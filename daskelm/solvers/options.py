"""The loss, the penalty and the solver that the user asked for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.maths.features.scaling import ColumnStats
from daskelm.maths.features.targets import (
    CountTargets,
    RegressionTargets,
    Targets,
    is_multiclass,
    require_counts,
    scored_columns,
)
from daskelm.maths.optimize.losses import LOSSES, Loss, LossFunction
from daskelm.maths.optimize.objective import Objective, Penalty
from daskelm.maths.optimize.outliers import (
    FencedLoss,
    OutlierFences,
    WinsorisedTargets,
    robust_stds,
)
from daskelm.passes.target_sample import sample_targets
from daskelm.storage.stored_names import stored_as

ITERATIVE_SOLVERS = ("lbfgs", "sgd")  # for any loss
WIDE_SOLVERS = ("cg", "blocked")  # for ridge, without the whole HᵀH of all the rows

# For tol="auto", as shares of the objective.
_SMOOTH_TOL = 1e-6
_NONSMOOTH_TOL = 3e-4

_EPSILON_SHARE = 0.1  # of a robust standard deviation of y, for epsilon="auto"


@stored_as(
    "Recipe",
    "loss l1_ratio solver precision tol max_iter cache epsilon quantile penalize_intercept spread",
    added="fences mean",
    renamed={"spread": "std"},
)
@dataclass(frozen=True)
class SolverOptions:
    """An estimator's parameters that say what is minimised and how, and the scale of its y."""

    loss: str = "squared"
    l1_ratio: float = 0.0
    solver: str = "auto"
    precision: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 300
    cache: str = "auto"
    epsilon: float | str = "auto"
    quantile: float = 0.5
    penalize_intercept: bool = False
    std: np.ndarray | None = None  # of each column of y, once it has been measured
    fences: OutlierFences | None = None  # if y has outliers that could swamp a robust loss
    mean: np.ndarray | None = None  # of each column of y, beside `std`, if the loss has a log link

    @property
    def loss_function(self) -> Loss:
        """The loss that `loss` names, without its parameters. `loss_for` adds those."""
        return LOSSES[self.loss]

    @property
    def has_known_loss(self) -> bool:
        """Whether `loss` names a loss, which it need not before the parameters are checked."""
        return isinstance(self.loss, str) and self.loss in LOSSES

    def loss_for(self, epsilon: float) -> Loss:
        """Return the loss of one column of Y, whose epsilon is given."""
        return self.loss_function.with_parameters(epsilon=epsilon, quantile=self.quantile)

    @property
    def iterates(self) -> bool:
        """Whether the optimum does not follow from HᵀH, or an iterative solver was asked for."""
        is_least_squares = self.loss_function.is_least_squares and not self.penalize_intercept
        return not is_least_squares or self.solver in ITERATIVE_SOLVERS

    @property
    def iterative_solver(self) -> str:
        """The name of the solver that runs if the fit iterates."""
        return "sgd" if self.solver == "sgd" else "lbfgs"

    @property
    def is_ridge(self) -> bool:
        """Whether the fit is least squares with a pure L2 penalty, and is solved from HᵀH."""
        return not self.iterates and not self.l1_ratio

    @property
    def is_nonsmooth(self) -> bool:
        """Whether the slope of the loss jumps somewhere, as that of the absolute error does."""
        return not self.loss_function.is_smooth

    @property
    def tolerance(self) -> float:
        """The tolerance of an iterative solver, with "auto" resolved for the loss."""
        if self.tol == "auto":
            return _NONSMOOTH_TOL if self.is_nonsmooth else _SMOOTH_TOL
        return float(self.tol)

    def regression_targets(self, row_shape: tuple[int, ...]) -> RegressionTargets:
        """Return the targets of a regression with this loss, whose y has rows of this shape."""
        kind = CountTargets if self.loss_function.has_log_link else RegressionTargets
        return kind(row_shape)

    def penalty(self, alpha: float) -> Penalty:
        """Return alpha as the strengths of the L2, the L1 and the intercept's penalty."""
        l1 = alpha * self.l1_ratio
        l2 = alpha - l1
        return Penalty(l2, l1, l2 if self.penalize_intercept else 0.0)

    def with_epsilons(self, epsilons: np.ndarray) -> Self:
        """Return the options that give each target this epsilon, as a trained model had them."""
        return replace(self, epsilon="auto", std=epsilons / _EPSILON_SHARE)

    def epsilons(self, n_targets: int) -> np.ndarray:
        """Return each target's epsilon. "auto" is a share of its robust standard deviation."""
        if self.epsilon != "auto":
            return np.full(n_targets, float(self.epsilon))
        return _EPSILON_SHARE * (np.ones(n_targets) if self.std is None else self.std)

    def for_rows(self, rows: Rows, targets: Targets, missing: str) -> Self:
        """Return the options with the scale of y measured, if the loss or the penalty needs it."""
        if self.is_ridge or not isinstance(targets, RegressionTargets):
            return self
        return self.with_target_scale(rows, missing)

    def with_target_scale(self, rows: Rows, missing: str) -> Self:
        """Return the options with a robust standard deviation of y, and any fences for outliers.

        Counts get their mean and their ordinary standard deviation instead. Unless the options have
        been measured already, it takes a pass over y to draw a sample.
        """
        if self.std is not None:
            return self
        sample = sample_targets(rows, missing)
        if self.loss_function.has_log_link:
            require_counts(sample.extremes)
            return self._with_count_scale(ColumnStats.of(sample.Y, sample.weight))
        std = robust_stds(sample.Y, sample.weight)
        options = replace(self, std=std)
        if not self.loss_function.is_robust:
            return options
        fences = OutlierFences.of(
            sample.Y,
            sample.weight,
            options._fence_scale(std),
            extremes=sample.extremes,
            n_rows=len(rows),
        )
        return replace(options, fences=fences)

    def _with_count_scale(self, counts: ColumnStats) -> Self:
        """Return the options with the scale of these counts. A constant column has the scale 1."""
        is_varied = counts.squares > 0
        variance = np.ones(len(is_varied))
        variance[is_varied] = counts.squares[is_varied] / counts.weight[is_varied]
        return replace(self, mean=np.where(is_varied, counts.mean, 1.0), std=np.sqrt(variance))

    def with_fences(self, Y: np.ndarray, weight: np.ndarray) -> Self:
        """Return the options with the fences, if any, that these few rows need."""
        if not self.loss_function.is_robust:
            return self
        scale = self._fence_scale(robust_stds(Y, weight))
        return replace(self, fences=OutlierFences.of(Y, weight, scale))

    def _fence_scale(self, std: np.ndarray) -> np.ndarray:
        """Return the unit in which fences are set: the standard deviation, but at least epsilon.

        Fences must lie where the loss is straight, which is beyond epsilon.
        """
        if self.loss_function.uses_epsilon:
            return np.maximum(std, self.epsilons(len(std)))
        return std

    def objectives(
        self, targets: Targets, units: np.ndarray, counts: np.ndarray | None = None
    ) -> list[Objective]:
        """Return what is minimised: one objective for a softmax, and otherwise one for each score.

        `units` are the columns of H that the model has. In a search, `counts` says how many times
        each cell's rows count.
        """
        k = targets.n_columns
        epsilons = self.epsilons(k).tolist()
        joint_loss = self.loss_function.multiclass_form()
        if joint_loss and is_multiclass(targets):
            return [Objective(joint_loss, units, slice(0, k), counts)]
        objectives = []
        for j in range(k)[scored_columns(targets)]:
            loss: LossFunction = self.loss_for(epsilons[j])
            if self.fences and self.fences.excess[j] > 1:
                loss = FencedLoss(loss, self.fences.column(j))
            objectives.append(Objective(loss, units, slice(j, j + 1), counts))
        return objectives

    def targets_for_ridge(self, targets: Targets) -> Targets:
        """Return the targets of a ridge fit that stands in for this one, with outliers clipped."""
        if not isinstance(targets, RegressionTargets):
            return targets
        if self.fences:
            return WinsorisedTargets(targets.row_shape, self.fences)
        return RegressionTargets(targets.row_shape)

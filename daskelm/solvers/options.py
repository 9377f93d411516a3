"""The loss, the penalty and the solver that the user asked for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.maths.features.targets import RegressionTargets, Targets, is_multiclass, scored_columns
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.ridge import factorise_with_jitter, solve_factorised
from daskelm.maths.optimize.gradient_descent import GradientDescent
from daskelm.maths.optimize.lbfgs import PreconditionedLBFGS, SolverBudget
from daskelm.maths.optimize.losses import LOSSES, Loss, LossFunction
from daskelm.maths.optimize.objective import Objective, Penalty, Solver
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

_SMOOTH_TOL, _KINKED_TOL = 1e-6, 3e-4
_EPSILON_SHARE = 0.1  # of a robust standard deviation of y, for epsilon="auto"


@stored_as(
    "Recipe",
    "loss l1_ratio solver precision tol max_iter cache epsilon quantile penalize_intercept spread",
    added="fences",
    renamed={"spread": "std"},
)
@dataclass(frozen=True)
class SolverOptions:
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

    @property
    def loss_function(self) -> Loss:
        """The loss that is named, for its facts. `loss_for` gives it its parameters too."""
        return LOSSES[self.loss]

    @property
    def has_known_loss(self) -> bool:
        """Whether `loss` names one, which it need not before the parameters are checked."""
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
        return not self.iterates and not self.l1_ratio

    @property
    def is_nonsmooth(self) -> bool:
        return not self.loss_function.is_smooth

    @property
    def tolerance(self) -> float:
        if self.tol == "auto":
            return _KINKED_TOL if self.is_nonsmooth else _SMOOTH_TOL
        return float(self.tol)

    def penalty(self, alpha: float) -> Penalty:
        l1 = alpha * self.l1_ratio
        return Penalty(alpha - l1, l1, (alpha - l1) * self.penalize_intercept)

    def with_epsilons(self, epsilons: np.ndarray) -> Self:
        return replace(self, epsilon="auto", std=epsilons / _EPSILON_SHARE)

    def epsilons(self, n_targets: int) -> np.ndarray:
        if self.epsilon != "auto":
            return np.full(n_targets, float(self.epsilon))
        return _EPSILON_SHARE * (np.ones(n_targets) if self.std is None else self.std)

    def for_rows(self, rows: Rows, targets: Targets, missing: str) -> Self:
        """Return the options with the scale of y measured, if the loss or the penalty needs it."""
        if self.is_ridge or not isinstance(targets, RegressionTargets):
            return self
        return self.with_target_scale(rows, missing)

    def with_target_scale(self, rows: Rows, missing: str) -> Self:
        """With a robust spread of y from a sample, and any fences. It takes a pass over y."""
        if self.std is not None:
            return self
        sample = sample_targets(rows, missing)
        std = robust_stds(sample.Y, sample.weight)
        options = replace(self, std=std)
        if not self.loss_function.is_robust:
            return options
        fences = OutlierFences.of(
            sample.Y, sample.weight, options._widened(std), sample.extremes, len(rows)
        )
        return replace(options, fences=fences)

    def with_fences(self, Y: np.ndarray, weight: np.ndarray) -> Self:
        """Return the recipe with the fences, if any, that these few rows need."""
        if not self.loss_function.is_robust:
            return self
        return replace(
            self, fences=OutlierFences.of(Y, weight, self._widened(robust_stds(Y, weight)))
        )

    def _widened(self, std: np.ndarray) -> np.ndarray:
        """Fences must lie where the loss is straight, which is beyond epsilon."""
        if self.loss_function.uses_epsilon:
            return np.maximum(std, self.epsilons(len(std)))
        return std

    def objectives(
        self, targets: Targets, units: np.ndarray, counts: np.ndarray | None = None
    ) -> list[Objective]:
        """One for a softmax, and otherwise one for each score."""
        k, epsilons = targets.n_columns, self.epsilons(targets.n_columns).tolist()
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
        """Return the targets for a ridge fit that stands in for this one, which outliers ruin."""
        if self.fences and isinstance(targets, RegressionTargets):
            return WinsorisedTargets(targets.row_shape, self.fences)
        return targets

    def starts(
        self, objectives: list[Objective], moments: Moments, width: int, alpha: np.ndarray
    ) -> list["Start"]:
        """Ridge solutions, for goals with the same units. Each has its own alpha."""
        units, factors, starts = objectives[0].units, {}, []
        gram = moments.scatter[np.ix_(units, units)]
        for objective, strength in zip(objectives, alpha.tolist(), strict=True):
            columns = width + np.arange(objective.columns.start, objective.columns.stop)
            std = np.sqrt(moments.squares[columns].max() / moments.weight) or 1.0
            # |r| and |β| are like r² and β² at a typical size, for which y's spread stands in.
            linear = self.is_nonsmooth
            strength *= std**linear * (1 - self.l1_ratio + self.l1_ratio / std)
            strength = max(float(f"{strength:.0e}"), 1e3 * moments.rounding[units].max())
            if strength not in factors:
                factors = {strength: factorise_with_jitter(gram, strength)}
            cross = moments.scatter[np.ix_(units, columns)]
            coef = solve_factorised(factors[strength], cross)
            left = moments.squares[columns] - np.sum(coef * (2 * cross - gram @ coef), axis=0)
            residual = np.sqrt(max(left.max() / moments.weight, (std / 20) ** 2))
            coef = np.vstack([coef, moments.mean[columns] - moments.mean[units] @ coef])
            if (
                self.loss_function.fits_log_odds
            ):  # about the log odds of linear discriminant analysis
                coef -= coef.mean(axis=1, keepdims=True) * (len(columns) > 1)
                coef *= 2 * min((std / residual) ** 2, 3)
            starts.append(Start(coef, residual if self.loss_function.needs_smoothing else 0.0))
        return starts

    def solver_for(
        self, objective: Objective, start: "Start | None", n_rows: int, blocks: int
    ) -> Solver:
        budget = SolverBudget(self.tolerance, self.max_iter, n_rows, blocks)
        if start is None or self.solver == "sgd":
            return GradientDescent(objective, budget)
        return PreconditionedLBFGS(objective, start.coef, start.smoothing, budget)


@dataclass(frozen=True)
class Start:
    coef: np.ndarray
    smoothing: float

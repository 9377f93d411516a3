"""What goes into a fit and what comes out of it. Every solver takes and gives these types."""

from dataclasses import dataclass

import numpy as np

from daskelm.engine.plan import PlannedPass
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import LabelCounts, Targets
from daskelm.maths.linear.qr import ModelSums
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.passes.checks import RowCounts
from daskelm.passes.problem import Problem
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.layer_family import LayerFamily
from daskelm.solvers.options import SolverOptions


@dataclass(frozen=True)
class FitRequest:
    """The model that is to be fitted."""

    family: LayerFamily  # makes the hidden layer
    targets: Targets
    alpha: Alpha
    options: SolverOptions
    missing: str  # the policy for missing values
    class_counts: LabelCounts | None = None  # so that a sample of the rows spares rare classes
    is_exact: bool = False  # whether solver="auto" may not take "cg", which keeps no sums

    def problem(self, layer: Layer) -> Problem:
        """Return what a pass needs to turn rows into H and Y through this layer."""
        return Problem(layer, self.targets, self.missing)


@dataclass(frozen=True)
class FitPlan:
    """How a fit will run: its solver, and its passes with their memory and time."""

    shape: LayerShape
    methods: list[SolveMethod]  # the first is tried first, and the next if rounding matters
    passes: list[PlannedPass]
    reason: str | None = None  # why this solver was chosen
    cache: str | None = None  # where an iterative solver keeps H
    max_cg_passes: int | None = None  # after which conjugate gradients give way to a direct solve

    @property
    def solver(self) -> str:
        """The name of the solver that is tried first."""
        return self.methods[0].solver

    @property
    def core_seconds(self) -> float:
        """About how long all the passes would take on one core."""
        return sum(step.plan.core_seconds * step.repeats for step in self.passes)


@dataclass(frozen=True)
class FitResult:
    """A trained hidden and output layer, and how they were reached."""

    layer: Layer
    solution: Solution  # with one column for each score, so one for two classes
    method: SolveMethod
    row_counts: RowCounts
    target_std: np.ndarray | None  # of each column of Y, if it was measured
    n_iterations: int = 1
    sums: ModelSums | None = None  # of all the rows, if the model can be updated from them
    cache: str | None = None  # where an iterative solver kept H
    epsilons: np.ndarray | None = None  # of each target, if the loss has an epsilon
    convergence_warning: str | None = None

"""What an iterative solver minimises, and what it asks of the rows.

A solver is a generator: it yields a `DerivativeRequest` and is sent the `Derivatives`. So it knows
nothing of where the rows are, and one pass can serve many solvers. Its coefficients have shape
(units + 1, scores), with the intercept last. It minimises

    Σ w · loss(φ coef, y) + penalty(coef)

where φ is a row's features followed by a 1.
"""

from collections.abc import Callable, Container, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from daskelm.maths.optimize.losses import LossFunction
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")


@stored_as("Goal", "loss units columns counts")
@dataclass(frozen=True)
class Objective:
    """The weighted sum of a loss on some columns of Y, from some columns of H."""

    loss: LossFunction
    units: np.ndarray  # the columns of H
    columns: slice  # of Y
    counts: np.ndarray | None = None  # how often the rows of each cell count, if not once

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the coefficients."""
        return len(self.units) + 1, self.columns.stop - self.columns.start


@dataclass(frozen=True)
class Penalty:
    """The penalty l2 · ‖β‖² + l1 · |β|₁ + on_intercept · ‖intercept‖²."""

    l2: float
    l1: float
    on_intercept: float = 0.0

    def __call__(self, coef: np.ndarray) -> float:
        squares = self.ridge(len(coef)) @ np.sum(coef**2, axis=1)
        return float(squares + self.l1 * np.abs(coef[:-1]).sum())

    def __bool__(self) -> bool:
        return bool(self.l2 or self.l1)

    def ridge(self, size: int) -> np.ndarray:
        """Return the factor of the square of each of `size` coefficients, the intercept last."""
        factors = np.full(size, self.l2, float)
        factors[-1] = self.on_intercept
        return factors

    def smooth_gradient(self, coef: np.ndarray) -> np.ndarray:
        """Return the gradient of the squared terms, which is all but the L1 penalty."""
        return 2 * self.ridge(len(coef))[:, None] * coef


@stored_as("Sampling", "blocks rate probes seed")
@dataclass(frozen=True)
class HessianSampling:
    """How rows are drawn for a Hessian. Each is weighted by one over its chance of being drawn."""

    blocks: int  # how many Hessians: one for each score, or one for their mean curvature
    rate: float  # the chance of a row or, with probes, the chance for each unit of its leverage
    # Of shape (units + 1, blocks · a few). With P the last Hessian, ‖φᵀ probes‖² is about φᵀ P⁻¹ φ.
    probes: np.ndarray | None = None
    seed: int = 0


@stored_as(
    "Query",
    "goal coef smoothing sampling step shares",
    renamed={"goal": "objective", "shares": "step_fractions"},
)
@dataclass(frozen=True)
class DerivativeRequest:
    """A solver's request for the value and the derivatives of the loss at `coef`."""

    objective: Objective
    coef: np.ndarray
    smoothing: float = 0.0
    sampling: HessianSampling | None = None  # given if a Hessian is needed
    step: np.ndarray | None = None  # the step that led to `coef`
    step_fractions: np.ndarray | None = (
        None  # fractions of that step, at which to give the value too
    )


@stored_as(
    "Answer",
    "value gap wrong line gradient hessians",
    key_form="tuple",
    renamed={"wrong": "mistake_weight", "line": "line_values"},
)
class Derivatives(NamedTuple):
    """The answer to a `DerivativeRequest`: weighted sums over the rows, with no penalty."""

    value: float  # of the loss
    gap: float  # the duality gap that the smoothing leaves
    mistake_weight: float  # the weight of rows on the wrong side, if the loss is of margins
    line_values: np.ndarray  # the values after the request's `shares` of its step
    gradient: np.ndarray  # (units + 1, scores)
    hessians: np.ndarray  # (blocks, units + 1, units + 1)

    def separates(self, objective: Objective, penalty: Penalty) -> bool:
        """Return whether an unpenalised loss of margins has every row on the right side.

        If so, larger coefficients are always at least as good, and there is no one optimum.
        """
        return objective.loss.is_margin_based and not penalty and not self.mistake_weight


class SolverResult(NamedTuple):
    """The coefficients that an iterative solver ended with, and how it ended."""

    coef: np.ndarray
    passes: int
    error: float  # the share of the objective that the stopping rule compares with tol
    status: str  # "converged", "unfinished", "stalled" or "separable"


# A solver at work, or a part of one, that ends with a result of type T.
SolverSteps = Generator[DerivativeRequest, Derivatives, T]


class Solver(Protocol):
    """An iterative method that minimises one objective, with one penalty after another."""

    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        """Minimise the objective plus this penalty, starting where any earlier call ended."""


def solve_along_path(
    solver: Solver, penalties: Sequence[Penalty]
) -> SolverSteps[list[SolverResult]]:
    """Return a result for each penalty, solving from the strongest down with warm starts."""
    results = {}
    for i in np.argsort([-penalty.l2 - penalty.l1 for penalty in penalties]).tolist():
        results[i] = yield from solver.solve(penalties[i])
    return [results[i] for i in range(len(penalties))]


def stack_coefficients(
    results: Iterable[SolverResult], failed_statuses: Container[str] = ("separable",)
) -> np.ndarray:
    """Stack coefficients as (units + 1, results, scores), with NaN for those that failed."""
    coefs = [
        result.coef * (np.nan if result.status in failed_statuses else 1) for result in results
    ]
    return np.stack(coefs, axis=1)


def run_solvers(
    solvers: Iterable[SolverSteps[T]],
    ask: Callable[[list[DerivativeRequest]], list[Derivatives]],
    max_active: int,
) -> list[T]:
    """Run the solvers to their ends, and return each one's result.

    Up to `max_active` are under way at once, and each call of `ask` answers a request from all of
    them.
    """
    waiting = enumerate(solvers)
    results: dict[int, T] = {}
    active: dict[int, tuple[SolverSteps[T], DerivativeRequest]] = {}
    while True:
        starting = islice(waiting, max_active - len(active))
        active |= {i: (steps, next(steps)) for i, steps in starting}
        if not active:
            return [results[i] for i in range(len(results))]
        answers = ask([request for _, request in active.values()])
        for i, (steps, _) in list(active.items()):
            try:
                active[i] = steps, steps.send(answers.pop(0))
            except StopIteration as done:
                results[i] = done.value
                del active[i]

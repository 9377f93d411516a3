"""What an iterative solver minimises, and what it asks of the rows.

A solver is a generator: it yields a Query and is sent the Answer. So it knows nothing of where the
rows are, and one pass can serve many solvers. Its coefficients have shape (units + 1, scores), with
the intercept last.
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
    units: np.ndarray
    columns: slice
    counts: np.ndarray | None = None  # how often the rows of each cell count, if not once

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.units) + 1, self.columns.stop - self.columns.start


@dataclass(frozen=True)
class Penalty:
    """l2 · ‖β‖² + l1 · |β|₁ + on_intercept · ‖intercept‖²"""

    l2: float
    l1: float
    on_intercept: float = 0.0

    def __call__(self, coef: np.ndarray) -> float:
        squares = self.ridge(len(coef)) @ np.sum(coef**2, axis=1)
        return float(squares + self.l1 * np.abs(coef[:-1]).sum())

    def __bool__(self) -> bool:
        return bool(self.l2 or self.l1)

    def ridge(self, size: int) -> np.ndarray:
        """The factor of each coefficient's square."""
        factors = np.full(size, self.l2, float)
        factors[-1] = self.on_intercept
        return factors

    def smooth_gradient(self, coef: np.ndarray) -> np.ndarray:
        return 2 * self.ridge(len(coef))[:, None] * coef


@stored_as("Sampling", "blocks rate probes seed")
@dataclass(frozen=True)
class HessianSampling:
    """Which rows go into a Hessian. Each that is taken stands in for those that are not."""

    blocks: int  # one for each score, or one for their mean curvature
    rate: float  # the chance of a row or, with probes, the chance for each unit of its leverage
    probes: np.ndarray | None = None  # (units + 1, blocks · a few): ‖φᵀ probes‖² is about φᵀ P⁻¹ φ
    seed: int = 0


@stored_as("Query", "goal coef smoothing sampling step shares", renamed={"goal": "objective"})
@dataclass(frozen=True)
class DerivativeRequest:
    objective: Objective
    coef: np.ndarray
    smoothing: float = 0.0
    sampling: HessianSampling | None = None  # if a Hessian is wanted
    step: np.ndarray | None = None  # that led to `coef`
    shares: np.ndarray | None = None  # of that step, after which the value is wanted too


@stored_as("Answer", "value gap wrong line gradient hessians", key_form="tuple")
class Derivatives(NamedTuple):
    """Weighted sums over the rows, with no penalty."""

    value: float
    gap: float
    wrong: float  # the weight of rows on the wrong side, if the loss is of margins
    line: np.ndarray  # the values after the query's shares of its step
    gradient: np.ndarray
    hessians: np.ndarray  # (blocks, units + 1, units + 1)

    def separates(self, objective: Objective, penalty: Penalty) -> bool:
        """If so, larger coefficients are always at least as good, and there is no one optimum."""
        return objective.loss.is_margin_based and not penalty and not self.wrong


class SolverResult(NamedTuple):
    coef: np.ndarray
    passes: int
    error: float  # the share of the objective that the stopping rule compares with tol
    status: str  # "converged", "unfinished", "stalled" or "separable"


SolverSteps = Generator[DerivativeRequest, Derivatives, T]


class Solver(Protocol):
    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        """A later call, for another penalty, starts where the last one ended."""


def solve_along_path(
    solver: Solver, penalties: Sequence[Penalty]
) -> SolverSteps[list[SolverResult]]:
    """An outcome for each penalty. They are solved from the strongest down, each from the last."""
    outcomes = {}
    for i in np.argsort([-penalty.l2 - penalty.l1 for penalty in penalties]).tolist():
        outcomes[i] = yield from solver.solve(penalties[i])
    return [outcomes[i] for i in range(len(penalties))]


def stack_coefficients(
    outcomes: Iterable[SolverResult], unsound: Container[str] = ("separable",)
) -> np.ndarray:
    """Coefficients of shape (units + 1, outcomes, scores), with NaN for those that are unsound."""
    return np.stack([o.coef * (np.nan if o.status in unsound else 1) for o in outcomes], axis=1)


def run_solvers(
    solvers: Iterable[SolverSteps[T]],
    ask: Callable[[list[DerivativeRequest]], list[Derivatives]],
    together: int,
) -> list[T]:
    """Each asker's result. Up to `together` are under way at once, and share each call of `ask`."""
    waiting = enumerate(solvers)
    results: dict[int, T] = {}
    active: dict[int, tuple[SolverSteps[T], DerivativeRequest]] = {}
    while True:
        active |= {i: (steps, next(steps)) for i, steps in islice(waiting, together - len(active))}
        if not active:
            return [results[i] for i in range(len(results))]
        answers = ask([query for _, query in active.values()])
        for i, (steps, _) in list(active.items()):
            try:
                active[i] = steps, steps.send(answers.pop(0))
            except StopIteration as done:
                results[i] = done.value
                del active[i]

"""The default iterative solver: L-BFGS on top of a sampled Hessian, in few passes.

It stops once the decrease that the quadratic model still promises, plus the duality gap that the
smoothing leaves, is within `tol` of the objective.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from daskelm.maths.optimize.objective import (
    DerivativeRequest,
    Derivatives,
    HessianSampling,
    Objective,
    Penalty,
    SolverResult,
    SolverSteps,
)
from daskelm.maths.optimize.quadratic_model import QuadraticModel

ROWS_PER_UNIT = 12  # in a Hessian's sample

_MEMORY = 20  # of L-BFGS
_CHEAP_HESSIAN = 1e9  # operations, below which it takes all the rows
_TIGHTENING = 0.25
_SLOW = 0.2  # a pass that leaves more than this share of the error calls for a new Hessian
_FAR = 0.02  # and so does an error of this share of the objective
_SMOOTH_PATIENCE, _SOFTMAX_PATIENCE = 4, 8  # passes between Hessians; a softmax's are never exact

# A pass also gives the objective at these shares of its step. The whole step is taken if it gains
# a fair part of the best one's gain.
_SHARES = np.array([0.003, 0.01, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.65])
_FAIR, _ARMIJO = 0.3, 1e-4


@dataclass(frozen=True)
class SolverBudget:
    """When a solver stops, and what it may spend on Hessians."""

    tol: float
    max_passes: int
    n_rows: int
    blocks: int  # of a Hessian


class PreconditionedLBFGS:
    def __init__(
        self, objective: Objective, coef: np.ndarray, smoothing: float, budget: SolverBudget
    ) -> None:
        """The first smoothing should be about the size of the residuals at `coef`."""
        self._goal, self._coef, self._effort = objective, coef, budget
        self._smoothing = self._first_smoothing = smoothing
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        self._age = 0  # of the Hessian, in steps

    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        yield from self._begin(penalty)
        tol, before, share = self._effort.tol, np.inf, 1.0
        while not self._answer.separates(self._goal, penalty):
            step, promise = self._direction()
            size = max(abs(self._objective(self._coef, self._answer.value)), self._floor) or 1
            left, gap = promise / 2 / size, self._answer.gap / size
            trusted = self._age == 0 or before <= 30 * tol or left <= tol / 1000
            if left + gap <= tol and trusted:
                return self._outcome(left + gap, "converged")
            if self._passes >= self._effort.max_passes:
                return self._outcome(left + gap, "unfinished")
            if gap > tol / 2 and left <= gap / 5:
                self._smoothing *= max(_TIGHTENING, tol / 3 / gap)
                yield from self._look_again(hessian=False)
                before = np.inf
                continue
            stale = self._is_stale(far=left > _FAR or share < 1, slow=left > _SLOW * before)
            share = yield from self._advance(step, promise, stale)
            if not share and self._passes < self._effort.max_passes:
                if self._age == 0:
                    return self._outcome(left + gap, "stalled")
                yield from self._look_again(hessian=True)
            before = left
        return self._outcome(np.inf, "separable")

    def _is_stale(self, far: bool, slow: bool) -> bool:
        """Near a smooth optimum a Hessian errs only by its sample, which L-BFGS makes up for."""
        patience = 1 if far or self._goal.loss.has_corners else _SMOOTH_PATIENCE
        patience = _SOFTMAX_PATIENCE if self._coef.shape[1] > 1 else patience
        return (far or slow) and self._age + 1 >= patience

    def _begin(self, penalty: Penalty) -> SolverSteps[None]:
        self._penalty, self._passes = penalty, 0
        if not hasattr(self, "_model"):
            yield from self._look_again(hessian=True)
            self._floor = 1e-9 * self._answer.value  # for an objective that can reach 0
            return
        self._model: QuadraticModel = QuadraticModel(self._model.hessians, penalty)
        self._smoothing = min(self._smoothing / _TIGHTENING**2, self._first_smoothing)
        yield from self._look_again(hessian=bool(self._smoothing))

    def _look_again(self, hessian: bool) -> SolverSteps[None]:
        self._pairs.clear()
        self._adopt(self._coef, (yield self._query(self._coef, hessian)))

    def _advance(self, step: np.ndarray, promise: float, hessian: bool) -> SolverSteps[float]:
        """Go as far along the step as pays. Returns that share of it, or 0."""
        start, share = self._objective(self._coef, self._answer.value), 1.0
        shares = _SHARES[:: 1 if step.shape[1] == 1 else 3]
        while share * promise > 1e-14 * abs(start) and self._passes < self._effort.max_passes:
            coef = self._balanced(self._coef + share * step)
            found = yield replace(self._query(coef, hessian), step=share * step, shares=shares)
            gain = start - self._objective(coef, found.value)
            earlier = (self._balanced(self._coef + part * share * step) for part in shares)
            gains = start - np.array(list(map(self._objective, earlier, found.line)))
            if gain >= max(_ARMIJO * share * promise, _FAIR * gains.max()):
                self._remember(coef, found)
                self._adopt(coef, found)
                return share
            share *= shares[gains.argmax() if gains.max() > 0 else 0]
        return 0.0

    def _query(self, coef: np.ndarray, hessian: bool) -> DerivativeRequest:
        self._passes += 1
        return DerivativeRequest(
            self._goal, coef, self._smoothing, self._sampling() if hessian else None
        )

    def _sampling(self) -> HessianSampling:
        """Rows are drawn by their leverage under the last Hessian, once there is one."""
        budget, size = self._effort, len(self._coef)
        if budget.n_rows * size**2 < _CHEAP_HESSIAN:
            return HessianSampling(budget.blocks, np.inf)
        if hasattr(self, "_model"):
            return HessianSampling(budget.blocks, ROWS_PER_UNIT, self._model.probes(), self._passes)
        return HessianSampling(budget.blocks, ROWS_PER_UNIT * size / budget.n_rows)

    def _adopt(self, coef: np.ndarray, found: Derivatives) -> None:
        self._coef, self._answer, self._age = coef, found, self._age + 1
        if len(found.hessians):
            self._model, self._age = QuadraticModel(found.hessians, self._penalty), 0
            self._pairs.clear()

    def _remember(self, coef: np.ndarray, found: Derivatives) -> None:
        moved = coef - self._coef
        bent = found.gradient - self._answer.gradient + self._penalty.smooth_gradient(moved)
        if not self._keeps_signs(coef):
            self._pairs.clear()
        elif np.vdot(moved, bent) > 0:
            self._pairs.append((moved, bent))

    def _direction(self) -> tuple[np.ndarray, float]:
        """A step, by the two loops of L-BFGS, and the rate at which the objective falls on it."""
        coef, l1 = self._coef, Penalty(0, self._penalty.l1)
        gradient = self._answer.gradient + self._penalty.smooth_gradient(coef)
        pull = l1.l1 * np.r_[np.sign(coef[:-1]), 0 * coef[-1:]]
        rest, amounts = gradient + pull, []
        for moved, bent in reversed(self._pairs):
            amounts.append(np.vdot(moved, rest) / np.vdot(moved, bent))
            rest = rest - amounts[-1] * bent
        step = self._model.step(coef, rest - pull)
        if not l1 and step.shape[1] > 1:
            step -= step.mean(axis=1, keepdims=True)
        for (moved, bent), amount in zip(self._pairs, reversed(amounts), strict=True):
            step -= moved * (amount + np.vdot(bent, step) / np.vdot(moved, bent))
        if self._pairs and not self._keeps_signs(coef + step):
            self._pairs.clear()
            return self._direction()
        return step, max(l1(coef) - l1(coef + step) - np.vdot(gradient, step), 0)

    def _keeps_signs(self, coef: np.ndarray) -> bool:
        """The L1 penalty is smooth, as L-BFGS needs, only while no coefficient changes sign."""
        same = np.array_equal(np.sign(coef[:-1]), np.sign(self._coef[:-1]))
        return same or not self._penalty.l1

    def _balanced(self, coef: np.ndarray) -> np.ndarray:
        """A softmax ignores what its scores have in common, so take what the penalty likes best."""
        l2, l1, k = self._penalty.l2, self._penalty.l1, coef.shape[1]
        if k == 1 or not l1:
            return coef
        places = coef[:-1]
        if l2:  # the minimum is the median of the kinks and of each piece's stationary point
            offsets = l1 / (2 * l2 * k) * np.arange(-k, k + 1, 2)
            places = np.c_[places, places.mean(axis=1, keepdims=True) + offsets]
        ordered, last = np.sort(places, axis=1), places.shape[1] - 1
        shift = np.clip(0, ordered[:, last // 2], ordered[:, (last + 1) // 2])
        return coef - np.r_[shift, coef[-1].mean()][:, None]

    def _objective(self, coef: np.ndarray, loss: float) -> float:
        return loss + self._penalty(coef)

    def _outcome(self, error: float, status: str) -> SolverResult:
        return SolverResult(self._coef, self._passes, error, status)

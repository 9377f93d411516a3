"""The default iterative solver: L-BFGS on top of a sampled Hessian, in few passes.

It minimises Σ w · loss + penalty, as `objective.py` sets out. The two-loop recursion of L-BFGS
(Nocedal, 1980) starts from a `QuadraticModel` in place of a multiple of I. It holds that model's
Hessians and their factors, and 20 pairs of arrays the size of the coefficients.

A loss with kinks is smoothed, and the smoothing is tightened on the way. The solver stops once the
decrease that the quadratic model still promises, plus the duality gap that the smoothing leaves, is
within `tol` of the objective.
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

_MEMORY = 20  # the pairs of a step and its change in the gradient that L-BFGS keeps
_CHEAP_HESSIAN = 1e9  # operations, below which a Hessian takes all the rows
_TIGHTENING = 0.25  # the smallest factor by which the smoothing is multiplied at once
_SLOW_PROGRESS = 0.2  # a pass that leaves more than this share of the error calls for a new Hessian
_FAR_ERROR = 0.02  # and so does an error of this share of the objective
_SMOOTH_PATIENCE = 4  # passes between Hessians, near the optimum of a smooth loss
_SOFTMAX_PATIENCE = 8  # passes between Hessians for a softmax, whose Hessians are never exact

# A pass also gives the objective at these fractions of its step, for the line search.
_STEP_FRACTIONS = np.array([0.003, 0.01, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.65])
_MIN_SHARE_OF_BEST = 0.3  # a whole step must gain this share of what the best fraction gains
_ARMIJO = 1e-4  # and this share of what its slope promises


@dataclass(frozen=True)
class SolverBudget:
    """When a solver stops, and what it may spend on Hessians."""

    tol: float
    max_passes: int
    n_rows: int
    blocks: int  # as in `HessianSampling`


class PreconditionedLBFGS:
    """L-BFGS that is preconditioned by the Hessian of a sample of the rows. It is a `Solver`."""

    def __init__(
        self, objective: Objective, coef: np.ndarray, smoothing: float, budget: SolverBudget
    ) -> None:
        """Start at `coef`. The first smoothing should be about the size of the residuals there."""
        self._objective = objective
        self._coef = coef
        self._budget = budget
        self._smoothing = smoothing
        self._first_smoothing = smoothing
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        self._hessian_age = 0  # in steps

    def solve(self, penalty: Penalty) -> SolverSteps[SolverResult]:
        """Minimise the objective plus this penalty, starting where any earlier call ended."""
        yield from self._begin(penalty)
        tol = self._budget.tol
        previous_remaining = np.inf
        fraction = 1.0
        while not self._derivatives.separates(self._objective, penalty):
            step, promise = self._choose_direction()
            value = self._penalised_value(self._coef, self._derivatives.value)
            size = max(abs(value), self._min_value) or 1
            # Both parts of the error are relative to the objective.
            remaining = promise / 2 / size
            gap = self._derivatives.gap / size
            # An old Hessian may promise too little, so its word alone does not end the solve.
            is_trusted = (
                self._hessian_age == 0 or previous_remaining <= 30 * tol or remaining <= tol / 1000
            )
            if remaining + gap <= tol and is_trusted:
                return self._make_result(remaining + gap, "converged")
            if self._passes >= self._budget.max_passes:
                return self._make_result(remaining + gap, "unfinished")
            if gap > tol / 2 and remaining <= gap / 5:  # most of the error is the smoothing's
                self._smoothing *= max(_TIGHTENING, tol / 3 / gap)
                yield from self._reevaluate(with_hessian=False)
                previous_remaining = np.inf
                continue
            needs_hessian = self._needs_new_hessian(
                is_far=remaining > _FAR_ERROR or fraction < 1,
                is_slow=remaining > _SLOW_PROGRESS * previous_remaining,
            )
            fraction = yield from self._search_line(step, promise, needs_hessian)
            if not fraction and self._passes < self._budget.max_passes:
                if self._hessian_age == 0:
                    return self._make_result(remaining + gap, "stalled")
                yield from self._reevaluate(with_hessian=True)
            previous_remaining = remaining
        return self._make_result(np.inf, "separable")

    def _needs_new_hessian(self, is_far: bool, is_slow: bool) -> bool:
        """Return whether the next pass should also sample a Hessian.

        Near a smooth optimum a Hessian errs only by its sample, which L-BFGS makes up for.
        """
        if self._coef.shape[1] > 1:
            patience = _SOFTMAX_PATIENCE
        elif is_far or self._objective.loss.has_corners:
            patience = 1
        else:
            patience = _SMOOTH_PATIENCE
        return (is_far or is_slow) and self._hessian_age + 1 >= patience

    def _begin(self, penalty: Penalty) -> SolverSteps[None]:
        """Take the first derivatives for a penalty. A later penalty loosens the smoothing again."""
        self._penalty = penalty
        self._passes = 0
        if not hasattr(self, "_model"):
            yield from self._reevaluate(with_hessian=True)
            self._min_value = 1e-9 * self._derivatives.value  # for an objective that can reach 0
            return
        self._model: QuadraticModel = QuadraticModel(self._model.hessians, penalty)
        self._smoothing = min(self._smoothing / _TIGHTENING**2, self._first_smoothing)
        yield from self._reevaluate(with_hessian=bool(self._smoothing))

    def _reevaluate(self, with_hessian: bool) -> SolverSteps[None]:
        """Take the derivatives at the current coefficients again, and forget the L-BFGS pairs."""
        self._pairs.clear()
        derivatives = yield self._make_request(self._coef, with_hessian)
        self._move_to(self._coef, derivatives)

    def _search_line(
        self, step: np.ndarray, promise: float, with_hessian: bool
    ) -> SolverSteps[float]:
        """Move as far along the step as pays, and return that fraction of it, or 0."""
        start = self._penalised_value(self._coef, self._derivatives.value)
        fraction = 1.0
        fractions = _STEP_FRACTIONS if step.shape[1] == 1 else _STEP_FRACTIONS[::3]
        while fraction * promise > 1e-14 * abs(start) and self._passes < self._budget.max_passes:
            coef = self._balance_scores(self._coef + fraction * step)
            request = self._make_request(coef, with_hessian)
            derivatives = yield replace(request, step=fraction * step, step_fractions=fractions)
            gain = start - self._penalised_value(coef, derivatives.value)
            partway = (
                self._balance_scores(self._coef + part * fraction * step) for part in fractions
            )
            gains = start - np.array(
                list(map(self._penalised_value, partway, derivatives.line_values))
            )
            if gain >= max(_ARMIJO * fraction * promise, _MIN_SHARE_OF_BEST * gains.max()):
                self._remember_pair(coef, derivatives)
                self._move_to(coef, derivatives)
                return fraction
            fraction *= fractions[gains.argmax() if gains.max() > 0 else 0]
        return 0.0

    def _make_request(self, coef: np.ndarray, with_hessian: bool) -> DerivativeRequest:
        """Return the request for the derivatives at `coef`, and count it as a pass."""
        self._passes += 1
        sampling = self._choose_sampling() if with_hessian else None
        return DerivativeRequest(self._objective, coef, self._smoothing, sampling)

    def _choose_sampling(self) -> HessianSampling:
        """Choose how a Hessian's rows are drawn: by leverage under the last one, if any."""
        budget = self._budget
        size = len(self._coef)
        if budget.n_rows * size**2 < _CHEAP_HESSIAN:
            return HessianSampling(budget.blocks, np.inf)
        if hasattr(self, "_model"):
            probes = self._model.probes()
            return HessianSampling(budget.blocks, ROWS_PER_UNIT, probes=probes, seed=self._passes)
        return HessianSampling(budget.blocks, ROWS_PER_UNIT * size / budget.n_rows)

    def _move_to(self, coef: np.ndarray, derivatives: Derivatives) -> None:
        """Make `coef` the current point, and rebuild the model if a Hessian came with it."""
        self._coef = coef
        self._derivatives = derivatives
        self._hessian_age += 1
        if len(derivatives.hessians):
            self._model = QuadraticModel(derivatives.hessians, self._penalty)
            self._hessian_age = 0
            self._pairs.clear()

    def _remember_pair(self, coef: np.ndarray, derivatives: Derivatives) -> None:
        """Keep the step to `coef` and its change in the gradient, if the curvature is positive."""
        coef_change = coef - self._coef
        gradient_change = (
            derivatives.gradient
            - self._derivatives.gradient
            + self._penalty.smooth_gradient(coef_change)
        )
        if not self._keeps_signs(coef):
            self._pairs.clear()
        elif np.vdot(coef_change, gradient_change) > 0:
            self._pairs.append((coef_change, gradient_change))

    def _choose_direction(self) -> tuple[np.ndarray, float]:
        """Return a step, by the two loops of L-BFGS, and the rate at which the objective falls."""
        coef = self._coef
        l1_penalty = Penalty(l2=0, l1=self._penalty.l1)
        gradient = self._derivatives.gradient + self._penalty.smooth_gradient(coef)
        l1_gradient = l1_penalty.l1 * np.r_[np.sign(coef[:-1]), 0 * coef[-1:]]
        residual = gradient + l1_gradient
        amounts = []
        for coef_change, gradient_change in reversed(self._pairs):
            amounts.append(np.vdot(coef_change, residual) / np.vdot(coef_change, gradient_change))
            residual = residual - amounts[-1] * gradient_change
        step = self._model.step(coef, residual - l1_gradient)
        if not l1_penalty and step.shape[1] > 1:
            step -= step.mean(axis=1, keepdims=True)  # a softmax ignores what its scores share
        for pair, amount in zip(self._pairs, reversed(amounts), strict=True):
            coef_change, gradient_change = pair
            correction = np.vdot(gradient_change, step) / np.vdot(coef_change, gradient_change)
            step -= coef_change * (amount + correction)
        if self._pairs and not self._keeps_signs(coef + step):
            self._pairs.clear()
            return self._choose_direction()
        promise = max(l1_penalty(coef) - l1_penalty(coef + step) - np.vdot(gradient, step), 0)
        return step, promise

    def _keeps_signs(self, coef: np.ndarray) -> bool:
        """Return whether the penalty is smooth between the current coefficients and these.

        The L1 penalty is smooth, as L-BFGS needs, only while no coefficient changes sign.
        """
        has_same_signs = np.array_equal(np.sign(coef[:-1]), np.sign(self._coef[:-1]))
        return has_same_signs or not self._penalty.l1

    def _balance_scores(self, coef: np.ndarray) -> np.ndarray:
        """Shift each unit's coefficients for all the scores alike, to where the penalty is least.

        A softmax ignores what its scores have in common, so the loss stays the same. Without an L1
        penalty the steps are centred already.
        """
        l2 = self._penalty.l2
        l1 = self._penalty.l1
        k = coef.shape[1]
        if k == 1 or not l1:
            return coef
        candidates = coef[:-1]
        if l2:  # the minimum is the median of the kinks and of each piece's stationary point
            offsets = l1 / (2 * l2 * k) * np.arange(-k, k + 1, 2)
            candidates = np.c_[candidates, candidates.mean(axis=1, keepdims=True) + offsets]
        ordered = np.sort(candidates, axis=1)
        last = candidates.shape[1] - 1
        shift = np.clip(0, ordered[:, last // 2], ordered[:, (last + 1) // 2])
        return coef - np.r_[shift, coef[-1].mean()][:, None]

    def _penalised_value(self, coef: np.ndarray, loss: float) -> float:
        return loss + self._penalty(coef)

    def _make_result(self, error: float, status: str) -> SolverResult:
        return SolverResult(self._coef, self._passes, error, status)

"""Plans a fit and runs it. Estimators delegate to `fit`, and `daskelm plan` prints `plan_fit`.

A fit makes the hidden layer, and then has one of these modules solve for the output layer:

    direct        HᵀH is summed in one pass, and factorised; this is the usual one
    cg            conjugate gradients, for ridge with many units and many rows
    blocked       HᵀH in blocks, for ridge where it does not fit in memory
    iterative     L-BFGS or gradient descent, for the other losses
    ensemble      the same for each member of a grown layer, and then their average
    exact_kernel  a kernel's whole matrix, where every row is a centre
"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import MemoryLimitError
from daskelm.maths.features.ensemble import Ensemble, EnsembleShape
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.optimize.cg import USUAL_PASSES
from daskelm.passes.gram import GramSums
from daskelm.solvers import blocked, cg, direct, ensemble, exact_kernel, iterative
from daskelm.solvers.layer_family import LayerContext
from daskelm.solvers.options import WIDE_SOLVERS
from daskelm.solvers.request import FitPlan, FitRequest, FitResult

log = logging.getLogger("daskelm")

# How much faster "cg" must be, since a direct solve is exact and its model can be updated.
_MIN_CG_SPEEDUP = 1.5
_MIN_CG_WIDTH = 1024  # up to this width, "cg" is never that much faster


def fit(rows: Rows, request: FitRequest, context: LayerContext) -> FitResult:
    """Make the hidden layer for these rows, and solve for the output layer on it."""
    plan = plan_fit(rows, request, context.n_usable)
    if exact_kernel.applies(request.family, plan.shape):
        return exact_kernel.train(rows, request, context)
    layer = request.family.fit(rows, plan.shape, context)
    return fit_output_layer(rows, request, layer)


def fit_output_layer(
    rows: Rows, request: FitRequest, layer: Layer, precomputed: GramSums | None = None
) -> FitResult:
    """Solve for the output layer on a given hidden layer.

    `precomputed` are the sums of all the rows through that layer, if a search has them already.
    """
    # The layer takes memory now that it is made, so the solver is planned with what is left.
    plan = plan_solver(rows, request, layer.shape, has_sums=precomputed is not None)
    if plan.solver in WIDE_SOLVERS and request.options.solver == "auto":
        log.info("Solver: %s. %s", plan.solver, plan.reason)

    if request.options.iterates and isinstance(layer, Ensemble):
        result = ensemble.train(rows, request, layer, plan, precomputed)
    elif request.options.iterates:
        result = iterative.train(rows, request, layer, plan, precomputed)
    elif plan.solver == "blocked":
        result = blocked.train(rows, request, layer, plan)
    elif plan.solver == "cg":
        result = cg.train(rows, request, layer, plan)
        if plan.max_cg_passes and result.convergence_warning:
            log.info("Conjugate gradients are slow on these rows, so HᵀH is summed after all.")
            result = direct.train(rows, request, layer)
    else:
        result = direct.train(rows, request, layer, precomputed)
    return _prepare_for_prediction(result)


def refit(
    rows: Rows,
    request: FitRequest,
    context: LayerContext,
    layer: Layer,
    precomputed: GramSums | None,
) -> FitResult:
    """Fit the candidate that a search chose, for which `request` has the parameters."""
    if exact_kernel.applies(request.family, choose_shape(rows, request, context.n_usable)):
        return exact_kernel.train(rows, request, context)
    return fit_output_layer(rows, request, layer, precomputed)


def plan_fit(rows: Rows, request: FitRequest, n_usable: int) -> FitPlan:
    """Plan `fit` without reading a row. Raises a MemoryLimitError if no way to run it fits."""
    return plan_for_shape(rows, request, choose_shape(rows, request, n_usable))


def choose_shape(rows: Rows, request: FitRequest, n_usable: int) -> LayerShape:
    """Return the family's first shape that fits in memory, or its last if none does."""
    *preferred, last = request.family.shapes(rows["X"].shape[1], n_usable)
    for shape in preferred:
        with suppress(MemoryLimitError):
            plan_for_shape(rows, request, shape)
            return shape
    return last


def plan_for_shape(rows: Rows, request: FitRequest, shape: LayerShape) -> FitPlan:
    """Plan the passes that make a hidden layer of this shape, and then those of its solver."""
    if exact_kernel.applies(request.family, shape):
        return exact_kernel.plan(rows, shape)
    chain = direct.FallbackChain.for_request(request, shape, len(rows))
    precision = chain.methods[0].precision
    is_plain = precision == "float64" and not request.options.iterates
    if not (is_plain and request.family.is_small_job(shape, len(rows))):
        request.family.precompile(precision)
    plan = plan_solver(rows, request, shape)
    return replace(plan, passes=[*request.family.plan(rows, shape, request.targets), *plan.passes])


def plan_solver(
    rows: Rows, request: FitRequest, shape: LayerShape, *, has_sums: bool = False
) -> FitPlan:
    """Plan the solver that was asked for, or choose one. With `has_sums`, HᵀH is precomputed."""
    solver = request.options.solver
    if request.options.iterates and isinstance(shape, EnsembleShape):
        return ensemble.plan(rows, request, shape, has_sums=has_sums)
    if request.options.iterates:
        return iterative.plan(rows, request, shape, has_sums=has_sums)
    if isinstance(shape, EnsembleShape):
        plan = direct.plan(rows, request, shape, has_sums=has_sums)
        return replace(plan, reason="One pass sums the HᵀH of every member.")
    if solver == "cg":
        plan = cg.plan(rows, request, shape)
    elif solver == "blocked":
        plan = blocked.plan(rows, request, shape)
    elif solver != "auto" or has_sums:
        plan = direct.plan(rows, request, shape, has_sums=has_sums)
    else:
        return _plan_fastest_ridge(rows, request, shape)
    return replace(plan, reason="It was asked for.")


def _plan_fastest_ridge(rows: Rows, request: FitRequest, shape: LayerShape) -> FitPlan:
    """Choose the solver of least squares with the least predicted time, among those that fit."""
    if request.options.l1_ratio or not request.family.has_independent_units:
        plan = direct.plan(rows, request, shape)
        return replace(plan, reason="It is the only one for this model.")
    try:
        plan = direct.plan(rows, request, shape)
    except MemoryLimitError as refusal:
        with suppress(MemoryLimitError):
            plan = blocked.plan(rows, request, shape)
            return replace(plan, reason="A direct solve does not fit within the memory limit.")
        raise refusal from None
    if plan.solver != "gram":
        return replace(plan, reason="There are fewer rows than units.")

    if request.is_exact:
        return replace(plan, reason="It is exact, and its model can be updated.")
    if shape.width > _MIN_CG_WIDTH and np.all(request.alpha):
        with suppress(MemoryLimitError):
            by_cg = cg.plan(rows, request, shape)
            speedup = plan.core_seconds / by_cg.core_seconds
            if speedup > _MIN_CG_SPEEDUP:
                reason = f"It should be {speedup:.1f} times as fast as 'gram'."
                return replace(by_cg, reason=reason, max_cg_passes=round(speedup * USUAL_PASSES))
    return replace(plan, reason="It fits, it is exact, and 'cg' would gain little or nothing.")


def _prepare_for_prediction(result: FitResult) -> FitResult:
    """Fold into the coefficients any linear step that the layer needs only in training."""
    layer, coef = result.layer.fold_into(result.solution.coef)
    if layer is result.layer:
        return result
    # The sums are of the features that were trained on, which the folded layer no longer gives.
    return replace(result, layer=layer, solution=result.solution._replace(coef=coef), sums=None)

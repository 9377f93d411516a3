"""Minimises any loss by passes that each give the objective's value and gradient.

The objective is Σ w loss(y, hβ + b) + alpha ((1 - l1_ratio) ‖β‖² + l1_ratio |β|₁), for β of shape
(h, k). L-BFGS (Liu and Nocedal, 1989) starts from ridge on a sample of the rows, is preconditioned
by the Hessian of a sample, and holds a few h × h matrices. "sgd" is the gradient descent of Oneto
et al., which holds none and needs far more passes. H is kept between passes, or made again in each.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.engine.plan import PlannedPass, make_plan
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError, format_count, warn
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import LabelCounts, Targets, is_multiclass
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.linear.ridge import Solution
from daskelm.maths.optimize.lbfgs import ROWS_PER_UNIT
from daskelm.maths.optimize.objective import Objective, SolverResult
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.gradient import GradientPasses, SolverGroup
from daskelm.passes.gram import WARM_START, GramSums, accumulate_gram
from daskelm.passes.predict import layer_cost
from daskelm.passes.problem import Problem
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.passes.statistics import require_rows, statistics_pass
from daskelm.solvers import rounding
from daskelm.solvers.direct import require_finite
from daskelm.solvers.options import SolverOptions, Start
from daskelm.solvers.request import FitPlan, FitRequest, FitResult

_USUAL_PASSES = 12
_FEWEST_ROWS = 4096  # for the ridge solution that starts the solver


def precisions(shape: LayerShape, n_rows: int, precision: str) -> list[str]:
    """Return the precisions to try in turn for a job of the usual number of passes."""
    flops = n_rows * (layer_cost(shape, "float32").flops + 20 * shape.width)
    return rounding.precisions_to_try(precision, _USUAL_PASSES * flops)


def solver_group(
    shape: LayerShape, targets: Targets, options: SolverOptions, precision: str
) -> SolverGroup:
    objectives = options.objectives(targets, np.arange(0))
    return SolverGroup(shape, targets.n_columns, len(objectives), objectives[0].shape[1], precision)


def plan_passes(rows: Rows, group: SolverGroup, options: SolverOptions) -> GradientPasses:
    """Plan the passes of the solver that the options name. Gradient descent needs no Hessian."""
    return GradientPasses.of(rows, group, options.cache, hessians=options.solver != "sgd")


def usual_passes(options: SolverOptions, targets: Targets) -> int:
    if options.solver == "sgd":
        return options.max_iter
    return _USUAL_PASSES * (1 + options.is_nonsmooth + 3 * is_multiclass(targets))


def plan(rows: Rows, request: FitRequest, shape: LayerShape, *, has_sums: bool = False) -> FitPlan:
    """Plan the start, the storing of H and the iterations. With `has_sums`, the start takes none."""
    targets, options = request.targets, request.options
    solver = options.iterative_solver
    methods = [
        SolveMethod(solver, each) for each in precisions(shape, len(rows), options.precision)
    ]
    all_solvers = solver_group(shape, targets, options, methods[0].precision)
    gradient_passes = plan_passes(rows, all_solvers, options)
    group = gradient_passes.group  # the solvers that share a pass

    passes = []
    if options.solver != "sgd" and not has_sums:
        cost = SolveMethod("gram").cost(
            shape, targets.n_columns, len(rows), _sample(rows, shape, None)
        )
        passes.append(PlannedPass("start", rows, make_plan("starting", rows, cost)))
    if gradient_passes.cache != "none":
        passes.append(PlannedPass("store", rows, make_plan("storing", rows, group.feature_cost())))
    n_groups = -(-all_solvers.solvers // group.solvers)
    repeats = usual_passes(options, targets) * n_groups
    passes.append(PlannedPass("iterate", rows, gradient_passes.plan, repeats))
    return FitPlan(shape, methods, passes, cache=gradient_passes.cache)


def _sample(rows: Rows, shape: LayerShape, classes: LabelCounts | None) -> RowSampler | None:
    return RowSampler.of(max(ROWS_PER_UNIT * shape.width, _FEWEST_ROWS), len(rows), classes, 0)


def train(
    rows: Rows, request: FitRequest, layer: Layer, plan: FitPlan, precomputed: GramSums | None
) -> FitResult:
    """Minimise the loss, in the first of the plan's precisions whose rounding does not matter.

    The solver starts from ridge on the `precomputed` sums, or on those of a sample of the rows.
    """
    problem = request.problem(layer)
    targets = request.targets
    options = request.options.for_rows(rows, targets, request.missing)
    objectives = options.objectives(targets, np.arange(layer.shape.width))
    alphas = np.resize(request.alpha, len(objectives))
    starts, row_counts = _starts(
        rows, problem, objectives, alphas, options, request.class_counts, precomputed
    )
    _check_scale(options, alphas, row_counts.rows)

    passes = 0
    for method in plan.methods:
        group = solver_group(layer.shape, targets, options, method.precision)
        gradient_passes = plan_passes(rows, group, options)
        blocks = gradient_passes.group.blocks
        solvers = (
            options.solver_for(objective, start, row_counts.rows, blocks).solve(
                options.penalty(alpha)
            )
            for objective, start, alpha in zip(objectives, starts, alphas.tolist(), strict=True)
        )
        outcomes = gradient_passes.run(rows, problem, solvers)
        _refuse_separable(outcomes, options)
        passes += max(outcome.passes for outcome in outcomes)
        coef = np.hstack([outcome.coef for outcome in outcomes])
        error = 0.0
        if method.precision == "float32":
            error = rounding_error(rows, problem, options, coef[:-1])
        if error <= rounding.TOLERANCE and all(outcome.status != "stalled" for outcome in outcomes):
            break
        starts = [s and replace(s, coef=o.coef) for s, o in zip(starts, outcomes, strict=True)]

    rounding.warn_of_rounding(error, request.alpha)
    worst = max(outcomes, key=lambda outcome: (outcome.status != "converged", outcome.error))
    return FitResult(
        layer,
        Solution(coef[:-1], coef[-1], error),
        method,
        row_counts,
        target_std=options.std,
        n_iterations=passes,
        cache=gradient_passes.cache,
        epsilons=options.epsilons(targets.n_columns)
        if options.loss_function.uses_epsilon
        else None,
        convergence_warning=convergence_warning(worst._replace(passes=passes), options),
    )


def convergence_warning(outcome: SolverResult, options: SolverOptions) -> str | None:
    """A sentence for the user, if the solver did not converge."""
    if outcome.status == "converged":
        return None
    if options.solver == "sgd":
        return (
            f"Gradient descent had not converged after {outcome.passes:,} passes. Raise max_iter=, "
            "or use solver='auto', which needs far fewer."
        )
    advice = "Raise max_iter=, tol= or alpha."
    if outcome.status == "stalled":
        advice = "Rounding hides any further gain. Raise tol= or alpha."
    state = f"the objective may be {outcome.error:.1g} of itself above its least, and tol is "
    state += f"{options.tolerance:g}"
    if not options.iterates:
        state = f"predictions may be {outcome.error:.1g} of the target's spread from the exact ones"
    return f"The solver did not converge: after {format_count(outcome.passes, 'pass')} {state}. {advice}"


def rounding_error(rows: Rows, problem: Problem, options: SolverOptions, coef: np.ndarray) -> float:
    """Of scores in float32, over the targets' spread. Classes are 2 apart."""
    std = np.resize(2 if options.std is None else options.std, coef.shape[1])
    return rounding.feature_error(rows, problem.layer, coef, std)


def _starts(
    rows: Rows,
    problem: Problem,
    objectives: list[Objective],
    alphas: np.ndarray,
    options: SolverOptions,
    classes: LabelCounts | None,
    precomputed: GramSums | None,
) -> tuple[Sequence[Start | None], RowCounts]:
    if options.solver == "sgd":
        job = Pass(
            "surveying",
            partial(_tally, problem.missing),
            statistics_pass(rows, "error", False).cost,
        )
        require_rows(row_counts := run_pass(job, rows))
        return [None] * len(objectives), row_counts
    problem = replace(problem, targets=options.targets_for_ridge(problem.targets))
    sampled = replace(problem, sampler=_sample(rows, problem.layer.shape, classes))
    summed = precomputed or accumulate_gram(rows, sampled, SolveMethod("gram"), WARM_START)
    if not summed.sums.weight:  # the sample missed the few rows that have a weight
        summed = accumulate_gram(rows, problem, SolveMethod("gram"), WARM_START)
    require_rows(summed.row_counts if summed.sums.weight else RowCounts())
    require_finite(summed.sums)
    moments, width = as_moments(summed.sums), problem.layer.shape.width
    return options.starts(objectives, moments, width, alphas), summed.row_counts


def _check_scale(options: SolverOptions, alphas: np.ndarray, n_rows: int) -> None:
    """A kinked loss grows with y and the L2 penalty with its square."""
    if options.is_nonsmooth and options.std is not None:
        pull = alphas * (1 - options.l1_ratio) * options.std
        if (heavy := (pull > n_rows / 3) & (options.std > 10)).any():
            std = options.std[heavy].max()
            warn(
                f"y has a spread of {std:.3g}, so with loss={options.loss!r} this alpha makes "
                f"the model far too smooth. Try alpha={1 / std:.0e}, or let a search choose."
            )


def _tally(missing: str, batches: Batches) -> RowCounts:
    return merge_all(filter_rows(batch, missing, sketch=True)[1] for batch in batches)


def _refuse_separable(outcomes: list[SolverResult], options: SolverOptions) -> None:
    if any(outcome.status == "separable" for outcome in outcomes):
        raise InputError(
            f"The hidden layer separates the classes, so with alpha=0 the {options.loss} loss has "
            "no single best model: ever larger coefficients do as well or better. Set alpha "
            "above 0."
        )

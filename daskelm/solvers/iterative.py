"""Trains one model with an iterative solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError, format_count, warn
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import LabelCounts, Targets, is_multiclass
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.maths.optimize.lbfgs import ROWS_PER_UNIT
from daskelm.maths.optimize.objective import Objective, SolverResult
from daskelm.passes.checks import RowCounts, filter_rows
from daskelm.passes.gradient import GradientPasses, SolverGroup
from daskelm.passes.gram import WARM_START, GramSums, Method, Problem, accumulate_gram
from daskelm.passes.predict import layer_cost
from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import require_rows, statistics_pass
from daskelm.solvers import rounding
from daskelm.solvers.direct import require_finite
from daskelm.solvers.options import SolverOptions, Start

_USUAL_PASSES = 12
_FEWEST_ROWS = 4096  # for the ridge solution that starts the solver


@dataclass(frozen=True)
class Iterated:
    solution: Solution
    outcome: SolverResult  # that went worst, with the most passes that any took
    precision: str
    cache: str
    row_counts: RowCounts


def precisions(shape: LayerShape, n_rows: int, precision: str) -> list[str]:
    """To try in turn."""
    if precision != "auto":
        return [precision]
    flops = n_rows * (layer_cost(shape, "float32").flops + 20 * shape.width)
    return ["float32"] * rounding.is_large(_USUAL_PASSES * flops) + ["float64"]


def solver_group(
    shape: LayerShape, targets: Targets, options: SolverOptions, precision: str
) -> SolverGroup:
    objectives = options.objectives(targets, np.arange(0))
    return SolverGroup(shape, targets.n_columns, len(objectives), objectives[0].shape[1], precision)


def plan_passes(rows: Rows, load: SolverGroup, options: SolverOptions) -> GradientPasses:
    """Plan the passes of the solver that the options name. Gradient descent needs no Hessian."""
    return GradientPasses.of(rows, load, options.cache, hessians=options.solver != "sgd")


def first_sweep(
    rows: Rows, shape: LayerShape, targets: Targets, options: SolverOptions
) -> GradientPasses:
    precision = precisions(shape, len(rows), options.precision)[0]
    return plan_passes(rows, solver_group(shape, targets, options, precision), options)


def usual_passes(options: SolverOptions, targets: Targets) -> int:
    if options.solver == "sgd":
        return options.max_iter
    return _USUAL_PASSES * (1 + options.is_nonsmooth + 3 * is_multiclass(targets))


def preparations(
    rows: Rows, gradient_passes: GradientPasses, options: SolverOptions
) -> dict[str, Plan]:
    """Of the passes that come before the first iteration."""
    load, costs = gradient_passes.load, {}
    if options.solver != "sgd":
        sample = _sample(rows, load.shape, None)
        costs["start"] = Method("gram").cost(load.shape, load.n_targets, len(rows), sample)
    if gradient_passes.cache != "none":
        costs["store"] = load.making()
    return {name: make_plan(name, rows, cost) for name, cost in costs.items()}


def _sample(rows: Rows, shape: LayerShape, classes: LabelCounts | None) -> RowSampler | None:
    return RowSampler.of(max(ROWS_PER_UNIT * shape.width, _FEWEST_ROWS), len(rows), classes, 0)


def train(
    rows: Rows,
    problem: Problem,
    alpha: Alpha,
    options: SolverOptions,
    classes: LabelCounts | None,
    precomputed: GramSums | None = None,
) -> Iterated:
    """The solver starts from ridge on the sums `precomputed`, or on those of a sample."""
    shape, targets = problem.layer.shape, problem.targets
    objectives = options.objectives(targets, np.arange(shape.width))
    alphas = np.resize(alpha, len(objectives))
    starts, row_counts = _starts(rows, problem, objectives, alphas, options, classes, precomputed)
    _check_scale(options, alphas, row_counts.rows)
    passes = 0
    for precision in precisions(shape, len(rows), options.precision):
        gradient_passes = plan_passes(
            rows, solver_group(shape, targets, options, precision), options
        )
        solvers = (
            options.solver_for(
                objective, start, row_counts.rows, gradient_passes.load.blocks
            ).solve(options.penalty(strength))
            for objective, start, strength in zip(objectives, starts, alphas.tolist(), strict=True)
        )
        outcomes = gradient_passes.run(rows, problem, solvers)
        _refuse_separable(outcomes, options)
        passes += max(outcome.passes for outcome in outcomes)
        coef = np.hstack([outcome.coef for outcome in outcomes])
        error = precision == "float32" and rounding_error(rows, problem, options, coef[:-1])
        if error <= rounding.TOLERANCE and all(outcome.status != "stalled" for outcome in outcomes):
            break
        starts = [s and replace(s, coef=o.coef) for s, o in zip(starts, outcomes, strict=True)]
    rounding.warn_of(error, alpha)
    if coef.shape[1] < targets.n_columns:  # the first of two classes has minus the second's score
        coef = np.hstack([-coef, coef])
    worst = max(outcomes, key=lambda outcome: (outcome.status != "converged", outcome.error))
    solution = Solution(coef[:-1], coef[-1], error)
    return Iterated(
        solution, worst._replace(passes=passes), precision, gradient_passes.cache, row_counts
    )


def shortfall(outcome: SolverResult, options: SolverOptions) -> str | None:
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
    summed = precomputed or accumulate_gram(rows, sampled, Method("gram"), WARM_START)
    if not summed.sums.weight:  # the sample missed the few rows that have a weight
        summed = accumulate_gram(rows, problem, Method("gram"), WARM_START)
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

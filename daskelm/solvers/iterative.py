"""Trains one model with an iterative solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.reduce import Pass, Tiles, merged
from daskelm.engine.rows import Rows
from daskelm.engine.running import run
from daskelm.errors import InputError, counted, warn
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import LabelCounts, Targets, has_rivals
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.maths.optimize.lbfgs import ROWS_PER_UNIT
from daskelm.maths.optimize.objective import Goal, Outcome
from daskelm.passes.checks import Tally, screen
from daskelm.passes.gradient import Load, Sweep
from daskelm.passes.gram import WARM_START, Gathered, Method, Problem, gather
from daskelm.passes.predict import layer_cost
from daskelm.passes.sampling import Thinning
from daskelm.passes.statistics import require_rows, survey_pass
from daskelm.solvers import rounding
from daskelm.solvers.direct import require_finite
from daskelm.solvers.options import Recipe, Start

_USUAL_PASSES = 12
_FEWEST_ROWS = 4096  # for the ridge solution that starts the solver


@dataclass(frozen=True)
class Iterated:
    solution: Solution
    outcome: Outcome  # that went worst, with the most passes that any took
    precision: str
    cache: str
    tally: Tally


def precisions(shape: LayerShape, n_rows: int, precision: str) -> list[str]:
    """To try in turn."""
    if precision != "auto":
        return [precision]
    flops = n_rows * (layer_cost(shape, "float32").flops + 20 * shape.width)
    return ["float32"] * rounding.is_large(_USUAL_PASSES * flops) + ["float64"]


def load_of(shape: LayerShape, targets: Targets, recipe: Recipe, precision: str) -> Load:
    goals = recipe.goals(targets, np.arange(0))
    return Load(shape, targets.n_columns, len(goals), goals[0].shape[1], precision)


def plan_passes(rows: Rows, load: Load, recipe: Recipe) -> Sweep:
    """Plan the passes of the solver that the options name. Gradient descent needs no Hessian."""
    return Sweep.of(rows, load, recipe.cache, hessians=recipe.solver != "sgd")


def first_sweep(rows: Rows, shape: LayerShape, targets: Targets, recipe: Recipe) -> Sweep:
    precision = precisions(shape, len(rows), recipe.precision)[0]
    return plan_passes(rows, load_of(shape, targets, recipe, precision), recipe)


def usual_passes(recipe: Recipe, targets: Targets) -> int:
    if recipe.solver == "sgd":
        return recipe.max_iter
    return _USUAL_PASSES * (1 + recipe.is_kinked + 3 * has_rivals(targets))


def preparations(rows: Rows, sweep: Sweep, recipe: Recipe) -> dict[str, Plan]:
    """Of the passes that come before the first iteration."""
    load, costs = sweep.load, {}
    if recipe.solver != "sgd":
        sample = _sample(rows, load.shape, None)
        costs["start"] = Method("gram").cost(load.shape, load.n_targets, len(rows), sample)
    if sweep.cache != "none":
        costs["store"] = load.making()
    return {name: make_plan(name, rows, cost) for name, cost in costs.items()}


def _sample(rows: Rows, shape: LayerShape, classes: LabelCounts | None) -> Thinning | None:
    return Thinning.of(max(ROWS_PER_UNIT * shape.width, _FEWEST_ROWS), len(rows), classes, 0)


def train(
    rows: Rows,
    problem: Problem,
    alpha: Alpha,
    recipe: Recipe,
    classes: LabelCounts | None,
    at_hand: Gathered | None = None,
) -> Iterated:
    """The solver starts from ridge on the sums `at_hand`, or on those of a sample."""
    shape, targets = problem.layer.shape, problem.targets
    goals = recipe.goals(targets, np.arange(shape.width))
    alphas = np.resize(alpha, len(goals))
    starts, tally = _starts(rows, problem, goals, alphas, recipe, classes, at_hand)
    _check_scale(recipe, alphas, tally.rows)
    passes = 0
    for precision in precisions(shape, len(rows), recipe.precision):
        sweep = plan_passes(rows, load_of(shape, targets, recipe, precision), recipe)
        askers = (
            recipe.solver_for(goal, start, tally.rows, sweep.load.blocks).solve(
                recipe.penalty(strength)
            )
            for goal, start, strength in zip(goals, starts, alphas.tolist(), strict=True)
        )
        outcomes = sweep.run(rows, problem, askers)
        _refuse_separable(outcomes, recipe)
        passes += max(outcome.passes for outcome in outcomes)
        coef = np.hstack([outcome.coef for outcome in outcomes])
        error = precision == "float32" and rounding_error(rows, problem, recipe, coef[:-1])
        if error <= rounding.TOLERANCE and all(outcome.status != "stalled" for outcome in outcomes):
            break
        starts = [s and replace(s, coef=o.coef) for s, o in zip(starts, outcomes, strict=True)]
    rounding.warn_of(error, alpha)
    if coef.shape[1] < targets.n_columns:  # the first of two classes has minus the second's score
        coef = np.hstack([-coef, coef])
    worst = max(outcomes, key=lambda outcome: (outcome.status != "converged", outcome.error))
    solution = Solution(coef[:-1], coef[-1], error)
    return Iterated(solution, worst._replace(passes=passes), precision, sweep.cache, tally)


def shortfall(outcome: Outcome, recipe: Recipe) -> str | None:
    """A sentence for the user, if the solver did not converge."""
    if outcome.status == "converged":
        return None
    if recipe.solver == "sgd":
        return (
            f"Gradient descent had not converged after {outcome.passes:,} passes. Raise max_iter=, "
            "or use solver='auto', which needs far fewer."
        )
    advice = "Raise max_iter=, tol= or alpha."
    if outcome.status == "stalled":
        advice = "Rounding hides any further gain. Raise tol= or alpha."
    state = f"the objective may be {outcome.error:.1g} of itself above its least, and tol is "
    state += f"{recipe.tolerance:g}"
    if not recipe.iterates:
        state = f"predictions may be {outcome.error:.1g} of the target's spread from the exact ones"
    return f"The solver did not converge: after {counted(outcome.passes, 'pass')} {state}. {advice}"


def rounding_error(rows: Rows, problem: Problem, recipe: Recipe, coef: np.ndarray) -> float:
    """Of scores in float32, over the targets' spread. Classes are 2 apart."""
    spread = np.resize(2 if recipe.spread is None else recipe.spread, coef.shape[1])
    return rounding.feature_error(rows, problem.layer, coef, spread)


def _starts(
    rows: Rows,
    problem: Problem,
    goals: list[Goal],
    alphas: np.ndarray,
    recipe: Recipe,
    classes: LabelCounts | None,
    at_hand: Gathered | None,
) -> tuple[Sequence[Start | None], Tally]:
    if recipe.solver == "sgd":
        job = Pass(
            "surveying", partial(_tally, problem.missing), survey_pass(rows, "error", False).cost
        )
        require_rows(tally := run(job, rows))
        return [None] * len(goals), tally
    problem = replace(problem, targets=recipe.targets_for_ridge(problem.targets))
    sampled = replace(problem, thinning=_sample(rows, problem.layer.shape, classes))
    gathered = at_hand or gather(rows, sampled, Method("gram"), WARM_START)
    if not gathered.sums.weight:  # the sample missed the few rows that have a weight
        gathered = gather(rows, problem, Method("gram"), WARM_START)
    require_rows(gathered.tally if gathered.sums.weight else Tally())
    require_finite(gathered.sums)
    moments, width = as_moments(gathered.sums), problem.layer.shape.width
    return recipe.starts(goals, moments, width, alphas), gathered.tally


def _check_scale(recipe: Recipe, alphas: np.ndarray, n_rows: int) -> None:
    """A kinked loss grows with y and the L2 penalty with its square."""
    if recipe.is_kinked and recipe.spread is not None:
        pull = alphas * (1 - recipe.l1_ratio) * recipe.spread
        if (heavy := (pull > n_rows / 3) & (recipe.spread > 10)).any():
            spread = recipe.spread[heavy].max()
            warn(
                f"y has a spread of {spread:.3g}, so with loss={recipe.loss!r} this alpha makes "
                f"the model far too smooth. Try alpha={1 / spread:.0e}, or let a search choose."
            )


def _tally(missing: str, tiles: Tiles) -> Tally:
    return merged(screen(tile, missing, sketch=True)[1] for tile in tiles)


def _refuse_separable(outcomes: list[Outcome], recipe: Recipe) -> None:
    if any(outcome.status == "separable" for outcome in outcomes):
        raise InputError(
            f"The hidden layer separates the classes, so with alpha=0 the {recipe.loss} loss has "
            "no single best model: ever larger coefficients do as well or better. Set alpha "
            "above 0."
        )

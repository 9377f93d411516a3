"""Trains ridge by conjugate gradients, whose passes cost a projection a row and not HᵀH."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import LabelCounts, Targets, scored_columns
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.maths.optimize.cg import Preconditioner, conjugate_gradients
from daskelm.maths.optimize.losses import Loss
from daskelm.maths.optimize.objective import Goal
from daskelm.passes.checks import Tally
from daskelm.passes.gradient import Load, Sweep
from daskelm.passes.gram import Method, Problem, gather
from daskelm.passes.sampling import Thinning
from daskelm.passes.statistics import require_rows
from daskelm.solvers.direct import require_finite
from daskelm.solvers.iterative import Iterated
from daskelm.solvers.options import Recipe
from daskelm.solvers.rounding import TOLERANCE, feature_error, warn_of

_ROWS_PER_UNIT = 16  # in the sample, with which each pass cuts the error to about a quarter
_TOLS, _SMALL_JOB_TOLS = (1e-4, 3e-6), (1e-10, 1e-10)


def plans(
    rows: Rows, shape: LayerShape, targets: Targets, recipe: Recipe, precision: str
) -> tuple[Plan, Sweep]:
    """Of the pass that sums the sample, and of each one after it."""
    sample = _sample(rows, shape, None)
    cost = Method("gram", precision).cost(shape, targets.n_columns, len(rows), sample)
    return make_plan("training", rows, cost), _sweep(rows, shape, targets, recipe, precision)


def train(
    rows: Rows,
    problem: Problem,
    alpha: Alpha,
    recipe: Recipe,
    classes: LabelCounts | None,
    precisions: list[str],
) -> tuple[Iterated, np.ndarray]:
    """In the first of the precisions whose rounding does not matter. Also gives y's spread."""
    shape, targets = problem.layer.shape, problem.targets
    columns = slice(*scored_columns(targets).indices(targets.n_columns)[:2])
    goal, passes = Goal(Loss(), np.arange(shape.width), columns), 0
    alphas = np.resize(alpha, goal.shape[1]).astype(float)
    tols = _TOLS if precisions[0] == "float32" else _SMALL_JOB_TOLS
    tols = tols if recipe.tol == "auto" else (float(recipe.tol), float(recipe.tol))
    for precision in precisions:
        model, tally = _preconditioner(rows, problem, columns, alphas, classes, precision)
        spread = np.sqrt(model.variance)
        rounding = partial(feature_error, rows, problem.layer, spread=spread)
        last = precision == precisions[-1]
        if not last and (not model.is_sharp or rounding(model.start[:-1]) > TOLERANCE):
            del model
            continue
        sweep = _sweep(rows, shape, targets, recipe, precision)
        most = max(recipe.max_iter - passes, 1)
        asker = conjugate_gradients(goal, model, tols, most)
        del model
        (outcome,) = sweep.run(rows, problem, [asker])
        passes += outcome.passes
        error = precision == "float32" and rounding(outcome.coef[:-1])
        if error <= TOLERANCE and outcome.status != "stalled":
            break
    warn_of(error, alpha)
    if recipe.tol == "auto" and outcome.error <= _TOLS[1]:
        outcome = outcome._replace(status="converged")
    coef = np.hstack([-outcome.coef] * columns.start + [outcome.coef])
    solution, outcome = Solution(coef[:-1], coef[-1], error), outcome._replace(passes=passes)
    return Iterated(solution, outcome, precision, sweep.cache, tally), spread


def _sample(rows: Rows, shape: LayerShape, classes: LabelCounts | None) -> Thinning | None:
    n_usable = int(classes.rows.sum()) if classes else len(rows)
    return Thinning.of(_ROWS_PER_UNIT * shape.width, n_usable, classes, 0)


def _preconditioner(
    rows: Rows,
    problem: Problem,
    columns: slice,
    alphas: np.ndarray,
    classes: LabelCounts | None,
    precision: str,
) -> tuple[Preconditioner, Tally]:
    shape, method = problem.layer.shape, Method("gram", precision)
    gathered = gather(rows, replace(problem, thinning=_sample(rows, shape, classes)), method)
    if gathered.tally.rows < len(rows) / 2:  # most were not usable, so the sample is too small
        sample = Thinning.of(_ROWS_PER_UNIT * shape.width, gathered.tally.rows, None, 0)
        del gathered
        gathered = gather(rows, replace(problem, thinning=sample), method)
    require_rows(gathered.tally if gathered.sums.weight else Tally())
    require_finite(gathered.sums)
    model = Preconditioner.of(as_moments(gathered.sums), shape.width, columns, alphas)
    return model, gathered.tally


def _sweep(
    rows: Rows, shape: LayerShape, targets: Targets, recipe: Recipe, precision: str
) -> Sweep:
    """There are too few passes for a file of H to pay for its writing."""
    load = Load(shape, targets.n_columns, 1, targets.n_columns, precision)
    sweep = Sweep.of(rows, load, recipe.cache, hessians=False)
    if (recipe.cache, sweep.cache) == ("auto", "disk"):
        return Sweep.of(rows, load, "none", hessians=False)
    return sweep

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
from daskelm.maths.optimize.objective import Objective
from daskelm.passes.checks import RowCounts
from daskelm.passes.gradient import GradientPasses, SolverGroup
from daskelm.passes.gram import Method, Problem, accumulate_gram
from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import require_rows
from daskelm.solvers.direct import require_finite
from daskelm.solvers.iterative import Iterated
from daskelm.solvers.options import SolverOptions
from daskelm.solvers.rounding import TOLERANCE, feature_error, warn_of

_ROWS_PER_UNIT = 16  # in the sample, with which each pass cuts the error to about a quarter
_TOLS, _SMALL_JOB_TOLS = (1e-4, 3e-6), (1e-10, 1e-10)


def plans(
    rows: Rows, shape: LayerShape, targets: Targets, options: SolverOptions, precision: str
) -> tuple[Plan, GradientPasses]:
    """Of the pass that sums the sample, and of each one after it."""
    sample = _sample(rows, shape, None)
    cost = Method("gram", precision).cost(shape, targets.n_columns, len(rows), sample)
    return make_plan("training", rows, cost), _sweep(rows, shape, targets, options, precision)


def train(
    rows: Rows,
    problem: Problem,
    alpha: Alpha,
    options: SolverOptions,
    classes: LabelCounts | None,
    precisions: list[str],
) -> tuple[Iterated, np.ndarray]:
    """In the first of the precisions whose rounding does not matter. Also gives y's spread."""
    shape, targets = problem.layer.shape, problem.targets
    columns = slice(*scored_columns(targets).indices(targets.n_columns)[:2])
    objective, passes = Objective(Loss(), np.arange(shape.width), columns), 0
    alphas = np.resize(alpha, objective.shape[1]).astype(float)
    tols = _TOLS if precisions[0] == "float32" else _SMALL_JOB_TOLS
    tols = tols if options.tol == "auto" else (float(options.tol), float(options.tol))
    for precision in precisions:
        model, row_counts = _preconditioner(rows, problem, columns, alphas, classes, precision)
        std = np.sqrt(model.variance)
        rounding = partial(feature_error, rows, problem.layer, std=std)
        last = precision == precisions[-1]
        if not last and (not model.is_sharp or rounding(model.start[:-1]) > TOLERANCE):
            del model
            continue
        gradient_passes = _sweep(rows, shape, targets, options, precision)
        max_passes = max(options.max_iter - passes, 1)
        solver = conjugate_gradients(objective, model, tols, max_passes)
        del model
        (outcome,) = gradient_passes.run(rows, problem, [solver])
        passes += outcome.passes
        error = precision == "float32" and rounding(outcome.coef[:-1])
        if error <= TOLERANCE and outcome.status != "stalled":
            break
    warn_of(error, alpha)
    if options.tol == "auto" and outcome.error <= _TOLS[1]:
        outcome = outcome._replace(status="converged")
    coef = np.hstack([-outcome.coef] * columns.start + [outcome.coef])
    solution, outcome = Solution(coef[:-1], coef[-1], error), outcome._replace(passes=passes)
    return Iterated(solution, outcome, precision, gradient_passes.cache, row_counts), std


def _sample(rows: Rows, shape: LayerShape, classes: LabelCounts | None) -> RowSampler | None:
    n_usable = int(classes.rows.sum()) if classes else len(rows)
    return RowSampler.of(_ROWS_PER_UNIT * shape.width, n_usable, classes, 0)


def _preconditioner(
    rows: Rows,
    problem: Problem,
    columns: slice,
    alphas: np.ndarray,
    classes: LabelCounts | None,
    precision: str,
) -> tuple[Preconditioner, RowCounts]:
    shape, method = problem.layer.shape, Method("gram", precision)
    summed = accumulate_gram(rows, replace(problem, sampler=_sample(rows, shape, classes)), method)
    if summed.row_counts.rows < len(rows) / 2:  # most were not usable, so the sample is too small
        sample = RowSampler.of(_ROWS_PER_UNIT * shape.width, summed.row_counts.rows, None, 0)
        del summed
        summed = accumulate_gram(rows, replace(problem, sampler=sample), method)
    require_rows(summed.row_counts if summed.sums.weight else RowCounts())
    require_finite(summed.sums)
    model = Preconditioner.of(as_moments(summed.sums), shape.width, columns, alphas)
    return model, summed.row_counts


def _sweep(
    rows: Rows, shape: LayerShape, targets: Targets, options: SolverOptions, precision: str
) -> GradientPasses:
    """There are too few passes for a file of H to pay for its writing."""
    load = SolverGroup(shape, targets.n_columns, 1, targets.n_columns, precision)
    gradient_passes = GradientPasses.of(rows, load, options.cache, hessians=False)
    if (options.cache, gradient_passes.cache) == ("auto", "disk"):
        return GradientPasses.of(rows, load, "none", hessians=False)
    return gradient_passes

"""Compares a trained model with the exact fit to some rows, of which stability theorems speak."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from daskelm.certificates.certified_model import CertifiedModel
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths.features.targets import scored_columns
from daskelm.maths.linear.qr import as_moments
from daskelm.maths.optimize.duality_gap import distance_to_optimum
from daskelm.passes.predict import Predictor
from daskelm.selection.validation import ValidationResult
from daskelm.solvers import iterative

# Two models count as the same if their scores differ by no more than this, in root mean square and
# in standard deviations of the target.
_SAME_MODEL_TOLERANCE = 5e-3


def require_same_model(predictor: Predictor, refit: ValidationResult) -> None:
    """Refuse a ridge model that differs from the only candidate of a leave-one-out validation.

    That candidate is the fit to the certified rows, each of weight 1, at the model's alpha.
    """
    path = refit.paths[0]
    sums = refit.summed.sums
    width = len(predictor.coef)
    coef = np.empty_like(predictor.coef)
    coef[slice(None) if path.order is None else path.order] = path.coefs[0][:, 0]

    # The difference of the two models' scores has a mean, and a sum of squares about that mean.
    difference = coef - predictor.coef
    mean = sums.mean[:width] @ difference + path.intercepts[0, 0] - predictor.intercept
    gram = as_moments(sums).scatter[:width, :width]
    squares = np.sum(difference * (gram @ difference), axis=0)
    y_squares = sums.squares[width:][scored_columns(predictor.targets)] + 1e-12 * sums.weight
    if np.any(squares + sums.weight * mean**2 > _SAME_MODEL_TOLERANCE**2 * y_squares):
        raise InputError(
            "Hypothesis stability needs the very rows and parameters that the model was "
            "trained with, and no sample weights. A fit to these rows gives another model."
        )


def bound_distance_to_optimum(rows: Rows, model: CertifiedModel, clip: np.ndarray) -> float:
    """Return a proven upper limit on ‖w - w*‖, from a duality gap. It takes several passes.

    w is the model's coefficients with the intercept, and w* the optimum on these rows with the
    intercept penalised. The least `clip` is the scale on which a nonsmooth loss is smoothed.
    """
    if not model.alpha.all():
        return math.inf
    problem, predictor = model.problem, model.predictor
    shape = problem.layer.shape
    options = replace(model.options, solver="lbfgs")
    objectives = options.objectives(problem.targets, np.arange(shape.width))
    group = iterative.solver_group(shape, problem.targets, options, "float64")
    gradient_passes = iterative.plan_passes(rows, group, options)
    bound_one = partial(
        distance_to_optimum,
        scale=clip.min() if options.is_nonsmooth else 0.0,
        n_rows=len(rows),
        blocks=gradient_passes.group.blocks,
    )
    coefs = np.hsplit(np.vstack([predictor.coef, predictor.intercept]), len(objectives))
    alphas = np.resize(model.alpha, len(objectives)).tolist()
    distances = gradient_passes.run(rows, problem, map(bound_one, objectives, coefs, alphas))
    return float(np.linalg.norm(distances))

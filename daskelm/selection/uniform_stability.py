"""The uniform stability of a penalised linear model (Bousquet and Elisseeff, 2002)."""

import math

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.features.targets import ClassTargets, RegressionTargets, Targets
from daskelm.maths.stats.risk import Risk
from daskelm.solvers.options import SolverOptions


def uniform_beta(
    options: SolverOptions, risk: Risk, *, alpha: np.ndarray, size: np.ndarray | int, n_rows: int
) -> np.ndarray:
    """Return the most that removing one row can change another's risk.

    `size` is sup ‖φ‖², which is h + 1 for bounded features and an intercept.
    """
    max_weight = _max_class_weight(risk.targets)
    alpha = np.maximum(alpha, 1e-100)
    loss = options.loss_for(options.epsilons(risk.targets.n_columns).max())
    slope = loss.lipschitz_constant(np.sqrt(size * (max_weight * n_rows) / alpha))
    steepness = 2 if risk.n_competing > 1 else 1 / risk.clip.min()  # a margin moves with two scores
    return steepness * max_weight * slope * size / (2 * alpha)


def require_uniform_stability(options: SolverOptions, is_bounded: bool, targets: Targets) -> None:
    """Refuse a model for which the theorem does not hold."""
    is_lipschitz = options.loss_function.lipschitz_constant(math.inf) < math.inf
    if not is_bounded:
        needed = "features with a bound, which relu, direct links and some kernels do not have"
    elif options.l1_ratio:
        needed = "a pure L2 penalty, so l1_ratio=0"
    elif isinstance(targets, RegressionTargets) and not is_lipschitz:
        needed = "a loss with a bounded slope, such as loss='huber', since y has no bound"
    else:
        return
    raise InputError(f"Uniform stability needs {needed}. Or use another method.")


def _max_class_weight(targets: Targets) -> float:
    """Return the most that class weights can make one row weigh."""
    if isinstance(targets, RegressionTargets) or targets.class_weight is None:
        return 1.0
    if isinstance(targets, ClassTargets):
        return float(targets.class_weight.max())
    return float(targets.class_weight.max(axis=0).prod())  # a row takes the product over its labels

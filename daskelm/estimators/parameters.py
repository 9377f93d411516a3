"""Checks the estimators' parameters."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from daskelm.engine import checkpoint
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_count, format_values
from daskelm.maths.features.activations import ACTIVATIONS
from daskelm.maths.features.random_layer import DISTRIBUTIONS
from daskelm.maths.features.scaling import SCALINGS, Scaler
from daskelm.maths.optimize.losses import LOSSES, loss_names
from daskelm.passes.checks import MISSING
from daskelm.passes.gradient import CACHES
from daskelm.selection.folds import FOLDS, MAX_SPLITS
from daskelm.selection.methods import METHODS
from daskelm.solvers.direct import PRECISIONS, SOLVERS
from daskelm.solvers.options import ITERATIVE_SOLVERS, WIDE_SOLVERS, SolverOptions

Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: Any) -> Rule:
    wanted = (
        f"one of {format_values(choices, max_values=len(choices))}"
        if len(choices) > 1
        else repr(choices[0])
    )
    return wanted, lambda value: isinstance(value, str | None) and value in choices


def _either(first: Rule, second: Rule) -> Rule:
    return f"{first[0]}, or {second[0]}", lambda value: first[1](value) or second[1](value)


def _at_least_zero(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _several(rule: Rule, plural: str) -> Rule:
    def holds(values: Any) -> bool:
        values = values.tolist() if isinstance(values, np.ndarray) else values
        listing = isinstance(values, list | tuple | range) and len(values) > 0
        return all(map(rule[1], values)) if listing else rule[1](values)

    return f"{rule[0]}, or a list of {plural}", holds


def _splits(cv: Any) -> bool:
    if isinstance(cv, Integral):
        return 2 <= int(cv) <= MAX_SPLITS
    if isinstance(cv, Real):
        return 1e-5 <= float(cv) <= 0.99
    return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))


_WHOLE: Rule = ("a whole number from 0", lambda v: isinstance(v, Integral) and _at_least_zero(v))
_WIDTH: Rule = ("a whole number from 0 to 1e18", lambda v: _WHOLE[1](v) and v <= 10**18)
_NUMBER: Rule = ("a finite number from 0", _at_least_zero)
_SCALE: Rule = ("a number up to 1e9", lambda v: _at_least_zero(v) and v <= 1e9)
_SIGMA: Rule = ("a number above 0, up to 1e9", lambda v: _SCALE[1](v) and v > 0)
_SHARE: Rule = ("a number between 0 and 1", lambda v: _at_least_zero(v) and 0 < v < 1)
_COUNT: Rule = ("a whole number from 1", lambda v: _WHOLE[1](v) and v > 0)
_FLAG: Rule = ("True or False", lambda v: isinstance(v, bool | np.bool_))

_RULES: dict[str, Rule] = {
    "n_hidden": _WIDTH,
    "n_centers": _either(_one_of("auto", None), _COUNT),
    "amplitude": _SIGMA,
    "activation": _one_of(*ACTIVATIONS),
    "sigma": _either(_one_of("auto"), _SIGMA),
    "bias_scale": _either(_one_of("auto"), ("a number from 0 to 1e9", _SCALE[1])),
    "weights": _one_of(*DISTRIBUTIONS),
    "direct_links": _FLAG,
    "scaling": _either(
        _one_of(*SCALINGS), ("another model's scaler_", lambda v: isinstance(v, Scaler))
    ),
    "alpha": _several(_NUMBER, "one for each target"),
    "loss": _one_of(*LOSSES),
    "l1_ratio": ("a number from 0 to 1", lambda v: _at_least_zero(v) and v <= 1),
    "epsilon": _either(_one_of("auto"), _NUMBER),
    "quantile": _SHARE,
    "penalize_intercept": _FLAG,
    "solver": _one_of(*SOLVERS, *WIDE_SOLVERS, *ITERATIVE_SOLVERS),
    "tol": _either(_one_of("auto"), _NUMBER),
    "max_iter": _COUNT,
    "cache": _one_of(*CACHES),
    "missing": _one_of(*MISSING),
    "precision": _one_of(*PRECISIONS),
    "class_weight": _either(
        _one_of(None, "balanced"),
        (
            "a dict from labels to finite weights from 0",
            lambda v: isinstance(v, Mapping) and all(map(_at_least_zero, v.values())),
        ),
    ),
    "widths": _either(_one_of("auto"), _several(_WIDTH, "them")),
    "sigmas": _either(_one_of("auto"), _several(_SIGMA, "them")),
    "alphas": _either(_one_of("auto"), _several(_NUMBER, "them")),
    "method": _one_of(*METHODS),
    "cv": (
        f"a number of splits from 2 to {MAX_SPLITS:,}, a share to hold out, a splitter, or pairs "
        "of training and test rows",
        _splits,
    ),
    "folds": _one_of(*FOLDS),
    "blocks": _either(_one_of("auto"), _COUNT),
    "block_size": _either(_one_of("auto"), _COUNT),
    "all_pairs": _FLAG,
    "clip": _either(
        _one_of(None),
        _several(
            ("a number above 0", lambda v: _at_least_zero(v) and v > 0), "one for each target"
        ),
    ),
    "delta": _SHARE,
    "candidates": _COUNT,
    "alpha_per_target": _FLAG,
    "one_standard_error": _FLAG,
    "prune": _either(_FLAG, ("the widths to try", _several(_WIDTH, "")[1])),
    "random_state": _either(
        _WHOLE,
        (
            "None, or one of NumPy's generators",
            lambda v: isinstance(v, np.random.RandomState | np.random.Generator | None),
        ),
    ),
}


def check_arguments(arguments: dict[str, Any]) -> None:
    for name in arguments.keys() & _RULES.keys():  # a subclass may have more
        wanted, holds = _RULES[name]
        if not holds(arguments[name]):
            raise InputError(f"{name} must be {wanted}; got {arguments[name]!r}.")


def check_parameters(parameters: dict[str, Any]) -> None:
    check_arguments(parameters)
    for name in ("n_hidden", "widths", "prune") * (not parameters.get("direct_links", False)):
        widths = parameters.get(name)
        if not isinstance(widths, str | bool | np.bool_ | None) and not np.all(widths):
            raise InputError(f"With {name}=0 there are no features. Set direct_links=True.")


def check_options(options: SolverOptions, task: str) -> None:
    """Refuse parameters of the solver that are each valid, but do not go together or with the task."""
    loss, solver = options.loss, options.solver
    if loss not in loss_names(task):
        other = "regression" if task == "classification" else "classification"
        raise InputError(
            f"loss={loss!r} is for {other}. For {task}, use one of {format_values(loss_names(task))}."
        )
    if not options.loss_function.is_least_squares and solver not in ("auto", *ITERATIVE_SOLVERS):
        raise InputError(
            f"solver={solver!r} solves only loss='squared'. For loss={loss!r}, use solver='auto', "
            "'lbfgs' or 'sgd'."
        )
    if options.l1_ratio and solver in ("dual", "svd", *WIDE_SOLVERS):
        raise InputError(f"solver={solver!r} has no L1 penalty. Use solver='auto', or l1_ratio=0.")
    if options.penalize_intercept and (
        options.l1_ratio or solver not in ("auto", *ITERATIVE_SOLVERS)
    ):
        raise InputError("penalize_intercept=True needs l1_ratio=0, and solver='auto'.")
    if loss == "huber" and options.epsilon == 0:
        raise InputError("With epsilon=0 Huber's loss is 0. Raise it, or use loss='absolute'.")
    if options.quantile != 0.5 and not options.loss_function.uses_quantile:
        raise InputError(f"quantile={options.quantile:g} needs loss='quantile'.")


def require_clips(clip: Any, n_targets: int) -> np.ndarray:
    if np.size(clip) not in (1, n_targets):
        raise InputError(
            f"clip has {np.size(clip)} values, but y has {format_count(n_targets, 'column')}."
        )
    return np.atleast_1d(np.asarray(clip, float))


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        drawn = int(random_state.integers(2**32))
    else:
        drawn = int(check_random_state(random_state).randint(2**32, dtype=np.int64))
    return saved.seed(drawn) if (saved := checkpoint.current()) else drawn


def claim_checkpoint(estimator: Any, rows: Rows) -> None:
    """Parameters that leave the passes' results as they are may change between tries."""
    if saved := checkpoint.current():
        parameters = estimator.get_params(deep=False) | {"cache": None, "max_iter": None}
        saved.claim({"class": type(estimator).__name__} | parameters, rows)

"""The nodes that turn X into a model's scores, for each kind of hidden layer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskelm.errors import InputError
from daskelm.export import functions
from daskelm.export.graph import Tensor
from daskelm.export.grown import grown_scores
from daskelm.maths.features.ensemble import Ensemble
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import (
    FiniteKernel,
    FunctionKernel,
    NamedKernel,
    PrecomputedKernel,
    squared_norms,
)
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.limits import InputLimits
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import is_multiclass
from daskelm.passes.predict import Predictor
from daskelm.solvers.gp_predictor import GPPredictor

# A runtime shows this when it refuses a missing value.
_GUARD_NAME = "An input is NaN or infinite, and the model was trained with missing='error'"

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "erf": functions.erf,
    "tanh": lambda z: z.apply("Tanh"),
    "sigmoid": lambda z: z.apply("Sigmoid"),
    "relu": lambda z: z.apply("Relu"),
    "cos": functions.cos,
    "rbf": lambda z: z.clip(-36, 0).apply("Exp"),
}
_LEAST_PROBABILITY = 1e-300  # of a Gaussian process, whose logarithm is its score


def check_exportable(layer: Layer) -> None:
    """Refuse a layer that no graph can stand for, and say why."""
    kernel = layer.kernel if isinstance(layer, KernelLayer) else None
    if isinstance(kernel, FunctionKernel):
        raise InputError(
            "This model's kernel is a Python function, which an ONNX graph cannot hold. Use one of "
            "the named kernels."
        )
    if isinstance(kernel, PrecomputedKernel):
        raise InputError(
            "This model's kernel is precomputed, so it does not know how to compare a new row with "
            "the training rows. Use one of the named kernels."
        )
    if type(layer) not in (RandomLayer, Ensemble, KernelLayer):
        raise InputError(
            f"This model's hidden layer is a {type(layer).__name__}, which is not one of "
            "daskelm's, so there is no ONNX graph for it."
        )


def refuse_missing(X: Tensor) -> Tensor:
    """Return X, through a node that fails if a value is missing.

    ONNX has no assertion, so the number of such values is used as an index that only 0 fits.
    """
    n_missing = X.is_missing().astype(float).apply("ReduceSum", keepdims=0).astype(np.int64)
    return X + X.graph.add_node("Gather", np.zeros(1), n_missing, name=_GUARD_NAME)


def compute_scores(predictor: Predictor, X: Tensor) -> Tensor:
    """Return what `predictor.unchecked_scores` does."""
    layer = predictor.features.layer
    if limits := predictor.features.limits:
        X = _within_limits(limits, X, layer.shape.n_inputs)
    if isinstance(layer, Ensemble):
        return grown_scores(layer, predictor.coef, X) + predictor.intercept
    inputs = _scale(layer.scaler, X)
    if isinstance(predictor, GPPredictor):
        return _process_scores(predictor, inputs)
    if isinstance(layer, RandomLayer):
        H = _random_features(layer, inputs)
    else:
        assert isinstance(layer, KernelLayer)
        H, _ = _kernel_values(layer, inputs)
    return H @ predictor.coef + predictor.intercept


def _within_limits(limits: InputLimits, X: Tensor, n_inputs: int) -> Tensor:
    low, high = np.full(n_inputs, -np.inf), np.full(n_inputs, np.inf)
    has_range = limits.low <= limits.high
    low[limits.inputs[has_range]] = limits.low[has_range]
    high[limits.inputs[has_range]] = limits.high[has_range]
    return X.is_missing().where(X, X.clip(low, high))


def _scale(scaler: Scaler, X: Tensor) -> Tensor:
    return (X.is_missing().where(scaler.fill, X) - scaler.center) / scaler.scale


def _squared_norms(inputs: Tensor) -> Tensor:
    return (inputs * inputs).sum(1)


def _random_features(layer: RandomLayer, inputs: Tensor) -> Tensor:
    if not len(layer.bias):  # there are only direct links
        return inputs
    projection, gain = inputs @ layer.weights.T, layer.sigma
    if layer.activation == "rbf":
        projection, gain = projection - 0.5 * _squared_norms(inputs), layer.sigma**2
    H = _ACTIVATIONS[layer.activation](gain * projection + layer.bias)
    return inputs.graph.concatenate([H, inputs], axis=1) if layer.direct_links else H


def _kernel_values(layer: KernelLayer, inputs: Tensor) -> tuple[Tensor, Callable[[], Any]]:
    """Return k(x, c) for each centre, and what adds the nodes of k(x, x) if that is needed."""
    kernel, centres = layer.kernel, layer.centres
    if isinstance(kernel, FiniteKernel):
        H, n_units = _random_features(kernel.layer, inputs), kernel.layer.shape.width
        of_centres = kernel.layer.features(centres, float).T / n_units
        return H @ of_centres, lambda: _squared_norms(H) / n_units
    assert isinstance(kernel, NamedKernel)
    squares = _squared_norms(inputs)
    centre_squares = inputs.graph.constant(squared_norms(centres))
    values = _named_kernel(kernel, inputs @ centres.T, squares, centre_squares)
    return values, lambda: _named_kernel(kernel, squares, squares, squares)


def _named_kernel(
    kernel: NamedKernel, products: Tensor, row_squares: Tensor, centre_squares: Tensor
) -> Tensor:
    """Return a kernel from x·c, ‖x‖² and ‖c‖², by the table in `maths/features/kernels.py`."""
    if kernel.name == "gaussian":
        return _ACTIVATIONS["rbf"](
            kernel.sigma**2 * (products - (row_squares + centre_squares) / 2)
        )
    offset = kernel.bias_scale**2
    damping = 0.5 / kernel.sigma**2 if kernel.name == "nnk" else 0
    row_lengths, centre_lengths = (
        (squares + (offset + damping)).apply("Max", 1e-30).apply("Sqrt")
        for squares in (row_squares, centre_squares)
    )
    lengths = row_lengths * centre_lengths
    cosine = ((products + offset) / lengths).clip(-1, 1)
    if kernel.name == "nnk":
        return 2 / np.pi * functions.asin(cosine)
    sine = (1 - cosine * cosine).apply("Sqrt")
    angle_from_opposite = np.pi / 2 + functions.asin(cosine)
    return kernel.sigma**2 / np.pi * lengths * (sine + angle_from_opposite * cosine)


def _process_scores(predictor: GPPredictor, inputs: Tensor) -> Tensor:
    """Return the scores of Gaussian processes, which count the posterior's variance."""
    layer = predictor.features.layer
    assert isinstance(layer, KernelLayer)
    values, diagonal = _kernel_values(layer, inputs)
    explained = [
        _squared_norms(values @ (predictor.amplitude * np.triu(shrink)))
        for shrink in predictor.shrinks
    ]
    variances = predictor.amplitude * diagonal() - inputs.graph.concatenate(explained, axis=1)
    probits = values @ predictor.coef / (1 + variances.apply("Relu")).apply("Sqrt")
    balance = functions.erf(probits / np.sqrt(2))  # 2 Φ - 1
    log_for, log_against = (
        (0.5 + sign * balance).apply("Max", _LEAST_PROBABILITY).apply("Log") for sign in (0.5, -0.5)
    )
    return log_for if is_multiclass(predictor.targets) else log_for - log_against

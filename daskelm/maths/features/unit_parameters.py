"""The weights of a hidden layer as one matrix on the scaled inputs, for users to read."""

from typing import NamedTuple

import numpy as np

from daskelm.maths.features.ensemble import Ensemble
from daskelm.maths.features.gates import NO_ROW
from daskelm.maths.features.grown_layer import GrownLayer
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.random_layer import RandomLayer


class UnitParameters(NamedTuple):
    """Unit j is f(z · weights[:, j] + bias[j]) of the scaled inputs z, times any parent's value.

    For "rbf", f(u) is exp(u - sigma² ‖z‖² / 2). For a grown layer f clips to [0, 1], and the
    formula leaves out the compression of far tails and the flags of missing values.
    """

    weights: np.ndarray  # (n_inputs, n_hidden)
    bias: np.ndarray
    parents: np.ndarray  # an earlier unit, or -1


def unit_parameters(layer: Layer) -> UnitParameters | None:
    """Return the parameters of a random or a grown layer, or None for any other."""
    if isinstance(layer, RandomLayer):
        gain = layer.sigma**2 if layer.activation == "rbf" else layer.sigma
        weights = np.multiply(layer.weights.T, gain, dtype=float)
        return UnitParameters(weights, layer.bias.copy(), np.full(len(layer.bias), -1))
    if not isinstance(layer, Ensemble):
        return None
    by_member = map(_gate_weights, layer.members)
    weights, bias = map(np.hstack, zip(*by_member, strict=True))
    scaler = layer.scaler
    return UnitParameters(
        weights * scaler.scale[:, None], bias + scaler.center @ weights, layer.parents - 1
    )


def _gate_weights(layer: GrownLayer) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the biases of a member's gates, on the inputs as they are given."""
    coder, gates = layer.coder, layer.gates
    compactor = coder.compactor
    on_numbers = (np.arange(coder.n_numbers)[:, None] == gates.variable).astype(float)
    is_mix = gates.mix != NO_ROW
    on_numbers[:, is_mix] = gates.mixes[gates.mix[is_mix]].T
    on_columns = on_numbers[: len(coder.columns)] / coder.scale[:, None]

    weights = np.zeros((compactor.n_inputs, len(layer.parents)))
    weights[compactor.plain[coder.columns]] = on_columns
    bias = -coder.center @ on_columns - gates.zero
    for j in np.flatnonzero(gates.table != NO_ROW):
        start, stop = compactor.categories[gates.variable[j] - coder.n_numbers]
        scores = gates.tables[gates.table[j]].astype(float)  # the first is for no level at all
        weights[start:stop, j] = scores[1 : 1 + stop - start] - scores[0]
        bias[j] += scores[0]
    return weights * gates.slope, bias * gates.slope

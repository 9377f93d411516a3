"""The nodes of a grown layer. All its members' units are computed together, one to a matrix row."""

import numpy as np

from daskelm.export.graph import Tensor, integers
from daskelm.maths.features.ensemble import Ensemble
from daskelm.maths.features.gates import NO_ROW, Gates
from daskelm.maths.features.variables import LINEAR_RANGE, VariableCoder


def grown_scores(layer: Ensemble, coef: np.ndarray, X: Tensor) -> Tensor:
    """Return H @ coef."""
    coder = layer.members[0].coder
    gates = Gates.join([member.gates for member in layer.members])
    directions, rows = _directions(coder, gates, X.apply("Transpose"))

    # A gate that is always 1 comes first, and stands for the constant.
    z = directions.take(np.r_[0, rows], axis=0)
    slope = np.r_[0.0, gates.slope.astype(float)]
    offset = np.r_[1.0, -slope[1:] * gates.zero]
    units = (z * slope[:, None] + offset[:, None]).clip(0, 1)

    # Each round doubles how many of its ancestors' gates a unit has been multiplied by.
    ancestors = np.r_[0, layer.parents]
    while ancestors.any():
        units = units * units.take(ancestors, axis=0)
        ancestors = ancestors[ancestors]
    weights = np.pad(layer.sigma * coef.T, [(0, 0), (1, 0)])
    return (weights @ units).apply("Transpose")


def _directions(coder: VariableCoder, gates: Gates, inputs: Tensor) -> tuple[Tensor, np.ndarray]:
    """Return the numbers, the mixes and the levels' scores, and which of them each gate reads."""
    numbers = _numbers(coder, inputs)
    parts = [numbers]
    if len(gates.mixes):
        parts.append(gates.mixes @ numbers)
    rows = np.where(gates.mix == NO_ROW, gates.variable, coder.n_numbers + gates.mix)

    has_table = gates.table != NO_ROW
    if has_table.any():
        pairs = np.c_[gates.table, gates.variable - coder.n_numbers][has_table]
        pairs, pair_of_gate = np.unique(pairs, axis=0, return_inverse=True)
        tables, categories = pairs.T
        levels = _levels(coder, inputs).take(categories, axis=0)
        positions = levels + integers(tables * gates.tables.shape[1])[:, None]
        parts.append(inputs.graph.constant(gates.tables.ravel()).take(positions, axis=0))
        rows[has_table] = coder.n_numbers + len(gates.mixes) + pair_of_gate.ravel()
    return inputs.graph.concatenate(parts, axis=0), rows


def _numbers(coder: VariableCoder, inputs: Tensor) -> Tensor:
    """Return the variables that are numbers, as `VariableCoder.apply` does."""
    plain = coder.compactor.plain
    parts = []
    if len(coder.columns):
        values = inputs.take(plain[coder.columns], axis=0)
        within = values.clip(coder.low[:, None], coder.high[:, None])
        z = values.is_missing().where(0, (within - coder.center[:, None]) / coder.scale[:, None])
        linear = z.clip(-LINEAR_RANGE, LINEAR_RANGE)
        tail = z.apply("Sign") * (1 + (z - linear).apply("Abs")).apply("Log")
        parts.append((linear + tail).astype(np.float32).astype(float))
    if len(coder.flagged):
        parts.append(inputs.take(plain[coder.flagged], axis=0).is_missing().astype(float))
    if not parts:
        parts.append(inputs.take([0], axis=0).is_missing().astype(float) * 0)
    return inputs.graph.concatenate(parts, axis=0)


def _levels(coder: VariableCoder, inputs: Tensor) -> Tensor:
    """Return the number of each category's level, from its one-hot inputs."""
    levels = [
        np.arange(1.0, 1 + stop - start)[None] @ inputs.take(np.arange(start, stop), axis=0)
        for start, stop in coder.compactor.categories
    ]
    return inputs.graph.concatenate(levels, axis=0).astype(np.int64)

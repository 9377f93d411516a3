"""Scores candidates by learning theory: by a bound on their error, or by their stability."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.targets import (
    ClassTargets,
    MultilabelTargets,
    RegressionTargets,
    Targets,
)
from daskelm.maths.stats import bounds
from daskelm.maths.stats.risk import Risk
from daskelm.selection import stability
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.validation import ValidationResult, validate
from daskelm.solvers.options import SolverOptions

DELTA = 0.05


def with_stability(
    rows: Rows, grid: CandidateGrid, layers: Sequence[Layer]
) -> Iterator[ValidationResult]:
    """Yield each layer's hypothesis stability, with minus its validation error as the score."""
    blocks = stability.subsamples_for(rows, grid, len(layers))
    means = stability.changes(rows, grid, layers, blocks).mean(axis=0)
    by_sigma = {layer.sigma: mean for layer, mean in zip(layers, means, strict=True)}
    for found in validate(rows, grid, layers):
        yield replace(found, stability=by_sigma[found.layer.sigma])
        del found  # before the next pass begins


def by_bound(
    method: str, rows: Rows, grid: CandidateGrid, layers: Sequence[Layer], nats: float
) -> Iterator[ValidationResult]:
    """Each layer's results, with minus the bound as the score. `nats` pays for the choice."""
    n, nats = grid.subsampling.n_usable, nats + math.log(1 / DELTA)
    if method == "hypothesis_stability_bound":
        changes = stability.changes(
            rows, grid, layers, stability.subsamples_for(rows, grid, len(layers))
        )
        upper = changes.mean(axis=0) + math.sqrt((nats + math.log(2)) / (2 * len(changes)))
        betas = {layer.sigma: beta for layer, beta in zip(layers, upper, strict=True)}
    for found in validate(rows, grid, layers):
        risks = -found.scores.mean(axis=0)
        if method == "hypothesis_stability_bound":
            bound = bounds.hypothesis_stability(risks[..., 0], betas[found.layer.sigma], n, nats)
        elif method == "rademacher":
            bound = _rademacher(grid, found, risks, nats)
        else:
            sizes, risk = np.add(grid.sizes, 1), Risk(grid.batcher.targets, grid.subsampling.clip)
            beta = uniform_beta(grid.options, risk, grid.alphas[:, None], sizes, n)
            bound = bounds.uniform_stability(risks[..., 0], beta, n, nats)
        scores = -np.minimum(bound, 1e100)[None, ..., None]
        yield replace(found, scores=scores, test_rows=np.array([n]))


def uniform_beta(
    options: SolverOptions, risk: Risk, alpha: np.ndarray, size: np.ndarray | int, n: int
) -> np.ndarray:
    """The most that removing a row can change another's loss. `size` is sup ‖φ‖², or h + 1."""
    heaviest, epsilon = _heaviest(risk.targets), options.epsilons(risk.targets.n_columns).max()
    alpha = np.maximum(alpha, 1e-100)
    slope = bounds.training_slope(
        options.loss, alpha, size, heaviest * n, epsilon, options.quantile
    )
    steepness = 2 if risk.rivals > 1 else 1 / risk.clip.min()  # a margin moves with two scores
    return steepness * heaviest * slope * size / (2 * alpha)


def require_uniform_stability(options: SolverOptions, is_bounded: bool, targets: Targets) -> None:
    objection = None
    if not is_bounded:
        objection = "features with a bound, which relu, direct links and some kernels do not have"
    elif options.l1_ratio:
        objection = "a pure L2 penalty, so l1_ratio=0"
    elif options.loss == "squared" and isinstance(targets, RegressionTargets):
        objection = "a loss with a bounded slope, such as loss='huber', since y has no bound"
    if objection:
        raise InputError(f"Uniform stability needs {objection}. Or use another method.")


def _heaviest(targets: Targets) -> float:
    if isinstance(targets, ClassTargets) and targets.class_weight is not None:
        return float(targets.class_weight.max())
    if isinstance(targets, MultilabelTargets) and targets.class_weight is not None:
        return float(targets.class_weight.max(axis=0).prod())
    return 1.0


def _rademacher(
    grid: CandidateGrid, found: ValidationResult, risks: np.ndarray, nats: float
) -> np.ndarray:
    risk = grid.scorer
    assert isinstance(risk, Risk)
    sums, sizes, n = found.summed.sums, np.array(grid.sizes), grid.subsampling.n_usable
    squares = (sums.squares / sums.weight + sums.mean**2)[: grid.shape.width]
    squares = squares if grid.natural_order is None else squares[grid.natural_order]
    trace = n * (np.cumsum(squares)[sizes - 1] + 1) / (sizes + 1)
    return bounds.rademacher(
        risk.by_radius(risks, found.paths[0].norms.T), trace, n, risk.rivals, nats
    )

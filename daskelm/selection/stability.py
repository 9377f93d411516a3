"""The Bag of Little Hypothesis Stabilities (Oneto et al.).

Hypothesis stability is the mean change in a new row's loss when one training row is removed. It is
estimated on about √n blocks of about √n rows, with alpha as it is for all the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_count
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.maths.stats import leave_two_out
from daskelm.maths.stats.bounds import kl_inverse
from daskelm.maths.stats.risk import Risk
from daskelm.passes.predict import layer_cost
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.subsamples import Subsamples
from daskelm.solvers import in_memory
from daskelm.solvers.rounding import is_large_job
from daskelm.storage.stored_names import stored_as

_FEWEST_ROWS = 4  # in a block
_LARGEST_BLOCK, _LARGEST_SEARCHED_BLOCK, _FEWEST_BLOCKS = 1000, 400, 64  # unless the user says
_FITS, _AFFORDABLE = 4, 2e12  # the operations to spend, in fits or outright


@dataclass(frozen=True)
class Stability:
    """How much a new row's loss changes, on average, when one training row is removed.

    Attributes
    ----------
    estimate : float
    interval : (float, float)
        It holds the stability at `block_size` rows with probability 1 - `delta`.
    blocks, block_size : int
    delta : float
    """

    estimate: float
    interval: tuple[float, float]
    blocks: int
    block_size: int
    delta: float

    def __str__(self) -> str:
        return (
            f"Removing one of {self.block_size:,} training rows changes a new row's loss by "
            f"{self.estimate:.3g} on average: from {self.interval[0]:.3g} to {self.interval[1]:.3g}"
            f" with {100 * (1 - self.delta):.14g}% confidence, by {format_count(self.blocks, 'block')}."
        )


def estimate(rows: Rows, grid: CandidateGrid, layer: Layer, delta: float) -> Stability:
    """For a study of one model."""
    blocks = subsamples_for(rows, grid, 1)
    found = changes(rows, grid, [layer], blocks)
    mean, budget = float(found.mean()), math.log(2 / delta) / len(found)
    interval = 1 - kl_inverse(1 - mean, budget), kl_inverse(mean, budget)
    return Stability(mean, interval, len(found), blocks.size, delta)


def subsamples_for(rows: Rows, grid: CandidateGrid, n_layers: int) -> Subsamples:
    """What the user has not set is capped on a large job."""
    subsampling, n = grid.subsampling, grid.subsampling.n_usable
    alone = n_layers * len(grid.widths) * len(grid.alphas) == 1
    largest = _LARGEST_BLOCK if alone else _LARGEST_SEARCHED_BLOCK
    size = subsampling.size or max(min(math.isqrt(n), largest), _FEWEST_ROWS)
    if not _FEWEST_ROWS <= size <= n:
        raise InputError(
            f"A block needs from {_FEWEST_ROWS} rows up to the data's {n:,}; got {size:,}."
        )
    fit = n * (layer_cost(grid.shape, "float32").flops + grid.shape.width**2)
    spent = max(_FITS * fit / (1 if alone else 2), _AFFORDABLE)
    affordable = max(int(spent / (n_layers * _flops(grid, size))), _FEWEST_BLOCKS)
    count = min(subsampling.count or min(affordable, math.isqrt(n) + 1), n // size)
    return Subsamples(count, size, n, len(rows), subsampling.seed)


def changes(
    rows: Rows, grid: CandidateGrid, layers: Sequence[Layer], blocks: Subsamples
) -> np.ndarray:
    """Each block's estimate, by [block, layer, alpha, width]."""
    large = is_large_job(blocks.count * len(layers) * _flops(grid, blocks.size))
    single = grid.options.precision == "float32" or (grid.options.precision == "auto" and large)
    work = partial(blocks.each, partial(_of_block, grid, layers, single))
    with blocks.draw(rows, grid.batcher.targets, grid.batcher.missing) as partitions:
        results = partitions.map("training blocks", work, cost(rows, grid, blocks, len(layers)))
    if not (found := [block for block in results if block is not None]):
        raise InputError(f"No block has {_FEWEST_ROWS} usable rows. Raise block_size=.")
    return np.array(found)


def cost(rows: Rows, grid: CandidateGrid, blocks: Subsamples, n_layers: int) -> Cost:
    m, width = blocks.size, grid.shape.width
    side = width if grid.options.l1_ratio else m
    matrices = 4 if grid.options.is_ridge else 6 + 4 * grid.batcher.targets.n_columns
    return Cost(
        task_bytes=blocks.partition_bytes(rows, grid.batcher.targets)
        + 32 * m * width
        + 8 * matrices * side**2,
        shared_bytes=layer_cost(grid.shape, "float64").shared_bytes * n_layers,
        finish_flops=blocks.count * n_layers * _flops(grid, m),
        advice="lower block_size=",
    )


def _flops(grid: CandidateGrid, m: int) -> float:
    """Of one block and layer."""
    k, candidates = grid.batcher.targets.n_columns, len(grid.widths) * len(grid.alphas)
    features = m * (layer_cost(grid.shape, "float32").flops + m * grid.shape.width)
    if grid.options.is_ridge:
        return features + candidates * (
            (1.5 if candidates == 1 else 4) * m**3 + 100 * k * m**2 + 1e7
        )
    side = grid.shape.width if grid.options.l1_ratio else m
    return 4 * features + candidates * 10 * k * (3 * side**3 + 5e7)


@stored_as("_of_block")
def _of_block(
    grid: CandidateGrid, layers: Sequence[Layer], single: bool, number: int, block: EncodedBatch
) -> np.ndarray | None:
    if len(block.X) < _FEWEST_ROWS:
        return None
    return np.array([_of_layer(grid, layer, single, block) for layer in layers])


def _of_layer(grid: CandidateGrid, layer: Layer, single: bool, block: EncodedBatch) -> np.ndarray:
    (X, Y, weight), risk = block, Risk(grid.batcher.targets, grid.subsampling.clip)
    H = grid.features(layer, X, "float32" if single and grid.options.is_ridge else "float64")
    if not grid.options.is_ridge:
        return np.column_stack([_by_refits(grid, risk, H[:, :s], Y, weight) for s in grid.sizes])
    found = leave_two_out.leave_two_out_changes(
        H, Y, weight, grid.sizes, grid.alphas, risk, grid.subsampling.all_pairs
    )
    return _of_layer(grid, layer, False, block) if found is None else found


def _by_refits(
    grid: CandidateGrid, risk: Risk, H: np.ndarray, Y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """The paper's estimate: the change at the last row, which is spare, when the first leaves."""
    losses = []
    for part in (np.s_[:-1], np.s_[1:-1]):
        coef = in_memory.solutions(
            grid.options, risk.targets, H[part], Y[part], weight[part], grid.alphas
        )
        losses.append(risk.losses(np.tensordot(H[-1:], coef[:-1], 1) + coef[-1], Y[-1:])[0, :, 0])
    return np.nan_to_num(np.abs(losses[0] - losses[1]), nan=1)

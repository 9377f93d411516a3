"""Grows the members of a layer on a sample of the rows, as parallel tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from daskelm.engine.blas import blas_threads
from daskelm.engine.machine import active_client
from daskelm.engine.plan import Cost
from daskelm.engine.tasks import run_tasks
from daskelm.maths.features.ensemble import EnsembleShape
from daskelm.maths.features.gates import Gates
from daskelm.maths.features.grown_layer import GrownLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.variables import Compactor, VariableCoder
from daskelm.maths.growth.grower import N_CANDIDATES, Grower, Round
from daskelm.maths.growth.mixes import N_MIXES
from daskelm.maths.growth.sample import BinnedRows, GrowthSample
from daskelm.maths.growth.targets import MAX_TARGETS, newton_targets
from daskelm.maths.growth.units import STRIP_ROWS
from daskelm.maths.hashing import hash_rows
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.passes.gram import sum_moments
from daskelm.solvers.layer_family import precompile_training
from daskelm.storage.stored_names import stored_as

_ROUND_BYTES = 2**23  # of the cuts, the ramps and the products of one round
_PILOT_UNITS = 64  # of the rough model of counts from which a member takes its Newton step


@stored_as("SampleSplit", "rows weight n_training")
class SampleSplit(NamedTuple):
    """The rows of a sample that a member grows on, and then those that tell it when to stop."""

    rows: np.ndarray
    weight: np.ndarray
    n_training: int

    @classmethod
    def of(cls, training_weight: np.ndarray, held_weight: np.ndarray) -> "SampleSplit":
        """Return the split in which each row of the sample has these weights on the two sides."""
        training, held = np.flatnonzero(training_weight), np.flatnonzero(held_weight)
        weight = np.r_[training_weight[training], held_weight[held]]
        return cls(np.r_[training, held], weight, len(training))


class Member(NamedTuple):
    """A grown member, and its residuals on the held-out rows at any penalties that were tried."""

    layer: GrownLayer
    residuals: np.ndarray | None  # [penalty, target, row]


@stored_as("Growth", "coder compact Y splits max_units penalties seed", added="has_counts")
@dataclass(frozen=True)
class Growth:
    """All that the tasks need. Member j grows on split j modulo the number of splits."""

    coder: VariableCoder
    compact: np.ndarray  # the sample's X
    Y: np.ndarray
    splits: Sequence[SampleSplit]
    max_units: int
    penalties: np.ndarray | None  # to try on the grown units, in rows of the mean weight
    seed: int
    has_counts: bool | None = None  # whether Y is `relative_counts`, for a loss with a log link

    def run(self, n_members: int, cost: Cost, scaler: Scaler) -> list[Member]:
        """Grow the members in parallel."""
        with blas_threads(1):  # so that no rounding depends on the number of cores
            binned = BinnedRows.of(self.coder, self.compact)
        results = run_tasks(
            "growing",
            partial(self._grow, binned),
            range(n_members),
            cost=cost,
            identity=self,
            types=(Round, Gates),
            unit="members",
        )
        return [
            Member(_join_rounds(rounds, self.coder, scaler), residuals)
            for *rounds, residuals in results
        ]

    def _grow(self, binned: BinnedRows, member: int) -> Iterator:
        """Yield one member's rounds, so that a failed job stops it soon, and then its residuals."""
        split = self.splits[member % len(self.splits)]
        sample = GrowthSample.of_rows(binned, self.Y, *split)
        max_units = min(self.max_units, most_useful_units(sample.n_training))
        rng = np.random.default_rng([self.seed, member])
        factors = np.ones(sample.n_rows, np.float32)
        if self.has_counts:
            counts = self.Y[split.rows]
            means = counts - _pilot_residual(sample, min(max_units, _PILOT_UNITS), rng)
            Y, factors = newton_targets(counts, means)
            sample = sample.with_targets(Y, split.weight * factors)
        grower = Grower(sample, max_units, rng)
        yield from grower
        if self.penalties is None:
            yield None
        else:
            yield grower.held_out_residuals(self.penalties) * np.sqrt(factors[split.n_training :])


def _pilot_residual(sample: GrowthSample, n_units: int, rng: np.random.Generator) -> np.ndarray:
    """Grow a small member by least squares, and return its residual by [row, target]."""
    pilot = Grower(sample, n_units, rng)
    for _ in pilot:
        pass
    return pilot.residual.T


def most_useful_units(n_rows: int) -> int:
    """Return the most units that so many distinct rows can need. The first rounds waste some."""
    return 2 * n_rows + 64


def growth_cost(
    shape: EnsembleShape, *, n_variables: int, row_bytes: int, n_targets: int, has_sample: bool
) -> Cost:
    """Return the cost of `Growth.run`, for a sample whose compact rows have these sizes.

    With `has_sample` this process holds the sample and its bins already, so only a cluster needs
    room for them.
    """
    n, h = shape.sample_rows, shape.member_units
    k = min(n_targets, MAX_TARGETS)
    # A row has the units and the candidates, the variables and the mixes with their bins, and
    # copies of Y and of the residual.
    bytes_per_row = h + N_CANDIDATES + 5 * (n_variables + N_MIXES) + 24 * k + 32
    matrix_bytes = 32 * h**2 + 4 * STRIP_ROWS * (h + N_CANDIDATES)
    shared_bytes = 0
    if not has_sample or active_client():
        shared_bytes = BinnedRows.bytes_needed(n, n_variables) + n * (row_bytes + 4 * k + 16)
    flops_per_row = 3 * h**2 + (2 * n_variables + k * h / 32) * h
    return Cost(
        task_bytes=n * bytes_per_row + matrix_bytes + _ROUND_BYTES,
        shared_bytes=shared_bytes,
        finish_flops=shape.n_members * (n * flops_per_row + 8 * h**3),
        batch_rows=n,
        advice="use layer='random'",
    )


@cache
def precompile_growth(precision: str) -> None:
    """Grow and sum a layer of two units on made-up rows, which loads the loops that do that."""
    precompile_training("erf", precision)
    X, ones = np.eye(8, 2, dtype=precision), np.ones(8)
    compactor = Compactor.of(2, one_hot=())
    compact = compactor.apply(X)
    hash_rows(compact, seed=0)
    coder = VariableCoder.of(compactor, compact)
    sample = GrowthSample.of_rows(BinnedRows.of(coder, compact), X, *SampleSplit.of(ones, ones))
    rounds = list(Grower(sample, max_units=2, rng=np.random.default_rng(0)))
    layer = _join_rounds(rounds, coder, Scaler.identity(2))
    batch = EncodedBatch(X, ones[:, None], ones)
    sum_moments([batch], [layer], n_targets=1, dtype=precision, max_rows=8)


def _join_rounds(rounds: Sequence[Round], coder: VariableCoder, scaler: Scaler) -> GrownLayer:
    """Return the layer that has the units of all the rounds, with a height of 1."""
    parents = np.concatenate([added.parents for added in rounds])
    return GrownLayer(1.0, scaler, coder, parents, Gates.join([added.gates for added in rounds]))

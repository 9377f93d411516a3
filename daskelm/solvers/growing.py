"""Grows the members of a layer on a sample of the rows, as parallel tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskelm.engine.machine import active_client
from daskelm.engine.plan import Cost
from daskelm.engine.tasks import run_tasks
from daskelm.maths.features.ensemble import EnsembleShape
from daskelm.maths.features.gates import Gates
from daskelm.maths.features.grown_layer import GrownLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.variables import VariableCoder
from daskelm.maths.growth.grower import N_CANDIDATES, Grower, Round
from daskelm.maths.growth.mixes import N_MIXES
from daskelm.maths.growth.sample import GrowthSample
from daskelm.maths.growth.targets import MAX_TARGETS
from daskelm.storage.stored_names import stored_as

_MIN_UNITS = 16  # that a member may have, however few its rows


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


@stored_as("Growth", "coder compact Y splits max_units penalties seed")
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

    def run(self, n_members: int, cost: Cost, scaler: Scaler) -> list[Member]:
        """Grow the members in parallel."""
        results = run_tasks(
            "growing",
            self._grow,
            range(n_members),
            cost=cost,
            identity=self,
            types=(Round, Gates),
            unit="members",
        )
        members = []
        for *rounds, residuals in results:
            parents = np.concatenate([added.parents for added in rounds])
            gates = Gates.join([added.gates for added in rounds])
            members.append(Member(GrownLayer(1.0, scaler, self.coder, parents, gates), residuals))
        return members

    def _grow(self, member: int) -> Iterator:
        """Yield one member's rounds, so that a failed job stops it soon, and then its residuals."""
        rows, weight, n_training = self.splits[member % len(self.splits)]
        sample = GrowthSample.of(self.coder, self.compact[rows], self.Y[rows], weight, n_training)
        max_units = min(self.max_units, max(n_training, _MIN_UNITS))
        grower = Grower(sample, max_units, np.random.default_rng([self.seed, member]))
        yield from grower
        yield None if self.penalties is None else grower.held_out_residuals(self.penalties)


def growth_cost(
    shape: EnsembleShape, *, n_columns: int, row_bytes: int, n_targets: int, has_sample: bool
) -> Cost:
    """Return the cost of `Growth.run`, for a sample whose compact rows have these sizes.

    With `has_sample` this process holds the sample already, so only a cluster needs room for it.
    """
    is_held = has_sample and active_client() is None
    n, h = shape.sample_rows, shape.member_units
    k = min(n_targets, MAX_TARGETS)
    per_row = (h + N_CANDIDATES) + 5 * n_columns + max(row_bytes, 10 * N_MIXES) + 32 * k + 40
    matrices = 32 * h**2 + 4096 * (h + N_CANDIDATES) + 24 * min(n_columns, 2048) ** 2
    flops_per_row = 3 * h**2 + (2 * n_columns + k * h / 32) * h
    return Cost(
        task_bytes=n * per_row + matrices + min(n, 2**13) * 12 * n_columns + 2**23,
        shared_bytes=0 if is_held else n * (row_bytes + 4 * k + 16),
        finish_flops=shape.n_members * (n * flops_per_row + 8 * h**3),
        batch_rows=n,
        advice="use layer='random'",
    )

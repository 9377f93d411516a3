"""Finds out whether rows count equally, as every bound and every conformal limit assumes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass


@dataclass(frozen=True)
class _WeightRange:
    """The least and the greatest weight above 0."""

    low: float
    high: float

    @classmethod
    def of(cls, batches: Batches) -> Self:
        """Find the range of the weights of one leaf."""
        weights = (batch.weight[batch.weight > 0].astype(float) for batch in batches)
        return merge_all(cls(w.min(initial=np.inf), w.max(initial=0)) for w in weights)

    def merge(self, other: Self) -> Self:
        return type(self)(min(self.low, other.low), max(self.high, other.high))


def has_unequal_weights(rows: Rows) -> bool:
    """Return whether the weights above 0 differ, from a pass that reads only the weights."""
    if "weight" not in rows:
        return False
    job = Pass("reading weights", _WeightRange.of, Cost(flops=500, row_bytes=32, batch_rows=2**17))
    weights = run_pass(job, rows.without("X", "y", "groups"))
    return weights.high > weights.low * (1 + 1e-6)

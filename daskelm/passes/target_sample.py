"""The pass that draws a random sample of y, from which its scale is estimated robustly."""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.hashing import uniform_from_hash
from daskelm.passes.checks import filter_rows

_SAMPLE_VALUES = 2**17  # in all the columns of the sample, unless that would leave too few rows
_MIN_SAMPLE_ROWS = 1000


class TargetSample(NamedTuple):
    """Random rows of y with their weights, and the extremes of all its usable rows."""

    Y: np.ndarray  # (rows, columns)
    weight: np.ndarray
    extremes: np.ndarray  # [least or greatest, column], or no rows if none was usable

    def merge(self, other: "TargetSample") -> "TargetSample":
        extremes = _extremes(np.r_[self.extremes, other.extremes])
        return TargetSample(np.r_[self.Y, other.Y], np.r_[self.weight, other.weight], extremes)


def sample_targets(rows: Rows, missing: str) -> TargetSample:
    """Draw a sample of regression targets. X is read only if its missing values drop rows."""
    rows = rows.without("groups") if missing == "drop" else rows.without("X", "groups")
    share = max(_SAMPLE_VALUES // rows["y"].n_columns, _MIN_SAMPLE_ROWS) / len(rows)
    return run_pass(Pass("sampling", partial(_sample_leaf, share, missing), Cost(flops=2000)), rows)


def _sample_leaf(share: float, missing: str, batches: Batches) -> TargetSample:
    def sample_batch(batch: Batch) -> TargetSample:
        usable, _ = filter_rows(batch.with_row_numbers(), missing)
        Y, weight = RegressionTargets(usable.y.shape[1:]).encode(usable.y, usable.weight)
        is_drawn = uniform_from_hash(usable.row_numbers, 2) < share
        return TargetSample(Y[is_drawn], weight[is_drawn], _extremes(Y))

    # They are joined once, since merging them in turn would copy the first ones again and again.
    samples = [sample_batch(batch) for batch in batches]
    Y, weight, extremes = map(np.concatenate, zip(*samples, strict=True))
    return TargetSample(Y, weight, _extremes(extremes))


def _extremes(Y: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value of each column, or no rows if Y has none."""
    return np.stack([Y.min(axis=0), Y.max(axis=0)]) if len(Y) else Y

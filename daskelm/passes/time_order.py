"""The pass that checks a table's dates against the claim that its rows are in time order."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.errors import format_count, warn


class _DateOrder(NamedTuple):
    """The summary of consecutive rows. Each field has an entry for each date column."""

    first: np.ndarray  # the first date, or NaN if all are empty
    last: np.ndarray
    rises: np.ndarray  # how many dates are later than the one before them
    falls: np.ndarray  # and how many are earlier

    @classmethod
    def of(cls, starts: list[int], batches: Batches) -> "_DateOrder":
        """Summarise a leaf, in whose X the inputs of the date columns begin at `starts`."""

        def summarise(batch: Batch) -> _DateOrder:
            return cls(*np.transpose([_count_steps(batch.X[:, j : j + 3]) for j in starts]))

        return merge_all(map(summarise, batches))

    def merge(self, other: "_DateOrder") -> "_DateOrder":
        return _DateOrder(
            first=np.where(np.isnan(self.first), other.first, self.first),
            last=np.where(np.isnan(other.last), self.last, other.last),
            rises=self.rises + other.rises + (other.first > self.last),
            falls=self.falls + other.falls + (other.first < self.last),
        )


def _count_steps(inputs: np.ndarray) -> tuple[float, ...]:
    """Return the fields of `_DateOrder` for one date, from its days and its first cycle.

    An empty cell may have been given the mean date, but it has neither a sine nor a cosine.
    """
    days, sine, cosine = inputs.T
    days = days[sine**2 + cosine**2 > 0.5]
    if not len(days):
        return np.nan, np.nan, 0, 0
    steps = np.diff(days)
    return days[0], days[-1], float(np.sum(steps > 0)), float(np.sum(steps < 0))


def warn_unless_in_time_order(X: object, date_inputs: Mapping[str, int]) -> None:
    """Warn if a table has dates that vary, and no column of them ascends.

    One such column is enough, since the others may be dates of birth and the like.
    """
    if not date_inputs:
        return
    rows = Rows.of(X=X)
    summarise = partial(_DateOrder.of, list(date_inputs.values()))
    cost = Cost(flops=100 * rows["X"].shape[1], row_bytes=64)
    order = run_pass(Pass("checking dates", summarise, cost), rows)
    falls = np.where(order.rises + order.falls > 0, order.falls, np.inf)
    best = int(falls.argmin())
    if 0 < falls[best] < np.inf:
        warn(
            f"The folds take the rows to be in time order, but {list(date_inputs)[best]!r} goes "
            f"back in time in {format_count(int(falls[best]), 'row')} of {len(rows):,}. If that is "
            "their time, sort the rows by it, oldest first, or the scores will be too good."
        )

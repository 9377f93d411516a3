"""Takes a sample of the rows as they pass."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.rows import Batch
from daskelm.maths.features.targets import LabelCounts, label_positions
from daskelm.maths.hashing import uniform_from_hash
from daskelm.storage.stored_names import stored_as


@stored_as(
    "Thinning",
    "labels rates seed reweighs",
    added="weight_factor",
    renamed={"reweighs": "reweights"},
)
@dataclass(frozen=True)
class RowSampler:
    """Draws a random sample of the rows, in which rare classes may have a larger share.

    Each row that is drawn has its weight divided by its chance, to make up for those that are not.
    """

    labels: np.ndarray | None  # the classes, if each has a rate of its own
    rates: np.ndarray  # the chance that a row is kept, for each label or for all
    seed: int
    reweights: bool = True  # False where a row must keep the weight that it was trained with
    weight_factor: float | None = None  # by which every weight is then multiplied, if any

    @classmethod
    def of(cls, size: int, n_rows: int, classes: LabelCounts | None, seed: int) -> Self | None:
        """Return a sampler of about `size` of the `n_rows` rows, or None if that is all of them."""
        if size >= n_rows:
            return None
        if classes is None:
            return cls(None, np.array([size / n_rows]), seed)
        # Half of the sample is shared out equally among the classes, and half by their sizes.
        rates = size / 2 * (1 / n_rows + 1 / (len(classes.rows) * classes.rows))
        return cls(classes.labels, np.minimum(rates, 1), seed)

    @classmethod
    def uniform(cls, size: int, n_rows: int, seed: int) -> Self | None:
        """Return a sampler like `of`, but with one chance for all rows and no change of weights."""
        if size >= n_rows:
            return None
        return cls(None, np.array([size / n_rows]), seed, reweights=False)

    def apply(self, batch: Batch) -> Batch:
        """Return the rows of a batch that are in the sample. The batch must have row numbers."""
        rates = (
            self.rates if self.labels is None else self.rates[label_positions(batch.y, self.labels)]
        )
        rates = np.broadcast_to(rates.ravel(), len(batch))
        is_drawn = uniform_from_hash(batch.row_numbers, self.seed + 1) < rates
        if self.reweights:
            batch = replace(batch, weight=batch.weight * (self.weight_factor or 1) / rates)
        return batch.select(is_drawn)

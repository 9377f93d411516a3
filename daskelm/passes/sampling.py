"""Takes a sample of the rows as they pass."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.rows import Batch
from daskelm.maths.features.targets import LabelCounts, positions
from daskelm.maths.hashing import uniform_from_hash
from daskelm.storage.stored_names import stored_as


@stored_as("Thinning", "labels rates seed reweighs", renamed={"reweighs": "reweights"})
@dataclass(frozen=True)
class RowSampler:
    """A random sample that spares rare classes. Its rows get weights that make up for the rest."""

    labels: np.ndarray | None
    rates: np.ndarray  # the chance that a row is kept, for each label or for all
    seed: int
    reweights: bool = True  # not where a row must have the weight that it was trained with

    @classmethod
    def of(cls, wanted: int, n_rows: int, classes: LabelCounts | None, seed: int) -> Self | None:
        if wanted >= n_rows:
            return None
        if classes is None:
            return cls(None, np.array([wanted / n_rows]), seed)
        # Half of the sample is shared out equally among the classes, and half by their sizes.
        rates = wanted / 2 * (1 / n_rows + 1 / (len(classes.rows) * classes.rows))
        return cls(classes.labels, np.minimum(rates, 1), seed)

    @classmethod
    def even(cls, wanted: int, n_rows: int, seed: int) -> Self | None:
        return cls(None, np.array([wanted / n_rows]), seed, False) if wanted < n_rows else None

    def apply(self, batch: Batch) -> Batch:
        """The tile must be numbered."""
        rates = self.rates if self.labels is None else self.rates[positions(batch.y, self.labels)]
        rates = np.broadcast_to(rates.ravel(), len(batch))
        kept = uniform_from_hash(batch.row_numbers, self.seed + 1) < rates
        return (replace(batch, weight=batch.weight / rates) if self.reweights else batch).select(
            kept
        )

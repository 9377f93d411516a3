"""Split conformal prediction: the nonconformity of held-out rows sets a limit for new ones."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from daskelm.errors import InputError, format_count, warn
from daskelm.storage.stored_names import stored_as


@stored_as(
    "Conformal", "strangeness others", added="caveat", renamed={"strangeness": "nonconformity"}
)
@dataclass(frozen=True)
class Conformal:
    """The nonconformity scores of the calibration rows, from which intervals and sets follow."""

    nonconformity: np.ndarray  # (rows, columns), with each column sorted
    others: np.ndarray  # for classes: the nonconformity of every class, for some of the rows
    caveat: str | None = None  # why the coverage is not guaranteed, if it is not

    def mean_size(self, coverage: float) -> float:
        """Return the mean number of classes in a prediction set at this coverage."""
        return float(np.mean(np.sum(self.others <= self.limit(coverage), axis=1)))

    def limit(self, coverage: float) -> np.ndarray:
        """Return the largest nonconformity that each column allows at this coverage.

        It is the ⌈(rows + 1) · coverage⌉-th smallest, or inf, with a warning, if there are too few
        rows.
        """
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"coverage must be between 0 and 1, such as 0.9; got {coverage!r}.")
        rows = len(self.nonconformity)
        rank = max(math.ceil((rows + 1) * coverage - 1e-9), 1)
        if rank <= rows:
            return self.nonconformity[rank - 1]
        warn(
            f"A coverage of {coverage:g} needs {math.ceil(coverage / (1 - coverage) - 1e-9):,} "
            f"calibration rows. With {format_count(rows, 'row')}, nothing can be ruled out."
        )
        return np.full(self.nonconformity.shape[1], np.inf)

"""A rough model of the size of a regression's errors, by which its intervals vary from row to row.

The scale of a row is s(x) = max(g(x), 0.2 · mean |r|), where g is ridge regression of the absolute
residuals |r| on some of the hidden units. The predictions are also cut into bands, each of which is
calibrated apart. Both are learned from other rows than those that calibrate, so the coverage holds
however poor they are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.variables import are_indices
from daskelm.storage.stored_names import stored_as

_FLOOR_SHARE = 0.2  # of the mean absolute residual
_PENALTIES = np.logspace(3, -3, 7)  # as multiples of a unit's mean sum of squares
_EDGE_MARGIN = 1e-3  # in standard deviations, so that rounding moves no tied row across an edge


@stored_as("ErrorScale", "units coef intercept floor edges n_rows")
@dataclass(frozen=True)
class ErrorScale:
    """The scale of each target's errors, and the bands of its predictions."""

    units: np.ndarray  # the columns of H that g takes
    coef: np.ndarray  # (units, targets)
    intercept: np.ndarray  # (targets,), as is the next
    floor: np.ndarray
    edges: np.ndarray  # (bands - 1, targets), in ascending order
    n_rows: int  # that it was learned from

    @classmethod
    def of(
        cls,
        units: np.ndarray,
        H: np.ndarray,
        *,
        predictions: np.ndarray,
        errors: np.ndarray,
        n_bands: int,
    ) -> Self:
        """Fit the absolute `errors` of some rows, whose H has these units."""
        mean_error = errors.mean(axis=0)
        coef = _ridge_by_leave_one_out(H - H.mean(axis=0), errors - mean_error)
        edges = np.quantile(predictions, np.arange(1, n_bands) / n_bands, axis=0)
        return cls(
            units=units,
            coef=coef,
            intercept=mean_error - H.mean(axis=0) @ coef,
            floor=np.where(mean_error > 0, _FLOOR_SHARE * mean_error, 1.0),
            edges=edges + _EDGE_MARGIN * predictions.std(axis=0),
            n_rows=len(H),
        )

    @property
    def n_bands(self) -> int:
        return len(self.edges) + 1

    def bands(self, predictions: np.ndarray) -> np.ndarray:
        """Return the band of each prediction, in their shape (rows, targets)."""
        return np.sum(predictions[:, None] > self.edges, axis=1)

    def is_consistent(self, width: int, n_targets: int) -> bool:
        """Return whether the arrays, which may come from a file, suit a model of these sizes."""
        if not are_indices(self.units, 0, width) or self.edges.ndim != 2:
            return False
        return have_shapes(
            (self.coef, (len(self.units), n_targets)),
            (self.intercept, (n_targets,)),
            (self.floor, (n_targets,)),
            (self.edges, (len(self.edges), n_targets)),
        )


def _ridge_by_leave_one_out(H: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the coefficients for centred H and Y, at each column's best penalty."""
    U, singular_values, Vt = np.linalg.svd(H, full_matrices=False)
    squares = singular_values**2
    penalties = _PENALTIES * (squares.sum() / H.shape[1] or 1)
    projected = U.T @ Y
    errors = []
    for penalty in penalties:
        shrinkage = squares / (squares + penalty)
        leverage = U**2 @ shrinkage + 1 / len(H)
        residuals = (Y - (U * shrinkage) @ projected) / (1 - leverage)[:, None]
        errors.append(np.sum(residuals**2, axis=0))
    best = penalties[np.argmin(errors, axis=0)]
    return Vt.T @ (singular_values[:, None] / (squares[:, None] + best) * projected)

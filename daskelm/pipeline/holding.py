"""Holds some rows out of a fit, to certify the model and to calibrate its intervals or sets."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from daskelm.data.dataset import Dataset
from daskelm.engine.sources import Stored
from daskelm.errors import InputError
from daskelm.estimators.parameters import check_arguments
from daskelm.estimators.trust import audit_of
from daskelm.maths.shuffle import uniform
from daskelm.selection.folds import BOUNDS
from daskelm.solvers.score import compare


@dataclass(frozen=True)
class Holdout:
    share: float
    delta: float
    clip: float | None

    @classmethod
    def take(cls, share: float | None, delta: float, parameters: dict[str, Any]) -> Self | None:
        """Remove `clip` from the parameters, unless a search by a bound has a use for it."""
        check_arguments({"delta": delta, "clip": (clip := parameters.get("clip"))})
        if parameters.get("select", parameters.get("method")) not in BOUNDS:
            parameters.pop("clip", None)
        if share is None:
            return None
        if not isinstance(share, Real) or not 0 < share < 1:
            raise InputError(f"holdout must be a share between 0 and 1; got {share!r}.")
        if parameters.get("folds") == "time":
            raise InputError(
                "holdout= draws random rows, so it would mix past and future. Keep the last rows "
                "in a file of their own, and evaluate on that."
            )
        return cls(share, delta, clip)

    def training(self, dataset: Dataset) -> Dataset:
        return replace(dataset, sample_weight=self.weights(dataset, held=False))

    def weights(self, dataset: Dataset, held: bool) -> Any:
        """0 for the rows of the other side."""
        if dataset.groups is not None:
            raise InputError(
                "holdout= draws single rows, so it would split the groups. Keep whole groups in "
                "a file of their own, and evaluate on that."
            )
        side = _Side(len(dataset.X), self.share, held).to_dask()
        return side if dataset.sample_weight is None else side * dataset.sample_weight

    def settle(self, model: Any, dataset: Dataset) -> None:
        """Give the model its certificate and its calibration."""
        n = len(dataset.X)
        if n < 1000 / self.share and not _Side(n, self.share, True).read(0, n).any():
            raise InputError(f"holdout={self.share:g} holds out none of the {n:,} rows. Raise it.")
        rows = model._rows(dataset.X, dataset.y, self.weights(dataset, held=True))
        audit = audit_of(model, "holdout", self.delta, self.clip)
        found = compare(model._predictor, rows, observer=audit.observe)
        model._calibrate(rows)
        model._certificate = audit.finish(found)


class _Side(Stored):
    def __init__(self, n_rows: int, share: float, held: bool) -> None:
        super().__init__((n_rows,), np.dtype(np.float32), 1)
        self._share, self._held = share, held

    def read(self, start: int, stop: int) -> np.ndarray:
        held = uniform(np.arange(start, stop), 2**40) < self._share
        return (held == self._held).astype(self.dtype)

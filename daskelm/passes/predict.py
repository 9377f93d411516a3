"""A trained model as functions of a tile: hidden features, scores and predictions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.machine import active_client
from daskelm.engine.mapping import RowMap
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch
from daskelm.maths.features.layer import Layer, LayerShape, aligned_buffer
from daskelm.maths.features.targets import Targets
from daskelm.maths.stats.calibration import Calibration
from daskelm.passes.checks import refuse_missing
from daskelm.storage.stored_names import stored_as

_CACHED_BYTES = 2**21  # H is made in strips of this size, so that it is used while in the cache
_THINNEST_STRIP = 256


def layer_cost(shape: LayerShape, precision: str) -> Cost:
    """Return the time and memory of making H."""
    itemsize = np.dtype(precision).itemsize
    if active_client() is not None:  # the workers are sent the layer, wherever it was made
        shape = replace(shape, is_made=False)
    return Cost(
        flops=shape.flops_per_row * itemsize / 4,
        row_bytes=itemsize * (shape.width + shape.n_inputs) + 10 * shape.n_inputs,
        shared_bytes=shape.parameter_bytes(itemsize),
    )


@stored_as("Features", "layer precision missing")
@dataclass(frozen=True)
class Features:
    layer: Layer
    precision: str
    missing: str  # with "error" a missing input is refused; otherwise it is imputed

    def __call__(self, batch: Batch) -> np.ndarray:
        if self.missing == "error":
            refuse_missing(batch)
        return self.layer.features(batch.X, self.precision)

    def row_map(self) -> RowMap:
        batch_rows = 2 ** min(11, (2**21 // self.layer.shape.n_inputs).bit_length())
        cost = replace(layer_cost(self.layer.shape, self.precision), batch_rows=batch_rows)
        return RowMap(
            "transforming", self, (self.layer.shape.width,), np.dtype(self.precision), cost
        )


@stored_as("Predictor", "features coef intercept targets calibration")
@dataclass(frozen=True)
class Predictor:
    features: Features
    coef: np.ndarray  # (width, n_scores)
    intercept: np.ndarray  # (n_scores,)
    targets: Targets
    calibration: Calibration | None = None

    def without_idle_units(self) -> Self:
        """The same function, without the units that an L1 penalty has switched off."""
        layer, used = self.features.layer, np.count_nonzero(self.coef, axis=1) > 0
        used[0] = used[layer.shape.n_hidden :] = True
        if used.all():
            return self
        layer = layer.take(np.flatnonzero(used[: layer.shape.n_hidden]))
        return replace(self, features=replace(self.features, layer=layer), coef=self.coef[used])

    def unchecked_scores(self, X: np.ndarray) -> np.ndarray:
        """H @ coef + intercept. The result is float64, so a large intercept costs no digits."""
        layer, dtype = self.features.layer, self.features.precision
        coef = self.coef.astype(dtype, copy=False)
        strip = aligned_buffer(min(self._strip_rows, len(X)), len(coef), dtype)
        scores = np.empty((len(X), coef.shape[1]))
        for first in range(0, len(X), self._strip_rows):
            part = X[first : first + len(strip)]
            layer.write(part, strip[: len(part)])
            scores[first : first + len(part)] = strip[: len(part), : len(coef)] @ coef
        return scores + self.intercept

    def squares(self, X: np.ndarray) -> float:
        """The sum of H²."""
        layer, step = self.features.layer, self._strip_rows
        strips = (
            layer.features(X[i : i + step], self.features.precision) for i in range(0, len(X), step)
        )
        return sum(float(np.einsum("ij,ij->i", H, H).sum(dtype=float)) for H in strips)

    def scores(self, batch: Batch) -> np.ndarray:
        if self.features.missing == "error":
            refuse_missing(batch)
        return self.unchecked_scores(batch.X)

    def decisions(self, batch: Batch) -> np.ndarray:
        scores = self.scores(batch)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predictions(self, batch: Batch) -> np.ndarray:
        return self.targets.decode(self.scores(batch))

    def probabilities(self, batch: Batch) -> np.ndarray:
        assert self.calibration is not None
        return self.calibration.probabilities(self.scores(batch), self.targets.n_columns)

    def probability_map(self) -> RowMap:
        shape = (self.targets.n_columns,)
        return RowMap("predicting", self.probabilities, shape, np.dtype(float), self.cost)

    def decision_map(self) -> RowMap:
        k = len(self.intercept)
        return RowMap("scoring", self.decisions, (k,) * (k > 1), np.dtype(float), self.cost)

    def prediction_map(self) -> RowMap:
        example = self.targets.decode(np.empty((0, len(self.intercept))))
        return RowMap("predicting", self.predictions, example.shape[1:], example.dtype, self.cost)

    @property
    def cost(self) -> Cost:
        shape, k = self.features.layer.shape, len(self.intercept)
        layer = layer_cost(shape, self.features.precision)
        batch_rows = 2 ** min(13, (2**21 // max(k, shape.n_inputs)).bit_length())
        return Cost(
            flops=layer.flops + 2 * shape.width * k,
            row_bytes=2 * shape.n_inputs + 40 * k,
            task_bytes=min(self._strip_rows, batch_rows) * layer.row_bytes + self.coef.nbytes,
            shared_bytes=layer.shared_bytes,
            batch_rows=batch_rows,
        )

    @property
    def _strip_rows(self) -> int:
        row_bytes = len(self.coef) * np.dtype(self.features.precision).itemsize
        return min(max(_CACHED_BYTES // row_bytes, _THINNEST_STRIP), 4096)

"""Predicts with trained Gaussian processes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from daskelm.engine.plan import Cost
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.targets import is_multiclass
from daskelm.maths.linear import lapack
from daskelm.passes.predict import Predictor
from daskelm.storage.stored_names import stored_as

_STRIP_ROWS = 1024


@stored_as("ProcessPredictor", "features coef intercept targets calibration shrinks amplitude")
@dataclass(frozen=True)
class GPPredictor(Predictor):
    """Its scores are log odds or, among rival classes, the log of each one's own probability."""

    shrinks: Sequence[np.ndarray] = ()  # as in a `Posterior`, for each score
    amplitude: float = 1.0

    def without_idle_units(self) -> "GPPredictor":
        return self

    def unchecked_scores(self, X: np.ndarray) -> np.ndarray:
        probits = np.empty((len(X), len(self.shrinks)))
        for first in range(0, len(X), _STRIP_ROWS):
            probits[first : first + _STRIP_ROWS] = self._probits(X[first : first + _STRIP_ROWS])
        logs = log_ndtr(probits)
        return logs if is_multiclass(self.targets) else logs - log_ndtr(-probits)

    @property
    def cost(self) -> Cost:
        cost, n, k = super().cost, len(self.coef), len(self.shrinks)
        return replace(cost, flops=cost.flops + 2 * k * n**2, task_bytes=24 * n * _STRIP_ROWS)

    def _probits(self, X: np.ndarray) -> np.ndarray:
        layer, values = self.features.layer, np.empty((len(X), len(self.coef)))
        assert isinstance(layer, KernelLayer)
        layer.activate(inputs := layer.project(X, values), values)
        prior, variances = self.amplitude * layer.kernel.diagonal(inputs), []
        for shrink in self.shrinks:
            lapack.multiply_by_triangle(explained := self.amplitude * values, shrink)
            variances.append(prior - np.einsum("ij,ij->i", explained, explained))
        return values @ self.coef / np.sqrt(1 + np.maximum(np.transpose(variances), 0))

"""Predicts with trained Gaussian processes.

At a new row the latent function has a mean m and a variance v, and the label has the probability
Φ(m / √(1 + v)) (Rasmussen and Williams, 2006, section 3.6). With n training rows, the variance
takes an n × n matrix for each process, and about n² operations a row.
"""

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

_STRIP_ROWS = 1024  # of a batch, whose kernel values are held at a time


@stored_as("ProcessPredictor", "features coef intercept targets calibration shrinks amplitude")
@dataclass(frozen=True)
class GPPredictor(Predictor):
    """A predictor whose scores count the posterior's variance as well as its mean.

    They are log odds or, with more than two classes, each class's log probability against the rest.
    """

    shrinks: Sequence[np.ndarray] = ()  # as in a `Posterior`, for each score
    amplitude: float = 1.0

    def without_idle_units(self) -> "GPPredictor":
        return self

    def unchecked_scores(self, X: np.ndarray) -> np.ndarray:
        probits = np.empty((len(X), len(self.shrinks)))
        for first in range(0, len(X), _STRIP_ROWS):
            strip = slice(first, first + _STRIP_ROWS)
            probits[strip] = self._probits(self.features.within_limits(X[strip]))
        logs = log_ndtr(probits)
        return logs if is_multiclass(self.targets) else logs - log_ndtr(-probits)

    def cost(self, n_entries: int | None) -> Cost:
        cost = super().cost(n_entries)
        n = len(self.coef)
        k = len(self.shrinks)
        return replace(cost, flops=cost.flops + 2 * k * n**2, task_bytes=24 * n * _STRIP_ROWS)

    def _probits(self, X: np.ndarray) -> np.ndarray:
        """Return m / √(1 + v) for each row and process."""
        layer = self.features.layer
        assert isinstance(layer, KernelLayer)
        values = np.empty((len(X), len(self.coef)))  # of the kernel, against each training row
        inputs = layer.project(X, values)
        layer.activate(inputs, values)
        prior = self.amplitude * layer.kernel.diagonal(inputs)
        variances = []
        for shrink in self.shrinks:
            explained = self.amplitude * values
            lapack.multiply_by_triangle(explained, shrink)
            variances.append(prior - np.einsum("ij,ij->i", explained, explained))
        return values @ self.coef / np.sqrt(1 + np.maximum(np.transpose(variances), 0))

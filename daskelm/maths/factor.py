"""A square root of the moments, for few rows and for ill-conditioned features."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.hidden import HiddenLayer
from daskelm.maths.moments import Batch, Moments


@dataclass(frozen=True)
class Factor:
    """With z = [h | y]: rootᵀ root = Σ w (z - mean)(z - mean)ᵀ, in float64.

    While there are fewer rows than columns, `root` is the centred rows themselves, and nothing of
    the layer's width squared exists. Past that it is the R of their QR decomposition. Either way
    the condition number is never squared.
    """

    weight: float
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, batches: Iterable[Batch], layer: HiddenLayer, n_targets: int) -> Self:
        h = layer.shape.width
        total = cls(0.0, np.zeros(h + n_targets), np.zeros((0, h + n_targets)))
        for X, Y, weight in batches:
            tile = np.empty((len(X), h + n_targets))
            layer.write(X, tile)
            tile[:, h:] = Y
            mean = weight @ tile / weight.sum()
            tile -= mean
            tile *= np.sqrt(weight)[:, None]
            total = total.merge(cls(weight.sum(), mean, tile))
        return total

    def merge(self, other: Self) -> Self:
        if not other.weight:
            return self
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        root = other.root
        if self.weight:
            root = np.vstack([self.root, root, np.sqrt(self.weight * share) * step])
        if len(root) > len(step):
            root = np.asarray(np.linalg.qr(root, mode="r"))
        return type(self)(weight, self.mean + share * step, root)

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """These columns of z, in order; -1 stands for a new column that is `constant`."""
        root = self.root[:, columns]
        root[:, columns < 0] = 0
        return type(self)(self.weight, np.where(columns < 0, constant, self.mean[columns]), root)

    def squared(self) -> Moments:
        scatter = self.root.T @ self.root
        return Moments(self.weight, self.mean, scatter, np.finfo(float).eps * scatter.diagonal())

    def __sizeof__(self) -> int:
        return self.root.nbytes

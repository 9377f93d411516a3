"""A square root of the moments, for few rows and for ill-conditioned features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskelm.maths.features.layer import Layer, have_shapes
from daskelm.maths.linear.members import MemberMoments
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.storage.stored_names import stored_as


@stored_as("Factor", "weight mean root")
@dataclass(frozen=True)
class QRFactor:
    """A square root of the scatter of the rows z = [h | y], in float64.

        rootᵀ root = Σ w (z - mean)(z - mean)ᵀ

    While there are fewer rows than columns, `root` is the centred rows themselves, and nothing of
    the layer's width squared exists. Past that it is the R of their QR decomposition. Either way
    the condition number is never squared.
    """

    weight: float  # the total of the rows' weights
    mean: np.ndarray  # (size,), for the width + n_targets columns of z
    root: np.ndarray  # (at most size, size)

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(0.0, np.zeros(size), np.zeros((0, size)))

    @classmethod
    def of(cls, batches: Iterable[EncodedBatch], layer: Layer, n_targets: int) -> Self:
        """Return the factor of these batches, once they have been through the layer.

        Rows wait until they outnumber the columns, and are then reduced by one QR decomposition.
        """
        h = layer.shape.width
        parts = [cls.empty(h + n_targets)]
        for X, Y, weight in batches:
            buffer = np.empty((len(X), h + n_targets))
            layer.write(X, buffer)
            buffer[:, h:] = Y
            mean = weight @ buffer / weight.sum()
            buffer -= mean
            buffer *= np.sqrt(weight)[:, None]
            parts.append(cls(weight.sum(), mean, buffer))
            if sum(len(part.root) for part in parts[1:]) > len(mean):
                parts = [cls._join(parts)]
        return cls._join(parts)

    @classmethod
    def pool(cls, parts: Sequence[Self], counts: Sequence[int]) -> Self:
        """Return the factor of the parts' rows, with each part repeated as its count says."""
        repeated = [
            part if count == 1 else cls(count * part.weight, part.mean, count**0.5 * part.root)
            for part, count in zip(parts, map(int, counts), strict=True)
            if count
        ]
        return cls._join(repeated)

    @property
    def squares(self) -> np.ndarray:
        """Each column's weighted sum of squared distances from its mean."""
        return np.einsum("ij,ij->j", self.root, self.root)

    def has_size(self, size: int) -> bool:
        """Return whether the arrays, which may come from a file, are all for this many columns."""
        return have_shapes((self.mean, (size,)), (self.root, (*self.root.shape[:1], size)))

    def merge(self, other: Self) -> Self:
        """Return the factor of both sets of rows."""
        return self._join([self, other])

    @classmethod
    def _join(cls, parts: list[Self]) -> Self:
        """Return the factor of all the parts' rows.

        It stacks their roots, with a row for each part's distance from the common mean, and takes
        the QR decomposition if that gives more rows than columns.
        """
        nonempty = [part for part in parts if part.weight]
        first, *others = nonempty or parts[:1]
        if not others and len(first.root) <= len(first.mean):
            return first
        weights = np.array([part.weight for part in (first, *others)])
        means = np.array([part.mean for part in (first, *others)])
        mean = first.mean + weights @ (means - first.mean) / weights.sum()
        between = np.sqrt(weights)[:, None] * (means - mean)
        root = np.vstack([first.root, *(part.root for part in others), between])
        if len(root) > len(mean):
            root = np.asarray(np.linalg.qr(root, mode="r"))
        return cls(weights.sum(), mean, root)

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """Return the factor of these columns of z. Column -1 is a new one, all `constant`."""
        root = self.root[:, columns]
        root[:, columns < 0] = 0
        return type(self)(self.weight, np.where(columns < 0, constant, self.mean[columns]), root)

    def to_moments(self) -> Moments:
        """Return the moments that this factor stands for, whose scatter is rootᵀ root."""
        scatter = self.root.T @ self.root
        return Moments(self.weight, self.mean, scatter, np.finfo(float).eps * scatter.diagonal())

    def __sizeof__(self) -> int:
        return self.root.nbytes


Sums = Moments | QRFactor  # either summary of the rows, from which ridge can be solved
ModelSums = Sums | MemberMoments  # those of a model, whose layer may be an ensemble


def as_moments(sums: ModelSums) -> Moments:
    """Return the sums of one layer as moments, squaring a QR factor if that is what they are."""
    assert not isinstance(sums, MemberMoments)
    return sums.to_moments() if isinstance(sums, QRFactor) else sums


def merge_sums(first: ModelSums, second: ModelSums) -> ModelSums:
    """Return the sums of both sets of rows. They stay a factor only if both are."""
    if isinstance(first, QRFactor) and isinstance(second, QRFactor):
        return first.merge(second)
    if isinstance(first, MemberMoments) and isinstance(second, MemberMoments):
        return first.merge(second)
    return as_moments(first).merge(as_moments(second))


def target_stds(sums: ModelSums, width: int) -> np.ndarray:
    """Return the standard deviation of each column of Y, which follow `width` columns of H."""
    squares = np.maximum(sums.squares[width:], 0)  # rounding can take them below 0
    return np.sqrt(squares / sums.weight)

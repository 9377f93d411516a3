"""The sums of an ensemble, each of whose members is solved from moments of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from daskelm.maths.linear.moments import Moments
from daskelm.storage.stored_names import stored_as


@stored_as("MemberMoments", "parts n_targets")
@dataclass(frozen=True)
class MemberMoments:
    """The moments of the same rows through each member of an ensemble.

    They stand for the moments of [H | Y] without the products of one member's units with
    another's, so HᵀH is block-diagonal. The vectors are laid out as those of `Moments` are.
    """

    parts: tuple[Moments, ...]  # each of [a member's H | Y]
    n_targets: int

    @property
    def widths(self) -> list[int]:
        """The number of units of each member."""
        return [len(part.mean) - self.n_targets for part in self.parts]

    @property
    def weight(self) -> float:
        return self.parts[0].weight

    @property
    def mean(self) -> np.ndarray:
        return self._join([part.mean for part in self.parts])

    @property
    def squares(self) -> np.ndarray:
        return self._join([part.squares for part in self.parts])

    @property
    def rounding(self) -> np.ndarray:
        return self._join([part.rounding for part in self.parts])

    def has_sizes(self, widths: Sequence[int], n_targets: int) -> bool:
        """Return whether moments from a file are for members of these widths, and these targets."""
        if (len(self.parts), self.n_targets) != (len(widths), n_targets):
            return False
        return all(map(Moments.has_size, self.parts, np.add(widths, n_targets).tolist()))

    def merge(self, other: Self, sign: int = 1) -> Self:
        """Return the moments of both sets of rows or, with sign -1, of these less the others."""
        pairs = zip(self.parts, other.parts, strict=True)
        return type(self)(tuple(part.merge(more, sign) for part, more in pairs), self.n_targets)

    def take(self, columns: np.ndarray, constant: float) -> Self:
        """Return the moments of some columns of H, and then of Y, as `Moments.take` does."""
        bounds = np.cumsum([0, *self.widths])
        targets = columns[(columns < 0) | (columns >= bounds[-1])]
        parts = []
        for part, (start, stop) in zip(self.parts, pairwise(bounds), strict=True):
            own_units = columns[(start <= columns) & (columns < stop)] - start
            own_targets = np.where(targets < 0, -1, targets - bounds[-1] + stop - start)
            parts.append(part.take(np.r_[own_units, own_targets], constant))
        return type(self)(tuple(parts), len(targets))

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for part in self.parts)

    def _join(self, vectors: list[np.ndarray]) -> np.ndarray:
        """Return each member's entries for its units, and then the entries for the targets."""
        units = [vector[: -self.n_targets] for vector in vectors]
        return np.concatenate([*units, vectors[0][-self.n_targets :]])

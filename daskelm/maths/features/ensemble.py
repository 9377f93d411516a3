"""A grown layer as a whole: several members side by side, whose models are averaged."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from daskelm.maths.features.grown_layer import GrownLayer
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.stats.sketch import RowSketch
from daskelm.storage.stored_names import stored_as


@dataclass(frozen=True, kw_only=True)
class EnsembleShape(LayerShape):
    """The sizes of an ensemble. `n_hidden` counts the units of all its members."""

    member_count: int
    member_units: int  # of the widest member
    sample_rows: int = 0  # the most that it is to be grown on, while it is being planned

    @classmethod
    def of_equal_members(cls, n_inputs: int, count: int, units: int, sample_rows: int) -> Self:
        """Return the shape of an ensemble whose members all reach this many units."""
        return cls(
            n_inputs, count * units, member_count=count, member_units=units, sample_rows=sample_rows
        )

    @property
    def n_members(self) -> int:
        return self.member_count

    @property
    def member(self) -> LayerShape:
        return LayerShape(self.n_inputs, self.member_units)


@stored_as("Ensemble", "layers sketch")
@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Layer):
    """Grown layers side by side. They have the same variables, and differ in their units.

    Each member gets an output layer of its own, and their scores are averaged. That is still one
    linear output layer on H, but m members of h units cost m h² a row to train, and not (m h)².
    """

    layers: tuple[GrownLayer, ...]
    sketch: RowSketch | None = None  # of the rows from which its sample was drawn

    @property
    def members(self) -> tuple[GrownLayer, ...]:
        return self.layers

    @property
    def sigma(self) -> float:  # type: ignore[override]
        return self.layers[0].sigma

    @property
    def scaler(self) -> Scaler:  # type: ignore[override]
        return self.layers[0].scaler

    @property
    def shape(self) -> EnsembleShape:
        widths = np.diff(self._bounds).tolist()
        return EnsembleShape(
            self.layers[0].shape.n_inputs,
            sum(widths),
            member_count=len(widths),
            member_units=max(widths),
        )

    @property
    def parents(self) -> np.ndarray:
        """For each unit of all the members: 0 for the constant, and j for the jth unit."""
        members = zip(self.layers, self._bounds, strict=False)
        return np.concatenate([np.where(m.parents, m.parents + first, 0) for m, first in members])

    @property
    def n_projected(self) -> int:
        return 0

    def with_sigma(self, sigma: float) -> Self:
        """Return the ensemble with units of this height."""
        return replace(self, layers=tuple(replace(layer, sigma=sigma) for layer in self.layers))

    def with_scaler(self, scaler: Scaler) -> Self:
        """Return the ensemble with this scaler, which changes none of its units."""
        return replace(self, layers=tuple(replace(layer, scaler=scaler) for layer in self.layers))

    def with_origin(self, sketch: RowSketch | None) -> Self:
        return self if self.sketch else replace(self, sketch=sketch)

    def grew_on(self, sketch: RowSketch) -> bool:
        return self.sketch is not None and self.sketch.overlaps(sketch)

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        return self.layers[0].project(X, out)

    def activate(self, inputs: np.ndarray, out: np.ndarray) -> None:
        for layer, first_column in zip(self.layers, self._bounds, strict=False):
            layer.write_columns(inputs, out, first_column)

    def first_units(self, count: int) -> np.ndarray:
        """Return the columns of H that hold the first `count` units of each member."""
        spans = pairwise(self._bounds)
        return np.concatenate([np.arange(start, min(start + count, stop)) for start, stop in spans])

    def needed_units(self, is_used: np.ndarray) -> np.ndarray:
        parts = zip(self.layers, np.split(is_used, self._bounds[1:-1]), strict=True)
        return np.concatenate([layer.needed_units(part) for layer, part in parts])

    def take(self, units: np.ndarray) -> Self:
        """Return the ensemble of these units, which are in order and include all their parents."""
        layers = []
        for layer, (start, stop) in zip(self.layers, pairwise(self._bounds), strict=True):
            own = units[(start <= units) & (units < stop)] - start
            if len(own):
                layers.append(layer.take(own))
        return replace(self, layers=tuple(layers))

    def has_units_of(self, other: Layer) -> bool:
        if not isinstance(other, Ensemble) or len(self.layers) != len(other.layers):
            return False
        return all(map(GrownLayer.has_units_of, self.layers, other.layers))

    def is_consistent(self) -> bool:
        if not self.layers or (self.sketch and not self.sketch.is_consistent()):
            return False
        return all(
            layer.is_consistent() and layer.coder == self.layers[0].coder for layer in self.layers
        )

    def __repr__(self) -> str:
        return f"<grown layer of {self.shape.n_hidden:,} units in {len(self.layers)} members>"

    @property
    def _bounds(self) -> list[int]:
        """The first column of each member, and then the number of columns."""
        return np.cumsum([0, *(len(layer.parents) for layer in self.layers)]).tolist()

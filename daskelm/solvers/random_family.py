"""The hidden layer of an Extreme Learning Machine: random units that ignore the data."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.maths import jit
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.random_layer import RandomLayer, RandomShape
from daskelm.maths.features.scaling import COLUMN_STATS_COST
from daskelm.solvers.layer_family import (
    Candidates,
    LayerContext,
    LayerFamily,
    precompile_training,
    resolve_bias_scale,
    resolve_sigma,
)


@dataclass(frozen=True)
class RandomFamily(LayerFamily):
    """Random hidden layers. The fields are the parameters of `ELMRegressor`."""

    n_hidden: int
    activation: str
    sigma: float | str
    bias_scale: float | str
    weights: str
    direct_links: bool

    depends_on_X = False
    depends_on_y = False

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Return the family whose fields are an estimator's parameters of the same names."""
        return cls(**{field.name: getattr(estimator, field.name) for field in fields(cls)})

    @property
    def is_bounded(self) -> bool:
        return self.activation != "relu" and not self.direct_links

    @property
    def sigma_matters(self) -> bool:  # type: ignore[override]
        """Whether sigma does what alpha cannot. It only scales a layer of relu units alone."""
        return self.activation != "relu" or bool(self.direct_links)

    @property
    def has_default_bias(self) -> bool:
        """Whether the units have biases whose scale follows from the number of inputs."""
        return self.bias_scale == "auto" and self.activation not in ("cos", "rbf")

    def shapes(self, n_inputs: int, n_usable: int) -> list[LayerShape]:
        return [RandomShape(n_inputs, int(self.n_hidden), bool(self.direct_links))]

    def fit(self, rows: Rows, shape: LayerShape, context: LayerContext) -> RandomLayer:
        return self._draw(rows, shape, context, resolve_sigma(self.sigma, shape.n_inputs))

    def candidates(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Candidates:
        in_use: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()  # weights, by width

        def make_layer(n_hidden: int, sigma: float) -> Layer:
            resized = replace(shape, n_hidden=n_hidden)
            layer = self._draw(rows, resized, context, sigma, in_use.get(n_hidden))
            in_use[n_hidden] = layer.weights
            return layer

        def make_layers(n_hidden: int, sigmas: list[float]) -> list[Layer]:
            return [make_layer(n_hidden, sigma) for sigma in sigmas]

        return Candidates(shape, make_layers)

    def precompile(self, precision: str) -> None:
        precompile_training(self.activation, precision)

    def is_small_job(self, shape: LayerShape, n_rows: int) -> bool:
        n_cells = n_rows * shape.n_inputs
        input_work = (COLUMN_STATS_COST + 2) * n_cells  # a cell is also scaled and hashed
        gram_work = 3 * shape.width**2  # for adding a few batches' products to HᵀH
        work = input_work + n_rows * shape.width + gram_work
        return n_cells <= jit.MAX_CALL_VALUES and jit.suits_numpy(work)

    def _draw(
        self,
        rows: Rows,
        shape: LayerShape,
        context: LayerContext,
        sigma: float,
        weights: np.ndarray | None = None,
    ) -> RandomLayer:
        """Draw a layer from the context's seed. Every sigma has the same weights."""
        is_sparse = rows["X"].n_entries and shape.takes_sparse_rows
        return RandomLayer.draw(
            shape,
            context.scaler,
            activation=self.activation,
            distribution=self.weights,
            sigma=sigma,
            bias_scale=resolve_bias_scale(self.bias_scale, shape.n_inputs),
            seed=context.seed,
            order="F" if is_sparse else "C",
            weights=weights,
        )

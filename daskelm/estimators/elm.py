"""An output layer on random units."""

from dataclasses import replace
from functools import partial

from daskelm.engine.rows import Rows
from daskelm.estimators.linear import LinearModel
from daskelm.estimators.units import RandomUnits
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.passes.gram import precompile
from daskelm.passes.statistics import Statistics
from daskelm.selection.default_grid import Family
from daskelm.selection.search import SearchResult


class BaseELM(RandomUnits, LinearModel):
    def _fit(self, rows: Rows) -> None:
        self._draw_layer(rows, self._begin(rows, whole=True).columns)
        self._train(rows)

    def _family(self, rows: Rows, found: Statistics, outline: bool) -> Family:
        scaler, relu = self._scaler(rows["X"].shape[1], found.columns), self.activation == "relu"
        precompile(self.activation, "float64")
        return Family(
            partial(self._layers, scaler),
            self._shape(rows),
            scaler,
            self._targets,
            self.missing,
            sigma_matters=not relu or self.direct_links,  # relu scales with it, as with alpha
            is_bounded=not (relu or self.direct_links),
        )

    def _layers(self, scaler: Scaler, n_hidden: int, sigmas: list[float]) -> list[Layer]:
        drawn = (self._drawn(scaler, n_hidden, sigma) for sigma in sigmas)
        first = next(drawn)
        return [first, *(replace(layer, weights=first.weights) for layer in drawn)]

    def _finish_search(
        self, rows: Rows, winner: SearchResult, family: Family, found: Statistics
    ) -> None:
        layer = winner.layer
        assert isinstance(layer, RandomLayer)
        self.set_params(n_hidden=layer.shape.n_hidden, sigma=layer.sigma, alpha=winner.alpha)
        self._layer = layer
        self._train(rows, winner.summed)

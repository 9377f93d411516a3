"""What the estimators with a random hidden layer have in common."""

from daskelm.engine.rows import Rows
from daskelm.estimators.base import LayerEstimator
from daskelm.estimators.parameters import seed_from
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import ColumnStats, Scaler


class RandomUnits(LayerEstimator):
    n_hidden: int
    activation: str
    weights: str
    direct_links: bool

    _layer: RandomLayer

    def _shape(self, rows: Rows) -> LayerShape:
        return LayerShape(rows["X"].shape[1], int(self.n_hidden), bool(self.direct_links))

    def _draw_layer(self, rows: Rows, columns: ColumnStats | None) -> None:
        d = rows["X"].shape[1]
        self._layer = self._drawn(self._scaler(d, columns), int(self.n_hidden), self._sigma(d))

    def _drawn(self, scaler: Scaler, n_hidden: int, sigma: float) -> RandomLayer:
        d = len(scaler.center)
        return RandomLayer.draw(
            LayerShape(d, n_hidden, bool(self.direct_links)),
            scaler,
            activation=self.activation,
            distribution=self.weights,
            sigma=sigma,
            bias_scale=self._bias_scale(d),
            seed=seed_from(self.random_state),
        )

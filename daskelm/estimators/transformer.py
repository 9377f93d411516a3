from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from daskelm.data.alignment import aligned
from daskelm.engine.plan import make_plan
from daskelm.estimators.base import map_rows, warn_of_missing
from daskelm.estimators.inputs import as_rows
from daskelm.estimators.units import RandomUnits
from daskelm.maths.features.scaling import Scaler
from daskelm.passes.predict import Features, layer_cost


class RandomHiddenLayer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RandomUnits):
    """An ELM's hidden layer on its own, to put in front of any other model.

    The parameters are those of `ELMRegressor`, and the same `random_state` gives the same units.
    Here precision="auto" gives float32 for float32 inputs, and float64 for all others.
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        activation: str = "erf",
        sigma: float | str = "auto",
        bias_scale: float | str = "auto",
        weights: str = "normal",
        direct_links: bool = False,
        scaling: str | Scaler | None = "standard",
        missing: str = "error",
        precision: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.sigma = sigma
        self.bias_scale = bias_scale
        self.weights = weights
        self.direct_links = direct_links
        self.scaling = scaling
        self.missing = missing
        self.precision = precision
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the scaling and draw the units. y is ignored."""
        self._check()
        draft = self._unfitted_copy()
        X, sample_weight = aligned(X=X, sample_weight=sample_weight)
        rows = as_rows(draft._inputs(X, first=True), None, sample_weight)
        make_plan("transforming", rows, layer_cost(draft._shape(rows), "float32"))
        found = draft._survey(rows)
        draft._draw_layer(rows, found.columns)
        warn_of_missing(found.row_counts)
        return self._take_state_of(draft)

    def transform(self, X: Any) -> Any:
        """H: a NumPy array or, if X is a dask or zarr array, a lazy dask array."""
        X = self._inputs(X)
        precision = self.precision
        if precision == "auto":
            precision = "float32" if X.dtype == np.float32 else "float64"
        return map_rows(Features(self._layer, precision, self.missing).row_map(), X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        kept = ["float64", "float32"] if self.precision == "auto" else [self.precision]
        tags.transformer_tags.preserves_dtype = kept
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._layer.shape.width

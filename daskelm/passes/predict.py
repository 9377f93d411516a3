"""A trained model as functions of a batch: hidden features, scores and predictions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.machine import active_client
from daskelm.engine.mapping import RowMap
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch
from daskelm.engine.settings import format_size
from daskelm.maths.features.layer import ACTIVATION_FLOPS, Layer, LayerShape, aligned_buffer
from daskelm.maths.features.limits import InputLimits
from daskelm.maths.features.targets import ClassTargets, Targets
from daskelm.maths.stats.calibration import Calibration
from daskelm.passes.checks import refuse_missing
from daskelm.storage.stored_names import stored_as

_STRIP_BYTES = 2**21  # H is made in strips of this size, which stay in the processor's cache
_SPARSE_STRIP_BYTES = 2**23
_MIN_STRIP_ROWS = 256
_MAX_STRIP_ROWS = 4096
_BATCH_VALUES = 2**21  # about the most inputs, or scores, in a batch
_ENTRY_FLOPS = 16  # what a sparse row's entry costs for each unit, whose weight is far in memory
_COLUMN_BYTES = 160  # of the scaler and of the weights that are being drawn, for each input
_MANY_INPUTS_PER_UNIT = 8  # beyond which the weights take more memory than the sums


def layer_cost(shape: LayerShape, precision: str, n_entries: int | None) -> Cost:
    """Return the time and memory of making H. `n_entries` is the mean of sparse rows, or None."""
    itemsize = np.dtype(precision).itemsize
    if active_client() is not None:  # the workers are sent the layer, wherever it was made
        shape = replace(shape, is_in_memory=False)
    if n_entries and shape.takes_sparse_rows:
        d, h = shape.n_inputs, shape.n_hidden
        return Cost(
            flops=(_ENTRY_FLOPS * n_entries + ACTIVATION_FLOPS * itemsize / 4) * h,
            row_bytes=itemsize * h + 80 * n_entries,
            shared_bytes=d * (_COLUMN_BYTES + (0 if shape.is_in_memory else 4 * h)),
            advice=advice_on_width(shape),
        )
    return Cost(
        flops=shape.flops_per_row * itemsize / 4,
        row_bytes=itemsize * (shape.width + shape.n_inputs) + 10 * shape.n_inputs,
        shared_bytes=shape.parameter_bytes(itemsize),
    )


def advice_on_width(shape: LayerShape, usual: str = "use fewer hidden units") -> str:
    """Return how to make a layer's pass fit, with the size of its weights if they are the cause."""
    d, h = shape.n_inputs, shape.n_hidden
    if d <= _MANY_INPUTS_PER_UNIT * h or not h:
        return usual
    size = format_size(4 * d * h)
    return f"use fewer hidden units or inputs: the {h:,} × {d:,} weights alone take {size}"


def values_per_row(shape: LayerShape, n_entries: int | None) -> int:
    """Return how many of a row's inputs a layer of this shape works on."""
    return n_entries if n_entries and shape.takes_sparse_rows else shape.n_inputs


@stored_as("Features", "layer precision missing", added="limits")
@dataclass(frozen=True)
class Features:
    """A hidden layer as a function from a batch to its H."""

    layer: Layer
    precision: str
    missing: str  # with "error" a missing input is refused; otherwise it is imputed
    limits: InputLimits | None = None  # of the dates, if the model has any

    def __call__(self, batch: Batch) -> np.ndarray:
        if self.missing == "error":
            refuse_missing(batch)
        return self.layer.features(self.within_limits(batch.X), self.precision)

    @property
    def policy(self) -> str:
        """The policy for rows that are scored. Each gets a prediction, so none is dropped for X."""
        return "error" if self.missing == "error" else "impute"

    def within_limits(self, X: np.ndarray) -> np.ndarray:
        """Return the rows as the layer is to take them."""
        return self.limits.apply(X) if self.limits else X

    def row_map(self) -> RowMap:
        """Return the map from rows of X to rows of H."""
        shape = (self.layer.shape.width,)
        return RowMap("transforming", self, shape, dtype=np.dtype(self.precision), cost=self.cost)

    def cost(self, n_entries: int | None) -> Cost:
        """Return the cost of a pass that computes H, of sparse rows if they have `n_entries`."""
        shape = self.layer.shape
        batch_rows = 2 ** min(11, (_BATCH_VALUES // values_per_row(shape, n_entries)).bit_length())
        return replace(layer_cost(shape, self.precision, n_entries), batch_rows=batch_rows)


@stored_as("Predictor", "features coef intercept targets calibration")
@dataclass(frozen=True)
class Predictor:
    """A hidden layer and an output layer: all that a task needs to predict for a batch."""

    features: Features
    coef: np.ndarray  # (width, n_scores)
    intercept: np.ndarray  # (n_scores,)
    targets: Targets
    calibration: Calibration | None = None  # from a classifier's scores to probabilities

    def without_idle_units(self) -> Self:
        """Return the same function, without the units that an L1 penalty has switched off."""
        layer = self.features.layer
        is_used = np.count_nonzero(self.coef, axis=1) > 0
        is_used[0] = True  # so that the layer is never empty
        is_used[layer.shape.n_hidden :] = True  # the direct links
        is_used = layer.needed_units(is_used)
        if is_used.all():
            return self
        layer = layer.take(np.flatnonzero(is_used[: layer.shape.n_hidden]))
        return replace(self, features=replace(self.features, layer=layer), coef=self.coef[is_used])

    def with_classes_swapped(self) -> Self:
        """Return the same classifier of two classes, with the first of them as its second."""
        assert isinstance(self.targets, ClassTargets)
        weights = self.targets.class_weight
        return replace(
            self,
            coef=-self.coef,
            intercept=-self.intercept,
            targets=ClassTargets(
                self.targets.labels[::-1], None if weights is None else weights[::-1]
            ),
            calibration=self.calibration.of_other_outcome() if self.calibration else None,
        )

    def unchecked_scores(self, X: np.ndarray) -> np.ndarray:
        """Return H @ coef + intercept, without looking for missing values in X.

        The result is float64, so a large intercept costs no digits.
        """
        layer = self.features.layer
        dtype = self.features.precision
        coef = self.coef.astype(dtype, copy=False)
        strip_rows = self._strip_rows(is_sparse=not isinstance(X, np.ndarray))
        strip = aligned_buffer(min(strip_rows, len(X)), len(coef), dtype)
        scores = np.empty((len(X), coef.shape[1]))
        for first in range(0, len(X), strip_rows):
            part = self.features.within_limits(X[first : first + len(strip)])
            layer.write(part, strip[: len(part)])
            scores[first : first + len(part)] = strip[: len(part), : len(coef)] @ coef
        return scores + self.intercept

    def squares(self, X: np.ndarray) -> float:
        """Return the sum of the squares of all the entries of H."""
        layer = self.features.layer
        dtype = self.features.precision
        step = self._strip_rows(is_sparse=False)
        parts = (self.features.within_limits(X[i : i + step]) for i in range(0, len(X), step))
        strips = (layer.features(part, dtype) for part in parts)
        return sum(float(np.einsum("ij,ij->i", H, H).sum(dtype=float)) for H in strips)

    def scores(self, batch: Batch) -> np.ndarray:
        """Return the scores, of shape (rows, scores). It refuses missing values if it is set to."""
        if self.features.missing == "error":
            refuse_missing(batch)
        return self.unchecked_scores(batch.X)

    def decisions(self, batch: Batch) -> np.ndarray:
        """Return the scores as `decision_function` does: as a vector, if each row has one."""
        scores = self.scores(batch)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predictions(self, batch: Batch) -> np.ndarray:
        """Return the predicted targets or labels, in the form that y had."""
        return self.targets.decode(self.scores(batch))

    def probabilities(self, batch: Batch) -> np.ndarray:
        """Return each row's probability of each class or label."""
        assert self.calibration is not None
        return self.calibration.probabilities(self.scores(batch), self.targets.n_columns)

    def probability_map(self) -> RowMap:
        """Return the map from rows of X to their `probabilities`."""
        shape = (self.targets.n_columns,)
        return RowMap(
            "predicting", self.probabilities, shape, dtype=np.dtype(float), cost=self.cost
        )

    def decision_map(self) -> RowMap:
        """Return the map from rows of X to their `decisions`."""
        n_scores = len(self.intercept)
        shape = (n_scores,) if n_scores > 1 else ()
        return RowMap("scoring", self.decisions, shape, dtype=np.dtype(float), cost=self.cost)

    def prediction_map(self) -> RowMap:
        """Return the map from rows of X to their `predictions`."""
        example = self.targets.decode(np.empty((0, len(self.intercept))))
        shape = example.shape[1:]
        return RowMap("predicting", self.predictions, shape, dtype=example.dtype, cost=self.cost)

    def cost(self, n_entries: int | None) -> Cost:
        """Return the cost of a pass that scores rows, which are sparse if they have `n_entries`."""
        shape = self.features.layer.shape
        k = len(self.intercept)
        layer = layer_cost(shape, self.features.precision, n_entries)
        n_values = values_per_row(shape, n_entries)
        batch_rows = 2 ** min(13, (_BATCH_VALUES // max(k, n_values)).bit_length())
        return Cost(
            flops=layer.flops + 2 * shape.width * k,
            row_bytes=2 * n_values + 40 * k,
            task_bytes=min(self._strip_rows(bool(n_entries)), batch_rows) * layer.row_bytes
            + self.coef.nbytes,
            shared_bytes=layer.shared_bytes,
            batch_rows=batch_rows,
        )

    def _strip_rows(self, is_sparse: bool) -> int:
        """Return the rows whose H is made at a time. Sparse rows share the fetching of weights."""
        row_bytes = len(self.coef) * np.dtype(self.features.precision).itemsize
        if is_sparse and self.features.layer.shape.takes_sparse_rows:
            return max(_SPARSE_STRIP_BYTES // row_bytes, _MIN_STRIP_ROWS)
        return min(max(_STRIP_BYTES // row_bytes, _MIN_STRIP_ROWS), _MAX_STRIP_ROWS)

"""The pass that sets some held-out rows aside, and learns from them the scale of the errors."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.error_scale import ErrorScale
from daskelm.maths.stats.samples import BottomKSample
from daskelm.passes.evaluate import rows_with_targets
from daskelm.passes.predict import Predictor

_SHARE = 1 / 3  # of the rows, that are set aside unless that is more than the sample holds
_MAX_UNITS = 256
_SAMPLE_VALUES = 2**20
_SAMPLE_ROW_RANGE = (256, 4096)
_MIN_ROWS = 32  # With fewer set aside, all the rows calibrate intervals of one width.
_STRIP_ROWS = 256  # whose whole H is held at a time
_SEED = 6

_MAX_BANDS = 5
_MIN_BAND_ROWS = 200
_MAX_BANDED_TARGETS = 256


class ScaleFit(NamedTuple):
    """A scale, and which rows it was learned from."""

    scale: ErrorScale
    max_key: float

    def is_unused(self, batch: Batch) -> np.ndarray:
        """Return a mask of the numbered rows that are left to calibrate."""
        return uniform_from_hash(batch.row_numbers, _SEED) > self.max_key


def error_scale_cost(predictor: Predictor, rows: Rows) -> Cost:
    """Return the cost of the pass that `fit_error_scale` runs."""
    max_rows, n_columns = _sample_shape(predictor)
    size = 8 * min(max_rows, len(rows)) * (n_columns + 1)
    cost = predictor.cost(rows["X"].n_entries)
    return replace(
        cost,
        flops=_SHARE * cost.flops,
        summary_bytes=size,
        task_bytes=cost.task_bytes + 4 * size,
        finish_bytes=5 * size,
    )


def fit_error_scale(predictor: Predictor, rows: Rows) -> ScaleFit | None:
    """Learn the scale from a random part of these rows. Return None if they are too few."""
    units = _choose_units(predictor)
    summarise = partial(_ErrorSample.of, predictor, units)
    job = Pass("measuring errors", summarise, error_scale_cost(predictor, rows))
    sample, n_usable = run_pass(job, rows)
    if len(sample.keys) < _MIN_ROWS:
        return None
    k = predictor.targets.n_columns
    H, predictions, errors = np.hsplit(sample.values, [len(units), len(units) + k])
    n_bands = int(np.clip((n_usable - len(H)) // _MIN_BAND_ROWS, 1, max_bands(k)))
    scale = ErrorScale.of(units, H, predictions=predictions, errors=errors, n_bands=n_bands)
    return ScaleFit(scale, max_key=min(sample.threshold, _SHARE))


def max_bands(n_targets: int) -> int:
    """Return the most bands of each target. Very many targets have one, to bound the memory."""
    return _MAX_BANDS if n_targets <= _MAX_BANDED_TARGETS else 1


def _choose_units(predictor: Predictor) -> np.ndarray:
    """Return evenly spaced columns of H, which include some of every member of a grown layer."""
    width = len(predictor.coef)
    return np.linspace(0, width - 1, min(width, _MAX_UNITS)).round().astype(np.int64)


def _sample_shape(predictor: Predictor) -> tuple[int, int]:
    """Return the most rows in the sample, and the number of values of each."""
    n_columns = len(_choose_units(predictor)) + 2 * predictor.targets.n_columns
    return int(np.clip(_SAMPLE_VALUES // n_columns, *_SAMPLE_ROW_RANGE)), n_columns


class _ErrorSample(NamedTuple):
    """The summary of some rows: the units, predictions and absolute errors of a sample of them."""

    sample: BottomKSample
    n_usable: int  # rows, sampled or not

    @classmethod
    def of(cls, predictor: Predictor, units: np.ndarray, batches: Batches) -> "_ErrorSample":
        """Sample one leaf. Only the rows that can still enter the sample go through the layer."""
        max_rows, n_columns = _sample_shape(predictor)
        sample = BottomKSample(max_rows, np.empty(0), np.empty((0, n_columns)))
        n_usable = 0
        for batch in batches:
            usable, _ = rows_with_targets(predictor, batch.with_row_numbers())
            n_usable += len(usable)
            keys = uniform_from_hash(usable.row_numbers, _SEED)
            drawn = np.flatnonzero(keys <= min(sample.threshold, _SHARE))
            drawn = drawn[keys[drawn].argsort()[:max_rows]]
            if len(drawn):
                strips = np.split(drawn, range(_STRIP_ROWS, len(drawn), _STRIP_ROWS))
                values = np.vstack([_measure(predictor, units, usable.select(s)) for s in strips])
                sample = sample.merge(BottomKSample(max_rows, keys[drawn], values))
        return cls(sample, n_usable)

    def merge(self, other: "_ErrorSample") -> "_ErrorSample":
        return _ErrorSample(self.sample.merge(other.sample), self.n_usable + other.n_usable)


def _measure(predictor: Predictor, units: np.ndarray, batch: Batch) -> np.ndarray:
    """Return the chosen units, the predictions and the absolute errors of a few usable rows."""
    targets = predictor.targets
    assert isinstance(targets, RegressionTargets)
    H = predictor.features(batch)
    predictions = targets.inverse_link(H @ predictor.coef + predictor.intercept)
    Y, _ = targets.encode(batch.y, batch.weight)
    return np.hstack([H[:, units], predictions, np.abs(Y - predictions)])

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from daskelm.errors import InputError
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.maths.linear.moments import EncodedBatch, Moments
from daskelm.maths.linear.qr import QRFactor
from daskelm.passes.gram import sum_moments
from tests.helpers import assert_close, chunkings, regression
from tests.maths.test_hidden import draw


def pieces(chunks, *arrays):
    parts = zip(*(np.split(a, np.cumsum(chunks)[:-1]) for a in arrays), strict=True)
    return [part for part in parts if len(part[0])]


def scaled(scaler, X):
    out = np.empty(X.shape)
    scaler.apply(X, out)
    return out


@given(chunkings(90), st.integers(0, 99))
def test_moments_and_factors_merge_to_the_dense_sums(chunks, seed):
    rng = np.random.default_rng(seed)
    layer = draw(h=20)
    X, Y, w = rng.standard_normal((90, 4)), rng.random((90, 2)) + 1e4, rng.random(90) + 0.01
    Z = np.hstack([layer.features(X, float), Y])
    batches = [EncodedBatch(*part) for part in pieces(chunks, X, Y, w)]
    for sums in (
        sum_moments(batches, [layer], 2, dtype="float64", max_rows=90)[0],
        reduce(
            Moments.merge,
            [sum_moments([b], [layer], 2, dtype="float64", max_rows=90)[0] for b in batches],
        ),
        QRFactor.of(batches, layer, 2).to_moments(),
        reduce(QRFactor.merge, [QRFactor.of([b], layer, 2) for b in batches]).to_moments(),
    ):
        assert sums.weight == pytest.approx(w.sum())
        assert_close(sums.mean, np.average(Z, axis=0, weights=w), 1e-10)
        assert_close(sums.scatter, np.cov(Z.T, aweights=w, ddof=0) * w.sum(), 1e-9)


@given(chunkings(60), st.integers(0, 99))
def test_the_scaler_matches_scikit_learn(chunks, seed):
    rng = np.random.default_rng(seed)
    X, w = regression(60, seed=seed)[0], rng.integers(1, 4, 60).astype(float)
    X[:, 1] = 0.1
    X[rng.random(X.shape) < 0.1] = np.nan
    stats = reduce(ColumnStats.merge, [ColumnStats.of(*part) for part in pieces(chunks, X, w)])
    assert stats.n_missing == np.isnan(X).sum()

    standard = StandardScaler().fit(X, sample_weight=w)
    filled = np.where(np.isnan(X), standard.mean_, X)
    assert_close(scaled(Scaler.of(stats, "standard"), X), standard.transform(filled))
    assert_close(scaled(Scaler.of(stats, None), X), filled)
    expected = MinMaxScaler((-1, 1)).fit(X).transform(filled)
    expected[:, 1] = 0
    assert_close(scaled(Scaler.of(stats, "minmax"), X), expected)


def test_a_large_offset_costs_no_digits_in_float32():
    X = 1.7e9 + np.arange(100.0)[:, None]
    out = np.empty((100, 1), np.float32)
    Scaler.of(ColumnStats.of(X), "standard").apply(X, out)
    assert_close(out, (X - X.mean()) / X.std(), 1e-6)


def test_values_that_would_overflow_are_named():
    with pytest.raises(InputError, match=r"Column 1 of X holds 9.97e\+36"):
        scaled(Scaler.identity(2), np.array([[1, 9.97e36]]))
    with pytest.raises(InputError, match=r"Column 0 .* too large to square"):
        Scaler.of(ColumnStats.of(np.array([[1e300], [0]])), "standard")

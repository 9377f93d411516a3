"""The Gaussian process classifier, which is fitted by expectation propagation."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

import daskelm as de
from daskelm.errors import InputError
from tests.estimators.kernel_oracles import equation_4
from tests.helpers import assert_close, classification

X, y = classification(120, 3)


def integrated(K, signs):
    """The labels' chance under the prior, by Gauss-Hermite quadrature over every row's f."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(16)
    grid = np.indices((16,) * len(K)).reshape(len(K), -1)
    f = np.linalg.cholesky(K + 1e-12 * np.eye(len(K))) @ nodes[grid]
    return ndtr(signs[:, None] * f).prod(axis=0) @ (weights / weights.sum())[grid].prod(axis=0)


@given(st.integers(0, 1000), st.sampled_from([0.3, 1, 5]), st.sampled_from([1, 3]))
def test_expectation_propagation_agrees_with_numerical_integration(seed, sigma, amplitude):
    rows, signs = np.random.default_rng(seed).standard_normal((4, 2)), np.array([1, -1, 1, 1])
    model = de.GPClassifier(sigma=sigma, amplitude=amplitude, scaling=None).fit(rows[:3], signs[:3])
    K = amplitude * equation_4(rows, rows, sigma)
    evidence = integrated(K[:3, :3], signs[:3])
    assert model.log_marginal_likelihood_ == pytest.approx(np.log(evidence), abs=5e-3)
    assert model.predict_proba(rows[3:])[0, 1] == pytest.approx(
        integrated(K, signs) / evidence, abs=3e-3
    )


def test_the_sites_are_those_of_the_textbooks_sequential_updates():
    signs, model = np.where(y == "ant", 1, -1), de.GPClassifier(sigma=1, amplitude=20)
    model.fit(X, signs)
    rows = (X - X.mean(axis=0)) / X.std(axis=0)
    K = 20 * equation_4(rows, rows)
    covariance, tau, nu = K.copy(), np.zeros(120), np.zeros(120)
    for i in np.tile(np.arange(120), 12):
        variance = 1 / (1 / covariance[i, i] - tau[i])
        mean = variance * (covariance[i] @ nu / covariance[i, i] - nu[i])
        z = signs[i] * mean / np.sqrt(1 + variance)
        ratio = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / ndtr(z)
        tilted = variance - variance**2 * ratio * (z + ratio) / (1 + variance)
        nu[i] = (mean + signs[i] * variance * ratio / np.sqrt(1 + variance)) / tilted
        nu[i] -= mean / variance
        step, column = 1 / tilted - 1 / variance - tau[i], covariance[i].copy()
        tau[i] += step
        covariance -= step / (1 + step * column[i]) * np.outer(column, column)
    expected = ndtr(covariance @ nu / np.sqrt(1 + covariance.diagonal()))
    assert_close(model.predict_proba(X)[:, 1], expected, 1e-5)


def test_sigma_is_chosen_by_the_marginal_likelihood():
    sigmas, labels = np.geomspace(0.05, 50, 13), y == "ant"
    fits = [de.GPClassifier(sigma=sigma).fit(X, labels) for sigma in sigmas]
    evidence = [fit.log_marginal_likelihood_ for fit in fits]
    assert de.GPClassifier(sigma=sigmas).fit(X, labels).sigma_ == sigmas[np.argmax(evidence)]
    assert de.GPClassifier().fit(X, labels).log_marginal_likelihood_ > max(evidence) - 0.02


def test_many_classes_are_each_against_the_rest():
    model = de.GPClassifier(sigma=1).fit(X, y)
    alone = [de.GPClassifier(sigma=1).fit(X, y == label) for label in model.classes_]
    chances = np.column_stack([one.predict_proba(X)[:, 1] for one in alone])
    lazy = model.predict_proba(da.from_array(X, 50))
    assert_close(lazy.compute(), chances / chances.sum(axis=1, keepdims=True))
    total = sum(one.log_marginal_likelihood_ for one in alone)
    assert model.log_marginal_likelihood_ == pytest.approx(total)


def test_the_elm_kernel_gives_nearly_the_same_as_it_grows(tmp_path):
    limit = de.GPClassifier(sigma=1).fit(X, y).predict_proba(X)
    models = [de.GPClassifier("elm", sigma=1, n_hidden=h, random_state=0) for h in (10, 5000)]
    far, near = (np.abs(model.fit(X, y).predict_proba(X) - limit).max() for model in models)
    assert near < 0.02 < 0.1 < far
    models[0].save(tmp_path / "m.elm")
    assert_close(de.load(tmp_path / "m.elm").predict_proba(X), models[0].predict_proba(X), 1e-12)


def test_too_many_rows_are_refused_before_any_is_read():
    def unreadable(block):
        raise AssertionError

    rows = da.zeros((5001, 3)).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(InputError, match=r"5,000 rows, and there are 5,001\. Use NNKClassifier"):
        de.GPClassifier().fit(rows, np.arange(5001) % 2)
    with pytest.raises(InputError, match="with 10 classes is 2,320 rows"):
        de.GPClassifier().fit(np.zeros((3000, 2)), np.arange(3000) % 10)


def test_weights_must_be_whole():
    with pytest.raises(InputError, match="whole numbers"):
        de.GPClassifier().fit(X, y, np.full(120, 0.5))

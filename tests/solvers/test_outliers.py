"""Far outliers of y leave a robust fit as it would be if they were near ones."""

import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor

import daskelm as de
from daskelm.maths.optimize import losses
from daskelm.passes import target_sample
from tests.selection.helpers import ignore_edges

ROBUST = [name for name, loss in losses.LOSSES.items() if loss.is_robust]

pytestmark = ignore_edges

rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 3))
clean = np.sin(X[:, 0]) + X[:, 1] / 2
y = clean + rng.normal(0, 0.1, 3000)


def spoiled(count, size, values=y):
    """Every third outlier is negative."""
    outliers = np.where(np.arange(count) % 3 == 2, -size, size)
    return np.r_[outliers, values[count:]]


def assert_same_fit(model, count, size, rows=3000):
    """Each of these losses pulls no harder for a residual of 1e9 than for one of 7."""
    near = model.fit(X[:rows], spoiled(count, 7.0)[:rows]).predict(X)
    far = model.fit(X[:rows], spoiled(count, size)[:rows]).predict(X)
    assert np.sqrt(np.mean((far - near) ** 2)) < 0.01
    assert model.score(X, clean) > 0.9


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize(("count", "size"), [(1, 1e9), (1, 1e200), (30, 9.97e36), (300, 1e4)])
def test_a_pinned_fit(loss, count, size):
    assert_same_fit(de.ELMRegressor(30, loss=loss, random_state=0), count, size)


@pytest.mark.parametrize(
    "model",
    [
        de.NNKRegressor(n_centers=40, alpha=0.01, loss="absolute"),
        de.NNKRegressorCV(n_centers=40, sigmas=0.5, alphas=(100, 0.01), loss="huber", cv=2),
        de.ELMRegressor(30, loss="huber", l1_ratio=1, alpha=0.1),
        de.ELMRegressor(30, loss="absolute", precision="float32"),
    ],
    ids=["kernel", "kernel search", "lasso", "float32"],
)
def test_other_models(model):
    assert_same_fit(model.set_params(random_state=0), 1, 1e9)


def test_gradient_descent_goes_on():
    model = de.ELMRegressor(30, loss="absolute", solver="sgd", max_iter=60, random_state=0)
    with pytest.warns(de.errors.ConvergenceWarning):
        assert model.fit(X, spoiled(1, 1e9)).score(X, clean) > 0.85


def test_it_is_the_optimum_of_a_linear_program():
    target = spoiled(3, 1e6)[:400]
    model = de.ELMRegressor(8, loss="quantile", quantile=0.8, alpha=0, tol=1e-6, random_state=0)
    H = model.fit(X[:400], target).hidden_features(X[:400])
    exact = QuantileRegressor(quantile=0.8, alpha=0).fit(H, target)
    np.testing.assert_allclose(model.predict(X[:400]), exact.predict(H), atol=0.005)


def test_an_outlier_that_the_sample_of_y_misses(monkeypatch):
    monkeypatch.setattr(target_sample, "_SAMPLE_VALUES", 1000)
    model = de.ELMRegressor(30, loss="absolute", random_state=0)
    for row in range(4):  # the sample takes a third of the rows
        target = np.where(np.arange(3000) == row, 1e9, y)
        assert model.fit(X, target).score(X, clean) > 0.95


def test_one_spoiled_column_leaves_the_others_alone():
    model = de.ELMRegressor(30, loss="huber", random_state=0)
    alone = model.fit(X, y).predict(X)
    found = model.fit(X, np.c_[spoiled(1, 1e9), y]).predict(X)
    np.testing.assert_allclose(found, np.c_[alone, alone], atol=0.01)


def test_a_target_that_is_mostly_0_keeps_its_epsilon():
    sparse = np.where(X[:, 0] > 1, np.abs(y), 0)
    model = de.ELMRegressor(10, loss="huber", random_state=0)
    expected = model.fit(X, sparse).epsilon_
    assert model.fit(X, spoiled(1, 1e9, sparse)).epsilon_ == pytest.approx(expected, rel=0.02)


def test_far_values_that_the_inputs_explain_are_fitted():
    group = X[:, 0] > 1
    inputs, target = np.c_[group, X[:, 1]], 1e4 * group + X[:, 1]
    model = de.ELMRegressor(0, direct_links=True, loss="absolute", alpha=1e-6).fit(inputs, target)
    np.testing.assert_allclose(model.predict(inputs), target, atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters",
    [
        {"sigmas": "auto"},
        {"one_standard_error": True, "loss": "absolute", "precision": "float32"},
        {"method": "blb", "blocks": 2, "block_size": 500},
    ],
    ids=["default sigmas", "one standard error", "little bootstraps"],
)
def test_a_search_chooses_as_it_would_without_them(parameters):
    search = de.ELMRegressorCV(20, sigmas=0.5, alphas=(1e4, 0.1), loss="huber", cv=2)
    search.set_params(random_state=0, **parameters)
    expected = search.fit(X, spoiled(9, 7.0)).best_params_
    assert search.fit(X, spoiled(9, 9.97e36)).best_params_ == expected
    assert search.score(X, clean) > 0.95
    assert search.best_estimator_._selection.scoring == "neg_winsorised_mean_absolute_error"
    assert -0.2 < search.best_score_ < -0.08


def test_the_subsamples_of_a_stability_estimate():
    model = de.ELMRegressor(5, loss="huber", epsilon=0.1, random_state=0).fit(X, y)
    near, far = (
        de.estimate_stability(model, X, spoiled(200, size), clip=1, blocks=12).estimate
        for size in (7.0, 1e12)
    )
    assert far == pytest.approx(near, rel=0.05)

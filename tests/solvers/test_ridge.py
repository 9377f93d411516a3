import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskelm as de
from daskelm.errors import PrecisionWarning
from daskelm.maths.features.activations import ACTIVATIONS
from daskelm.passes.gram import TRAINING
from daskelm.solvers import direct
from tests.helpers import assert_close, regression, ridge_oracle, tiny_tasks


@pytest.fixture
def large(monkeypatch):
    """Treat every job as large, and record the passes that it makes."""
    passes, accumulate_gram = [], direct.accumulate_gram

    def recording(rows, problem, method, stage=TRAINING):
        passes.append((stage.label, method.solver, method.precision))
        return accumulate_gram(rows, problem, method, stage)

    monkeypatch.setattr("daskelm.solvers.rounding._SMALL_JOB_FLOPS", 0)
    monkeypatch.setattr(direct, "accumulate_gram", recording)
    return passes


def centred(model, X, y):
    H = model.hidden_features(X)
    return H - H.mean(axis=0), y - y.mean()


@pytest.mark.parametrize("solver", ["gram", "dual", "svd"])
@pytest.mark.parametrize("n", [25, 400])
def test_every_solver_gives_ridge(solver, n, many_tasks):
    X, y = regression(n)
    w = np.random.default_rng(0).random(n)
    model = de.ELMRegressor(60, solver=solver, alpha=0.1, random_state=0).fit(X, y, w)
    assert_close(model.predict(X), ridge_oracle(model, X, y, w))
    assert model.solver_ == solver


@pytest.mark.parametrize("n", [30, 80, 81, 500])
def test_alpha_zero_is_the_moore_penrose_solution(n, many_tasks):
    X, y = regression(n)
    model = de.ELMRegressor(80, alpha=0, random_state=0).fit(X, y)
    H, t = centred(model, X, y)
    expected = np.linalg.pinv(H, rcond=1e-12) @ t
    assert_close(model.coef_, expected, 1e-7 * np.abs(expected).max())


def test_repeated_columns_get_the_least_norm_at_alpha_zero():
    X, y = regression()
    X = np.c_[X, X[:, 0], np.ones(len(X))]
    model = de.ELMRegressor(0, direct_links=True, alpha=0).fit(X, y)
    assert_close(model.coef_, np.linalg.lstsq(*centred(model, X, y))[0])
    assert model.coef_[0] == pytest.approx(model.coef_[5])


@pytest.mark.parametrize("alpha", [0, 1e-14])
def test_few_inputs_and_many_units_still_fit_to_many_digits(alpha, many_tasks):
    X = np.linspace(-3, 3, 1500)[:, None]
    y = np.sin(2 * X[:, 0])
    model = de.ELMRegressor(200, alpha=alpha, random_state=0).fit(X, y)
    assert model.solver_ == "svd"
    assert_close(model.predict(X), y, 1e-6)


def test_a_pinned_solver_that_cannot_resolve_alpha_says_so():
    X, y = regression(d=1)
    with pytest.warns(PrecisionWarning, match="Raise alpha"):
        model = de.ELMRegressor(200, alpha=0, solver="gram", random_state=0).fit(X, y)
    assert model.score(X, y) > 0.98


def test_auto_is_float64_on_a_small_job():
    assert de.ELMRegressor(50).fit(*regression()).precision_ == "float64"


def test_auto_is_one_float32_pass_where_that_is_accurate(large):
    X, y = regression(20_000, 30)
    model = de.ELMRegressor(200, random_state=0).fit(X, y)
    assert large == [("training", "gram", "float32")]
    assert_close(model.predict(X), ridge_oracle(model, X, y), 1e-3 * y.std())


def test_auto_goes_to_float64_where_float32_is_wrong(large):
    X, y = regression(20_000, 2)
    model = de.ELMRegressor(200, alpha=1e-3, random_state=0).fit(X, y)
    assert model.precision_ == "float64"
    assert_close(model.predict(X), ridge_oracle(model, X, y), 1e-5)
    with pytest.warns(PrecisionWarning):
        pinned = model.set_params(precision="float32").fit(X, y)
    assert np.abs(pinned.predict(X) - ridge_oracle(pinned, X, y)).max() > 1e-3


def test_a_sample_spares_a_long_job_the_wasted_pass(large):
    de.ELMRegressor(40, alpha=1e-3, random_state=0).fit(*regression(900_000, 1))
    assert [p for p in large if p[0] == "training"] == [("training", "gram", "float64")]


def test_targets_that_overflow_float32_go_to_float64(large):
    X, y = regression()
    model = de.ELMRegressor(30, random_state=0).fit(X, y * 1e30)
    assert_close(model.predict(X) / 1e30, ridge_oracle(model, X, y))


@pytest.mark.slow
@settings(max_examples=60)
@given(
    activation=st.sampled_from(ACTIVATIONS),
    d=st.sampled_from([1, 3, 8, 40]),
    alpha=st.sampled_from([1e-6, 1e-2, 1, 100]),
    sigma=st.sampled_from([1e-4, 0.03, "auto", 3]),
    scaling=st.sampled_from(["standard", None]),
    layout=st.sampled_from(["random", "sorted", "repeated"]),
)
def test_auto_is_never_silently_wrong(large, activation, d, alpha, sigma, scaling, layout):
    X, y = regression(6000, d)
    order = {"random": np.arange(6000), "sorted": np.argsort(y), "repeated": np.arange(6000) % 150}
    X, y = X[order[layout]], y[order[layout]] + 1e6
    settings = {"activation": activation, "alpha": alpha, "sigma": sigma, "scaling": scaling}
    large.clear()
    with tiny_tasks(10**6):
        auto = de.ELMRegressor(100, random_state=0, **settings).fit(X, y)
    exact = de.ELMRegressor(100, random_state=0, solver="svd", **settings).fit(X, y)
    assert_close(auto.predict(X), exact.predict(X), 1e-3 * y.std())

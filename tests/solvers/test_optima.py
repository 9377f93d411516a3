"""Every loss and penalty reaches the optimum that another library finds on the same features."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression, QuantileRegressor
from sklearn.svm import SVC, SVR

import daskelm as de
from daskelm.errors import ConvergenceWarning
from daskelm.maths.optimize import lbfgs, losses
from tests.helpers import assert_close, classification, regression
from tests.solvers.loss_oracles import by_linear_program, by_scipy, objective

X, y = regression(500)
three, two = classification(500)[1], y > 3
weight = np.random.default_rng(0).uniform(0.2, 3, 500)
LAYER = {"n_hidden": 25, "random_state": 0}
SMOOTH, NONSMOOTH = 1e-5, 1e-3


def fitted(target, **parameters):
    kind = de.ELMRegressor if target.dtype == float else de.ELMClassifier
    model = kind(**LAYER | parameters).fit(X, target, weight)
    return model, model.hidden_features(X)


def assert_as_low(model, H, target, theirs, tolerance):
    theirs = theirs if isinstance(theirs, tuple) else (theirs.coef_, theirs.intercept_)
    reference = objective(model, H, target, weight, theirs)
    assert objective(model, H, target, weight) == pytest.approx(reference, rel=tolerance)


@pytest.fixture(params=["all rows", "sampled rows"])
def hessians(request, monkeypatch):
    if request.param == "sampled rows":
        monkeypatch.setattr(lbfgs, "_CHEAP_HESSIAN", 0)


@pytest.mark.parametrize("alpha", [0.01, 3])
@pytest.mark.parametrize("target", [two, three], ids=["two", "three"])
def test_logistic(target, alpha, hessians):
    model, H = fitted(target, loss="logistic", alpha=alpha)
    theirs = LogisticRegression(C=1 / (2 * alpha), solver="newton-cholesky", tol=1e-10)
    assert_as_low(model, H, target, theirs.fit(H, target, weight), SMOOTH)
    assert_close(model.predict_proba(X), theirs.predict_proba(H), 3e-3)
    assert model.n_iter_ < 40


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("target", [two, three], ids=["two", "three"])
def test_logistic_with_l1(target, share):
    model, H = fitted(target, loss="logistic", alpha=4, l1_ratio=share, n_hidden=15)
    assert_as_low(model, H, target, by_scipy(model, H, target, weight), SMOOTH)
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize(("target", "loss"), [(two, "squared_hinge"), (y, "huber")])
@pytest.mark.parametrize("alpha", [0.01, 3])
def test_the_piecewise_quadratic_losses(target, loss, alpha, hessians):
    model, H = fitted(target, loss=loss, alpha=alpha)
    assert_as_low(model, H, target, by_scipy(model, H, target, weight), SMOOTH)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.1, 3])
def test_the_support_vector_losses(alpha, hessians):
    shared = {"kernel": "linear", "C": 1 / (2 * alpha), "tol": 1e-6}
    model, H = fitted(two, loss="hinge", alpha=alpha)
    assert_as_low(model, H, two, SVC(**shared).fit(H, two, weight), NONSMOOTH)
    for loss, epsilon in (("epsilon_insensitive", 0.3), ("absolute", 0)):
        model, H = fitted(y, loss=loss, alpha=alpha, epsilon=0.3)
        assert_as_low(model, H, y, SVR(**shared, epsilon=epsilon).fit(H, y, weight), NONSMOOTH)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("quantile", [0.05, 0.7])
def test_quantile(quantile, alpha, hessians):
    model, H = fitted(y, loss="quantile", quantile=quantile, alpha=alpha, l1_ratio=1)
    theirs = QuantileRegressor(quantile=quantile, alpha=alpha / weight.sum())
    assert_as_low(model, H, y, theirs.fit(H, y, weight), NONSMOOTH)


def test_nonsmooth_losses_with_l1():
    model, H = fitted(two, loss="hinge", l1_ratio=1)
    assert_as_low(
        model, H, two, by_linear_program(H, 2.0 * two - 1, weight, 1, two, ~two), NONSMOOTH
    )
    model, H = fitted(y, loss="epsilon_insensitive", epsilon=0.2, l1_ratio=1)
    assert_as_low(model, H, y, by_linear_program(H, y, weight, 1, 1, 1, 0.2), NONSMOOTH)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize(("alpha", "share"), [(0.3, 1), (20, 1), (5, 0.4)])
def test_the_squared_loss_with_l1(alpha, share, solver):
    model, H = fitted(y, alpha=alpha, l1_ratio=share, solver=solver)
    l1, l2 = alpha * share / (2 * weight.sum()), alpha * (1 - share) / weight.sum()
    theirs = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=10**6)
    assert_as_low(model, H, y, theirs.fit(H, y, weight), 1e-8 if solver == "auto" else SMOOTH)
    assert np.array_equal(model.coef_ != 0, theirs.coef_ != 0)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge", "absolute", "squared"])
def test_gradient_descent_approaches_the_optimum(loss):
    target = y if loss in losses.loss_names("regression") else two
    shared = {"loss": loss, "alpha": 30, "l1_ratio": 0.5, "sigma": 2, "n_hidden": 8}
    best, H = fitted(target, **shared)
    least = objective(best, H, target, weight)
    with pytest.warns(ConvergenceWarning, match="after 5 passes. Raise max_iter="):
        early = fitted(target, **shared, solver="sgd", max_iter=5)[0]
    late = fitted(target, **shared, solver="sgd", max_iter=10_000, tol=3e-5)[0]
    assert objective(early, H, target, weight) > objective(late, H, target, weight)
    assert objective(late, H, target, weight) == pytest.approx(least, rel=5e-3)
    assert (early.n_iter_, late.solver_) == (5, "sgd")

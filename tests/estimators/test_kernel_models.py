"""The NNK estimators, exact and with the Nyström approximation."""

import weakref
from functools import partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_score

import daskelm as de
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.linear import lapack
from daskelm.selection import validation
from daskelm.solvers import rounding
from tests.estimators.kernel_oracles import ORACLES, equation_4, standard, uci
from tests.helpers import (
    assert_close,
    chunkings,
    classification,
    needs_shared,
    regression,
    room_for,
    tiny_tasks,
)

pytestmark = pytest.mark.filterwarnings("ignore::daskelm.errors.SelectionWarning")

X, y = regression(200)
X, NEW = np.split(standard(X), [150])
y, LABELS = y[:150], classification(200)[1][:150]


def as_in_the_paper(C, C_new, Y):
    values, vectors = np.linalg.eigh(C)
    kept = values > len(C) * np.spacing(values[-1])
    inverse = np.linalg.pinv(vectors[:, kept] * np.sqrt(values[kept]))  # of L, in equation 6
    return (inverse @ C_new).T @ (inverse @ Y)  # equations 9, 7 and 10


@pytest.mark.parametrize("repeats", [0, 20])
def test_alpha_0_is_the_papers_decomposition(repeats):
    rows, targets = np.r_[X, X[:repeats]], np.r_[y, y[:repeats] + 1]
    model = de.NNKRegressor(1, alpha=0, scaling=None).fit(rows, targets)
    expected = as_in_the_paper(equation_4(rows, rows), equation_4(rows, NEW), targets)
    assert_close(model.predict(NEW), expected)


@pytest.mark.parametrize("kernel", ORACLES)
@pytest.mark.parametrize("solver", ["auto", "gram", "svd"])
def test_exact_and_nystroem_on_every_row_are_kernel_ridge(kernel, solver):
    weight = np.linspace(0.5, 3, 150)
    system = np.c_[ORACLES[kernel](X, X, 0.6) + np.diag(0.1 / weight), np.ones(150)]
    *coef, intercept = np.linalg.solve(np.r_[system, [[1] * 150 + [0]]], np.r_[y, 0])
    model = de.NNKRegressor(0.6, alpha=0.1, kernel=kernel, solver=solver, scaling=None)
    model.fit(X, y, weight)
    assert (model.solver_, model.n_centers_) == (solver.replace("auto", "dual"), 150)
    assert_close(model.predict(NEW), ORACLES[kernel](NEW, X, 0.6) @ coef + intercept, 1e-6)
    assert_close(model.hidden_features(NEW) @ model.coef_ + model.intercept_, model.predict(NEW))


def nystroem_features(model, rows):
    features = Nystroem(gamma=model.sigma_**2 / 2, n_components=model.n_centers_, random_state=0)
    return features.fit(model.centers_).transform(rows)


@pytest.mark.slow
@given(chunkings(150), st.integers(0, 9))
def test_nystroem_is_scikit_learns_whatever_the_chunks_and_order(chunks, seed):
    order = np.random.default_rng(seed).permutation(150)
    model = de.NNKRegressor(
        alpha=0.01, n_centers=40, kernel="gaussian", scaling=None, random_state=0
    )
    expected = Ridge(0.01).fit(nystroem_features(model.fit(X, y), X), y)
    expected = expected.predict(nystroem_features(model, NEW))
    with tiny_tasks(3000):
        model.fit(da.from_array(X[order], (chunks, -1)), y[order])
    assert_close(model.predict(NEW), expected, 1e-5)


def test_other_losses_and_clusters_come_with_the_engine(anywhere):
    model = de.NNKClassifier(alpha=0.05, n_centers=30, kernel="gaussian", scaling=None)
    model.set_params(loss="logistic", tol=1e-12).fit(da.from_array(X, 40), LABELS)
    peer = LogisticRegression(C=10, tol=1e-10, max_iter=10_000)
    expected = peer.fit(nystroem_features(model, X), LABELS)
    found = model.predict_proba(da.from_array(NEW, 20)).compute()
    assert_close(found, expected.predict_proba(nystroem_features(model, NEW)), 1e-4)


@pytest.mark.parametrize("alpha", [1, 1e-9])
def test_float32_is_used_only_where_it_is_accurate(alpha, monkeypatch):
    monkeypatch.setattr("daskelm.solvers.rounding._SMALL_JOB_FLOPS", 0)
    rows, targets = regression(2000, 3)
    model = partial(de.NNKRegressor, alpha=alpha, n_centers=200, random_state=0)
    fast, exact = (model(precision=p).fit(rows, targets) for p in ("auto", "float64"))
    assert fast.precision_ == ("float32" if alpha == 1 else "float64")
    assert_close(fast.predict(rows), exact.predict(rows), 1e-3)


@pytest.mark.parametrize(
    "model",
    [
        de.NNKRegressor(alpha=1e-9, n_centers=200, random_state=0),
        de.NNKRegressor(alpha=1e-9, n_centers=200, solver="cg", random_state=0),
        de.NNKRegressor(alpha=1e-9, n_centers=200, loss="huber", random_state=0),
        de.NNKRegressorCV(alphas=[1e-9], sigmas=[1.0, 2.0], n_centers=200, random_state=0),
        de.NNKRegressorCV(alphas=[1e-12], sigmas=[0.1], n_centers=200, random_state=0),
    ],
    ids=["fit", "cg", "huber", "refit", "second search"],
)
def test_the_float32_whitening_is_freed_before_a_pass_in_float64(model, monkeypatch):
    monkeypatch.setattr("daskelm.solvers.rounding._SMALL_JOB_FLOPS", 0)

    def skip_no_method(rows, problem, alpha, chain, always):
        """Leave out the pilot, so that a search tries float32 on all the rows."""
        return chain.methods

    monkeypatch.setattr(validation, "skip_failing_methods", skip_no_method)
    multiply, copies, are_held = lapack.multiply_by_triangle, [], []

    def watched(out, whitening):
        if whitening.dtype == np.float32:
            copies.append(weakref.ref(whitening))
        elif copies and len(out) != rounding._CHECKED_ROWS:  # that estimate uses both precisions
            are_held.append(any(copy() is not None for copy in copies))
        multiply(out, whitening)

    monkeypatch.setattr(lapack, "multiply_by_triangle", watched)
    model.fit(*regression(2000, 3))
    assert are_held
    assert not any(are_held)


@pytest.mark.parametrize("n_centers", [None, 50])
@pytest.mark.parametrize("alpha", [0, 1e-13, 1])
@pytest.mark.parametrize("sigma", [1e-9, 1, 1e9])
def test_duplicates_and_singular_kernels_solve_cleanly(n_centers, alpha, sigma):
    rows, targets = np.tile(X[:8, :1], (12, 1)), np.tile(y[:8], 12)
    model = de.NNKRegressor(sigma, alpha=alpha, n_centers=n_centers).fit(rows, targets)
    assert model.n_centers_ == (8 if n_centers else 96)
    assert np.abs(model.predict(rows) - targets).max() < (1e-5 if alpha < 1 <= sigma else 4)


def test_weights_are_repeats_with_few_centres_too():
    weight, model = np.arange(150) % 3, de.NNKRegressor(n_centers=30, random_state=0)
    repeated = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).predict(NEW)
    assert_close(model.fit(X, y, weight).predict(NEW), repeated)


def test_auto_follows_the_memory_limit():
    rows, targets = regression(4000)
    with de.config(memory_limit=room_for(150e6)):
        assert 128 <= de.NNKRegressor().fit(rows, targets).n_centers_ <= 2048
        with pytest.raises(MemoryLimitError, match="lower n_centers="):
            de.NNKRegressor(n_centers=None).fit(rows, targets)


@pytest.mark.parametrize("n_centers", [None, 149])
def test_functions_and_matrices_serve_as_kernels(n_centers, tmp_path):
    rows, labels = np.r_[X[:149], X[:1]], np.r_[LABELS[:149], LABELS[:1]]
    model = partial(de.NNKClassifier, 1, n_centers=n_centers, scaling=None)
    expected = model().fit(rows, labels).decision_function(NEW)
    function = model(kernel=equation_4).fit(rows, labels)
    assert_close(function.decision_function(NEW), expected)
    with pytest.raises(InputError, match="would have to run code"):
        function.save(tmp_path / "m.elm")
    assert not list(tmp_path.iterdir())
    K = equation_4(rows, rows)
    K[-1] = K[0]
    model(kernel="precomputed", scaling="standard").fit(K, labels).save(tmp_path / "m.elm")
    assert_close(de.load(tmp_path / "m.elm").decision_function(equation_4(NEW, rows)), expected)


@pytest.mark.parametrize("n_centers", [None, 100])
@pytest.mark.parametrize(
    ("kernel", "rows", "message"),
    [
        ("precomputed", equation_4(X, NEW), r"must be square.*\(150, 50\)"),
        ("precomputed", np.tril(equation_4(X, X)), "not symmetric"),
        ("precomputed", cdist(X, X), "not positive semidefinite.*looks like distances"),
        (lambda A, B: np.tanh(A @ B.T), X, "not positive semidefinite: its eigenvalues run from -"),
        (lambda A, B: 1.0, X, r"returned shape \(\)"),
        (lambda A, B: np.nan * A @ B.T, X, "returned NaN"),
        ("linear", X, "kernel must be one of"),
    ],
)
def test_a_bad_kernel_is_named(kernel, rows, message, n_centers):
    with pytest.raises(InputError, match=message):
        de.NNKRegressor(kernel=kernel, n_centers=n_centers).fit(rows, y)


def test_a_matrix_in_float32_of_low_rank_is_taken():
    K = (X @ X.T).astype(np.float32)
    model = de.NNKRegressor(alpha=0, kernel="precomputed").fit(K, y)
    assert_close(model.predict(K), X @ np.linalg.lstsq(X, y)[0], 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["kfold", "loo"])
def test_a_search_scores_as_refitting_does(method):
    rows, targets, cv = X[:40], y[:40], KFold(4) if method == "kfold" else LeaveOneOut()
    grid, scoring = {"sigma": [0.2, 1], "alpha": [1e-3, 0.1]}, "neg_mean_squared_error"
    peer = GridSearchCV(de.NNKRegressor(scaling=None), grid, cv=cv, scoring=scoring)
    search = de.NNKRegressorCV(grid["sigma"], alphas=grid["alpha"], scaling=None, scoring=scoring)
    search.set_params(method=method, cv=cv if method == "kfold" else 5).fit(rows, targets)
    means = peer.fit(rows, targets).cv_results_["mean_test_score"]
    assert_close(search.cv_results_["mean_test_score"], means, 1e-5)
    assert search.best_params_ == {"n_centers": 40, **peer.best_params_}
    assert_close(search.predict(NEW), peer.predict(NEW))


@pytest.mark.parametrize("method", ["holdout", "bootstrap", "blb", "hypothesis_stability"])
def test_a_search_with_few_centres_gives_the_model_of_its_choice(method, tmp_path):
    search = de.NNKClassifierCV(n_centers=30, method=method, random_state=0).fit(X, LABELS)
    refit = de.NNKClassifier(**search.best_params_, random_state=0).fit(X, LABELS)
    search.save(tmp_path / "m.elm")
    loaded = de.load(tmp_path / "m.elm")
    assert_close(loaded.decision_function(NEW), refit.decision_function(NEW), 1e-5)
    assert_close(loaded.predict_proba(NEW), search.predict_proba(NEW), 0)


def test_only_other_rows_can_certify_a_kernel_model():
    model = de.NNKClassifier().fit(X, LABELS)
    labels = classification(200)[1][150:]
    assert de.certify(model, NEW, labels).empirical_error == pytest.approx(
        1 - model.score(NEW, labels)
    )
    with pytest.raises(InputError, match="cannot vouch"):
        de.certify(model, X, LABELS, "occam")


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "wdbc": (0.959, 0.975),
        "pima": (0.624, 0.762),
        "tic-tac-toe": (0.983, 0.983),
        "votes": (0.954, 0.952),
        "arcene": (0.905, 0.910),
    }.items(),
)
def test_the_reference_accuracies_reproduce(name, expected):
    rows, labels = uci(name)
    for alpha, accuracy in zip((0, 0.01), expected, strict=True):
        model = de.NNKClassifier(1, alpha=alpha, scaling="minmax")
        scores = cross_val_score(model, rows, labels, cv=KFold(10, shuffle=True, random_state=0))
        assert abs(scores.mean() - accuracy) < 2 * scores.std(ddof=1) / np.sqrt(10)

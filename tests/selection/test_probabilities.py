import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

import daskelm as de
from daskelm.maths.stats import rank_histogram
from daskelm.maths.stats.rank_histogram import RankHistogram
from daskelm.maths.stats.ranking import mean_rank_score
from tests.helpers import assert_close
from tests.selection.helpers import ignore_edges

pytestmark = ignore_edges


def drawn(n, offsets, seed=0):
    """Rows, labels, and the probabilities that the labels were drawn with."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    truth = softmax(1.5 * X[:, : len(offsets)] + offsets, axis=1)
    return X, (rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


def search(**parameters):
    return de.ELMClassifierCV(60, sigmas=0.4, alphas=(0.1, 10), random_state=0, **parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "offsets", "method"),
    [
        (6000, [0, 0], "kfold"),
        (6000, [0, 0.5, -1], "loo"),
        (6000, [0, 0, 0, 0], "bootstrap"),
        (150_000, [0, -6], "holdout"),
        (150_000, [0, -6], "kfold"),
    ],
)
def test_probabilities_come_near_the_true_ones(n, offsets, method):
    model = search(method=method, scoring="neg_mean_squared_error").fit(*drawn(n, offsets)[:2])
    X, y, truth = drawn(20_000, offsets, seed=1)
    found = model.predict_proba(X)
    assert metrics.log_loss(y, found) < 1.07 * metrics.log_loss(y, truth)
    np.testing.assert_allclose(found.mean(axis=0), truth.mean(axis=0), rtol=0.1)
    assert_close(found.sum(axis=1), np.ones(len(X)))
    if min(offsets) > -6:  # a rare class needs an offset of its own
        assert np.array_equal(found.argmax(axis=1), model.predict(X))
    assert_close(model.predict_proba(da.from_array(X, 7000)).compute(), found, 1e-4)


@pytest.mark.parametrize("method", ["kfold", "loo"])
def test_a_model_that_memorises_noise_is_not_sure_of_new_rows(method):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((600, 10)), rng.integers(0, 2, 600)
    model = de.ELMClassifierCV(800, sigmas=1, alphas=1, method=method, random_state=0)
    assert model.fit(X[:300], y[:300]).score(X[:300], y[:300]) == 1
    assert metrics.log_loss(y[300:], model.predict_proba(X[300:])) < 0.72


@pytest.mark.parametrize("kind", ["binary", "classes", "tags"])
def test_evaluate_agrees_with_scikit_learn(kind, here, many_tasks):
    X, y, truth = drawn(900, [0, 0] if kind == "binary" else [0, 0.5, -1])
    y = (np.random.default_rng(0).random(truth.shape) < truth).astype(int) if kind == "tags" else y
    weight = np.random.default_rng(0).random(900)
    search().fit(X, y).best_estimator_.save("m.elm")
    found = de.load("m.elm").predict_proba(X)
    de.write_dataset("d.zarr", X, y, weight)
    scores = de.pipeline.evaluate("m.elm", "d.zarr")
    found = found[:, 1] if kind == "binary" else found
    area = metrics.roc_auc_score(y, found, sample_weight=weight, multi_class="ovr")
    pairs = zip(y.T, found.T, strict=True) if kind == "tags" else [(y, found)]
    loss = np.mean([metrics.log_loss(*pair, sample_weight=weight) for pair in pairs])
    assert_close([scores["roc_auc"], scores["log_loss"]], [area, loss], 1e-6)


@given(st.integers(0, 100), st.sampled_from([2**18, 500]))
def test_the_area_needs_little_memory_and_no_order(seed, keys):
    rng = np.random.default_rng(seed)
    truth, weight = rng.random((3000, 2)) < 0.3, rng.random(3000)
    scores = np.round(truth + rng.standard_normal(truth.shape), 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rank_histogram, "_MAX_KEYS", keys)
        first, second = (RankHistogram.of(scores[p], truth[p], weight[p]) for p in np.s_[:70, 70:])
        found, whole = second.merge(first), RankHistogram.of(scores, truth, weight)
    assert len(found.keys) <= keys
    area, whole_area = (mean_rank_score("roc_auc", h.rankings()) for h in (found, whole))
    assert area == pytest.approx(whole_area, abs=1e-12)
    exact = metrics.roc_auc_score(truth, scores, sample_weight=weight)
    assert area == pytest.approx(exact, abs=1e-12 if keys > 6000 else 2e-3)


def test_only_a_calibrated_model_has_probabilities():
    X, y, _ = drawn(300, [0, 0])
    with pytest.raises(AttributeError) as raised:
        de.ELMClassifier(5).fit(X, y).predict_proba(X)
    assert "ELMClassifierCV" in str(raised.value)
    model = search().fit(X, y).best_estimator_
    assert hasattr(model.partial_fit(X, y), "predict_proba")
    assert not hasattr(model.partial_fit(X, y + 1), "predict_proba")
    assert not hasattr(search().fit(X, y).best_estimator_.fit(X, y), "predict_proba")

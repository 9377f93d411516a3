from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import daskelm as de
from daskelm.errors import InputError, PrecisionWarning
from tests.helpers import assert_close, chunkings, classification, regression


def twin(model):
    """An unfitted model with the same hidden layer and scaler."""
    return clone(model).set_params(scaling=model.scaler_)


def assert_same(model, other, X):
    np.testing.assert_array_equal(getattr(model, "classes_", 0), getattr(other, "classes_", 0))
    scores = "decision_function" if hasattr(model, "classes_") else "predict"
    assert_close(getattr(model, scores)(X), getattr(other, scores)(X), 1e-7)
    assert model.n_samples_seen_ == other.n_samples_seen_


@given(chunkings(290), st.sampled_from([0, 1e-3, 1]))
def test_batches_sorted_by_class_equal_one_fit(chunks, alpha):
    X, y = classification(300, labels=list("dbca"))
    order = np.argsort(y)[::-1]
    X, y, w = X[order], y[order], np.random.default_rng(0).random(300)
    model = de.ELMClassifier(40, alpha=alpha, class_weight={"b": 2}, random_state=0)
    for a, b in pairwise(np.unique([0, *(10 + np.cumsum([0, *chunks]))])):
        model.partial_fit(X[a:b], y[a:b], sample_weight=w[a:b])
    assert_same(model, twin(model).fit(X, y, w), X)


def test_partial_fit_goes_on_from_a_loaded_model(tmp_path, many_tasks):
    X, y = regression()
    de.ELMRegressor(40, random_state=0).fit(X[:200], y[:200]).save(tmp_path / "m.elm")
    model = de.load(tmp_path / "m.elm").partial_fit(da.from_array(X[200:], 90), y[200:])
    assert_same(model, twin(model).fit(X, y), X)


def test_classes_can_be_declared_before_their_rows():
    X, y = classification()
    first = y == "bee"
    model = de.ELMClassifier(20, random_state=0)
    model.partial_fit(X[first], y[first], classes=["ant", "bee", "cat"])
    assert model.decision_function(X).shape == (600, 3)
    assert set(model.predict(X)) == {"bee"}
    assert_same(model.partial_fit(X[~first], y[~first]), twin(model).fit(X, y), X)


@pytest.mark.parametrize("n_hidden", [40, 700])
def test_forgetting_equals_never_having_learned(n_hidden, many_tasks):
    X, y = regression()
    w = np.random.default_rng(0).random(600)
    model = de.ELMRegressor(n_hidden, random_state=0).fit(X, y, w)
    model.forget(X[:450], y[:450], w[:450])
    assert_same(model, twin(model).fit(X[450:], y[450:], w[450:]), X)


def test_forgetting_a_whole_class_removes_it():
    X, y = classification()
    gone = y == "bee"
    model = de.ELMClassifier(30, random_state=0).fit(X, y).forget(X[gone], y[gone])
    assert_same(model, twin(model).fit(X[~gone], y[~gone]), X)


@pytest.mark.parametrize("n_hidden", [30, 300, 700])
def test_merging_models_with_different_classes(n_hidden):
    X, y = classification()
    left = (y == "ant") | ((y == "bee") & (np.arange(600) < 60))
    first = de.ELMClassifier(n_hidden, random_state=0).fit(X[left], y[left])
    second = twin(first).fit(X[~left], y[~left])
    before = second.decision_function(X)
    assert_same(first.merge(second), twin(first).fit(X, y), X)
    np.testing.assert_array_equal(second.decision_function(X), before)


def test_models_that_cannot_be_merged_say_why():
    X, y = regression()
    model = de.ELMRegressor(20, random_state=0).fit(X[:300], y[:300])
    for other, message in [
        (clone(model).fit(X[300:], y[300:]), r"scaling=first.scaler_"),
        (twin(model).set_params(random_state=1).fit(X, y), "different hidden layers"),
        (twin(model).fit(X, np.c_[y, y]), "1 and 2 targets"),
        (de.ELMClassifier(20).fit(X, y > 3), "Cannot merge ELMClassifier"),
    ]:
        with pytest.raises(InputError, match=message):
            model.merge(other)


def test_a_refused_update_leaves_the_model_as_it_was():
    X, y = classification()
    model = de.ELMClassifier(20, random_state=0).fit(X, y)
    untouched, holed = twin(model).fit(X, y), X.copy()
    holed[-1, 0] = np.nan
    for action, message in [
        (lambda: model.partial_fit(holed, np.full(600, "new")), "NaN in row 599"),
        (lambda: model.partial_fit(X, np.arange(600) % 2), "mix text and numbers"),
        (lambda: model.fit(holed[:, :3], y), "NaN in row 599"),
        (lambda: model.forget(X, y), "some rows must remain"),
        (lambda: model.forget(X[:1], ["dog"]), "more of class 'dog'"),
        (lambda: model.forget(X[:150] * 50, y[:150]), "did not learn them"),
    ]:
        with pytest.raises(InputError, match=message):
            action()
    assert_same(model.partial_fit(X, y), untouched.partial_fit(X, y), X)


def test_balanced_and_compact_models_refuse_updates(tmp_path):
    X, y = classification()
    with pytest.raises(InputError, match="balanced"):
        de.ELMClassifier(10, class_weight="balanced").partial_fit(X, y)
    de.ELMClassifier(10).fit(X, y).save(tmp_path / "m.elm", compact=True)
    with pytest.raises(InputError, match="saved compact"):
        de.load(tmp_path / "m.elm").partial_fit(X, y)


def test_forgetting_warns_when_float32_rounding_is_what_remains():
    X, y = regression(30_000, 20)
    model = de.ELMRegressor(100, alpha=1e-3, precision="float32", random_state=0).fit(X, y)
    with pytest.warns(PrecisionWarning, match="fit again"):
        model.forget(X[60:], y[60:])

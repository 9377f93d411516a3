"""Pickles hold the model format, and whatever that format cannot hold as well."""

import copy
import io
import pickle
from decimal import Decimal

import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.base import tokenize
from sklearn.base import clone
from sklearn.model_selection import KFold

import daskelm as de
from daskelm.errors import InputError
from daskelm.estimators import model_file
from tests.helpers import ROOT, assert_close, classification, regression
from tests.selection.helpers import ignore_edges

pytestmark = ignore_edges

X, y = regression(200)
labels = classification(200)[1]
frame = pd.DataFrame(X, columns=list("abcde")).assign(kind=labels)
GRID = {"sigmas": [0.5], "alphas": [0.1, 10], "cv": KFold(2)}

MODELS = {
    "table": lambda: (de.ELMRegressor(10).fit(frame, y), frame),
    "search": lambda: (de.ELMClassifierCV([5, 10], prune=True, **GRID).fit(X, labels), X),
    "given scaler": lambda: (
        de.NNKRegressor(scaling=de.ELMRegressor(1).fit(X, y).scaler_).fit(X, y),
        X,
    ),
    "kernel function": lambda: (de.NNKRegressor(kernel=np.inner, n_centers=4).fit(X, y), X),
    "our kernel function": lambda: (de.NNKRegressor(kernel=de.nnk, n_centers=4).fit(X, y), X),
    "object labels": lambda: (de.ELMClassifier(10).fit(X, [Decimal(int(v > 3)) for v in y]), X),
    "process": lambda: (de.GPClassifier(sigma=0.5).fit(X[:40], labels[:40]), X),
}


def through_joblib(model):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def names_in(data):
    """Return the classes and functions of ours that a pickle asks for."""
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("daskelm")}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_survives_and_its_pickle_names_two_functions_alone(name):
    model, inputs = MODELS[name]()
    data = pickle.dumps(model)
    stable = {"daskelm.estimators.pickling.new_estimator", "daskelm.estimators.pickling.decode"}
    assert names_in(data) == stable
    for twin in pickle.loads(data), copy.deepcopy(model), copy.copy(model), through_joblib(model):
        assert type(twin) is type(model)
        assert vars(twin).keys() == vars(model).keys()
        assert twin.predict(inputs).tolist() == model.predict(inputs).tolist()
    assert not hasattr(clone(model), "n_features_in_")


def test_a_pickle_keeps_what_a_file_leaves_out():
    search = de.ELMClassifierCV([10], random_state=np.random.default_rng(0), **GRID).fit(X, labels)
    search.note = "mine"
    twin = pickle.loads(pickle.dumps(search))
    assert (twin.note, type(twin.cv)) == ("mine", KFold)
    assert twin.random_state.random() == search.random_state.random()
    assert_close(
        twin.best_estimator_._out_of_fold.scores, search.best_estimator_._out_of_fold.scores, 0
    )


def test_an_unfitted_model_pickles_whatever_its_parameters():
    model = de.ELMRegressor(range(3), loss=[], alpha=np.float32(2))
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.n_hidden, twin.loss, type(twin.alpha)) == (range(3), [], np.float32)
    assert not hasattr(twin, "partial_fit")


def test_a_deep_copy_shares_no_array_and_a_pickle_copies_none():
    model = de.ELMRegressor(100).fit(X, y)
    assert not np.shares_memory(copy.deepcopy(model)._sums.scatter, model._sums.scatter)
    buffers = []
    data = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    assert np.shares_memory(pickle.loads(data, buffers=buffers)._sums.scatter, model._sums.scatter)


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(model_file, "FORMAT_VERSION", 99)
        data = pickle.dumps(de.ELMRegressor())
    with pytest.raises(InputError, match=r"model format 99.*upgrade daskelm"):
        pickle.loads(data)


@pytest.mark.parametrize("kind", [de.ELMRegressor, de.NNKRegressor, de.ELMRegressorCV])
def test_dask_tells_fitted_models_apart_and_passes_them_whole(kind):
    grid = {"widths": 10, **GRID} if kind is de.ELMRegressorCV else {}
    first, second = (kind(random_state=0, **grid).fit(X, target) for target in (y, -y))
    assert tokenize(first) == tokenize(first) != tokenize(second)
    rows = da.from_array(X, (100, -1))
    lazy = [rows.map_blocks(model.predict, drop_axis=1, dtype=float) for model in (first, second)]
    model, *predictions = dask.compute(first, *lazy)
    assert_close(predictions, [first.predict(X), second.predict(X)])
    assert model is first


def test_a_model_goes_to_a_worker_with_its_own_kernel(client):
    model = de.NNKRegressor(kernel=lambda a, b: (a @ b.T + 1) ** 2, n_centers=10).fit(X, y)
    assert_close(client.submit(lambda sent: sent.predict(X), model).result(), model.predict(X))


def test_every_name_that_a_pickle_of_the_first_release_may_hold_is_found():
    for old_name in de.migration._MOVED:
        module, _, name = f"daskelm.{old_name}".rpartition(".")
        assert pickle.loads(f"c{module}\n{name}\n.".encode())
        assert not (ROOT / f"{module.replace('.', '/')}.py").exists()  # or it would be hidden

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import daskelm as de
from daskelm.errors import DataWarning, InputError
from tests.helpers import classification, regression


def spoiled(array, index, value):
    array = array.astype(object if value is None else array.dtype)
    array[index] = value
    return array


X, y = regression(2000)
labels = classification(2000)[1]
ones = np.ones(2000)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, y[:-1]), "X has 2,000 rows but y has 1,999"),
        ((X, y, ones[:5]), "X has 2,000 rows but sample_weight has 5"),
        ((X, spoiled(y, -1, np.nan)), r"y contains NaN in row 1,999 "),
        ((spoiled(X, (1234, 3), -np.inf), y), "X contains -inf in row 1,234, column 3"),
        ((X, spoiled(np.c_[y, y], (7, 1), np.inf)), "y contains inf in row 7, column 1"),
        ((X, y, spoiled(ones, 1500, -1)), "sample_weight is -1.0 in row 1,500"),
        ((X, y, spoiled(ones, 3, np.nan)), "sample_weight is nan in row 3"),
        ((X, y, 0 * ones), "All sample weights are zero"),
        ((X, labels), "Regression needs numbers in y"),
        ((X, y.reshape(-1, 1, 1)), "y must be a vector or a matrix"),
    ],
)
@pytest.mark.parametrize("scaling", ["standard", None])
@pytest.mark.parametrize("lazy", [False, True])
def test_bad_arrays_are_named(data, message, scaling, lazy, many_tasks):
    data = [da.from_array(array, 300) if lazy else array for array in data]
    with pytest.raises(InputError, match=message):
        de.ELMRegressor(10, activation="sigmoid", scaling=scaling).fit(*data)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (da.ones(2000), "Reshape your data"),
        (da.ones((0, 3)), "X is empty"),
        (da.ones((2000, 3), dtype=complex), "real numbers"),
        (zarr.create_group({}), "X is a zarr group"),
        (np.ma.masked_greater(X, X.max() - 1e-9), "X contains NaN"),
        (da.ma.masked_greater(da.from_array(X), X.max() - 1e-9), "X contains NaN"),
    ],
)
def test_unusable_inputs(inputs, message):
    with pytest.raises(InputError, match=message):
        de.ELMRegressor(10).fit(inputs, y)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (y, "y is continuous"),
        (np.full(2000, "a"), "only one class, 'a'"),
        (spoiled(labels, 8, None), "y contains None in row 8"),
        ([*labels[1:].tolist(), float("nan")], "y contains NaN in row 1,999"),
        (pd.array(spoiled(labels, 8, None), dtype="string"), "y contains <NA> in row 8"),
        ([*labels[1:].tolist(), 3], "'int', 'str'"),
        (np.full((2000, 2), 2), "only 0 and 1, but it holds 2"),
    ],
)
def test_unusable_labels(target, message):
    with pytest.raises(InputError, match=message):
        de.ELMClassifier(10).fit(X, target)


def test_targets_too_large_to_square_are_solved_or_refused():
    model = de.ELMRegressor(10, random_state=0)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(X, y * 1e200).predict(X) / 1e200, expected)
    with pytest.raises(InputError, match="overflowed"):
        model.set_params(solver="gram").fit(X, y * 1e200)


def test_an_identifier_is_refused_as_classes():
    with pytest.raises(InputError, match="more than 10,000 different labels"):
        de.ELMClassifier(10).fit(np.ones((50_000, 1)), np.arange(50_000))


def test_a_misspelled_class_weight_is_refused():
    with pytest.raises(InputError, match="class_weight names 'Ant'"):
        de.ELMClassifier(10, class_weight={"Ant": 2}).fit(X, labels)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"n_hidden": value} for value in (-1, 2.5, 0, True)),
        *({"alpha": value} for value in (-1, np.nan, "1")),
        {"activation": "swish"},
        {"sigma": 0},
        {"scaling": "robust"},
        {"loss": "cubic"},
        {"precision": np.float32},
        {"random_state": -1},
    ],
    ids=str,
)
def test_bad_parameters_are_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        de.ELMRegressor(**wrong).fit(X, y)


def test_bad_input_at_prediction():
    model = de.ELMClassifier(10).fit(X, labels)
    with pytest.raises(ValueError, match="X has 4 features, but ELMClassifier is expecting 5"):
        model.predict(da.from_array(X[:, :4]))
    with pytest.raises(InputError, match="inf in row 1,700, column 2"):
        model.predict(da.from_array(spoiled(X, (1700, 2), np.inf), 300)).compute()
    with pytest.warns(DataWarning, match="does not know: 'ant.', 'bee.', 'cat.'"):
        model.score(X, np.char.add(labels, "."))


def test_errors_on_a_cluster_arrive_as_they_are(client):
    with pytest.raises(InputError, match="row 1,234, column 3"):
        de.ELMRegressor(10).fit(da.from_array(spoiled(X, (1234, 3), np.nan), 500), y)

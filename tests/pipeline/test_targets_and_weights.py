"""A table's weights and its several targets give what the same arrays give in Python."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import daskelm as de
from daskelm.errors import DataWarning, InputError
from tests.helpers import assert_close, regression
from tests.pipeline.test_selecting import daskelm

pytestmark = pytest.mark.usefixtures("here")

FLAGS = "--hidden 20 --sigma 0.3 --alpha 0.1"
PINNED = {"n_hidden": 20, "sigma": 0.3, "alpha": 0.1, "random_state": 0}
X, y = regression(200, 3)
INPUTS = pd.DataFrame(X, columns=["p", "q", "r"])
Y = pd.DataFrame({"a": y, "b": np.round(X[:, 1])})
weight = np.arange(200) % 4 / 2


@pytest.mark.parametrize("source", ["t.csv", "t.zarr"])
def test_a_column_of_weights(source):
    INPUTS.assign(w=weight, y=y).to_csv("t.csv", index=False)
    daskelm("import t.csv t.zarr --target y --sample-weight w")
    daskelm(f"fit {source} m.elm --target y --sample-weight w {FLAGS}")
    model = de.ELMRegressor(**PINNED).fit(X, y, weight)
    assert_close(de.load("m.elm").predict(INPUTS), model.predict(X))
    scores = json.loads(daskelm(f"evaluate m.elm {source} --sample-weight w --json").stdout)
    assert scores["r2"] == pytest.approx(model.score(X, y, weight))

    unweighted = daskelm("evaluate m.elm t.csv --json")
    assert json.loads(unweighted.stdout)["r2"] == pytest.approx(model.score(X, y))
    assert "training weighed them by 'w'" in unweighted.stderr


@pytest.mark.parametrize(
    ("cell", "message"),
    [(-1, "is -1 in row 8 "), ("", "is empty in row 8 "), ("heavy", "row 8 .* has 'heavy'")],
)
def test_a_bad_weight_is_an_error_with_its_row(cell, message):
    INPUTS.assign(w=[*weight[:7], cell, *weight[8:]], y=y).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=message):
        de.pipeline.train("t.csv", target="y", sample_weight="w")


@pytest.mark.parametrize(
    "arguments",
    [
        "t.csv m.elm --target a,b",
        "t.csv m.elm --target a --target -1",
        "t.zarr m.elm --target a,b",
        "x.csv m.elm --labels y.csv --target a,b",
    ],
)
def test_several_targets(arguments):
    INPUTS.join(Y).to_csv("t.csv", index=False)
    INPUTS.to_csv("x.csv", index=False)
    Y.to_csv("y.csv", index=False)
    de.import_table("t.csv", "t.zarr", ["a", "b"])
    daskelm(f"fit {arguments} {FLAGS}")
    daskelm("predict m.elm x.csv p.csv")
    expected = de.ELMRegressor(**PINNED).fit(X, Y).predict(X)
    assert_close(pd.read_csv("p.csv"), expected)

    scores = de.pipeline.evaluate("m.elm", "t.csv", target=["b", "a"])
    assert scores["r2"] == pytest.approx(metrics.r2_score(Y, expected))
    mae = metrics.mean_absolute_error(Y.b, expected[:, 1])
    assert scores["by_target"]["b"]["mae"] == pytest.approx(mae)


def test_outputs_are_named_after_the_targets():
    INPUTS.join(Y).to_csv("t.csv", index=False)
    daskelm(f"fit t.csv m.elm --target b,a {FLAGS} --holdout 0.5")
    header = daskelm("predict m.elm t.csv - --coverage 0.8").stdout.split()[0].replace('"', "")
    assert header == "prediction_b,prediction_a,lower_b,lower_a,upper_b,upper_a"
    assert "\nb " in daskelm("evaluate m.elm t.csv").stdout


def test_columns_of_yes_and_no_are_multilabel():
    tags = np.c_[y > 3, X[:, 0] > X[:, 0].mean(), y > 4]
    table = INPUTS.assign(a=tags[:, 0], b=np.where(tags[:, 1], "yes", "no"), c=tags[:, 2] * 1)
    table.to_csv("t.csv", index=False)
    model = de.pipeline.train("t.csv", target="a,b,c", **PINNED)
    expected = de.ELMClassifier(**PINNED).fit(X, tags)
    np.testing.assert_array_equal(model.predict(INPUTS), expected.predict(X))
    assert de.pipeline.evaluate(model, "t.csv")["accuracy"] == expected.score(X, tags)


def test_a_row_that_lacks_one_target_is_dropped():
    INPUTS.join(Y.assign(b=Y.b.mask(Y.index < 3))).to_csv("t.csv", index=False)
    with pytest.warns(DataWarning, match="Dropped 3 rows with an empty cell among the targets"):
        assert de.pipeline.train("t.csv", target=["a", "b"], **PINNED).n_samples_seen_ == 197


def test_a_name_with_a_comma_is_one_target():
    INPUTS.assign(**{"price, net": y}).to_csv("t.csv", index=False)
    assert de.pipeline.train("t.csv", target="price, net", **PINNED).coef_.ndim == 1


def test_a_model_of_arrays_is_scored_on_targets_by_number():
    np.savetxt("t.csv", np.c_[Y.a, X, Y.b], delimiter=",")
    model = de.ELMRegressor(**PINNED).fit(X, Y.to_numpy())
    scores = de.pipeline.evaluate(model, "t.csv", target=[0, 4])
    assert scores["r2"] == pytest.approx(model.score(X, Y))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target a,town", "but 'town' holds labels such as 'Lyon'"),
        ("--target a,a", "names a column twice"),
        ("--target a,c", "has no column 'c'"),
        ("--target a --sample-weight a", "both a target and the weight"),
    ],
)
def test_bad_choices_of_columns_get_a_message(flags, message):
    INPUTS.assign(a=y, town=["Lyon", "Nice"] * 100).to_csv("t.csv", index=False)
    assert message in daskelm(f"fit t.csv m.elm {flags}", code=1).stderr


def test_an_import_that_is_like_another_has_its_weights():
    table = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=["x", "y", "w"])
    table.to_parquet("like.parquet")
    de.import_table("like.parquet", "first.zarr", "y", sample_weight="w")
    second = de.import_table("like.parquet", "second.zarr", like="first.zarr")
    assert np.allclose(second.sample_weight, table.w)

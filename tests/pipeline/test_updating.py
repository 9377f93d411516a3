"""`update` equals `partial_fit` and `forget`, says what it cost, and leaves the old model alone."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import daskelm as de
from daskelm.cli import main
from daskelm.errors import DataWarning, InputError
from tests.helpers import assert_close, regression
from tests.selection.helpers import ignore_edges

pytestmark = ignore_edges

X, y = regression(900, 3)
INPUTS = pd.DataFrame(X, columns=list("abc")).assign(shop=np.resize(list("pqr"), 900))
TABLE = INPUTS.assign(y=y, label=np.where(y > 3, "high", "low"), w=np.resize([1, 2.5], 900))
RANDOM = {"n_hidden": 30, "sigma": 0.5, "random_state": 0}


@pytest.fixture(autouse=True)
def tables(here):
    for name, rows in {"old": TABLE[:600], "new": TABLE[600:], "some": TABLE[:100]}.items():
        rows.to_parquet(f"{name}.parquet")


def train(target="y", **parameters):
    drop = {"y", "label", "w"} - {target, parameters.get("sample_weight")}
    return de.pipeline.train("old.parquet", "old.elm", target=target, drop=drop, **parameters)


def update(*words):
    return CliRunner().invoke(main, ["update", "old.elm", *words])


@pytest.mark.parametrize("target", ["y", "label"])
@pytest.mark.parametrize(
    "parameters",
    [RANDOM, RANDOM | {"sample_weight": "w"}, {"layer": "grown", "n_hidden": 20, "cv": 2}],
    ids=["random", "weighted", "grown"],
)
def test_update_equals_partial_fit_and_forget(target, parameters, here):
    model = train(target, **parameters)
    before = (here / "old.elm").read_bytes()
    weight = TABLE["w"] if "sample_weight" in parameters else pd.Series(np.ones(900))

    assert "Added 300 rows. The model now has 900." in update("new.parquet", "more.elm").stdout
    model.partial_fit(INPUTS[600:], TABLE[target][600:], sample_weight=weight[600:])
    assert_close(de.load("more.elm").coef_, model.coef_)

    fewer = de.pipeline.update("more.elm", "some.parquet", "fewer.elm", forget=True)
    model.forget(INPUTS[:100], TABLE[target][:100], weight[:100])
    assert type(fewer) is type(model)
    assert fewer.n_samples_seen_ == 800
    assert_close(de.load("fewer.elm").coef_, model.coef_)
    assert (here / "old.elm").read_bytes() == before


def test_a_model_or_a_search_in_memory_is_not_changed():
    search = de.ELMRegressorCV(20, sigmas=0.5, random_state=0).fit(X[:600], y[:600])
    before = search.predict(X)
    updated = de.pipeline.update(search, de.write_dataset("new.zarr", X[600:], y[600:]))
    assert_close(search.predict(X), before, 0)
    assert_close(
        updated.predict(X), search.best_estimator_.partial_fit(X[600:], y[600:]).predict(X)
    )


def test_it_says_what_became_of_the_certificate_and_the_calibrations():
    train("label", **RANDOM, holdout=0.3)
    printed = update("new.parquet", "new.elm").stdout
    for words in ("certificate was dropped", "its sets was dropped", "old model's calibration"):
        assert words in printed
    assert de.load("new.elm").certificate_ is None

    result = json.loads(update("new.parquet", "renewed.elm", "--holdout", "0.5", "--json").stdout)
    renewed = de.load("renewed.elm")
    assert result["certificate"]["text"] == str(renewed.certificate_)
    assert result["added"] + renewed.certificate_.rows == 300
    assert not renewed.certificate_.unmet
    assert renewed.predict_set(INPUTS).shape == (900, 2)


def test_the_old_model_is_never_the_output(here):
    train(**RANDOM)
    (here / "link.elm").symlink_to("old.elm")
    before = (here / "old.elm").read_bytes()
    for out in ("old.elm", "link.elm", "new.parquet"):
        assert "the input" in update("new.parquet", out, "--overwrite").stderr
    assert (here / "old.elm").read_bytes() == before


def test_rows_that_were_never_learned_are_not_forgotten_silently(here):
    train(**RANDOM)
    with pytest.raises(InputError, match="did not learn 300 of the 300 rows"):
        de.pipeline.update("old.elm", "new.parquet", "new.elm", forget=True)
    assert not (here / "new.elm").exists()
    model = train(**RANDOM, holdout=0.1, overwrite=True)
    with pytest.warns(DataWarning, match="may have been held out"):
        de.pipeline.update(model, "some.parquet", forget=True)


def test_rows_can_be_forgotten_after_any_history_of_updates():
    X, y = regression(9000)
    data = de.write_dataset("d.zarr", X, y)
    model = de.ELMRegressor(10, random_state=0).fit(X[:6000], y[:6000])
    model = de.pipeline.update(model, data[:4000], forget=True)
    model = de.pipeline.update(model, data[6000:])
    assert de.certify(model, data[8000:]).unmet
    assert de.pipeline.update(model, data[4000:6000], forget=True).n_samples_seen_ == 3000


def test_rows_that_come_again_get_a_warning():
    model = de.pipeline.update(train(**RANDOM), "new.parquet")
    with pytest.warns(DataWarning, match="count twice"):
        de.pipeline.update(model, "new.parquet")


def test_a_holdout_needs_the_groups_that_training_had():
    train(**RANDOM, groups="shop", cv=2)
    assert "--groups" in update("new.parquet", "new.elm", "--holdout", "0.3").stderr


def test_new_classes_get_a_warning():
    train("label", **RANDOM)
    TABLE[600:].replace("high", "High").to_parquet("new.parquet")
    result = update("new.parquet", "new.elm")
    assert "new classes: 'High'" in result.stderr
    assert "probabilities was dropped" in result.stdout


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"compact": True}, "saved compact"),
        ({"loss": "huber"}, "only for loss='squared'"),
        ({"solver": "cg"}, "solver='cg'"),
        ({"family": "nnk"}, "takes its centres from the training rows"),
    ],
    ids=str,
)
def test_a_model_that_cannot_be_updated_says_why(parameters, message):
    train(**RANDOM, select="none", **parameters)
    with pytest.raises(InputError, match=message):
        de.pipeline.update("old.elm", "new.parquet", "new.elm")

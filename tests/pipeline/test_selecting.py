import json

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner

import daskelm as de
from daskelm.cli import main
from daskelm.errors import DataWarning, SelectionWarning
from tests.helpers import assert_close, classification, regression, room_for
from tests.selection.helpers import ignore_edges

pytestmark = [ignore_edges, pytest.mark.usefixtures("here")]

X, labels = classification(1200)


def daskelm(line, code=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_fit_selects_what_is_not_pinned():
    de.write_dataset("d.zarr", X, labels)
    found = json.loads(daskelm("fit d.zarr m.elm --hidden 20,60 --alpha 0.5 --json").stdout)
    search = de.ELMClassifierCV((20, 60), alphas=0.5, random_state=0).fit(X, labels)
    assert search.best_params_ == {"n_hidden": 60, "sigma": found["sigma"], "alpha": 0.5}
    assert found["selection"]["score"] == search.best_score_
    assert "by kfold in 5 splits (stratified)" in daskelm("info m.elm").stdout

    daskelm("predict m.elm d.zarr p.csv --probabilities")
    daskelm("predict m.elm d.zarr p.zarr --probabilities")
    written = pd.read_csv("p.csv", index_col="prediction")
    assert list(written) == ["probability_ant", "probability_bee", "probability_cat"]
    assert list(written.index) == list(search.predict(X))
    for values in (written.to_numpy(), zarr.open_array("p.zarr/probability")[:]):
        assert_close(values, search.predict_proba(X), 1e-6)
    assert "log loss" in daskelm("evaluate m.elm d.zarr").stdout

    pinned = daskelm("fit d.zarr p.elm --hidden 20 --sigma 1 --alpha 1 --json")
    assert "selection" not in json.loads(pinned.stdout)
    assert "--select kfold" in daskelm("predict p.elm d.zarr - --probabilities", 1).stderr


def test_a_loss_implies_its_task_and_is_searched_and_planned():
    de.write_dataset("d.zarr", X, np.unique(labels, return_inverse=True)[1])
    line = "d.zarr --hidden 30 --sigma 0.5 --l1-ratio 1 --json --loss"
    found = json.loads(daskelm(f"fit {line} absolute m.elm --alpha 3,10").stdout)
    assert (found["class"], found["solver"]) == ("ELMRegressor", "lbfgs")
    assert found["selection"]["scoring"] == "neg_mean_absolute_error"
    assert found["units_in_use"] == np.count_nonzero(de.load("m.elm").coef_) < 30
    passes = json.loads(daskelm(f"plan {line} hinge --alpha 1").stdout)["passes"]
    assert [entry["name"] for entry in passes] == ["survey", "start", "store", "iterate"]


def test_a_warning_names_the_flag_to_extend():
    de.write_dataset("d.zarr", X, labels)
    assert "Extend --hidden to larger" in daskelm("fit d.zarr m.elm --hidden 2,20").stderr


def test_groups_come_from_a_column_and_stay_in_a_store():
    rows, y = regression(300)
    frame = pd.DataFrame(rows).add_prefix("x").assign(y=y, who=[f"p{i % 23}" for i in range(300)])
    frame.loc[[3, 200], "y"] = np.nan
    frame.to_csv("t.csv", index=False)
    grid = {"sigma": 0.5, "alpha": [0.1, 1], "n_hidden": 30, "random_state": 0}
    with pytest.warns(DataWarning, match="Dropped 2 rows"):
        direct = de.pipeline.train("t.csv", target="y", groups="who", **grid)
        de.import_table("t.csv", "t.zarr", "y", groups="who")
    kept = frame.dropna()
    expected = de.ELMRegressorCV(30, sigmas=0.5, alphas=[0.1, 1], random_state=0)
    expected.fit(kept.iloc[:, :5], kept.y, groups=kept.who)
    for model in (direct, de.pipeline.train("t.zarr", **grid)):
        assert len(model.scaler_.scale) == 5
        assert model._selection.score == pytest.approx(expected.best_score_)


@pytest.mark.slow
def test_the_default_method_suits_the_rows_and_the_memory():
    def planned(n, room=4e9, **options):
        de.write_dataset("d.zarr", *regression(n), overwrite=True)
        with de.config(memory_limit=room_for(room)):
            search = de.pipeline.plan("d.zarr", **options)["search"]
        return search and search["method"]

    assert planned(300) == "loo"
    assert planned(300, folds="time") == planned(300, prune=True) == "kfold"
    assert planned(5000, n_hidden=2000) == "kfold"
    assert planned(5000, 360e6, n_hidden=2000) == "holdout"
    with pytest.warns(SelectionWarning, match="no room for a search"):
        assert planned(5000, 200e6, n_hidden=2000) is None


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--hidden 10,x", 2, "'x' is not a valid integer"),
        ("--hidden 5,10 --select none", 1, "--hidden has several values, which needs a search"),
        ("--prune --select none", 1, "--prune needs a search"),
        ("--prune --select loo", 1, "cannot validate pruning"),
        ("--target a --target b", 1, "several targets are the columns of one array"),
        ("--l1-ratio 1 --select loo", 1, "only for ridge: --loss squared and --l1-ratio 0,"),
        ("--cv 1", 1, "cv must be"),
        ("--cv 0.2", 1, "only 'holdout' takes"),
        ("--scoring r2", 1, "scoring must be None or one of 'accuracy'"),
        ("--groups who", 1, "no array 'who'"),
        ("--alpha-per-target", 1, "--alpha-per-target is not a parameter for classification"),
        ("--report m.elm", 1, "need different names"),
    ],
)
def test_bad_options_give_one_message(options, code, message):
    de.write_dataset("d.zarr", X, labels)
    assert message in daskelm(f"fit d.zarr m.elm {options}", code).stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["blb", "hypothesis_stability", "rademacher"])
def test_the_shell_selects_and_plans_by_each_method(method):
    rows, targets = regression(12_000)
    de.write_dataset("d.zarr", rows[:900], targets[:900])
    options = f"--hidden 10,20 --sigma 0.5 --select {method} --blocks 5 --json"
    found = daskelm(f"fit d.zarr m.elm {options} --clip 2 --holdout 0.2 --report r.html")
    assert json.loads(found.stdout)["selection"]["method"] == method
    passes = json.loads(daskelm(f"plan d.zarr {options}").stdout)["passes"]
    assert ("training blocks" in [entry["name"] for entry in passes]) == (method != "rademacher")

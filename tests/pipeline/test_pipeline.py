import csv

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from sklearn import metrics

import daskelm as de
from daskelm.data import store_writer
from daskelm.engine import mapping
from daskelm.errors import DamagedFileError, DataWarning, InputError
from tests.helpers import assert_close, classification, regression

X, y = regression()
labels = classification(labels=list("aabbbc"))[1]
weights = np.random.default_rng(0).random(600)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, here):
    monkeypatch.setattr(store_writer, "_MOST_CHUNK_ROWS", 128)
    monkeypatch.setattr(mapping, "_ROUND_BYTES", 1000)


def trained(target, weight=None, **options):
    de.write_dataset("d.zarr", X, target, weight)
    return de.pipeline.train(
        "d.zarr", "m.elm", n_hidden=20, random_state=0, **{"select": "none"} | options
    )


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    ("target", "task"),
    [
        (y, "regression"),
        (np.c_[y, y], "regression"),
        ((y * 100).astype(int), "regression"),
        (18 + np.arange(600) % 60, "regression"),
        (np.arange(600) % 60, "classification"),
        (np.sort(np.arange(600.0) % 3), "classification"),
        (y > 3, "classification"),
        (labels, "classification"),
        (np.c_[y > 3, y > 4].astype(int), "classification"),
    ],
)
def test_the_task_is_inferred_and_stated(target, task, caplog):
    with caplog.at_level("INFO", "daskelm"):
        assert hasattr(trained(target), "classes_") == (task == "classification")
    assert f"Task: {task}" in caplog.text


@pytest.mark.parametrize("target", [y, np.c_[y, -y], labels], ids=["one", "two", "labels"])
def test_every_output_format_reads_back_in_order(anywhere, here, target):
    expected = trained(target).predict(X).reshape(600, -1)
    for out in ("p.zarr", "p.parquet", "p.csv"):
        assert de.pipeline.predict("m.elm", "d.zarr", out) == 600
    header, *lines = read_csv(here / "p.csv")
    assert header == (["prediction_0", "prediction_1"] if target.ndim == 2 else ["prediction"])
    for found in (
        zarr.open_array("p.zarr/prediction", mode="r")[:].reshape(600, -1),
        pq.read_table("p.parquet").to_pandas().to_numpy(),
        np.array(lines),
    ):
        if target is labels:
            assert found.tolist() == expected.tolist()
        else:
            assert_close(found.astype(float), expected, 1e-12)


def test_labels_cannot_run_as_formulas(here):
    safe = {"=1+1": "'=1+1", "@x": "'@x", "-a": "'-a", "-1": "-1", 'b,"c"\n': 'b,"c"\n'}
    de.write_dataset("d.zarr", np.eye(5), list(safe))
    de.pipeline.predict(de.pipeline.train("d.zarr", select="none"), "d.zarr", "p.csv")
    assert [cell for (cell,) in read_csv(here / "p.csv")[1:]] == list(safe.values())


@pytest.mark.parametrize("out", ["p.zarr", "p.parquet", "p.csv"])
def test_a_failed_prediction_leaves_the_old_output(here, out):
    trained(y)
    de.pipeline.predict("m.elm", "d.zarr", out)
    (here / "d.zarr/X/c.4.0").unlink()
    before = {file: file.read_bytes() for file in here.rglob("*") if file.is_file()}
    with pytest.raises(FileExistsError):
        de.pipeline.predict("m.elm", "d.zarr", out)
    with pytest.raises(DamagedFileError):
        de.pipeline.predict("m.elm", "d.zarr", out, overwrite=True)
    assert {file: file.read_bytes() for file in here.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("out", ["d.zarr", "./d.zarr/", "link.zarr", "d.zarr/X/p.csv", "m.elm"])
def test_the_output_may_not_be_an_input(here, out):
    trained(y)
    (here / "link.zarr").symlink_to("d.zarr")
    with pytest.raises(InputError, match="the input"):
        de.pipeline.predict("m.elm", "d.zarr", out, overwrite=True)


def test_regression_metrics_match_scikit_learn(anywhere):
    Y = np.c_[y, X[:, 0] + 1e6]
    pair = (Y, trained(Y, weights).predict(X))
    scores = de.pipeline.evaluate("m.elm", "d.zarr", clip=2)
    clipped = np.minimum(abs(pair[0] - pair[1]) / 2, 1).mean()
    assert scores.pop("certificate")["empirical_error"] == pytest.approx(clipped)
    stds = np.sqrt(np.cov(Y.T, aweights=weights, ddof=0).diagonal())
    assert scores.pop("constant")["rmse"] == pytest.approx(stds.mean())
    assert scores == pytest.approx(
        {
            "rows": 600,
            "r2": metrics.r2_score(*pair, sample_weight=weights),
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
            "mae": metrics.mean_absolute_error(*pair, sample_weight=weights),
        }
    )


@pytest.mark.parametrize("weight", [None, weights], ids=["plain", "weighted"])
def test_classification_metrics_match_scikit_learn(many_tasks, weight):
    truth = np.where(np.arange(600) % 50, labels, "new")
    pair, options = (truth, trained(labels).predict(X)), {"sample_weight": weight}
    de.write_dataset("t.zarr", X, truth, weight)
    with pytest.warns(DataWarning, match="In 12 rows of 600.*'new'"):
        scores = de.pipeline.evaluate("m.elm", "t.zarr")
    matrix = metrics.confusion_matrix(*pair, labels=scores.pop("classes"), **options)
    assert_close(scores.pop("confusion_matrix"), matrix)
    assert scores.pop("certificate")["empirical_error"] == pytest.approx(np.mean(truth != pair[1]))
    known, model = truth != "new", de.load("m.elm")
    indicators = truth[known, None] == model.classes_
    ranked = model.decision_function(X[known])
    ranking = {"sample_weight": None if weight is None else weight[known]}
    macro = {"average": "macro", "zero_division": 0, **options}
    assert list(scores.pop("by_class")) == model.classes_.tolist()
    assert scores.pop("constant")["roc_auc"] == 0.5
    assert scores == pytest.approx(
        {
            "rows": 600,
            "accuracy": metrics.accuracy_score(*pair, **options),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **options),
            "f1": metrics.f1_score(*pair, average="macro", **options),
            "precision": metrics.precision_score(*pair, **macro),
            "recall": metrics.recall_score(*pair, **macro),
            "roc_auc": metrics.roc_auc_score(indicators, ranked, **ranking),
            "average_precision": metrics.average_precision_score(indicators, ranked, **ranking),
        }
    )


def test_multilabel_metrics_match_scikit_learn(many_tasks):
    Y = np.c_[y > 3, y > 4, y < 2].astype(int)
    pair, options = (Y, trained(Y, weights).predict(X)), {"sample_weight": weights}
    scores = de.pipeline.evaluate("m.elm", "d.zarr")
    assert_close(
        scores["confusion_matrices"], metrics.multilabel_confusion_matrix(*pair, **options)
    )
    assert scores["f1"] == pytest.approx(metrics.f1_score(*pair, average="macro", **options))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(*pair, **options))


def test_labels_spelled_differently_are_an_error_not_a_score_of_zero():
    trained(labels)
    de.write_dataset("t.zarr", X, np.char.add(labels, "."))
    with pytest.raises(InputError, match=r"'a\.', 'b\.', 'c\.'. Its classes are 'a', 'b', 'c'"):
        de.pipeline.evaluate("m.elm", "t.zarr")


def test_plan_reads_no_inputs_and_agrees_with_the_fit(here):
    model = trained(labels)
    for chunk in here.glob("d.zarr/X/c.*"):
        chunk.unlink()
    plan = de.pipeline.plan("d.zarr", n_hidden=20, select="none")
    assert (plan["solver"], plan["precision"]) == (model.solver_, model.precision_)
    assert [entry["reads"] for entry in plan["passes"]] == [["y"], ["X", "y"]]
    assert 0 < plan["peak_bytes"] < plan["memory_limit"]


@pytest.mark.parametrize("layer", ["random", "grown"])
def test_a_plans_time_follows_the_rows_and_lies_in_its_range(here, layer):
    inputs, truth = regression(40_000)
    works = []
    for name, n_rows in (("few.zarr", 4000), ("many.zarr", 40_000)):
        de.write_dataset(name, inputs[:n_rows], truth[:n_rows])
        plan = de.pipeline.plan(name, layer=layer)
        least, most = plan["seconds_range"]
        assert 0 < plan["setup_seconds"] < least <= plan["seconds"] <= most
        listed = plan["setup_seconds"] + sum(entry["seconds"] for entry in plan["passes"])
        assert listed == pytest.approx(most if layer == "grown" else least)
        works.append(plan["seconds"] - plan["setup_seconds"])
    assert works[0] < works[1]


def test_a_plan_counts_the_holdout_and_the_last_fit_of_a_search(here):
    de.write_dataset("d.zarr", *regression())
    plan = de.pipeline.plan("d.zarr", n_hidden=20, loss="huber", holdout=0.2, clip=1)
    assert [entry["name"] for entry in plan["passes"]][-2:] == ["iterate", "holdout"]
    assert plan["passes"][0]["reads"] == ["X", "y", "weight"]  # the store's statistics will not do


def test_a_quantile_is_evaluated_by_its_own_loss():
    de.write_dataset("d.zarr", X, y, weights)
    model = de.ELMRegressor(20, loss="quantile", quantile=0.8).fit(X, y)
    scores, predicted = de.pipeline.evaluate(model, "d.zarr"), model.predict(X)
    pinball = metrics.mean_pinball_loss(y, predicted, sample_weight=weights, alpha=0.8)
    assert scores["pinball_loss"] == pytest.approx(pinball)
    assert scores["share_below"] == pytest.approx(np.average(y <= predicted, weights=weights))


def test_paths_and_arrays_in_each_others_place_are_named():
    with pytest.raises(InputError, match="takes paths, not a ndarray"):
        de.pipeline.train(X)
    with pytest.raises(InputError, match=r"not the path d\.zarr"):
        de.ELMRegressor().fit("d.zarr", "y")

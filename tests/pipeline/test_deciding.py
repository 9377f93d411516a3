"""The metrics of `evaluate` beside those of a constant, and decisions by a threshold."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import metrics
from sklearn.dummy import DummyClassifier

import daskelm as de
from daskelm.cli import main
from daskelm.errors import DataWarning, InputError
from tests.helpers import classification, regression
from tests.selection.helpers import ignore_edges

pytestmark = ignore_edges

WEIGHT = np.random.default_rng(0).integers(0, 4, 600) * 0.5


def fitted(labels):
    X, y = classification(labels=labels)
    model = de.ELMClassifierCV(12, sigmas=0.5, alphas=1, random_state=0).fit(X, y)
    return model, X, y


def expected_scores(y, predicted, probabilities, weight):
    classes = np.unique(y)
    options = {"sample_weight": weight, "zero_division": 0, "average": "macro"}
    f1 = metrics.f1_score(y, predicted, **options)
    columns = slice(None)
    if len(classes) == 2:
        options |= {"average": "binary", "pos_label": classes[1]}
        columns = 1
    ranked = {"y_true": (y[:, None] == classes)[:, columns], "y_score": probabilities[:, columns]}
    return {
        "accuracy": metrics.accuracy_score(y, predicted, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=weight),
        "f1": f1,
        "precision": metrics.precision_score(y, predicted, **options),
        "recall": metrics.recall_score(y, predicted, **options),
        "roc_auc": metrics.roc_auc_score(**ranked, sample_weight=weight),
        "average_precision": metrics.average_precision_score(**ranked, sample_weight=weight),
        "log_loss": metrics.log_loss(y, probabilities, sample_weight=weight),
    }


@pytest.mark.parametrize("labels", [list("aab"), list("abbbc")], ids="".join)
def test_a_classifier_and_its_constant_score_as_in_scikit_learn(labels, tmp_path):
    model, X, y = fitted(labels)
    scores = de.pipeline.evaluate(model, de.write_dataset(tmp_path / "d.zarr", X, y, WEIGHT))
    constant = DummyClassifier().fit(X, y, WEIGHT)
    for found, estimator in ((scores, model), (scores["constant"], constant)):
        expected = expected_scores(y, estimator.predict(X), estimator.predict_proba(X), WEIGHT)
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)

    report = metrics.classification_report(
        y, model.predict(X), sample_weight=WEIGHT, output_dict=True
    )
    for label, probability in zip(model.classes_, model.predict_proba(X).T, strict=True):
        own = scores["by_class"][label]
        assert own["precision"] == pytest.approx(report[label]["precision"])
        assert own["recall"] == pytest.approx(report[label]["recall"])
        assert own["average_precision"] == pytest.approx(
            metrics.average_precision_score(y == label, probability, sample_weight=WEIGHT)
        )


def test_the_constant_of_many_labels_gives_none(tmp_path):
    X, y = regression()
    Y = np.c_[y > 3.5, y > 4, X[:, 1] > X[:, 1].mean() + X[:, 1].std()].astype(int)
    model = de.ELMClassifier(20, random_state=0).fit(X, Y)
    scores = de.pipeline.evaluate(model, de.write_dataset(tmp_path / "d.zarr", X, Y))
    assert scores["recall"] == pytest.approx(
        metrics.recall_score(Y, model.predict(X), average="macro")
    )
    assert scores["constant"]["accuracy"] == pytest.approx(metrics.accuracy_score(Y, 0 * Y))
    assert scores["constant"]["average_precision"] == pytest.approx(Y.mean())


@pytest.mark.parametrize(
    "parameters", [{}, {"loss": "poisson"}, {"loss": "quantile", "quantile": 0.8}], ids=str
)
def test_the_constant_of_a_regression_is_the_mean_or_the_quantile(parameters, tmp_path):
    X, y = regression()
    y = np.abs(y)
    model = de.ELMRegressor(10, random_state=0, **parameters).fit(X, y)
    scores = de.pipeline.evaluate(model, de.write_dataset(tmp_path / "d.zarr", X, y, WEIGHT))
    answer = np.average(y, weights=WEIGHT)
    if "quantile" in parameters:
        answer = np.quantile(y, 0.8, weights=WEIGHT, method="inverted_cdf")
    arguments = {"y_true": y, "y_pred": np.full(600, answer), "sample_weight": WEIGHT}
    expected = {
        "r2": metrics.r2_score(**arguments),
        "rmse": metrics.root_mean_squared_error(**arguments),
        "mae": metrics.mean_absolute_error(**arguments),
        "poisson_deviance": metrics.mean_poisson_deviance(**arguments),
        "pinball_loss": metrics.mean_pinball_loss(**arguments, alpha=0.8),
    }
    names = expected.keys() & scores.keys()
    assert len(names) == 3 + bool(parameters)
    for name in names:
        assert scores["constant"][name] == pytest.approx(expected[name], abs=1e-9)


@pytest.mark.parametrize("threshold", [0, 0.15, 0.8])
def test_a_threshold_decides_by_the_probability_of_the_second_class(threshold, here):
    model, X, y = fitted(["no", "no", "yes"])
    model.save("model.elm")
    de.write_dataset("d.zarr", X + 0.01, y)
    probabilities = model.predict_proba(X + 0.01)
    expected = np.where(probabilities[:, 1] >= threshold, "yes", "no")
    assert (expected != model.predict(X + 0.01)).any()

    words = ["predict", "model.elm", "d.zarr", "out.csv", "--threshold", str(threshold)]
    result = CliRunner().invoke(main, words)
    assert "A row is 'yes' if" in result.stderr
    assert pd.read_csv("out.csv").to_dict("list") == {"prediction": expected.tolist()}

    scores = de.pipeline.evaluate(model, "d.zarr", threshold=threshold)
    wanted = expected_scores(y, expected, probabilities, None)
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    assert scores["certificate"]["empirical_error"] == pytest.approx(np.mean(expected != y))


def test_a_threshold_is_refused_where_it_means_nothing(here):
    two, X, y = fitted(list("ab"))
    de.write_dataset("d.zarr", X, y)
    for model, threshold, message in (
        (two, 50, "must be a probability"),
        (fitted(list("abc"))[0], 0.5, "gives one of 3 classes"),
        (de.ELMRegressor(5).fit(*regression()), 0.5, "gives a quantity"),
        (de.ELMClassifier(5).fit(X, y), 0.5, "has no probabilities"),
    ):
        with pytest.raises(InputError, match=message):
            de.pipeline.predict(model, "d.zarr", "out.csv", threshold=threshold)


@pytest.mark.parametrize("labels", [["fraud", *["ok"] * 9], [False, True], [3, 7, 7]], ids=str)
def test_the_first_class_can_be_the_positive_one(labels, here):
    model, X, y = fitted(labels)
    first, second = model.classes_.tolist()
    de.write_dataset("d.zarr", X, y)
    probability = model.predict_proba(X)[:, 0]
    is_flagged = probability >= 0.3
    rule = {"threshold": 0.3, "positive": str(first)}

    de.pipeline.predict(model, "d.zarr", "p.parquet", **rule)
    expected = np.where(is_flagged, first, second).tolist()
    assert pd.read_parquet("p.parquet")["prediction"].tolist() == expected
    scores = de.pipeline.evaluate(model, "d.zarr", **rule)
    assert scores["recall"] == pytest.approx(is_flagged[y == first].mean())
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y == first, probability))
    assert de.pipeline.evaluate(model, "d.zarr", positive=first)["average_precision"] == (
        pytest.approx(metrics.average_precision_score(y == first, probability))
    )
    with pytest.raises(InputError, match="but the classes are"):
        de.pipeline.evaluate(model, "d.zarr", positive="other")


def test_a_threshold_for_a_common_second_class_gets_a_warning(here):
    model, X, y = fitted(["fraud", *["ok"] * 9])
    with pytest.warns(DataWarning, match="A row is 'ok' if.*positive="):
        de.pipeline.evaluate(model, de.write_dataset("d.zarr", X, y), threshold=0.1)

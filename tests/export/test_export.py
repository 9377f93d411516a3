"""An exported model gives in onnxruntime what it gives in daskelm."""

import json
import unicodedata

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import daskelm as de
from daskelm.cli import main
from daskelm.errors import InputError
from daskelm.export import graph
from daskelm.maths.features.activations import ACTIVATIONS
from tests.helpers import assert_close, classification, regression, run_python
from tests.selection.helpers import ignore_edges

pytestmark = [ignore_edges, pytest.mark.usefixtures("here")]
ignore_cells = pytest.mark.filterwarnings("ignore::daskelm.errors.DataWarning")

X, y = regression(900)
NEW = regression(900)[0][::-1] * 1.02  # some of which lie beyond the training rows
TARGETS = {
    "one": y,
    "two": np.c_[y, 1e3 + X[:, 1]],
    "binary": np.where(y > 3.3, "yes", "no"),
    "classes": classification(900, labels=(2**60, 7, -1))[1],
    "tags": np.c_[y > 3, y > 4, X[:, 1] > X[:, 1].mean()].astype(int),
}


def exported(model, **options):
    """Return a function from a frame or an array to the graph's outputs by name."""
    de.pipeline.export(model, "m.onnx", overwrite=True, **options)
    onnx.checker.check_model("m.onnx", full_check=True)
    session = onnxruntime.InferenceSession("m.onnx")

    def run(rows):
        feeds = {"X": rows}
        if isinstance(rows, pd.DataFrame):
            feeds = {i.name: as_input(rows[i.name], i.type) for i in session.get_inputs()}
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feeds), strict=True))

    return run


def as_input(cells, onnx_type):
    if onnx_type == "tensor(string)":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)
    if cells.dtype.kind == "M":
        return (cells - pd.Timestamp(0, tz=cells.dt.tz)).dt.total_seconds().to_numpy()
    return np.array(cells.tolist(), float)


def assert_same_outputs(model, rows, tolerance=1e-7, **options):
    outputs = exported(model, **options)(rows)
    assert next(iter(outputs)) == "prediction"
    if hasattr(model, "classes_"):
        assert outputs.pop("prediction").tolist() == model.predict(rows).tolist()
    else:
        assert_close(outputs.pop("prediction"), model.predict(rows), tolerance)
    if hasattr(model, "predict_proba"):
        assert_close(outputs.pop("probabilities"), model.predict_proba(rows), tolerance)
    if "coverage" in options and hasattr(model, "classes_"):
        assert_close(outputs.pop("in_set"), model.predict_set(rows, options["coverage"]), 0)
    elif "coverage" in options:
        expected = model.predict_interval(rows, options["coverage"])
        assert_close(outputs.pop("interval"), expected, tolerance)
    assert not outputs


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("direct_links", [False, True])
def test_each_activation(activation, direct_links):
    model = de.ELMRegressor(40, activation=activation, direct_links=direct_links, random_state=0)
    assert_same_outputs(model.fit(X, y), NEW)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (de.ELMRegressor(0, direct_links=True), "two"),
        (de.ELMRegressor(60, l1_ratio=1, alpha=10), "one"),
        (de.ELMRegressor(20, loss="poisson"), "two"),
        (de.ELMRegressor(40, layer="grown"), "two"),
        (de.ELMClassifierCV(40, layer="grown", cv=2), "classes"),
        (de.ELMClassifier(20), "binary"),
        (de.ELMClassifier(20, loss="logistic"), "classes"),
        *[(de.ELMClassifierCV(20, sigmas=0.5, alphas=1), t) for t in ("binary", "classes", "tags")],
        *[(de.NNKRegressor(kernel=k, n_centers=50), "one") for k in ("nnk", "gaussian", "arccos")],
        (de.NNKClassifier(), "classes"),
        *[(de.GPClassifier(k, sigma=0.5, amplitude=2), "binary") for k in ("nnk", "elm", "arccos")],
        (de.GPClassifier("gaussian", sigma=0.5), "classes"),
    ],
    ids=lambda value: "".join(repr(value).split()),
)
@pytest.mark.parametrize("conditional", [False, True])
def test_each_layer_and_target_with_its_intervals_or_sets(model, target, conditional):
    y = np.abs(TARGETS[target]) if target in ("one", "two") else TARGETS[target]
    model.set_params(random_state=0).fit(X[:200], y[:200])
    model.calibrate(X[200:], y[200:], conditional)
    assert_same_outputs(model, NEW, 1e-6, coverage=0.8)


def test_huge_coefficients_that_cancel_lose_no_digits():
    model = de.ELMRegressor(300, sigma=0.05, alpha=1e-13, random_state=0).fit(X, y)
    assert np.abs(model.coef_).max() > 1e4
    assert_same_outputs(model, X, 1e-6)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    model = de.ELMRegressor(20, random_state=0).fit(X, y)
    path = tmp_path_factory.mktemp("onnx") / "m.onnx"
    de.pipeline.export(model, path)
    return model, onnxruntime.InferenceSession(path)


@given(n_rows=st.integers(0, 900) | st.sampled_from([0, 1, 256, 257, 512]))
def test_any_number_of_rows(plain, n_rows):
    model, session = plain
    (predictions,) = session.run(None, {"X": NEW[:n_rows]})
    assert_close(predictions, model.predict(NEW)[:n_rows])


@ignore_cells
@pytest.mark.parametrize("layer", ["random", "grown"])
def test_missing_values_in_an_array_are_filled_or_refused(layer):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    new = np.where(np.arange(900)[:, None] % 7 == np.arange(5), np.inf, holed)
    model = de.ELMRegressor(30, layer=layer, missing="impute", random_state=0)
    assert_same_outputs(model.fit(holed, y + np.isnan(holed[:, 0])), new, 1e-6)
    run = exported(model.set_params(missing="error").fit(X, y))
    with pytest.raises(Exception, match="trained with missing='error'"):
        run(new)


def table(n, seed):
    rng = np.random.default_rng(seed)

    def holed(values):
        return pd.Series(list(values)).where(rng.random(n) > 0.05)

    days = pd.to_timedelta(rng.integers(0, 400 * (1 + seed), n), "D")
    frame = pd.DataFrame(
        {
            "size": holed(rng.standard_normal(n)),
            "prediction": holed(rng.choice(["Zürich", "New York", "7", "<b>"], n)),
            "shop": rng.choice([f"s{i}" for i in range(150)], n, p=rng.dirichlet([0.2] * 150)),
            "member": holed(rng.choice(["Yes", "No"], n)),
            "day": holed(pd.Timestamp("2020-01-01") + days),
            "at": pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + days * 1.013,
            "embedding": list(np.where(rng.random((n, 3)) < 0.02, np.nan, rng.random((n, 3)))),
        }
    )
    signal = frame["size"].fillna(2) * (frame["prediction"] == "7") + (frame["member"] == "Yes")
    signal += frame["day"].dt.day_of_week.fillna(0) / 3 + frame["at"].dt.hour / 12
    return frame, signal + np.nan_to_num(np.stack(frame["embedding"])[:, 0]) + (frame.shop < "s3")


@ignore_cells
@pytest.mark.parametrize("layer", ["random", "grown"])
@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_a_table_goes_in_by_its_columns(layer, missing):
    model = de.ELMRegressor(60, layer=layer, missing=missing, random_state=0).fit(*table(1500, 0))
    new, _ = table(400, 1)
    odd = ["Paris", " New York ", unicodedata.normalize("NFD", "Zürich"), "7.0", "NA", " "]
    new.loc[6:9, "prediction"] = ["7\r\n", "\t7", "7\xa0 ", "\r"]
    new.loc[:5, "prediction"] = odd
    new.loc[:5, "member"] = ["TRUE", "n", "1", "perhaps", " yes", "0.0"]
    run = exported(model)
    assert_close(run(new)["prediction_"], model.predict(new), 1e-6)
    assert_close(run(new[5:6])["prediction_"], model.predict(new[5:6]), 1e-6)


@ignore_cells
@pytest.mark.parametrize("marks", [None, ["-999", "unknown", "9999-12-31"]])
def test_a_csv_file_keeps_its_marks_for_missing_values(marks):
    frame, signal = table(600, 0)
    frame = frame[["size", "shop", "day"]].assign(shop=frame["prediction"], y=signal)
    frame.loc[::9, "size"] = -999 if marks else np.nan
    frame.loc[::7, "shop"] = "unknown" if marks else "?"
    frame["day"] = frame["day"].astype("datetime64[s]")
    frame.loc[::8, "day"] = pd.Timestamp("9999-12-31") if marks else pd.NaT
    frame.to_csv("t.csv", index=False)
    model = de.pipeline.train("t.csv", target="y", n_hidden=30, select="none", missing_values=marks)
    de.pipeline.predict(model, "t.csv", "p.parquet")
    frame["day"] = frame["day"].to_numpy().astype(np.int64).astype(float)
    frame["day"] = frame["day"].where(frame["day"] > 0)
    assert_close(exported(model)(frame)["prediction"], pd.read_parquet("p.parquet")["prediction"])


def test_a_threshold_decides_in_the_graph():
    model = de.ELMClassifierCV(20, sigmas=0.5, alphas=1, random_state=0).fit(X, TARGETS["binary"])
    expected = np.where(model.predict_proba(NEW)[:, 1] >= 0.2, "yes", "no")
    assert exported(model, threshold=0.2)(NEW)["prediction"].tolist() == expected.tolist()
    assert exported(model, threshold=0.8, positive="no")(NEW)["prediction"].tolist() == list(
        expected
    )


@pytest.mark.slow
def test_the_command_describes_a_graph_that_needs_only_onnxruntime():
    frame = pd.DataFrame({"a": X[:, 0], "b": TARGETS["binary"], "y": y})
    frame.to_csv("t.csv", index=False)
    de.pipeline.train("t.csv", "m.elm", target="y", n_hidden=9, select="none", holdout=0.3)
    result = CliRunner().invoke(main, ["export", "m.elm", "m.onnx", "--json"])
    described = json.loads(result.stdout)
    assert {name: port["type"] for name, port in described["inputs"].items()} == {
        "a": "float64",
        "b": "string",
    }
    assert list(described["outputs"]) == ["prediction", "interval"]
    assert {opset.domain for opset in onnx.load("m.onnx").opset_import} == {"", "ai.onnx.ml"}

    program = (
        "import sys, onnxruntime; session = onnxruntime.InferenceSession('m.onnx');"
        "print(session.run(None, {'a': [1.5], 'b': ['no']})[0][0], 'daskelm' in sys.modules)"
    )
    value, has_daskelm = run_python("-c", program).stdout.split()
    assert float(value) == pytest.approx(de.load("m.elm").predict({"a": 1.5, "b": "no"})[0])
    assert has_daskelm == "False"


def test_what_cannot_be_exported_is_refused_with_the_reason(here, monkeypatch):
    dates = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")[(y > 3).astype(int)]
    for model, options, message in (
        (de.NNKRegressor(kernel=de.nnk).fit(X[:50], y[:50]), {}, "is a Python function"),
        (de.NNKRegressor(kernel="precomputed").fit(de.nnk(X[:9]), y[:9]), {}, "is precomputed"),
        (de.RandomHiddenLayer(5).fit(X), {}, "makes no predictions"),
        (de.ELMClassifier(5).fit(X, dates), {}, "of a type that ONNX lacks"),
        (de.ELMRegressor(5).fit(X, y), {"coverage": 0.9}, "has not been calibrated"),
    ):
        with pytest.raises(InputError, match=message):
            de.pipeline.export(model, "m.onnx", **options)
    model = de.ELMRegressor(50).fit(X, y)
    with pytest.raises(InputError, match=r"end the name m\.elm in \.onnx"):
        de.pipeline.export(model, "m.elm")
    monkeypatch.setattr(graph, "_MAX_BYTES", 1000)
    with pytest.raises(InputError, match="all that an ONNX file can hold"):
        de.pipeline.export(model, "m.onnx")
    assert not list(here.iterdir())

import json
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone

import daskelm as de
from daskelm.data import store_writer
from daskelm.errors import DamagedFileError, DataWarning, InputError
from daskelm.selection import member_validation
from daskelm.solvers import growing
from tests.faults.helpers import Killed, watched
from tests.helpers import assert_close, classification, regression, ridge_oracle, run_python

pytestmark = pytest.mark.filterwarnings("ignore::daskelm.errors.SelectionWarning")

X, y = regression(2000)
LABELS = classification(2000)[1].astype(object)
GRID = {"sigmas": [0.3, 0.6], "alphas": [0.1, 10]}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(store_writer, "_MOST_CHUNK_ROWS", 128)


@pytest.mark.parametrize(
    "model",
    [
        de.ELMRegressor(30),
        de.ELMRegressor(30, solver="svd"),
        de.ELMRegressor(30, solver="cg"),
        de.ELMRegressor(30, solver="blocked"),
        de.ELMRegressor(30, loss="huber", l1_ratio=0.2),
        de.ELMClassifier(30, loss="logistic", cache="none"),
        de.ELMClassifierCV([10, 20], **GRID),
        de.ELMClassifierCV([10], loss="logistic", method="holdout", **GRID),
        de.ELMRegressorCV([10], method="blb", **GRID),
        de.ELMRegressorCV([10], method="hypothesis_stability", **GRID),
        de.NNKRegressor(n_centers=30),
        de.ELMRegressor(20, layer="grown"),
        de.ELMClassifierCV([10, 20], layer="grown", cv=2),
    ],
    ids=repr,
)
def test_a_fit_resumes_with_no_work_done_twice(model, here):
    """There is no seed, so the checkpoint must keep the one that was drawn."""
    arrays = X, LABELS if "Classifier" in repr(model) else y
    with de.config(checkpoint="saved"):
        with watched(die_after=5) as first, pytest.raises(Killed):
            clone(model).fit(*arrays)
        seed = json.loads((here / "saved/daskelm-checkpoint.json").read_text())["seed"]
    with de.config(checkpoint="whole"), watched() as whole:
        expected = clone(model).set_params(random_state=seed).fit(*arrays)
    with de.config(checkpoint="saved"):
        with watched(die_after=(len(whole) - 5) // 2) as second, pytest.raises(Killed):
            clone(model).fit(*arrays)
        with watched() as third:
            resumed = clone(model).fit(*arrays)
    assert sum(first + second + third) == sum(whole)
    plain = clone(model).set_params(random_state=seed).fit(*arrays)
    found = [getattr(m, "decision_function", m.predict)(X) for m in (resumed, expected, plain)]
    assert_close(found[0], found[1], 1e-10)
    assert_close(found[0], found[2], 1e-6)


def test_a_default_fit_resumes_with_its_layer_and_grows_no_member_twice(here, monkeypatch):
    path = de.write_dataset("d.zarr", X, X[:, 0] > X[:, 0].mean() + y).path
    expected = de.pipeline.train(path, random_state=0)
    assert expected.layer == "grown"
    with de.config(checkpoint="saved"):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(member_validation, "validate", validate_only_the_trial)
            de.pipeline.train(path, random_state=0)
        monkeypatch.delattr(growing, "Grower")
        resumed = de.pipeline.train(path, random_state=0)
    assert_close(resumed.decision_function(X), expected.decision_function(X), 1e-6)


def validate_only_the_trial(rows, grid, by_split, validate=member_validation.validate):
    if len(by_split) > 1:
        raise Killed
    return validate(rows, grid, by_split)


def test_blocks_are_saved_by_the_workers(client, here):
    data, model = de.write_dataset("d.zarr", X, y), de.ELMRegressor(30, solver="blocked")
    with de.config(checkpoint="saved"):
        expected = model.fit(data.X, data.y).predict(X)
        written = {file: file.stat().st_mtime_ns for file in here.glob("saved/*.result")}
        assert_close(model.fit(data.X, data.y).predict(X), expected, 1e-12)
    assert len(written) == 12
    assert written == {file: file.stat().st_mtime_ns for file in here.glob("saved/*.result")}
    max(written, key=lambda file: written[file]).write_bytes(b"")
    with de.config(checkpoint="saved"), pytest.warns(DataWarning, match="done again"):
        assert_close(model.fit(data.X, data.y).predict(X), expected, 1e-12)


def as_foreign(rows):
    return zarr.create_array("foreign.zarr", data=rows, overwrite=True)


def as_ours(rows):
    return de.write_dataset("ours.zarr", rows, overwrite=True).X


@pytest.mark.parametrize(
    "held", [np.array, lambda rows: da.from_array(rows, 300, name="same"), as_foreign, as_ours]
)
def test_other_data_or_settings_are_refused(held, here):
    rows, other = held(X), X.copy()
    other[1234, 2] += 1e-9
    with de.config(checkpoint="saved"):
        de.ELMRegressor(9).fit(rows, y)
        de.ELMRegressor(9, max_iter=5).fit(rows, y)
        with pytest.raises(InputError, match="other settings: they differ in 'alpha'"):
            de.ELMRegressor(9, alpha=2).fit(rows, y)
        with pytest.raises(InputError, match="other data: they differ in 'weight', 'y'"):
            de.ELMRegressor(9).fit(rows, y + 1, 2)
        with pytest.raises(InputError, match="other data: they differ in 'X'"):
            de.ELMRegressor(9).fit(held(other), y)


def test_a_store_that_is_rewritten_in_place_is_other_data(here):
    rows = de.open_dataset(as_foreign(X).store.root).X
    with de.config(checkpoint="saved"):
        de.ELMRegressor(9).fit(rows, y)
        zarr.open_array("foreign.zarr")[5] = 0
        with pytest.raises(InputError, match="other data"):
            de.ELMRegressor(9).fit(rows, y)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"random_state": np.random.default_rng(1)}, {"random_state": np.random.default_rng(2)}),
        ({"kernel": lambda A, B: A @ B.T}, {"kernel": lambda A, B: (A @ B.T) ** 2}),
    ],
)
def test_other_generators_and_functions_are_other_settings(first, second, here):
    with de.config(checkpoint="saved"):
        with pytest.raises(de.errors.MemoryLimitError):  # which leaves the folder free
            de.ELMRegressor(10**7).fit(X, y)
        de.NNKRegressor(n_centers=9, **first).fit(X, y)
        with pytest.raises(InputError, match="other settings"):
            de.NNKRegressor(n_centers=9, **second).fit(X, y)


@pytest.mark.parametrize("caches", [("memory", "none"), ("none", "memory")])
def test_the_cache_may_change_between_tries(caches, here):
    model, weight = de.ELMRegressor(20, solver="cg", random_state=0), np.arange(2000) % 2
    with de.config(checkpoint="saved"):
        with watched(die_after=10), pytest.raises(Killed):
            model.set_params(cache=caches[0]).fit(X, y, weight)
        model.set_params(cache=caches[1]).fit(X, y, weight)
    assert_close(model.predict(X), ridge_oracle(model, X, y, weight))


def test_scores_of_other_rows_are_never_reused(here):
    model = de.ELMClassifier(20).fit(X, LABELS)
    cases = [(X, LABELS), (X, LABELS[::-1]), (X[::-1], LABELS)] * 2
    expected = [(model.score(*case), de.certify(model, *case).bound) for case in cases]
    with de.config(checkpoint="saved"):
        assert [(model.score(*case), de.certify(model, *case).bound) for case in cases] == expected


@pytest.mark.parametrize("targets", [y, LABELS, np.c_[y > 3, X[:, 0] > 0]])
def test_an_evaluation_resumes(targets, here, small_chunks):
    model = de.pipeline.train(
        de.write_dataset("d.zarr", X, targets).path, n_hidden=9, select="none"
    )
    with de.config(checkpoint="saved"):
        with watched(die_after=2), pytest.raises(Killed):
            de.pipeline.evaluate(model, "d.zarr")
        with watched() as rest:
            scores = de.pipeline.evaluate(model, "d.zarr")
    assert sum(rest) < 2000
    expected = {k: v for k, v in de.pipeline.evaluate(model, "d.zarr").items() if type(v) is float}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_damage_costs_only_time_and_strange_folders_are_left_alone(here):
    model, mark = de.ELMRegressor(9), here / "saved/daskelm-checkpoint.json"
    with de.config(checkpoint="saved"):
        expected = model.fit(X, y).predict(X)
        for file in here.glob("saved/*.result"):
            file.write_bytes(file.read_bytes()[:-200])
        with pytest.warns(DataWarning, match="is damaged, so that part of the job is done again"):
            assert_close(model.fit(X, y).predict(X), expected, 1e-12)
        mark.write_text('{"version": 2}')
        with pytest.raises(InputError, match="upgrade daskelm"):
            model.fit(X, y)
        mark.write_text("{")
        with pytest.raises(DamagedFileError, match="is damaged"):
            model.fit(X, y)
    with de.config(checkpoint="."), pytest.raises(InputError, match="holds other files"):
        model.fit(X, y)


@pytest.mark.parametrize("out", ["p.zarr", "p.csv"])
def test_predictions_resume_and_never_look_complete(out, here, small_chunks):
    de.write_dataset("d.zarr", X)
    model = de.ELMClassifier(20).fit(X, LABELS)
    with de.config(checkpoint="saved"):
        with watched(die_after=2) as first, pytest.raises(Killed):
            de.pipeline.predict(model, "d.zarr", out)
        assert not (here / out).exists()
        for partial in here.glob("*.partial"):
            with pytest.raises(DamagedFileError, match="incomplete"):
                de.open_dataset(partial, x="prediction")
        with watched() as second:
            de.pipeline.predict(model, "d.zarr", out)
    assert sum(first + second) == 2000
    assert not list(here.glob("*.partial"))
    found = pd.read_csv(out).prediction if "csv" in out else de.open_dataset(out, x="prediction").X
    assert list(np.asarray(found)) == list(model.predict(X))


def test_a_killed_command_resumes_to_the_same_model(here):
    rows, labels = classification(30_000, labels=(0, 1))
    de.write_dataset("d.zarr", rows, labels)
    words = "-m daskelm fit d.zarr m.elm --hidden 200 --select none --loss hinge --checkpoint saved"
    with subprocess.Popen([sys.executable, *words.split()]) as process:
        while len(list(here.glob("saved/*.result"))) < 6:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (here / "m.elm").exists()
    before = set(here.glob("saved/*.result"))
    assert "Resuming from" in run_python(*words.split()).stderr
    expected = de.pipeline.train(
        "d.zarr", n_hidden=200, select="none", loss="hinge", random_state=0
    )
    assert_close(de.load("m.elm").coef_, expected.coef_, 1e-6)
    results = set(here.glob("saved/*.result"))
    assert before < results
    assert len(results) == de.load("m.elm").n_iter_ + 2  # the statistics and the start


FULL_DISK = """
import resource, daskelm as de
from click.testing import CliRunner
from daskelm.cli import main
de.pipeline.train("d.zarr", n_hidden=5, select="none")
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
for words in (
    "fit d.zarr m.elm --hidden 99 --select none --checkpoint saved",
    "predict m.elm d.zarr p.csv",
    "predict m.elm d.zarr p.zarr",
):
    result = CliRunner().invoke(main, [*words.split(), "--overwrite"], catch_exceptions=False)
    print(result.exit_code, result.stderr)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_damages_nothing(here):
    de.write_dataset("d.zarr", X, y)
    de.pipeline.train("d.zarr", "m.elm", n_hidden=9, select="none")
    for out in ("p.csv", "p.zarr"):
        de.pipeline.predict("m.elm", "d.zarr", out)

    def contents():
        files = (f for f in here.rglob("*") if f.is_file() and f.parent.name != "saved")
        return {file: file.read_bytes() for file in files}

    before, said = contents(), run_python("-c", FULL_DISK).stdout
    assert said.count("Error: No room to write") == 3
    assert "The job goes on, but cannot add to the checkpoint" in said
    assert contents() == before

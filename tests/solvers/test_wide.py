import logging

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskelm as de
from daskelm.engine.rows import Rows
from daskelm.errors import ConvergenceWarning, InputError, MemoryLimitError, PrecisionWarning
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import RegressionTargets
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.fit import plan_solver
from daskelm.solvers.options import SolverOptions
from daskelm.solvers.random_family import RandomFamily
from daskelm.solvers.request import FitPlan, FitRequest
from tests.helpers import (
    assert_close,
    chunkings,
    classification,
    regression,
    ridge_oracle,
    room_for,
    tiny_tasks,
)

X, y = regression(3000)
WIDE = pytest.mark.parametrize("solver", ["cg", "blocked"])


@WIDE
@settings(max_examples=8)
@given(chunkings(1000), st.integers(1, 40), st.booleans(), st.sampled_from([1e-3, 10]))
def test_they_equal_the_dense_solve(solver, chunks, width, links, alpha):
    rows, weight = X[:1000], np.arange(1000) % 4 / 2
    Y, alphas = np.c_[y[:1000], 1e3 * rows[:, 0] ** 2], [alpha, 1]
    model = de.ELMRegressor(width, alpha=alphas, direct_links=links, solver=solver, random_state=0)
    with tiny_tasks(100_000):
        model.fit(da.from_array(rows, (chunks, -1)), Y, weight)
    assert model.solver_ == solver
    expected = ridge_oracle(model.set_params(alpha=np.array(alphas)), rows, Y, weight)
    assert_close(model.predict(rows) / Y.std(axis=0), expected / Y.std(axis=0), 1e-7)


@WIDE
@pytest.mark.parametrize("labels", [("a", "b"), ("a", "b", "c")])
def test_classifiers_on_threads_and_a_cluster(solver, labels, anywhere, tmp_path):
    rows, classes = classification(2000, labels=labels)
    rows[5, 1] = np.nan
    data = de.write_dataset(tmp_path / "d.zarr", rows, classes)
    options = {"class_weight": {"a": 3}, "missing": "drop", "random_state": 0}
    with pytest.warns(de.errors.DataWarning, match="dropped 1 row"):
        dense = de.ELMClassifier(30, **options).fit(rows, classes)
        de.ELMClassifier(30, solver=solver, **options).fit(data.X, data.y).save(tmp_path / "m")
    assert_close(de.load(tmp_path / "m").decision_function(rows), dense.decision_function(rows))


@WIDE
@pytest.mark.parametrize(("inputs", "alpha"), [(20, 10), (3, 1), (2, 1e-6)])
def test_float32_is_used_only_where_it_is_accurate(solver, inputs, alpha, monkeypatch):
    monkeypatch.setattr("daskelm.solvers.rounding._SMALL_JOB_FLOPS", 0)
    rows, targets = regression(6000, inputs)
    model = de.ELMRegressor(100, alpha=alpha, solver=solver, random_state=0).fit(rows, targets)
    assert_close(model.predict(rows), ridge_oracle(model, rows, targets), 1e-3 * targets.std())
    assert inputs < 20 or (model.precision_ == "float32" and model.n_iter_ <= 7)
    assert alpha >= 1 or model.precision_ == "float64"


@pytest.mark.parametrize(("inputs", "solver"), [(20, "cg"), (2, "gram")])
def test_auto_gives_up_on_slow_conjugate_gradients(inputs, solver, monkeypatch):
    def slow(rows, request, shape):
        methods = [SolveMethod("cg", "float32"), SolveMethod("cg", "float64")]
        return FitPlan(shape, methods, [], max_cg_passes=9)

    monkeypatch.setattr("daskelm.solvers.fit._plan_fastest_ridge", slow)
    rows, targets = regression(6000, inputs)
    model = de.ELMRegressor(100, alpha=0.01, random_state=0).fit(rows, targets)
    assert model.solver_ == solver
    assert_close(model.predict(rows), ridge_oracle(model, rows, targets), 1e-3 * targets.std())


def test_what_they_cannot_reach_is_said():
    with pytest.warns(ConvergenceWarning, match="after 2 passes predictions may be"):
        de.ELMRegressor(30, solver="cg", max_iter=2).fit(X, y)
    with pytest.warns(PrecisionWarning, match="At alpha=0, rounding hides some directions"):
        model = de.ELMRegressor(200, alpha=0, solver="blocked").fit(X[:, :1], np.sin(X[:, 0] / 9))
    assert model.score(X[:, :1], np.sin(X[:, 0] / 9)) > 0.999
    with pytest.raises(InputError, match="has no L1 penalty"):
        de.ELMRegressor(solver="cg", l1_ratio=0.5).fit(X, y)
    assert not hasattr(model, "partial_fit")


def test_one_large_column_does_not_raise_the_others_alpha():
    rows, options = X * [1e6, 0.05, 0.05, 0.05, 0.05], {"direct_links": True, "scaling": None}
    model = de.ELMRegressor(20, solver="blocked", sigma=1e-8, **options).fit(rows, y)
    assert_close(model.predict(rows), ridge_oracle(model, rows, y), 1e-6)


def test_a_search_trains_its_choice_by_them():
    search = de.ELMRegressorCV([20], sigmas=[0.4], alphas=[1], solver="cg").fit(X, y)
    assert search.best_estimator_.solver_ == "cg"
    assert_close(search.predict(X), ridge_oracle(search.best_estimator_, X, y))


@pytest.mark.parametrize(
    ("n_rows", "width", "room", "solver"),
    [
        (10**6, 1024, 4e9, "gram"),
        (10**6, 4096, 4e9, "cg"),
        (10**5, 4096, 4e9, "gram"),
        (10**3, 4096, 4e9, "dual"),
        (10**5, 8192, 5e8, "blocked"),
    ],
)
def test_auto_takes_the_fastest_that_fits(n_rows, width, room, solver):
    zeros = np.broadcast_to(np.float32(0), (n_rows, 100))
    with de.config(memory_limit=room_for(room)):
        family = RandomFamily(width, "erf", "auto", "auto", "normal", direct_links=False)
        request = FitRequest(family, RegressionTargets(()), 1, SolverOptions(), "error")
        found = plan_solver(Rows.of(X=zeros, y=zeros[:, 0]), request, LayerShape(100, width))
    assert found.solver == solver


@pytest.mark.slow
def test_a_model_too_wide_for_memory_trains_in_blocks(tmp_path, caplog):
    data = de.write_dataset(tmp_path / "d.zarr", X, y)
    model = de.ELMRegressor(2400, random_state=0)
    de.ELMRegressor(8, solver="blocked").fit(X, y)  # loads what the limit is not to count
    with de.config(memory_limit=room_for(120e6)), caplog.at_level(logging.INFO, "daskelm"):
        plan = de.pipeline.plan(data.path, n_hidden=2400, select="none")
        model.fit(data.X, data.y)
        with pytest.raises(MemoryLimitError, match="needs at least"):
            de.ELMRegressor(2400, solver="gram").fit(X, y)
    assert plan["solver"] == model.solver_ == "blocked"
    assert plan["reason"] in caplog.text
    dense = de.ELMRegressor(2400, random_state=0).fit(X, y)
    assert_close(model.predict(X[:99]), dense.predict(X[:99]), 1e-7)
    with pytest.raises(InputError, match="keeps no HᵀH"):
        model.partial_fit(X, y)

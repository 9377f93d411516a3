"""What a default search leaves out, and that what it does score is exact."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import daskelm as de
from daskelm.maths.hashing import uniform_from_hash
from daskelm.selection import default_grid, grown_search, shortcuts
from tests.helpers import assert_close, classification, regression
from tests.selection.helpers import ignore_edges, splits_of

pytestmark = ignore_edges

X, y = regression(600)
labels = classification(600, labels=list("aabbbc"))[1]
WIDTHS = [8, 16, 32, 64, 128]


@pytest.fixture(autouse=True)
def narrow_defaults(monkeypatch):
    monkeypatch.setattr(default_grid, "_WIDEST", 128)
    monkeypatch.setattr(shortcuts, "_MIN_WIDEST", 128)
    monkeypatch.setattr(grown_search, "_MAX_UNITS", 64)


@pytest.fixture
def samples_early(monkeypatch):
    """Have 1,000 rows be enough to choose by."""
    monkeypatch.setattr(shortcuts, "_MIN_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(shortcuts, "_MIN_ROWS_TO_SAMPLE", 4000)


def table_of(search):
    results = pd.DataFrame(search.cv_results_)
    return results.set_index(["param_alpha", "param_n_hidden", "param_sigma"])


def naming_its_grid(search):
    values = {name: search.cv_results_[f"param_{name}"] for name in ("alpha", "n_hidden", "sigma")}
    alphas, widths, sigmas = map(np.unique, values.values())
    return clone(search).set_params(widths=widths, sigmas=sigmas, alphas=alphas[::-1])


@pytest.mark.parametrize("method", ["kfold", "holdout", "loo"])
@pytest.mark.parametrize(("kind", "truth"), [(de.ELMRegressorCV, y), (de.ELMClassifierCV, labels)])
def test_the_candidates_that_stay_score_as_in_the_whole_grid(kind, truth, method):
    search = kind(method=method, random_state=0).fit(X, truth)
    scored, whole = table_of(search), table_of(naming_its_grid(search).fit(X, truth))

    wide = scored.query("param_n_hidden > 32").index
    assert wide.unique("param_n_hidden").tolist() == [64, 128]
    assert len(wide.unique("param_sigma")) == 1 and len(wide.unique("param_alpha")) <= 4
    assert len(scored) - len(wide) == len(whole) * 3 // 5
    for column in ("mean_test_score", "sem_test_score", "split0_test_score"):
        assert_close(scored[column], whole.loc[scored.index, column], 1e-7)

    best = scored.iloc[search.best_index_]
    assert best["params"] == search.best_params_ and best["rank_test_score"] == 1
    assert best["mean_test_score"] == search.best_score_ == scored["mean_test_score"].max()
    assert_close(
        search.best_estimator_.coef_, clone(search.best_estimator_).fit(X, truth).coef_, 1e-5
    )


@pytest.mark.parametrize(
    "parameters",
    [
        {"widths": WIDTHS},
        {"sigmas": (0.2, 0.4)},
        {"alphas": (10, 1, 0.1, 0.01, 0.001)},
        {"one_standard_error": True},
        {"alpha_per_target": True},
        {"method": "hypothesis_stability"},
    ],
)
def test_no_candidate_is_dropped_if_the_user_may_need_it(parameters):
    scored = table_of(de.ELMRegressorCV(**parameters, random_state=0).fit(X, y))
    assert len(scored) == np.prod(scored.index.levshape)
    assert scored.index.unique("param_n_hidden").tolist() == WIDTHS


def test_a_search_with_dropped_candidates_survives_a_file_and_has_a_report(here):
    search = de.ELMRegressorCV(random_state=0).fit(X, y)
    search.save("m.elm")
    loaded = de.load("m.elm")
    pd.testing.assert_frame_equal(table_of(loaded), table_of(search))
    assert loaded.best_index_ == search.best_index_
    n_scored = len(search.cv_results_["params"])
    assert de.pipeline.info("m.elm")["selection"]["candidates"] == n_scored
    assert "nan" not in {text.get_text() for text in de.report.plot_map(loaded).texts}
    de.report.write(loaded, "report.html")
    assert f"best of {n_scored} candidates" in (here / "report.html").read_text()


@pytest.mark.slow
def test_a_sigma_that_wants_no_penalty_gives_way_to_the_next(monkeypatch):
    """On Friedman's first function the best sigma at 512 units has a third more error at 2,048."""
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    U = rng.uniform(size=(12_000, 10))
    signal = (
        10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + U[:, 3:5] @ [10, 5]
    )
    search = de.ELMRegressorCV(method="holdout", random_state=0)
    search.fit(U, signal + rng.normal(0, 0.3, len(U)))
    _, _, best_narrow_sigma = (
        table_of(search).query("param_n_hidden == 512").mean_test_score.idxmax()
    )
    assert search.best_params_["sigma"] == 2 * best_narrow_sigma
    assert search.best_score_ > 0.9935


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [3000, 10_000])
def test_a_term_that_only_wide_models_can_learn_gets_its_best_sigma(monkeypatch, n_rows):
    """Two sigmas are close at 512 units, and then one has twice the error of the other."""
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    U = rng.standard_normal((n_rows, 16))
    truth = U[:, 0] + U[:, 1:4].prod(axis=1) + rng.normal(0, 0.1, n_rows)
    search = de.ELMRegressorCV(method="holdout", random_state=0).fit(U, truth)
    assert search.best_params_ == naming_its_grid(search).fit(U, truth).best_params_


@pytest.mark.usefixtures("samples_early")
def test_many_rows_are_chosen_for_on_a_sample_and_then_all_learned(here):
    inputs, truth = regression(5000)
    search = de.ELMRegressorCV(random_state=0).fit(inputs, truth)
    best = search.best_estimator_
    assert best.n_samples_seen_ == 5000
    assert_close(best.coef_, clone(best).fit(inputs, truth).coef_, 1e-9)
    search.save("m.elm")
    assert de.pipeline.info("m.elm")["selection"]["sample_rows"] == 1000

    is_drawn = uniform_from_hash(np.arange(5000), seed=1) < 1000 / 5000
    for split, pair in enumerate(splits_of(search, inputs, truth)):
        train, test = (rows[is_drawn[rows]] for rows in pair)
        refit = clone(best).set_params(scaling=best.scaler_).fit(inputs[train], truth[train])
        score = search.cv_results_[f"split{split}_test_score"][search.best_index_]
        assert_close(score, refit.score(inputs[test], truth[test]), 1e-7)


@pytest.mark.usefixtures("samples_early")
@pytest.mark.parametrize("layer", ["random", "grown"])
def test_a_rare_class_keeps_its_rate_through_the_sample(layer):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((12_000, 3))
    is_rare = inputs[:, 0] + rng.logistic(0, 0.3, len(inputs)) > 2
    search = de.ELMClassifierCV(layer=layer, method="holdout", random_state=0).fit(inputs, is_rare)
    assert search.best_estimator_.n_samples_seen_ == len(inputs)
    assert abs(search.best_score_ - search.score(inputs, is_rare)) < 0.015
    assert search.predict_proba(inputs)[:, 1].mean() == pytest.approx(is_rare.mean(), rel=0.2)


@pytest.mark.usefixtures("samples_early")
def test_a_model_chosen_on_a_sample_is_exact_and_can_be_updated(monkeypatch, here):
    monkeypatch.setattr("daskelm.solvers.fit._MIN_CG_WIDTH", 0)
    monkeypatch.setattr("daskelm.solvers.fit._MIN_CG_SPEEDUP", 0)
    monkeypatch.setattr("daskelm.solvers.fit.USUAL_PASSES", 10**6)
    inputs, truth = regression(5000)
    best = de.ELMRegressorCV(random_state=0).fit(inputs, truth).best_estimator_
    assert (best.solver_, clone(best).fit(inputs, truth).solver_) == ("gram", "cg")
    assert best.partial_fit(X, y).n_samples_seen_ == 5600

    de.write_dataset("d.zarr", inputs, truth)
    plan = de.pipeline.plan("d.zarr", layer="random")
    assert plan["search"]["sample_rows"] == 1000
    assert "iterate" not in [entry["name"] for entry in plan["passes"]]
    before_the_choice = sum(entry["seconds"] for entry in plan["passes"][:-1])
    assert plan["seconds_range"][0] == pytest.approx(plan["setup_seconds"] + before_the_choice)


@pytest.mark.usefixtures("samples_early")
def test_a_named_grid_is_scored_on_all_the_rows(here):
    inputs, truth = regression(5000)
    de.ELMRegressorCV(WIDTHS, random_state=0).fit(inputs, truth).save("m.elm")
    assert de.pipeline.info("m.elm")["selection"]["sample_rows"] is None

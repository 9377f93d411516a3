import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.linear_model import Ridge

import daskelm as de
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning
from daskelm.maths.linear import pruning
from daskelm.maths.linear.moments import Moments
from daskelm.selection.search import Search
from tests.helpers import assert_close, classification, regression, ridge_oracle, room_for
from tests.selection.helpers import ignore_edges

X, y = regression()
GRID = {"widths": (10, 40, 160, 320), "sigmas": (0.2, 0.6), "alphas": np.logspace(-4, 2, 7)}


def search(**parameters):
    return de.ELMRegressorCV(**GRID | {"random_state": 0} | parameters)


@ignore_edges
def test_the_results_load_into_a_data_frame_and_survive_a_file(here):
    found = search(cv=ms.KFold(3), prune=True).fit(X, y)
    frame = pd.DataFrame(found.cv_results_)
    assert len(frame) == 56
    assert frame.loc[frame.rank_test_score.idxmin(), "params"] == found.best_params_
    found.save("s.elm")
    loaded = de.load("s.elm")
    assert (type(loaded), loaded.cv) == (de.ELMRegressorCV, "KFold")
    for name in ("cv_results_", "pruning_results_"):
        assert pd.DataFrame(getattr(loaded, name)).equals(pd.DataFrame(getattr(found, name)))
    assert_close(loaded.predict(X), found.predict(X), 0)
    assert de.pipeline.info("s.elm")["selection"]["score"] == found.best_score_


@ignore_edges
@pytest.mark.parametrize("method", ["kfold", "loo"])
def test_each_target_gets_the_alpha_that_it_would_alone(method):
    Y = np.c_[y, y + np.random.default_rng(1).normal(0, 3, 600)]
    one = {"widths": 160, "sigmas": 0.6, "method": method}
    both = search(**one, alpha_per_target=True).fit(X, Y)
    alone = [search(**one).fit(X, column) for column in Y.T]
    alphas = [found.best_params_["alpha"] for found in alone]
    assert both.best_params_["alpha"].tolist() == alphas
    assert alphas[0] < alphas[1]
    assert both.best_score_ == pytest.approx(np.mean([found.best_score_ for found in alone]))
    assert_close(both.predict(X), ridge_oracle(both.best_estimator_, X, Y))


@ignore_edges
@pytest.mark.parametrize("method", ["kfold", "holdout"])
def test_the_one_standard_error_rule_takes_the_simplest_good_model(method):
    noisy = y + np.random.default_rng(1).normal(0, 0.7, 600)
    best = search(method=method).fit(X, noisy)
    frame = pd.DataFrame(best.cv_results_)
    top = frame.loc[best.best_index_]
    good = frame[frame.mean_test_score >= top.mean_test_score - top.sem_test_score]
    good = good[good.param_sigma == top.param_sigma]
    expected = good.sort_values(["param_n_hidden", "param_alpha"], ascending=[True, False])
    simplest = clone(best).set_params(one_standard_error=True).fit(X, noisy)
    assert simplest.best_params_ == expected.params.iloc[0] != best.best_params_
    assert simplest.best_estimator_.coef_.shape == (simplest.best_params_["n_hidden"],)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"widths": (3, 6, 12)}, "width, 12, is the largest .* widths= to larger"),
        ({"alphas": (1e3, 1e4)}, "alpha, 1000, is the smallest .* alphas= to smaller"),
        ({"sigmas": (5, 50, 20)}, "sigma, 5, is the smallest .* sigmas= to smaller"),
        ({"sigmas": (1e-3, 0.4, 50), "alphas": (1e-9, 0.01, 1e4)}, None),
        ({"alphas": (0, 1e3)}, None),
    ],
)
def test_a_best_value_on_the_edge_says_which_way_to_go(grid, message):
    found = search(**{"widths": 100, "sigmas": 0.4, "alphas": 0.01} | grid)
    with pytest.warns(SelectionWarning, match=message) if message else warnings.catch_warnings():
        assert found.fit(X, y).best_score_ > -1


@ignore_edges
@pytest.mark.parametrize("kind", [de.ELMRegressorCV, de.ELMClassifierCV])
def test_a_candidate_that_scores_nan_cannot_win(kind):
    found = kind((5, 100), sigmas=1, alphas=(0, 1), method="loo", random_state=0)
    with pytest.warns(SelectionWarning, match="1 candidate of 4 scored NaN .* at alpha 0.0"):
        found.fit(X[:30], (y[:30] > 3).astype(int))
    assert np.isnan(found.cv_results_["mean_test_score"]).tolist() == [False, True, False, False]
    assert found.cv_results_["rank_test_score"][1] == 4
    with pytest.raises(InputError, match="Every candidate scored NaN"):
        found.set_params(widths=100, alphas=0).fit(X[:30], (y[:30] > 3).astype(int))


@ignore_edges
def test_a_pinned_precision_that_cannot_resolve_an_alpha_says_so():
    with pytest.warns(SelectionWarning, match="scored NaN .* use precision='auto'"):
        found = search(widths=160, sigmas=0.05, alphas=(1e-9, 10), precision="float32").fit(X, y)
    assert np.isfinite(found.best_score_)


@pytest.mark.slow
@ignore_edges
@pytest.mark.parametrize("scaling", ["standard", "minmax", None])
def test_the_default_grid_finds_a_rough_function_at_any_scale(scaling):
    rows = np.random.default_rng(0).uniform(-300, 300, (400, 2))
    target = np.sin(rows[:, 0] / 40) * np.cos(rows[:, 1] / 60)
    found = de.ELMRegressorCV(scaling=scaling, bias_scale=300 if scaling is None else "auto")
    assert found.set_params(random_state=0).fit(rows, target).best_score_ > 0.95
    assert len(set(found.cv_results_["param_sigma"])) <= 3


@ignore_edges
@pytest.mark.parametrize(
    ("scaling", "rows", "length"),
    [
        ("standard", np.pad(X[:, :4], ((0, 0), (0, 1020))), "2"),
        (None, X / np.linalg.norm(X, axis=1, keepdims=True) / 100, "0.01"),
    ],
    ids=["empty columns", "small values"],
)
def test_short_rows_get_a_warning_that_names_a_better_bias_scale(scaling, rows, length):
    target = np.sin(2 * rows[:, 0] / rows[:, 0].std())
    found = de.ELMRegressorCV(64, scaling=scaling, random_state=0)
    with pytest.warns(SelectionWarning, match=rf"saturated\. Give bias_scale={length}\.$"):
        default_score = found.fit(rows, target).best_score_
    found.set_params(bias_scale=float(length))
    assert found.fit(rows, target).best_score_ > default_score + 0.1


@ignore_edges
@pytest.mark.parametrize(
    "parameters",
    [{"activation": "cos"}, {"sigmas": 0.1}, {"widths": 0, "direct_links": True}],
    ids=str,
)
def test_short_rows_get_no_warning_unless_default_sigmas_meet_default_biases(parameters):
    found = de.ELMRegressorCV(16, scaling=None, random_state=0).set_params(**parameters)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found.fit(X / 100, y)
    assert not [warning for warning in caught if "saturated" in str(warning.message)]


@ignore_edges
def test_a_rare_class_still_gets_useful_probabilities_and_a_warning():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((8000, 3))
    rare = rng.random(8000) < 0.06 * (rows[:, 0] > 0.5)
    with pytest.warns(SelectionWarning, match="always answering False.*class_weight='balanced'"):
        found = de.ELMClassifierCV(30, sigmas=1, random_state=0).fit(rows, rare)
    chances = found.predict_proba(rows)[:, 1]
    assert chances[rows[:, 0] > 1].mean() > 5 * chances[rows[:, 0] < 0].mean()
    assert found.best_params_["alpha"] < found.cv_results_["param_alpha"].max()


@ignore_edges
def test_folds_that_hide_a_class_from_training_are_pointed_out():
    rows, labels = classification()
    groups = np.where(labels == "bee", -1, np.arange(600) % 9)
    with pytest.warns(SelectionWarning, match="none of their training rows have: 'bee'\\."):
        de.ELMClassifierCV(20, sigmas=1, alphas=1).fit(rows, labels, groups=groups)


@pytest.mark.slow
@ignore_edges
def test_the_default_widths_suit_the_memory_limit():
    rows, target = regression(5000)
    with de.config(memory_limit=room_for(130e6)):
        found = de.ELMRegressorCV(sigmas=0.5, alphas=1, random_state=0).fit(rows, target)
        assert 128 <= found.cv_results_["param_n_hidden"].max() < 2048
        with pytest.raises(MemoryLimitError, match="search narrower models"):
            search(widths=4000).fit(rows, target)


@pytest.mark.slow
@given(st.integers(0, 1000), st.sampled_from([0.0, 3.0]))
def test_units_are_ranked_as_by_refitting_with_each(seed, alpha):
    rng = np.random.default_rng(seed)
    H = rng.standard_normal((60, 9)) @ rng.standard_normal((9, 9))
    target = H @ rng.standard_normal(9) + rng.standard_normal(60)

    def objective(columns):
        fit = Ridge(alpha, solver="svd").fit(H[:, columns], target)
        return np.sum((fit.predict(H[:, columns]) - target) ** 2) + alpha * fit.coef_ @ fit.coef_

    expected = [4]
    while len(expected) < 7:
        others = set(range(9)) - set(expected)
        expected.append(min(others, key=lambda j: objective([*expected, j])))
    centred = np.c_[H, target] - np.c_[H, target].mean(axis=0)
    moments = Moments(60, np.zeros(10), centred.T @ centred, np.full(10, 1e-13))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pruning, "_STEPS_PER_UPDATE", 3)
        order = pruning.rank_units(moments, 9, alpha, np.array([4]), 7)
    assert order[:7].tolist() == expected
    assert sorted(order) == list(range(9))


@ignore_edges
@pytest.mark.parametrize("links", [False, True])
def test_a_pruned_model_is_smaller_and_better_than_one_as_narrow(links):
    rows, target = regression(3000)
    one = {"widths": 320, "sigmas": 0.6, "direct_links": links}
    pruned = search(**one, prune=[40]).fit(rows[:2000], target[:2000])
    narrow = search(**one | {"widths": 40}).fit(rows[:2000], target[:2000])
    model, test = pruned.best_estimator_, (rows[2000:], target[2000:])
    assert model.hidden_features(rows).shape[1] == 40 + 5 * links
    assert 1 - pruned.score(*test) < (1 - narrow.score(*test)) / 2
    assert_close(model.predict(rows[:2000]), ridge_oracle(model, rows[:2000], target[:2000]))
    assert_close(model.partial_fit(*test).predict(rows), ridge_oracle(model, rows, target))


@ignore_edges
def test_validation_chooses_how_many_units_to_keep():
    rows, labels = classification(2000)
    found = de.ELMClassifierCV(300, sigmas=0.4, prune=True, random_state=0).fit(rows, labels)
    frame = pd.DataFrame(found.pruning_results_)
    top = frame.loc[frame.mean_test_score.idxmax()]
    good = frame[frame.mean_test_score >= top.mean_test_score - top.sem_test_score]
    assert found.best_estimator_.n_hidden == good.param_n_hidden.min() < 300


@ignore_edges
def test_the_units_are_ranked_without_the_test_rows():
    found = search(widths=80, sigmas=0.6, alphas=0.1, prune=[12], cv=ms.KFold(2)).fit(X, y)
    half = clone(found).set_params(scaling=found.best_estimator_.scaler_).fit(X[300:], y[300:])
    assert_close(found.pruning_results_["split0_test_score"], [half.score(X[:300], y[:300])])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"widths": []}, "widths must be"),
        ({"widths": (0, 10)}, "Set direct_links=True"),
        ({"sigmas": (1, 0)}, "sigmas must be"),
        ({"alphas": (1, np.nan)}, "alphas must be"),
        ({"scoring": "accuracy"}, "scoring must be None or one of 'r2'"),
        ({"method": "magic"}, "method must be one of 'kfold'"),
        ({"widths": range(1, 500), "alphas": range(500)}, "the limit is 100,000"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        search(**parameters).fit(X, y)


def test_several_alphas_for_one_target_point_to_the_search():
    with pytest.raises(InputError, match=r"alpha has 2 values.*use ELMRegressorCV"):
        de.ELMRegressor(alpha=[1, 2]).fit(X, y)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_sigma_that_the_trial_dropped_is_tried_if_its_neighbour_leads(monkeypatch):
    """A linear target is served best by the smallest sigma, but the trial is made to miss that."""
    monkeypatch.setattr(
        Search, "_sigmas_after_trial", property(lambda self: (self.sigmas[3:5], self.sigmas))
    )
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((600, 50))
    with pytest.warns(SelectionWarning, match="best sigma.* smallest"):
        found = de.ELMRegressorCV([60], random_state=0).fit(inputs, inputs @ rng.random(50))
    tried = np.unique(found.cv_results_["param_sigma"])
    assert_close(tried, 0.14 * 2.0 ** np.arange(-3, 2))
    assert found.best_params_["sigma"] == tried[0]


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_sigma_beyond_which_the_trial_found_no_hope_is_no_edge(monkeypatch):
    monkeypatch.setattr(
        Search, "_sigmas_after_trial", property(lambda self: (self.sigmas[3:5], self.sigmas[3:]))
    )
    found = de.ELMRegressorCV([8], random_state=0).fit(X, X[:, 0])  # with no warning
    assert found.best_params_["sigma"] == min(found.cv_results_["param_sigma"])

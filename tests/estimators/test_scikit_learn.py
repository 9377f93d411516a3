import re

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskelm as de
from tests.helpers import assert_close, classification, regression

PLAIN = ("ELMRegressor", "ELMClassifier", "RandomHiddenLayer", "NNKRegressor", "NNKClassifier")
SEARCHING = (
    "ELMRegressorCV",
    "ELMClassifierCV",
    "NNKRegressorCV",
    "NNKClassifierCV",
    "GPClassifier",
)
FIT_MANY_TIMES = "train|sparse|not_an_array|dtype|idempotent|_int|classes|multilabel"


@parametrize_with_checks([getattr(de, name)() for name in PLAIN])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskelm.errors.SelectionWarning")
@parametrize_with_checks([getattr(de, name)() for name in SEARCHING])
def test_conventions_of_the_estimators_that_search(estimator, check):
    if hasattr(estimator, "sigmas") and re.search(FIT_MANY_TIMES, check.func.__name__):
        estimator = clone(estimator).set_params(sigmas=(0.3, 1), alphas=(0.01, 1), cv=3)
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskelm.errors.SelectionWarning")
@parametrize_with_checks(
    [
        getattr(de, name)(32, layer="grown")
        for name in ("ELMRegressor", "ELMClassifier", "ELMRegressorCV", "ELMClassifierCV")
    ]
)
def test_conventions_with_a_grown_layer(estimator, check):
    check(estimator)


def test_the_transformer_and_ridge_make_the_regressor():
    X, y = regression()
    steps = make_pipeline(de.RandomHiddenLayer(40, random_state=3), Ridge()).fit(X, y)
    assert_close(steps.predict(X), de.ELMRegressor(40, random_state=3).fit(X, y).predict(X))
    assert_close(steps[0].transform(da.from_array(X, 100)).compute(), steps[0].transform(X))
    assert len(steps[0].get_feature_names_out()) == 40


def test_grid_search_over_a_pipeline():
    X, y = classification()
    steps = make_pipeline(StandardScaler(), de.ELMClassifier(scaling=None, random_state=0))
    search = GridSearchCV(steps, {"elmclassifier__n_hidden": [2, 100]}, cv=3).fit(X, y)
    assert search.best_params_ == {"elmclassifier__n_hidden": 100}
    assert search.best_score_ > 0.7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_transformer_keeps_the_precision(dtype):
    X = regression()[0].astype(dtype)
    assert de.RandomHiddenLayer(5).fit_transform(X).dtype == dtype

"""The recipes of docs/architecture.md: a new layer, loss or selection method needs no edit."""

import inspect
import pickle
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit

import daskelm as de
from daskelm.errors import InputError
from daskelm.estimators import parameters
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.optimize.losses import LOSSES, Loss
from daskelm.selection.fold_assignment import AsListed
from daskelm.selection.folds import Folds
from daskelm.selection.methods import METHODS, SelectionMethod
from daskelm.solvers.layer_family import Candidates, LayerFamily, resolve_sigma
from tests.helpers import assert_close, classification, regression, ridge_oracle
from tests.selection.helpers import ignore_edges

X, y = regression()


@dataclass(frozen=True, eq=False)
class PairLayer(Layer):
    """A toy layer, whose unit j is tanh(sigma · x[left[j]] · x[right[j]] + bias[j])."""

    sigma: float
    scaler: Scaler
    left: np.ndarray
    right: np.ndarray
    bias: np.ndarray

    @property
    def shape(self):
        return LayerShape(len(self.scaler.center), len(self.bias))

    def project(self, X, out):
        inputs = np.empty(X.shape, out.dtype)
        self.scaler.apply(X, inputs)
        out[:, : len(self.bias)] = inputs[:, self.left] * inputs[:, self.right]
        return inputs

    def activate(self, inputs, out):
        H = out[:, : len(self.bias)]
        H[:] = np.tanh(self.sigma * H + self.bias)

    def take(self, units):
        return replace(self, left=self.left[units], right=self.right[units], bias=self.bias[units])


@dataclass(frozen=True)
class PairFamily(LayerFamily):
    n_hidden: int
    sigma: float | str

    depends_on_X = False
    depends_on_y = False
    is_bounded = True

    def shapes(self, n_inputs, n_usable):
        return [LayerShape(n_inputs, self.n_hidden)]

    def fit(self, rows, shape, context):
        draws = np.random.default_rng(context.seed).random((shape.n_hidden, 3))
        left, right = (draws[:, :2].T * shape.n_inputs).astype(int)
        sigma = resolve_sigma(self.sigma, shape.n_inputs)
        return PairLayer(sigma, context.scaler, left, right, 2 * draws[:, 2] - 1)

    def candidates(self, rows, shape, context):
        def make_layers(n_hidden, sigmas):
            layer = self.fit(rows, replace(shape, n_hidden=n_hidden), context)
            return [replace(layer, sigma=sigma) for sigma in sigmas]

        return Candidates(shape, make_layers)


class PairRegressor(de.ELMRegressor):
    def _layer_family(self):
        return PairFamily(self.n_hidden, self.sigma)


class PairClassifier(de.ELMClassifier):
    def _layer_family(self):
        return PairFamily(self.n_hidden, self.sigma)


class PairRegressorCV(de.ELMRegressorCV):
    _model_class = PairRegressor


@pytest.mark.parametrize("solver", ["gram", "svd", "cg", "blocked", "lbfgs"])
def test_a_new_layer_trains_with_every_solver(solver, many_tasks):
    model = PairRegressor(40, sigma=0.5, solver=solver, tol=1e-12, random_state=0).fit(X, y)
    layer, scaled = model._layer, (X - X.mean(axis=0)) / X.std(axis=0)
    H = np.tanh(0.5 * scaled[:, layer.left] * scaled[:, layer.right] + layer.bias)
    assert_close(model.hidden_features(X), H)
    assert_close(model.predict(X), Ridge(1.0).fit(H, y).predict(H), 1e-5)
    assert_close(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X), 0)


def test_a_new_layer_classifies_is_updated_and_resumes(tmp_path):
    labels = classification()[1]
    with de.config(checkpoint=tmp_path / "checkpoint"):
        model = PairClassifier(40, loss="logistic", random_state=0).fit(X, labels)
    assert model.score(X, labels) > 0.5  # of three equal classes
    updated = PairRegressor(40, random_state=0).partial_fit(X[:300], y[:300])
    updated.partial_fit(X[300:], y[300:])
    assert_close(updated.predict(X), ridge_oracle(updated, X, y))


@ignore_edges
def test_a_new_layer_is_searched_as_refits_would_be():
    shared = {"scaling": PairRegressor(1).fit(X, y).scaler_, "random_state": 0}
    widths, sigmas, alphas = [10, 40], [0.1, 0.5], [0.1, 10.0]
    search = PairRegressorCV(widths, sigmas=sigmas, alphas=alphas, cv=KFold(3), **shared).fit(X, y)
    grid = {"n_hidden": widths, "sigma": sigmas, "alpha": alphas}
    refits = GridSearchCV(PairRegressor(**shared), grid, cv=KFold(3)).fit(X, y)
    assert_close(search.cv_results_["mean_test_score"], refits.cv_results_["mean_test_score"])
    assert search.best_params_ == refits.best_params_
    assert_close(search.predict(X), refits.predict(X))
    assert PairRegressorCV([40], prune=True, random_state=0).fit(X, y).score(X, y) > 0.5


def test_a_layer_that_has_seen_y_is_not_vouched_for_by_its_training_rows(monkeypatch):
    model = PairRegressor(10, loss="huber").fit(X, y)
    assert de.certify(model, X, y, "occam", clip=1).bound < 1
    with pytest.raises(InputError, match="features with a bound"):  # the layer does not say so
        de.certify(model, X, y, "uniform_stability", clip=1)
    monkeypatch.setattr(PairFamily, "depends_on_y", True)
    with pytest.raises(InputError, match="cannot vouch for it"):
        de.certify(model, X, y, "occam", clip=1)
    with pytest.raises(InputError, match="none is left that could validate it"):
        PairRegressorCV([10]).fit(X, y)


def test_the_facts_that_certificates_rest_on_have_no_default():
    assert {"depends_on_X", "depends_on_y", "is_bounded"} <= LayerFamily.__abstractmethods__
    assert {"lipschitz_constant", "is_smooth"} <= Loss.__abstractmethods__


class LogCosh(Loss):
    default_scoring = MappingProxyType({"regression": "neg_mean_absolute_error"})
    is_smooth = True

    def lipschitz_constant(self, score_bound):
        return 1.0

    def value(self, scores, Y, smoothing):
        return np.logaddexp(Y - scores, scores - Y) - np.log(2)

    def slope(self, scores, Y, smoothing):
        return np.tanh(scores - Y)

    def curvature(self, scores, Y, smoothing):
        return 1 - np.tanh(scores - Y) ** 2


@ignore_edges
def test_a_new_loss_is_one_class_and_one_entry(monkeypatch):
    monkeypatch.setitem(LOSSES, "log_cosh", LogCosh())
    monkeypatch.delitem(parameters._RULES, "loss")  # which was made from LOSSES on import
    model = de.ELMRegressor(20, loss="log_cosh", tol=1e-12, random_state=0).fit(X, y)
    slopes = np.tanh(model.predict(X) - y)
    assert_close(slopes @ model.hidden_features(X) + 2 * model.coef_, np.zeros(20), 1e-4)
    search = de.ELMRegressorCV([20], sigmas=[0.5], alphas=[1, 10], loss="log_cosh").fit(X, y)
    assert search.best_estimator_._selection.scoring == "neg_mean_absolute_error"


class OddAndEven(SelectionMethod):
    name = "odd_and_even"

    def make_folds(self, rows, request, statistics):
        test = np.eye(2, dtype=int)
        return Folds("given", AsListed(np.arange(len(rows)) % 2), train=1 - test, test=test)


@ignore_edges
def test_a_new_selection_method_is_one_class_and_one_entry(monkeypatch):
    monkeypatch.setitem(METHODS, OddAndEven.name, OddAndEven())
    monkeypatch.delitem(parameters._RULES, "method")  # which was made from METHODS on import
    grid = {"widths": [10, 20], "sigmas": [0.5], "alphas": [0.1, 10], "random_state": 0}
    search = de.ELMRegressorCV(method="odd_and_even", **grid).fit(X, y)
    expected = de.ELMRegressorCV(cv=PredefinedSplit(np.arange(len(X)) % 2), **grid).fit(X, y)
    assert_close(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


def test_no_estimator_has_more_than_four_of_our_classes_above_it():
    estimators = [kind for name in de.__all__ if hasattr(kind := getattr(de, name), "get_params")]
    assert len(estimators) == 10
    for kind in estimators:
        ours = [base for base in inspect.getmro(kind)[1:] if base.__module__.startswith("daskelm")]
        assert len(ours) <= 4, ours

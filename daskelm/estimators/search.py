"""What the estimators that choose their own parameters have in common."""

import time
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskelm.data.store_reader import known_statistics
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_values
from daskelm.estimators import model_file
from daskelm.estimators.linear import LinearModel
from daskelm.estimators.parameters import (
    check_parameters,
    claim_checkpoint,
    require_clips,
    seed_from,
)
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import FOR_CLASSES, FOR_NUMBERS
from daskelm.passes.statistics import Statistics, compute_statistics
from daskelm.selection.criteria import require_uniform_stability
from daskelm.selection.default_grid import SearchRequest
from daskelm.selection.folds import BOUNDS, FoldScheme
from daskelm.selection.grid import SubsampleOptions
from daskelm.selection.probabilities import calibrate_probabilities, on_final_scale
from daskelm.selection.search import Search
from daskelm.storage.files import PathLike

# A model that resists outliers must not be chosen by a score that does not.
_USUAL_SCORING = {
    **dict.fromkeys(("huber", "absolute", "epsilon_insensitive"), "neg_mean_absolute_error"),
    "quantile": "neg_mean_pinball_loss",
}


class BaseSearch(BaseEstimator):
    widths: Any
    sigmas: Any
    alphas: Any
    method: str
    cv: Any
    folds: str
    scoring: str | None
    one_standard_error: bool
    prune: Any
    blocks: Any
    block_size: Any
    all_pairs: bool
    missing: str
    random_state: Any

    best_estimator_: Any
    _kind: ClassVar[type[LinearModel]]
    _scorings: ClassVar[tuple[str, ...]]
    _width_name = "n_hidden"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate, and train the best on all the rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `ELMRegressor.fit`. The weights count in training and in the scores.
        groups : array of shape (n_samples,), optional
            Rows that share a value, of any type, stay on one side of every split.
        """
        return self._fit(X, y, sample_weight, groups, with_out_of_fold=self._kind._classifies)

    def predict(self, X: Any) -> Any:
        """The predictions of `best_estimator_`."""
        return fitted(self).predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² or the accuracy of `best_estimator_`, whatever `scoring` is."""
        return fitted(self).score(X, y, sample_weight)

    def hidden_features(self, X: Any) -> Any:
        """Those of `best_estimator_`."""
        return fitted(self).hidden_features(X)

    def calibrate(self, X: Any, y: Any) -> Self:
        """As `ELMRegressor.calibrate`."""
        fitted(self).calibrate(X, y)
        return self

    def save(self, path: PathLike, *, overwrite: bool = True, compact: bool = False) -> None:
        """As `ELMRegressor.save`, with the results. A splitter is saved by its name alone."""
        cv = self.cv if isinstance(self.cv, Real) else type(self.cv).__name__
        parameters = self.get_params(deep=False) | {"cv": cv}
        best = fitted(self)._record(compact)
        record = {"class": type(self).__name__, "parameters": parameters, "best": best}
        model_file.write(path, record, overwrite)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @property
    def _needs_statistics(self) -> bool:
        return isinstance(self.sigmas, str) or self._model()._needs_statistics

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, with_out_of_fold: bool) -> Self:
        start, model = time.perf_counter(), self._model()
        grouped = model._rows(X, y, sample_weight, first=True, groups=groups)
        claim_checkpoint(self, grouped)
        rows = grouped.without("groups")
        columns, known = self._needs_statistics, known_statistics(rows["X"])
        found = compute_statistics(
            rows, self.missing, classes=model._classifies, columns=columns, known=known
        )
        model._check_survey(rows, found)
        model._define_targets(rows, found, whole=True)
        search = self._search(model, grouped, found)
        if search.grid.batcher.folds.tests_later_rows:
            model._dependence = "time"
        elif groups is not None:
            model._dependence = "group"
        search.seconds["survey"] = time.perf_counter() - start

        winner = search.run(with_out_of_fold)
        with search.timed("final model"):
            model._finish_search(rows, winner, search.family, found)
            model._selection, model._out_of_fold = winner.selection, winner.out_of_fold
        if model._classifies and winner.out_of_fold and (models := winner.fold_models):
            with search.timed("calibration"):
                model._out_of_fold = on_final_scale(
                    grouped, winner.out_of_fold, models, model._predictor
                )
                model._calibration = calibrate_probabilities(
                    model._out_of_fold, models.batcher.sampler, model._targets
                )
        return self._adopt(model)

    def _model(self) -> LinearModel:
        """An unfitted model with the parameters that all the candidates share."""
        parameters = self.get_params(deep=False)
        check_parameters(parameters)
        if self.scoring not in (None, *self._scorings):
            raise InputError(
                f"scoring must be None or one of {format_values(self._scorings)}; got {self.scoring!r}."
            )
        model = self._kind()
        model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})
        model._check()
        if self.scoring == "neg_log_loss" and model.loss != "logistic":
            raise InputError("scoring='neg_log_loss' needs the probabilities of loss='logistic'.")
        if not model._options.is_ridge and (self.method == "loo" or self._pruning is not False):
            loo = self.method == "loo"
            asked, other = ("method='loo'", "method='kfold'") if loo else ("prune=", "l1_ratio=")
            raise InputError(
                f"{asked} exists only for ridge: loss='squared' and l1_ratio=0, with a direct "
                f"solver. Use {other} instead."
            )
        per_target = getattr(self, "alpha_per_target", False)
        if self.method in BOUNDS and (self.scoring or per_target or self._pruning is not False):
            raise InputError(
                f"The method {self.method!r} ranks whole models by an error of its own, so it "
                "cannot go with scoring=, prune= or alpha_per_target=."
            )
        if self.method == "loo" and self._pruning is not False:
            raise InputError(
                "Leave-one-out cannot validate pruning, since the units would be ranked on the "
                "rows that test them. Use method='kfold'."
            )
        if self.method == "blb" and self._pruning is not False:
            raise InputError("prune= needs the sums of all the rows. Use method='kfold'.")
        return model

    @property
    def _pruning(self) -> bool | np.ndarray:
        return bool(self.prune) if isinstance(self.prune, bool | np.bool_) else np.ravel(self.prune)

    def _search(
        self, model: LinearModel, rows: Rows, found: Statistics, outline: bool = False
    ) -> Search:
        """An outline is for a survey that has seen no labels."""
        model.random_state = seed_from(self.random_state)  # every sigma must draw the same units
        folds = "random" if outline and self.folds == "stratified" else self.folds
        options, clip = model._options if outline else model._measured_recipe(rows), np.ones(1)
        family = model._family(rows.without("groups"), found, outline)
        if self.method == "uniform_stability":
            require_uniform_stability(options, family.is_bounded, model._targets)
        if self.method in BOUNDS and not model._classifies and not outline:
            given = getattr(self, "clip", None)
            given = options.measured(rows, self.missing).std if given is None else given
            clip = require_clips(given, model._y_columns)
        scoring = self.scoring or _USUAL_SCORING.get(model.loss, self._scorings[0])
        request = SearchRequest(
            _axis(self.widths, int),
            _axis(self.sigmas, float),
            _axis(self.alphas, float),
            FoldScheme(self.method, self.cv, folds, model.random_state),
            Risk.name if self.method in BOUNDS else scoring,
            self.scoring is None,
            getattr(self, "alpha_per_target", False),
            self.one_standard_error,
            self._pruning,
            options,
            SubsampleOptions.of(
                self.blocks, self.block_size, self.all_pairs, clip, model.random_state
            ),
        )
        return Search(rows, request, family, found)

    def _adopt(self, model: Any) -> Self:
        selection, self.best_estimator_ = model._selection, model
        grid = selection.grid.with_width_as(self._width_name)
        self.cv_results_, self.best_index_ = grid.results(), grid.chosen_index
        self.best_params_ = grid.choice
        self.best_score_, self.n_splits_ = selection.score, len(selection.grid.scores)
        if np.ndim(model.alpha):
            self.best_params_["alpha"] = model.alpha
        self.pruning_results_ = selection.pruning and selection.pruning.results()
        for name in ("n_iter_", "n_features_in_", "feature_names_in_", "classes_"):
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self


class RegressorSearch(MultiOutputMixin, RegressorMixin, BaseSearch):
    _scorings = FOR_NUMBERS

    score = BaseSearch.score  # the mixin's would load all the predictions

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """That of `best_estimator_`, after `calibrate`."""
        return fitted(self).predict_interval(X, coverage)


class ClassifierSearch(ClassifierMixin, BaseSearch):
    _scorings = FOR_CLASSES

    score = BaseSearch.score  # the mixin's would load all the predictions

    def decision_function(self, X: Any) -> Any:
        """That of `best_estimator_`."""
        return fitted(self).decision_function(X)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class in `classes_` or, for multilabel, of each label.

        They are calibrated to the observed rates, whatever the class weights. `predict` goes by
        the scores, so with rare classes or class weights it need not give the likeliest class.
        """
        return fitted(self).predict_proba(X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """That of `best_estimator_`, after `calibrate`."""
        return fitted(self).predict_set(X, coverage)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def fitted(estimator: Any) -> Any:
    """The model itself, or the one that a search chose."""
    check_is_fitted(estimator)
    return estimator.best_estimator_ if isinstance(estimator, BaseSearch) else estimator


def _axis(values: Any, dtype: type) -> np.ndarray | None:
    """The distinct values, in the order given."""
    if isinstance(values, str):
        return None
    return np.array(list(dict.fromkeys(np.ravel(values).tolist())), dtype)

"""The estimators that choose their own sigma, width and alpha.

`scikit.py` makes the public classes of these names from the ones here.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

from daskelm.estimators.constructor import with_constructor
from daskelm.estimators.elm import ELMClassifier, ELMRegressor
from daskelm.estimators.plain import PlainEstimator
from daskelm.estimators.search import ClassifierSearch, RegressorSearch
from daskelm.maths.features.scaling import Scaler


@with_constructor
class ELMRegressorCV(RegressorSearch, PlainEstimator):
    """An `ELMRegressor` whose sigma, width and alpha are chosen by validation, out of core.

    One pass sums HᵀH for each fold. A narrower model's sums are a corner of the widest one's,
    and alpha enters only in the solve, so the search costs about one fit for each sigma. The
    scaler is learned once, from all the rows, and shared among the folds.

    Parameters
    ----------
    widths, sigmas, alphas : list of numbers, or "auto"
        The values of n_hidden, sigma and alpha to try. "auto" suits the data and the memory
        limit, and drops hopeless sigmas after a trial on a sample. If all three are "auto", only
        the likeliest of the wide models are scored, and a sample of many rows makes the choice.
    layer : {"random", "grown"}
        With "grown", each split grows members on its own training rows, and the chosen model has
        them all. A width is then a number of units for each member, and sigma is not searched.
        The method must be "holdout", whose score is that of the whole layer, or "kfold" or
        "bootstrap", which score it in parts and so understate it.
    method : str
        "kfold", "holdout", "bootstrap", "loo" (exact leave-one-out) or "blb" (the Bag of Little
        Bootstraps). "hypothesis_stability" takes the most stable candidate within a standard
        error of the least leave-one-out error. "hypothesis_stability_bound", "rademacher" and
        "uniform_stability" score by minus a bound on the error.
    cv : int, float, splitter, or iterable of (train, test) indices
        The number of folds or of bootstrap samples. "holdout" holds out 1 / cv of the rows, or
        the share that a float gives. A scikit-learn splitter needs y in memory.
    folds : {"auto", "random", "stratified", "group", "time"}
        "auto" follows the groups if `fit` is given any, and stratifies classes. "time" tests
        on later rows than it trains on, as `TimeSeriesSplit` does.
    scoring : str or None
        "r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error",
        "neg_mean_pinball_loss" or, for the Poisson loss, "neg_mean_poisson_deviance". None is R²
        for the squared loss, the loss itself for "quantile" and "poisson", and the absolute error
        for the others.
    clip : float, one for each target, or None
        The last four methods take min(|residual| / clip, 1) as the error. None is a robust
        standard deviation of y.
    alpha_per_target : bool
        Give each column of y its own best alpha.
    one_standard_error : bool
        At the best sigma, take the fewest units, and then the largest alpha, that score within
        one standard error of the best.
    prune : bool, or list of widths to try
        Rank the chosen model's units, and keep the fewest that score within one standard error.
    blocks, block_size : int or "auto"
        The number and the size of the little samples of "blb" and of hypothesis stability.
    all_pairs : bool
        As for `estimate_stability`.

    The other parameters are those of `ELMRegressor`.

    Attributes
    ----------
    best_estimator_ : ELMRegressor
        The chosen model, trained on all the rows, and pruned if that was asked for.
    best_params_ : dict
        "n_hidden", "sigma" and "alpha", before any pruning.
    best_score_ : float
        The validation score of `best_estimator_`.
    cv_results_ : dict of arrays
        As in `GridSearchCV`, without times and with "sem_test_score", the standard error.
        "hypothesis_stability" adds "mean_test_error" and "stability"; lower is better in both.
    pruning_results_ : dict of arrays, or None
        The same for each number of units kept.
    stability_ : float
        With "hypothesis_stability", that of `best_estimator_`.
    certificate_, hidden_weights_, hidden_bias_, hidden_parents_
        Those of `best_estimator_`.
    best_index_, n_splits_, n_iter_, n_features_in_ : int
    """

    widths: Any = "auto"
    _: KW_ONLY
    layer: str = "random"
    sigmas: Any = "auto"
    alphas: Any = "auto"
    method: str = "kfold"
    cv: Any = 5
    folds: str = "auto"
    scoring: str | None = None
    clip: Any = None
    alpha_per_target: bool = False
    one_standard_error: bool = False
    prune: Any = False
    blocks: int | str = "auto"
    block_size: int | str = "auto"
    all_pairs: bool = True
    activation: str = "erf"
    bias_scale: float | str = "auto"
    weights: str = "normal"
    direct_links: bool = False
    scaling: str | Scaler | None = "standard"
    loss: str = "squared"
    l1_ratio: float = 0.0
    epsilon: float | str = "auto"
    quantile: float = 0.5
    penalize_intercept: bool = False
    solver: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 300
    cache: str = "auto"
    missing: str = "error"
    precision: str = "auto"
    random_state: Any = None

    _model_class = ELMRegressor


@with_constructor
class ELMClassifierCV(ClassifierSearch, PlainEstimator):
    """An `ELMClassifier` whose sigma, width and alpha are chosen by validation, out of core.

    It also gives probabilities, calibrated for each class on rows that were held out.

    Parameters
    ----------
    scoring : str or None
        "accuracy" (the default), "balanced_accuracy", "f1" (of the second class, if there are
        two), "f1_macro", "roc_auc", "average_precision" (of the second class, or else the mean)
        or "neg_log_loss", which take one more pass; or "neg_mean_squared_error" on the targets
        of ±1. A score that is named counts sample weights alone, as in scikit-learn. With None the
        class weights count too, or the search would choose a model that undoes them. If no score
        is named and no candidate is more accurate than a constant, ROC AUC makes the choice.

    The other parameters, and the attributes, are those of `ELMRegressorCV` and `ELMClassifier`.
    """

    widths: Any = "auto"
    _: KW_ONLY
    layer: str = "random"
    sigmas: Any = "auto"
    alphas: Any = "auto"
    method: str = "kfold"
    cv: Any = 5
    folds: str = "auto"
    scoring: str | None = None
    one_standard_error: bool = False
    prune: Any = False
    blocks: int | str = "auto"
    block_size: int | str = "auto"
    all_pairs: bool = True
    activation: str = "erf"
    bias_scale: float | str = "auto"
    weights: str = "normal"
    direct_links: bool = False
    scaling: str | Scaler | None = "standard"
    loss: str = "squared"
    l1_ratio: float = 0.0
    class_weight: Mapping[Any, float] | str | None = None
    penalize_intercept: bool = False
    solver: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 300
    cache: str = "auto"
    missing: str = "error"
    precision: str = "auto"
    random_state: Any = None

    _model_class = ELMClassifier

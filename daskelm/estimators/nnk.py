"""The ELM with infinitely many hidden units."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin

from daskelm.estimators.classification import Classification
from daskelm.estimators.constructor import with_constructor
from daskelm.estimators.kernel_model import KernelModel
from daskelm.estimators.regression import Regression
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.linear.ridge import Alpha


@with_constructor
class NNKRegressor(Regression, KernelModel, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """An Extreme Learning Machine with infinitely many units (NNK-ELM, Parviainen et al., 2010).

    The neural network kernel k stands in for the hidden layer. The model is Σ aⱼ k(x, cⱼ) + b over
    its centres c, and minimises Σ wᵢ lossᵢ + alpha aᵀ k(c, c) a. With few rows each is a centre,
    and the model is exact. With many, a sample of them are (Nyström's method), and training
    streams over the rows in memory that grows with n_centers² but not with their number.

    Parameters
    ----------
    sigma : float or "auto"
        The standard deviation of the hidden weights; "auto" is 1 / √n_features.
    alpha : float, or one for each target
        The penalty. An exact model with alpha=0 is the paper's, which has no intercept.
    n_centers : int, "auto" or None
        The most centres. None takes every row. "auto" is 4,096, halved until the fit is within
        the memory limit.
    kernel : {"nnk", "gaussian", "arccos", "precomputed"} or function
        The first three are infinite layers of erf, radial and relu units. A function takes two
        arrays of scaled rows, and returns the matrix of their similarities. With "precomputed", X
        holds each row's similarity to every training row, and is not scaled.
    bias_scale : float or "auto"
        The biases' standard deviation over sigma. The paper has 1, and "auto" is √n_features.
    solver : {"auto", "gram", "dual", "svd", "cg", "lbfgs", "sgd"}
        If every row is a centre, "auto" and "dual" solve the squared loss from the kernel's
        matrix. Otherwise they are as in `ELMRegressor`, on the Nyström features.
    random_state : int, NumPy generator or None
        The seed for the choice of centres.

    The other parameters are those of `ELMRegressor`.

    Attributes
    ----------
    n_centers_ : int
    centers_ : array of shape (n_centers_, n_features)
        The centres after scaling. With "precomputed", one column of row numbers.
    coef_ : array of shape (n_centers_,) or (n_targets, n_centers_)
        The a above. `hidden_features` gives k(x, c).

    The other attributes are those of `ELMRegressor`.
    """

    sigma: float | str = "auto"
    _: KW_ONLY
    alpha: Alpha = 1.0
    n_centers: int | str | None = "auto"
    kernel: str | Callable[..., Any] = "nnk"
    bias_scale: float | str = 1.0
    scaling: str | Scaler | None = "standard"
    loss: str = "squared"
    epsilon: float | str = "auto"
    quantile: float = 0.5
    solver: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 300
    cache: str = "auto"
    missing: str = "error"
    precision: str = "auto"
    random_state: Any = None


@with_constructor
class NNKClassifier(Classification, KernelModel, ClassifierMixin, BaseEstimator):
    """The classifier with infinitely many hidden units (NNK-ELM, Parviainen et al., 2010).

    Its kernel and centres are as in `NNKRegressor`, and its classes and losses as in
    `ELMClassifier`.
    """

    sigma: float | str = "auto"
    _: KW_ONLY
    alpha: float = 1.0
    n_centers: int | str | None = "auto"
    kernel: str | Callable[..., Any] = "nnk"
    bias_scale: float | str = 1.0
    scaling: str | Scaler | None = "standard"
    loss: str = "squared"
    class_weight: Mapping[Any, float] | str | None = None
    solver: str = "auto"
    tol: float | str = "auto"
    max_iter: int = 300
    cache: str = "auto"
    missing: str = "error"
    precision: str = "auto"
    random_state: Any = None

from typing import Any, Self

from daskelm.errors import InputError
from daskelm.estimators.regression import Regression
from daskelm.estimators.updates import UpdatableELM
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.linear.ridge import Alpha


class ELMRegressor(Regression, UpdatableELM):
    """An Extreme Learning Machine for regression, with one target or many.

    The hidden layer H = f(XW + b) is random. The output layer minimises
    Σ wᵢ lossᵢ + alpha ((1 - l1_ratio) ‖β‖² + l1_ratio |β|₁), which by default is scikit-learn's
    `Ridge` on H. Training streams over the rows, and its memory grows with n_hidden² but not
    with their number.

    Parameters
    ----------
    n_hidden : int
        The number of hidden units. A narrower model's units are the first of a wider one's.
    activation : {"erf", "tanh", "sigmoid", "relu", "cos", "rbf"}
        "cos" gives random Fourier features, and "rbf" is exp(-sigma² ‖x - c‖² / 2) about random
        centres c.
    sigma : float or "auto"
        The standard deviation of the hidden weights; "auto" is 1 / √n_features.
    bias_scale : float or "auto"
        The biases' standard deviation over sigma; "auto" is √n_features. "cos" has a uniform
        phase instead, and "rbf" has no bias.
    weights : {"normal", "uniform"}
        The distribution of the hidden weights. Both have the same variance.
    direct_links : bool
        Append the scaled inputs to H. With n_hidden=0 the model is plain ridge regression.
    scaling : {"standard", "minmax", None} or a fitted model's `scaler_`
        "minmax" maps each input to [-1, 1].
    alpha : float, or one for each target
        The penalty. 0 gives the Moore-Penrose solution of the original ELM.
    loss : {"squared", "huber", "absolute", "epsilon_insensitive", "quantile"}
        All but the first resist outliers, and take several passes over the rows.
    l1_ratio : float from 0 to 1
        The L1 penalty's share. Units whose weights it makes 0 are skipped in prediction.
    epsilon : float or "auto"
        The residual, in the units of y, up to which "huber" is squared and "epsilon_insensitive"
        is 0. "auto" is a tenth of a robust standard deviation of y.
    quantile : float between 0 and 1
        The share of the targets that loss="quantile" is to stay above.
    penalize_intercept : bool
        Count the intercept among β, as a certificate by uniform stability wants. It iterates.
    solver : {"auto", "gram", "dual", "svd", "cg", "blocked", "lbfgs", "sgd"}
        For the squared loss, "auto" takes "gram" (Cholesky of HᵀH), or "dual" with fewer rows
        than units, and moves on to "svd" (of a streaming QR) if alpha is too small for them. It
        takes "cg" (conjugate gradients) where that should be much faster, and "blocked" (HᵀH in
        tiles) where HᵀH does not fit in memory; models of those two cannot be updated. For the
        other losses it takes "lbfgs". "sgd" is plain gradient descent, which needs no n_hidden²
        memory but far more passes.
    tol : float or "auto"
        The share of the objective by which an iterative solver may miss its least. "auto" is
        1e-6 for the smooth losses, and 3e-4 for those with kinks. For "cg" it is the share of the
        target's spread by which predictions may miss, and "auto" is 1e-4 in float32.
    max_iter : int
        The most passes for an iterative solver.
    cache : {"auto", "memory", "disk", "none"}
        Where an iterative solver keeps H between passes. With "none" it is computed in each.
    missing : {"error", "impute", "drop"}
        What to do with NaN and inf. "impute" uses the column's mean, and drops rows that have no
        target. Prediction never drops a row: under "drop" it imputes.
    precision : {"auto", "float32", "float64"}
        Of the matrix products. "auto" takes float32 for a large job, estimates the error of that,
        and goes to float64 if it matters.
    random_state : int, NumPy generator or None

    Attributes
    ----------
    coef_ : array of shape (width,) or (n_targets, width)
    intercept_ : float or array of shape (n_targets,)
    solver_, precision_, sigma_, scaler_, epsilon_, cache_
        What was used. The last two exist only where they matter.
    n_iter_ : int
        The passes of an iterative solver, or 1.
    n_samples_seen_, n_dropped_, n_imputed_ : int
        Rows learned, rows dropped, and cells filled in.
    n_features_in_ : int
    """

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        activation: str = "erf",
        sigma: float | str = "auto",
        bias_scale: float | str = "auto",
        weights: str = "normal",
        direct_links: bool = False,
        scaling: str | Scaler | None = "standard",
        alpha: Alpha = 1.0,
        loss: str = "squared",
        l1_ratio: float = 0.0,
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        penalize_intercept: bool = False,
        solver: str = "auto",
        tol: float | str = "auto",
        max_iter: int = 300,
        cache: str = "auto",
        missing: str = "error",
        precision: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.sigma = sigma
        self.bias_scale = bias_scale
        self.weights = weights
        self.direct_links = direct_links
        self.scaling = scaling
        self.alpha = alpha
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.epsilon = epsilon
        self.quantile = quantile
        self.penalize_intercept = penalize_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache = cache
        self.missing = missing
        self.precision = precision
        self.random_state = random_state

    def _share_targets(self, other: Self) -> None:
        if self._y_columns != other._y_columns:
            raise InputError(f"The models have {self._y_columns} and {other._y_columns} targets.")

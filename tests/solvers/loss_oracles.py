"""The objectives, written out from their definitions, and their optima by other libraries."""

from copy import copy

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special


def row_losses(model, scores, y):
    if model.loss == "logistic" and len(model.classes_) > 2 and y.ndim == 1:
        true = scores[np.arange(len(y)), np.searchsorted(model.classes_, y)]
        return scipy.special.logsumexp(scores, axis=1) - true
    if hasattr(model, "classes_"):
        member = y != 0 if y.ndim == 2 else y[:, None] == model.classes_[-scores.shape[1] :]
        y = np.where(member, 1.0, -1.0)
    y = y.reshape(scores.shape)
    r, margin, e = y - scores, y * scores, getattr(model, "epsilon_", 0)
    q = getattr(model, "quantile", 0.5)
    return {
        "squared": r**2,
        "logistic": np.logaddexp(0, -margin),
        "hinge": np.maximum(1 - margin, 0),
        "squared_hinge": np.maximum(1 - margin, 0) ** 2,
        "huber": np.where(abs(r) <= e, r**2, 2 * e * abs(r) - e**2),
        "absolute": abs(r),
        "epsilon_insensitive": np.maximum(abs(r) - e, 0),
        "quantile": np.maximum(q * r, (q - 1) * r),
    }[model.loss].sum(axis=1)


def objective(model, H, y, weight, fitted=None):
    """The model's objective, at its own coefficients or at those of another `fitted` model."""
    coef, intercept = fitted or (model.coef_, model.intercept_)
    coef = np.atleast_2d(coef)
    penalty = (1 - model.l1_ratio) * np.sum(coef**2) + model.l1_ratio * np.abs(coef).sum()
    return weight @ row_losses(model, H @ coef.T + intercept, y) + model.alpha * penalty


def by_linear_program(H, y, weight, alpha, above, below, epsilon=0.0):
    """The L1 penalty, with a price for each row's residual beyond epsilon on either side."""
    (n, h), eye = H.shape, scipy.sparse.eye(len(H))
    fit = scipy.sparse.csr_array(np.c_[H, -H, np.ones(n)])
    costs = np.r_[np.full(2 * h, alpha), 0, weight * above, weight * below]
    rules = scipy.sparse.bmat([[-fit, -eye, None], [fit, None, -eye]])
    bounds = [(0, None)] * 2 * h + [(None, None)] + [(0, None)] * 2 * n
    x = scipy.optimize.linprog(costs, rules, np.r_[epsilon - y, epsilon + y], bounds=bounds).x
    return x[:h] - x[h : 2 * h], x[2 * h]


def by_scipy(model, H, y, weight):
    """For a smooth loss. β is the difference of two positive parts, in which L1 is smooth too."""
    k, h = np.atleast_2d(model.coef_).shape
    without_l1 = copy(model).set_params(alpha=model.alpha * (1 - model.l1_ratio), l1_ratio=0)

    def split(x):
        return np.subtract(*x[k:].reshape(2, k, h)), x[:k]

    def total(x):
        smooth = objective(without_l1, H, y, weight, split(x))
        return smooth + model.alpha * model.l1_ratio * x[k:].sum()

    bounds, options = [(None, None)] * k + [(0, None)] * 2 * k * h, {"ftol": 1e-9, "maxiter": 900}
    start = np.zeros(len(bounds))
    return split(
        scipy.optimize.minimize(total, start, (), "SLSQP", bounds=bounds, options=options).x
    )

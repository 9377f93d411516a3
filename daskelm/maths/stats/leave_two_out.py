"""The hypothesis stability of ridge on one block of rows, over all pairs, with no refit.

Let M be I minus the block's hat matrix, and e = M y. The residual at row j of a fit without j is
eⱼ / Mⱼⱼ, and of a fit without i and j it is (Mᵢᵢ eⱼ - Mᵢⱼ eᵢ) / (Mᵢᵢ Mⱼⱼ - Mᵢⱼ²).
"""

from collections.abc import Sequence

import numpy as np

from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.jit import kernel
from daskelm.maths.linear import lapack
from daskelm.maths.stats.risk import Risk

_ROUNDING = 0.02  # the share of alpha by which HHᵀ may be off


def leave_two_out_changes(
    H: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    sizes: Sequence[int],
    alphas: np.ndarray,
    risk: Risk,
    all_pairs: bool,
) -> np.ndarray | None:
    """Return the mean change in a row's left-out loss when another row leaves, by [alpha, size].

    The model of each size has the first `size` columns of H, which is overwritten. For m rows it
    holds a few matrices of shape (m, m). Without `all_pairs`, it is the change in the last row's
    loss when the first leaves. Returns None if H is float32 and that is too coarse for these
    alphas.
    """
    root_weight = np.sqrt(weight)
    share = weight / weight.sum()
    H -= share.astype(H.dtype) @ H
    H *= root_weight.astype(H.dtype)[:, None]
    Y = np.ascontiguousarray(Y[:, risk.columns])
    constant = np.sqrt(share)
    centred = ((Y - share @ Y) * root_weight[:, None]).astype(H.dtype)
    if isinstance(risk.targets, RegressionTargets):
        clips = np.resize(risk.clip, Y.shape[1]).astype(float)
    else:
        clips = np.zeros(Y.shape[1])

    is_multiclass = risk.n_competing > 1
    changes = np.empty((len(alphas), len(sizes)))
    gram = 0  # HHᵀ of the first `n_summed` columns
    n_summed = 0
    for i in np.argsort(sizes):
        new_columns = H[:, n_summed : sizes[i]]
        n_summed = sizes[i]
        gram = new_columns @ new_columns.T + gram
        noise = float(np.finfo(H.dtype).eps * np.linalg.norm(gram)) / _ROUNDING
        if H.dtype == np.float32 and not noise < alphas.min():
            return None
        # In float64 there is no better precision to try, so alpha is raised above the rounding.
        min_alpha = max(noise * 1e3, 1e-100) if H.itemsize == 8 else 1e-100
        for j, alpha in enumerate(np.maximum(alphas, min_alpha)):
            M = _residual_maker(gram, constant, alpha)
            e = np.ascontiguousarray((M @ centred).T, float)
            changes[j, i] = _mean_change(M, e, root_weight, Y, clips, is_multiclass, all_pairs)
    return changes


def _residual_maker(gram: np.ndarray, constant: np.ndarray, alpha: float) -> np.ndarray:
    """Return M: alpha (HHᵀ + alpha I)⁻¹ within the centred vectors, so the intercept is free.

    `constant` is the unit vector of the intercept. That direction first gets a typical eigenvalue,
    so that nothing large cancels. If there is no Cholesky factor, alpha is raised tenfold.
    """
    lift = float(gram.trace()) / len(gram)
    constant = constant.astype(gram.dtype)
    M = _lift_constant(gram, constant, lift, alpha)
    if not (lapack.in_place("potrf", M) and lapack.in_place("potri", M)):
        return _residual_maker(gram, constant, 10 * alpha)
    _scale_and_mirror(M, constant, alpha, alpha / (lift + alpha))
    return M


@kernel
def _lift_constant(gram: np.ndarray, constant: np.ndarray, lift: float, alpha: float) -> np.ndarray:
    """Return gram + lift · constant constantᵀ + alpha I."""
    out = np.empty_like(gram)
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = gram[i, j] + lift * constant[i] * constant[j]
        out[i, i] += alpha
    return out


@kernel
def _scale_and_mirror(M: np.ndarray, constant: np.ndarray, factor: float, excess: float) -> None:
    """Turn M into factor · M - excess · constant constantᵀ, from its upper triangle.

    It works in bands that stay in the cache.
    """
    for band in range(0, len(M), 16):
        for j in range(band, len(M)):
            for i in range(band, min(band + 16, j + 1)):
                M[i, j] = M[j, i] = factor * M[i, j] - excess * constant[i] * constant[j]


@kernel
def _mean_change(
    M: np.ndarray,
    e: np.ndarray,
    root_weight: np.ndarray,
    Y: np.ndarray,
    clips: np.ndarray,
    is_multiclass: bool,
    all_pairs: bool,
) -> float:
    """Return the mean of |loss at j without i and j - loss at j without j|, over pairs of rows.

    `e` has shape (columns, rows), and classes have a clip of 0. Without i and j, the residual at j
    is

        factor_j[i] · e[j] - factor_i[i] · e[i]
    """
    m, k = Y.shape
    diagonal, total = np.diag(M).astype(np.float64), 0.0
    factor_j, factor_i, loss, true_score = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    for j in range(0 if all_pairs else m - 1, m):
        for i in range(m):
            cross = np.float64(M[j, i])
            inverse = 1 / ((diagonal[i] * diagonal[j] - cross * cross) * root_weight[j])
            factor_j[i], factor_i[i] = diagonal[i] * inverse, cross * inverse
        factor_j[j], factor_i[j] = 1 / (diagonal[j] * root_weight[j]), 0  # with no other row gone
        true_class = np.argmax(Y[j])
        loss[:] = 0
        if is_multiclass:
            for i in range(m):
                true_score[i] = 1 - factor_j[i] * e[true_class, j] + factor_i[i] * e[true_class, i]
        for c in range(k):
            y, e_j, e_i, clip = Y[j, c], e[c, j], e[c], clips[c]
            if clip:
                for i in range(m):
                    loss[i] += min(abs(factor_j[i] * e_j - factor_i[i] * e_i[i]) / clip, 1) / k
            elif not is_multiclass:
                for i in range(m):
                    loss[i] += ((y - factor_j[i] * e_j + factor_i[i] * e_i[i] > 0) != (y > 0)) / k
            elif c != true_class:
                for i in range(m):
                    beaten = y - factor_j[i] * e_j + factor_i[i] * e_i[i] > true_score[i]
                    loss[i] = 1.0 if beaten else loss[i]
        if not all_pairs:
            return abs(loss[0] - loss[j])
        for i in range(m):
            total += abs(loss[i] - loss[j])
    return total / (m * (m - 1))

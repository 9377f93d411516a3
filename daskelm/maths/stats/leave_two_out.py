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

_ROUNDING = 0.02  # of alpha, by which HHᵀ may be off


def leave_two_out_changes(
    H: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    sizes: Sequence[int],
    alphas: np.ndarray,
    risk: Risk,
    all_pairs: bool,
) -> np.ndarray | None:
    """The mean change in a row's loss when another leaves, by [alpha, size]. H is overwritten.

    Without `all_pairs`, the last row's when the first leaves. None if float32 will not do.
    """
    root, share = np.sqrt(weight), weight / weight.sum()
    H -= share.astype(H.dtype) @ H
    H *= root.astype(H.dtype)[:, None]
    Y, unit = np.ascontiguousarray(Y[:, risk.columns]), np.sqrt(share)
    centred = ((Y - share @ Y) * root[:, None]).astype(H.dtype)
    clips = np.resize(risk.clip, Y.shape[1]) * float(isinstance(risk.targets, RegressionTargets))

    changes, gram, done = np.empty((len(alphas), len(sizes))), 0, 0
    for i in np.argsort(sizes):
        part, done = H[:, done : sizes[i]], sizes[i]
        gram = part @ part.T + gram
        noise = float(np.finfo(H.dtype).eps * np.linalg.norm(gram)) / _ROUNDING
        if H.dtype == np.float32 and not noise < alphas.min():
            return None
        for j, alpha in enumerate(np.maximum(alphas, max(noise * 1e3 * (H.itemsize == 8), 1e-100))):
            M = _residual_maker(gram, unit, alpha)
            e = np.ascontiguousarray((M @ centred).T, float)
            changes[j, i] = _mean_change(M, e, root, Y, clips, risk.n_competing > 1, all_pairs)
    return changes


def _residual_maker(gram: np.ndarray, unit: np.ndarray, alpha: float) -> np.ndarray:
    """alpha (HHᵀ + alpha I)⁻¹ within the centred vectors, which leaves the intercept free.

    The constant direction `unit` first gets a typical eigenvalue, so that nothing large cancels.
    """
    lift, unit = float(gram.trace()) / len(gram), unit.astype(gram.dtype)
    M = _lifted(gram, unit, lift, alpha)
    if not (lapack.in_place("potrf", M) and lapack.in_place("potri", M)):
        return _residual_maker(gram, unit, 10 * alpha)
    _finish(M, unit, alpha, alpha / (lift + alpha))
    return M


@kernel
def _lifted(gram: np.ndarray, unit: np.ndarray, lift: float, alpha: float) -> np.ndarray:
    out = np.empty_like(gram)
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = gram[i, j] + lift * unit[i] * unit[j]
        out[i, i] += alpha
    return out


@kernel
def _finish(M: np.ndarray, unit: np.ndarray, factor: float, excess: float) -> None:
    """factor · M - excess · unit unitᵀ from the upper triangle, in bands that stay in the cache."""
    for band in range(0, len(M), 16):
        for j in range(band, len(M)):
            for i in range(band, min(band + 16, j + 1)):
                M[i, j] = M[j, i] = factor * M[i, j] - excess * unit[i] * unit[j]


@kernel
def _mean_change(
    M: np.ndarray,
    e: np.ndarray,
    root: np.ndarray,
    Y: np.ndarray,
    clips: np.ndarray,
    rivals: bool,
    all_pairs: bool,
) -> float:
    """Without i, the residual at j is own[i] · e[j] - other[i] · e[i]. Classes have a clip of 0."""
    m, k = Y.shape
    diagonal, total = np.diag(M).astype(np.float64), 0.0
    own, other, loss, best = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    for j in range(0 if all_pairs else m - 1, m):
        for i in range(m):
            cross = np.float64(M[j, i])
            inverse = 1 / ((diagonal[i] * diagonal[j] - cross * cross) * root[j])
            own[i], other[i] = diagonal[i] * inverse, cross * inverse
        own[j], other[j] = 1 / (diagonal[j] * root[j]), 0  # with no other row gone
        true = np.argmax(Y[j])
        loss[:] = 0
        if rivals:
            for i in range(m):
                best[i] = 1 - own[i] * e[true, j] + other[i] * e[true, i]
        for c in range(k):
            y, here, there, clip = Y[j, c], e[c, j], e[c], clips[c]
            if clip:
                for i in range(m):
                    loss[i] += min(abs(own[i] * here - other[i] * there[i]) / clip, 1) / k
            elif not rivals:
                for i in range(m):
                    loss[i] += ((y - own[i] * here + other[i] * there[i] > 0) != (y > 0)) / k
            elif c != true:
                for i in range(m):
                    beaten = y - own[i] * here + other[i] * there[i] > best[i]
                    loss[i] = 1.0 if beaten else loss[i]
        if not all_pairs:
            return abs(loss[0] - loss[j])
        for i in range(m):
            total += abs(loss[i] - loss[j])
    return total / (m * (m - 1))

"""When float32 is worth trying, what it has cost, and the warning if that is too much.

An error is the most that rounding moves a prediction, over the spread of its target.
"""

from functools import partial

import numpy as np

from daskelm.engine.mapping import map_batches
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import PrecisionWarning, warn
from daskelm.maths.features.layer import Layer
from daskelm.maths.linear.ridge import Alpha

TOLERANCE, STRICT_TOLERANCE = 5e-4, 1e-8
_SMALL_JOB = 2e10  # operations; a third of a second in float64
_CHECKED_ROWS = 256


def is_large_job(operations: float) -> bool:
    """Whether float32 would save a job time that anyone notices."""
    return operations > _SMALL_JOB


def precisions_to_try(precision: str, operations: float) -> list[str]:
    """Return the precision that was asked for or, for "auto", float32 first if the job is large."""
    if precision != "auto":
        return [precision]
    return ["float32", "float64"] if is_large_job(operations) else ["float64"]


def feature_error(rows: Rows, layer: Layer, coef: np.ndarray, std: np.ndarray) -> float:
    """What float32 does to the scores by way of H itself, judged on the first rows."""
    cost = Cost(batch_rows=min(max(2**20 // layer.shape.width, 16), _CHECKED_ROWS))
    first = Rows.of(X=rows["X"]).head(_CHECKED_ROWS)
    errors = 2 * np.max(map_batches(partial(_differences, layer, coef), first, cost), axis=0)
    return float(np.max(errors / np.where(std > 0, std, np.inf)))


def warn_of_rounding(error: float, alpha: Alpha, remedy: str = "use precision='auto'") -> None:
    """An infinite error stands for one that is too large to estimate."""
    if error <= TOLERANCE:
        return
    effect = f"may move predictions by about {error:.1g} of the target's spread"
    if error == np.inf:
        effect = "hides some directions of HᵀH, which were left out of the solution or damped"
    advice = f"Raise alpha{remedy and f', or {remedy}'}."
    warn(f"At alpha={np.min(alpha):g}, rounding {effect}. {advice}", PrecisionWarning)


def _differences(layer: Layer, coef: np.ndarray, batch: Batch) -> np.ndarray:
    single = layer.features(batch.X, np.float32) @ coef.astype(np.float32)
    return np.abs(single - layer.features(batch.X, np.float64) @ coef).max(axis=0)

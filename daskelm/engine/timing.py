"""Predicts how long a plan will take on this machine."""

import time
from functools import cache

import numpy as np

from daskelm.engine.blas import blas_threads
from daskelm.engine.plan import FLOPS_PER_SECOND, Plan

_EFFICIENCY = 0.75  # of a pass, against one large matrix product on an otherwise idle machine


def predicted_seconds(plan: Plan) -> float:
    """A cluster's cores are taken to be as fast as this process's."""
    cores = min(
        plan.machine.threads * plan.machine.processes, max(len(plan.leaves), plan.machine.threads)
    )
    return plan.core_seconds * FLOPS_PER_SECOND / (_EFFICIENCY * _core_rate() * cores)


@cache
def _core_rate() -> float:
    """Float32 operations a second, on one core."""
    size, fastest = 768, np.inf
    matrix, out = np.ones((size, size), np.float32), np.empty((size, size), np.float32)
    with blas_threads(1):
        for _ in range(5):
            start = time.perf_counter()
            np.matmul(matrix, matrix, out=out)
            fastest = min(fastest, time.perf_counter() - start)
    return 2 * size**3 / fastest

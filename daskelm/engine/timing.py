"""Predicts how long a plan will take on this machine."""

import time
from functools import cache

import numpy as np

from daskelm.engine.blas import blas_threads
from daskelm.engine.plan import FLOPS_PER_SECOND, Plan

_EFFICIENCY = 0.75  # the speed of a pass, over that of one large product on an idle machine


def predicted_seconds(plan: Plan) -> float:
    """Return a plan's time on the clock. A cluster's cores are taken to be as fast as ours."""
    machine = plan.machine
    cores = min(machine.threads * machine.processes, max(len(plan.leaves), machine.threads))
    return seconds_for(plan.core_seconds * FLOPS_PER_SECOND) / cores


def seconds_for(flops: float) -> float:
    """Return the time that one core takes for this many float32 operations."""
    return flops / (_EFFICIENCY * _measure_core_flops())


@cache
def _measure_core_flops() -> float:
    """Return the float32 operations that one core does in a second, by timing a matrix product."""
    size = 768
    matrix = np.ones((size, size), np.float32)
    out = np.empty((size, size), np.float32)
    fastest = np.inf
    with blas_threads(1):
        for _ in range(5):
            start = time.perf_counter()
            np.matmul(matrix, matrix, out=out)
            fastest = min(fastest, time.perf_counter() - start)
    return 2 * size**3 / fastest

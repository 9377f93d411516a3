"""Trains ridge by the fastest method whose rounding does not matter.

The methods form a ladder: HᵀH in float32, HᵀH in float64 (or the dual, with few rows), and last a
streaming QR with an SVD, which does not square the condition number. Each solve estimates its own
error, and the next method is tried if that is too large.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.linear import ridge
from daskelm.maths.linear.block_ridge import MarginalSums
from daskelm.maths.linear.lasso import elastic_net
from daskelm.maths.linear.qr import QRFactor, Sums, as_moments
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.passes.checks import RowCounts
from daskelm.passes.gram import PILOT, GramSums, Method, Problem, accumulate_gram
from daskelm.passes.statistics import require_rows
from daskelm.solvers import rounding
from daskelm.solvers.rounding import STRICT_TOLERANCE, TOLERANCE

SOLVERS = ("auto", "gram", "dual", "svd")
PRECISIONS = ("auto", "float32", "float64")

_PILOT_ROWS_PER_UNIT, _PILOT_SHARE = 16, 1 / 50


@dataclass(frozen=True)
class FallbackChain:
    methods: list[Method]
    tolerance: float  # the error at which the next method is tried
    l1_ratio: float = 0.0

    @classmethod
    def of(
        cls,
        shape: LayerShape,
        n_rows: int,
        alpha: Alpha,
        solver: str,
        precision: str,
        l1_ratio: float = 0.0,
    ) -> "FallbackChain":
        """An L1 penalty is solved from HᵀH alone."""
        l1_ratio *= bool(np.any(alpha))
        solver = "gram" if l1_ratio else solver
        few = n_rows < shape.width
        products = 2 * shape.n_inputs * shape.n_hidden + (1 + shape.whitens) * shape.width**2
        large = rounding.is_large(n_rows * products)
        fast = precision == "float32" or (precision == "auto" and large)
        if solver == "svd" or (solver == "auto" and few and not np.all(alpha)):
            methods = [Method("svd")]
        elif solver == "dual" or (solver == "auto" and few):
            methods = [Method("dual")]
        elif precision == "float32":
            methods = [Method("gram", "float32")]
        else:
            methods = [Method("gram", "float32")] * fast + [Method("gram")]
        if solver == "auto" and methods[-1] in (Method("gram"), Method("dual")):
            methods.append(Method("svd"))
        return cls(methods, TOLERANCE if fast else STRICT_TOLERANCE, l1_ratio)


@dataclass(frozen=True)
class Trained:
    solution: Solution
    sums: Sums
    method: Method
    row_counts: RowCounts


def train(
    rows: Rows,
    problem: Problem,
    alpha: Alpha,
    chain: FallbackChain,
    precomputed: GramSums | None = None,
) -> Trained:
    """With the sums of all the rows `precomputed`, there is a pass only if they will not do."""
    width, methods = problem.layer.shape.width, chain.methods
    if precomputed is None:
        methods = worth_trying(rows, problem, alpha, chain)
    summed = precomputed or accumulate_gram(rows, problem, methods[0])
    method = summed.method
    fallbacks = methods[methods.index(method) + 1 :] if method in methods else methods
    require_rows(summed.row_counts if summed.sums.weight else RowCounts())
    solution = _solve_checked(rows, problem, method, summed.sums, alpha, chain.l1_ratio)

    remedy = "use precision='auto' and solver='auto'"
    if fallbacks and not (solution and solution.error <= chain.tolerance):
        if _fits(rows, problem, fallbacks[0], freed=0 if precomputed else summed.__sizeof__()):
            del summed
            return train(rows, problem, alpha, replace(chain, methods=fallbacks))
        remedy = "raise the memory limit so that a more exact method fits"
    solution = accept(solution, summed.sums, width, alpha, remedy)
    return Trained(solution, summed.sums, method, summed.row_counts)


def solve(
    sums: Sums, solver: str, width: int, alpha: Alpha, l1_ratio: float = 0.0
) -> Solution | None:
    """None if the solver cannot resolve these sums at this alpha."""
    if not np.isfinite(sums.mean).all():
        return None
    with blas_threads_for(width):
        if l1_ratio:
            require_finite(sums)
            return elastic_net(as_moments(sums), width, alpha, l1_ratio)
        if not isinstance(sums, QRFactor):
            return ridge.cholesky(sums, width, alpha)
        return (ridge.dual if solver == "dual" else ridge.svd)(sums, width, alpha)


def accept(
    solution: Solution | None, sums: Sums, width: int, alpha: Alpha, remedy: str
) -> Solution:
    """The best that can be had from these sums, with a warning if it is not good enough."""
    require_finite(sums)
    if solution and solution.error <= TOLERANCE:
        return solution
    if isinstance(sums, QRFactor):
        return ridge.svd(sums, width, alpha)
    solution = solution or ridge.truncated(sums, width, alpha)
    rounding.warn_of(solution.error, alpha, remedy)
    return solution


def require_finite(sums: Sums | MarginalSums) -> None:
    if not np.isfinite(sums.root if isinstance(sums, QRFactor) else sums.squares).all():
        raise InputError("The sums of squares overflowed. Scale y down, or use float64.")


def worth_trying(
    rows: Rows, problem: Problem, alpha: Alpha, chain: FallbackChain, always: bool = False
) -> list[Method]:
    """Skip the methods that fail on a small sample, so that a long pass is not wasted.

    A job too short for that to pay is not sampled, unless `always`.
    """
    methods, wanted = chain.methods, _PILOT_ROWS_PER_UNIT * max(problem.layer.shape.width, 1024)
    pilot = rows.head(min(wanted, -(-len(rows) // 4)) if always else wanted)
    share = len(pilot) / len(rows)
    while (always or share <= _PILOT_SHARE) and len(methods) > 1:
        sums = accumulate_gram(pilot, problem, methods[0], PILOT).sums
        # The sample's HᵀH is `share` of the whole, so this alpha gives the same conditioning.
        solution = _solve_checked(rows, problem, methods[0], sums, alpha * share, chain.l1_ratio)
        if not sums.weight or (solution and solution.error <= 4 * chain.tolerance):
            break
        if not _fits(rows, problem, methods[1], freed=sums.__sizeof__()):
            break
        methods = methods[1:]
    return methods


def _solve_checked(
    rows: Rows, problem: Problem, method: Method, sums: Sums, alpha: Alpha, l1_ratio: float
) -> Solution | None:
    """Solve and, in float32, add the error of H itself."""
    layer = problem.layer
    solution = solve(sums, method.solver, layer.shape.width, alpha, l1_ratio)
    if (
        not (solution and sums.weight)
        or isinstance(sums, QRFactor)
        or method.precision == "float64"
    ):
        return solution
    std = np.sqrt(sums.squares[layer.shape.width :] / sums.weight)
    error = rounding.feature_error(rows, layer, solution.coef, std)
    return solution._replace(error=solution.error + error)


def _fits(rows: Rows, problem: Problem, method: Method, freed: int) -> bool:
    cost = problem.cost(method, len(rows))
    try:
        make_plan("training", rows, replace(cost, shared_bytes=cost.shared_bytes - freed))
    except MemoryLimitError:
        return False
    return True

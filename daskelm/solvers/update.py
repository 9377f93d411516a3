"""Changes a trained model by adding or removing rows, with no pass over the earlier ones.

A model keeps its centred HᵀH, of shape (h, h), and HᵀY, of shape (h, k), or a QR factor that stands
for them. The sums of other rows are added or subtracted by the pairwise update of Chan, Golub and
LeVeque (1979), and (HᵀH + alpha I) β = HᵀY is solved again as in `direct.py`. That takes about h³
operations and a few h × h matrices, however many rows the model has learned.
"""

from contextlib import suppress

import numpy as np

from daskelm.engine.plan import make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.linear.members import MemberMoments
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import ModelSums, QRFactor, as_moments
from daskelm.maths.linear.ridge import Solution
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.direct import accept_solution, solve
from daskelm.solvers.request import FitRequest
from daskelm.solvers.rounding import STRICT_TOLERANCE

_REMEDY = "fit again on all the rows, with precision='float64' or solver='svd'"


def method_for_new_rows(
    request: FitRequest, *, sums: ModelSums | None, n_rows: int, width: int
) -> SolveMethod:
    """Return how to sum more rows for a model that has these sums, and will have `n_rows` in all.

    Rows that are added now cannot be read again, so "auto" takes the safe method at once.
    """
    solver = "gram" if request.options.l1_ratio else request.options.solver
    if not isinstance(sums, Moments) and solver != "gram":
        if solver == "svd" or not np.all(request.alpha):
            return SolveMethod("svd")
        if solver == "dual" or n_rows < width:
            return SolveMethod("dual")
    return SolveMethod("gram", "float32" if request.options.precision == "float32" else "float64")


def solve_again(request: FitRequest, sums: ModelSums, width: int) -> tuple[Solution, str]:
    """Return the solution for updated sums, and the name of the solver that gave it."""
    alpha, options = request.alpha, request.options
    if options.l1_ratio and isinstance(sums, QRFactor):
        sums = as_moments(sums)
    if not isinstance(sums, QRFactor):
        solution = solve(sums, "gram", width=width, alpha=alpha, l1_ratio=options.l1_ratio)
        return accept_solution(solution, sums, width=width, alpha=alpha, remedy=_REMEDY), "gram"
    has_few_rows = len(sums.root) < len(sums.mean)
    if options.solver != "svd" and has_few_rows:
        solution = solve(sums, "dual", width=width, alpha=alpha)
        if solution and solution.error <= STRICT_TOLERANCE:
            return solution, "dual"
    return accept_solution(None, sums, width=width, alpha=alpha, remedy=_REMEDY), "svd"


def subtract_sums(whole: ModelSums, part: ModelSums) -> ModelSums:
    """Return the sums of `whole` without the rows of `part`, unless those cannot be among them."""
    if part.weight >= whole.weight * (1 - 1e-12):
        raise InputError(
            f"Cannot forget rows of total weight {part.weight:g} from a model that has learned "
            f"{whole.weight:g}: some rows must remain."
        )
    rest: Moments | MemberMoments
    if isinstance(whole, MemberMoments) and isinstance(part, MemberMoments):
        rest = whole.merge(part, sign=-1)
    else:
        rest = as_moments(whole).merge(as_moments(part), sign=-1)
    # A sum of squares can be below 0 only by its rounding.
    slack = 1e3 * rest.rounding * whole.weight / rest.weight + 1e-9 * whole.weight * rest.mean**2
    if np.any(rest.squares < -slack):
        raise InputError(
            "These rows cannot be forgotten: the model did not learn them, or not with these "
            "targets and weights."
        )
    return rest


def plan_first_rows(rows: Rows, request: FitRequest) -> tuple[LayerShape, SolveMethod]:
    """Return the first shape of layer that fits in memory, and how to sum a model's first rows."""

    def plan(shape: LayerShape) -> SolveMethod:
        method = method_for_new_rows(request, sums=None, n_rows=len(rows), width=shape.width)
        request.family.precompile(method.precision)
        make_plan("training", rows, method.cost(shape, request.targets.n_columns, rows))
        request.family.plan(rows, shape, request.targets)
        return method

    *preferred, last = request.family.shapes(rows["X"].shape[1], len(rows))
    for shape in preferred:
        with suppress(MemoryLimitError):
            return shape, plan(shape)
    return last, plan(last)

"""Changes a trained model by adding or removing rows, with no pass over the earlier ones."""

import numpy as np

from daskelm.engine.plan import make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import QRFactor, Sums, as_moments
from daskelm.maths.linear.ridge import Solution
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.direct import accept, solve
from daskelm.solvers.request import FitRequest
from daskelm.solvers.rounding import STRICT_TOLERANCE

_REMEDY = "fit again on all the rows, with precision='float64' or solver='svd'"


def method_for_new_rows(
    request: FitRequest, *, sums: Sums | None, n_rows: int, width: int
) -> SolveMethod:
    """Return how to sum more rows for a model that has these sums, and will have `n_rows` in all.

    Rows that are added now cannot be read again, so "auto" takes the safe method at once.
    """
    alpha, precision = request.alpha, request.options.precision
    solver = "gram" if request.options.l1_ratio else request.options.solver
    if not isinstance(sums, Moments) and solver != "gram":
        if solver == "svd" or not np.all(alpha):
            return SolveMethod("svd")
        if solver == "dual" or n_rows < width:
            return SolveMethod("dual")
    return SolveMethod("gram", "float32" if precision == "float32" else "float64")


def solve_again(request: FitRequest, sums: Sums, width: int) -> tuple[Solution, str]:
    """Return the solution for updated sums, and the name of the solver that gave it."""
    alpha, solver, l1_ratio = request.alpha, request.options.solver, request.options.l1_ratio
    sums = as_moments(sums) if l1_ratio else sums
    if isinstance(sums, QRFactor):
        if solver != "svd" and len(sums.root) < len(sums.mean):
            solution = solve(sums, "dual", width, alpha)
            if solution and solution.error <= STRICT_TOLERANCE:
                return solution, "dual"
        return accept(None, sums, width, alpha, _REMEDY), "svd"
    return accept(solve(sums, "gram", width, alpha, l1_ratio), sums, width, alpha, _REMEDY), "gram"


def subtracted(whole: Sums, part: Sums) -> Moments:
    """The sums of `whole` without the rows of `part`. Refuses rows that cannot have been in it."""
    if part.weight >= whole.weight * (1 - 1e-12):
        raise InputError(
            f"Cannot forget rows of total weight {part.weight:g} from a model that has learned "
            f"{whole.weight:g}: some rows must remain."
        )
    rest = as_moments(whole).merge(as_moments(part), sign=-1)
    slack = 1e3 * rest.rounding * whole.weight / rest.weight + 1e-9 * whole.weight * rest.mean**2
    if np.any(rest.scatter.diagonal() < -slack):
        raise InputError(
            "These rows cannot be forgotten: the model did not learn them, or not with these "
            "targets and weights."
        )
    return rest


def plan_first_rows(
    rows: Rows, request: FitRequest, shape: LayerShape, method: SolveMethod
) -> None:
    """Refuse the first rows of a model if their pass does not fit in memory by this method."""
    request.family.precompile(method.precision)
    make_plan("training", rows, method.cost(shape, request.targets.n_columns, len(rows)))

"""Changes a trained model by adding or removing rows, with no pass over the earlier ones."""

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import QRFactor, Sums, as_moments
from daskelm.maths.linear.ridge import Alpha, Solution
from daskelm.passes.gram import Method
from daskelm.solvers.direct import accept, solve
from daskelm.solvers.rounding import STRICT_TOLERANCE

_REMEDY = "fit again on all the rows, with precision='float64' or solver='svd'"


def method_for_new_rows(
    sums: Sums | None, n_rows: int, width: int, alpha: Alpha, solver: str, precision: str
) -> Method:
    """Rows that are added now cannot be read again, so "auto" takes the safe method at once."""
    if not isinstance(sums, Moments) and solver != "gram":
        if solver == "svd" or not np.all(alpha):
            return Method("svd")
        if solver == "dual" or n_rows < width:
            return Method("dual")
    return Method("gram", "float32" if precision == "float32" else "float64")


def solve_again(
    sums: Sums, width: int, alpha: Alpha, solver: str, l1_ratio: float
) -> tuple[Solution, str]:
    """The solution for updated sums, and the solver that gave it."""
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

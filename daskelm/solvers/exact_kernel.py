"""Exact kernel ridge regression, for rows that are few enough to be all the centres.

With K the kernel's n × n matrix, it minimises Σ w ‖y - K a - b‖² + alpha aᵀ K a over a, of shape
(n, targets). It holds the rows and three such matrices, 24 n² bytes, and takes about n³ operations.
At alpha = 0 it is the NNK-ELM of Parviainen et al. (2010).
"""

import numpy as np

from daskelm.engine.plan import Cost, PlannedPass, make_plan
from daskelm.engine.rows import Rows
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import scored_columns
from daskelm.maths.linear.kernel_ridge import kernel_ridge
from daskelm.passes.centres import AllRows
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.kernel_family import KernelFamily
from daskelm.solvers.layer_family import LayerContext, LayerFamily
from daskelm.solvers.request import FitPlan, FitRequest, FitResult


def applies(family: LayerFamily, shape: LayerShape) -> bool:
    """Return whether a layer is a kernel with every row as a centre, and so is solved here."""
    return isinstance(family, KernelFamily) and family.is_exact(shape)


def plan(rows: Rows, shape: LayerShape) -> FitPlan:
    """Plan the pass that reads the rows, and the solve."""
    reading = make_plan("exact training", rows, _cost(rows, shape.n_hidden))
    return FitPlan(shape, [SolveMethod("dual")], [PlannedPass("train", rows, reading)])


def train(rows: Rows, request: FitRequest, context: LayerContext) -> FitResult:
    """Read all the rows into memory, make them the centres, and solve."""
    assert isinstance(request.family, KernelFamily)
    cost = _cost(rows, context.n_usable)
    batch, row_counts = AllRows.read("training", rows, request.missing, cost)
    kernel = request.family.make_kernel(rows["X"].shape[1])
    layer = KernelLayer.from_rows(kernel, context.scaler, batch.X, batch.row_numbers)

    Y, weight = request.targets.encode(batch.y, batch.weight)
    alphas = np.resize(request.alpha, Y.shape[1]).astype(float)
    solution = kernel_ridge(layer.matrix(batch.X), Y, weight, alphas)
    mean = weight @ Y / weight.sum()
    return FitResult(
        layer,
        solution.select(scored_columns(request.targets)),
        SolveMethod("dual"),
        row_counts,
        target_std=np.sqrt(weight @ (Y - mean) ** 2 / weight.sum()),
    )


def _cost(rows: Rows, n_usable: int) -> Cost:
    """Return the cost of reading all the rows, and of one solve with the kernel's matrix."""
    return AllRows.cost(rows, n_usable, matrices=3, factorisations=1, advice="lower n_centers=")

"""A way to solve for the output layer, and what its pass over the rows costs."""

from dataclasses import dataclass, replace

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import LayerShape
from daskelm.passes.predict import advice_on_width, layer_cost
from daskelm.passes.sampling import RowSampler
from daskelm.storage.stored_names import stored_as


@stored_as("Method", "solver precision")
@dataclass(frozen=True)
class SolveMethod:
    """The name of a solver, and the precision of its matrix products."""

    solver: str
    precision: str = "float64"

    def cost(
        self, shape: LayerShape, n_targets: int, rows: Rows, sampler: RowSampler | None = None
    ) -> Cost:
        """Return the time and memory of the pass and the solve of "gram", "dual" or "svd"."""
        if shape.n_members > 1:  # the members take turns with the buffers and with the solve
            one = self.cost(shape.member, n_targets, rows, sampler)
            totals = ("flops", "summary_bytes", "shared_bytes", "finish_flops")
            return replace(one, **{name: shape.n_members * getattr(one, name) for name in totals})
        layer = layer_cost(shape, self.precision, rows["X"].n_entries)
        itemsize = np.dtype(self.precision).itemsize
        cost = replace(
            layer,
            row_bytes=layer.row_bytes + (24 + itemsize) * n_targets,
            advice=advice_on_width(shape) if shape.width > n_targets else "use fewer targets",
        )
        size = shape.width + n_targets  # the columns of [H | Y]
        if self.solver == "gram":
            cost = replace(
                cost,
                flops=cost.flops + size**2 * itemsize / 4,
                task_bytes=itemsize * size**2,
                summary_bytes=8 * size**2,
                finish_bytes=8 * size**2 + 32 * size * n_targets,
                finish_flops=size**3,
            )
        else:
            cost = self._add_cost_of_factor(cost, size, len(rows))
        if sampler:
            cost = replace(cost, flops=cost.flops * sampler.rates.min())
        return cost

    def _add_cost_of_factor(self, cost: Cost, size: int, n_rows: int) -> Cost:
        """Add the cost of a QR factor with `size` columns, and of the solve from it."""
        rank = min(n_rows, size)
        factor_bytes = 8 * size * rank
        if self.solver == "dual":
            finish_bytes = 8 * rank**2
            finish_flops = 2 * size * rank**2 + rank**3
        else:
            finish_bytes = 2 * factor_bytes + 40 * rank**2
            finish_flops = 12 * size * rank**2 + 40 * rank**3
        if n_rows <= size:  # all of H is kept, and is there twice while its parts are joined
            return replace(
                cost,
                shared_bytes=cost.shared_bytes + 2 * factor_bytes,
                finish_bytes=max(finish_bytes - factor_bytes, 0),
                finish_flops=finish_flops,
                batch_rows=256,
            )
        # NumPy's QR makes two copies of the stacked rows, and runs at a third of HᵀH's speed.
        return replace(
            cost,
            flops=cost.flops + 12 * size**2,
            row_bytes=cost.row_bytes + 32 * size,
            task_bytes=4 * factor_bytes,
            summary_bytes=factor_bytes,
            finish_bytes=finish_bytes,
            finish_flops=finish_flops,
        )

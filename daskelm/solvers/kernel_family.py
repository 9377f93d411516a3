"""A kernel as the hidden layer, with training rows as its centres.

With few rows each is a centre, and the model is exact. With many, a sample of them are, and the
layer gives Nyström features (Williams and Seeger, 2001).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from daskelm.engine.plan import PlannedPass, make_plan
from daskelm.engine.rows import Rows
from daskelm.maths.features.kernels import (
    NAMED_KERNELS,
    FunctionKernel,
    Kernel,
    NamedKernel,
    PrecomputedKernel,
)
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import Targets
from daskelm.passes.centres import CentreSample
from daskelm.solvers.layer_family import (
    Candidates,
    LayerContext,
    LayerFamily,
    resolve_bias_scale,
    resolve_sigma,
)

KERNELS = (*NAMED_KERNELS, "precomputed")

# The numbers of centres that n_centers="auto" tries in a fit, and the most in a search.
_AUTO_COUNTS = (4096, 2048, 1024, 512, 256, 128)
_AUTO_SEARCH_COUNT = 2048


@dataclass(frozen=True)
class KernelFamily(LayerFamily):
    """Kernel layers. The fields but the last are the parameters of `NNKRegressor`."""

    kernel: str | Callable[..., Any]
    n_centers: int | str | None
    sigma: float | str
    bias_scale: float | str
    allows_exact: bool  # whether the loss and the solver can work from the kernel's matrix

    unit_name = "centres"
    depends_on_X = True
    depends_on_y = False
    searches_width = False
    alpha_divisor = 100.0  # a kernel is a mean over units, where HHᵀ is a sum
    has_independent_units = False  # the whitening mixes them

    @property
    def is_bounded(self) -> bool:
        return self.kernel in ("nnk", "gaussian")

    @property
    def sigma_matters(self) -> bool:  # type: ignore[override]
        """Whether sigma changes the kernel's shape.

        The arc-cosine kernel only scales with sigma, and the user's own kernels have none.
        """
        return self.kernel in ("nnk", "gaussian")

    def shapes(self, n_inputs: int, n_usable: int) -> list[LayerShape]:
        counts = _AUTO_COUNTS if self.n_centers == "auto" else [int(self.n_centers or n_usable)]
        return [
            LayerShape(
                n_inputs, min(count, n_usable), whitens=count < n_usable or not self.allows_exact
            )
            for count in counts
        ]

    def is_exact(self, shape: LayerShape) -> bool:
        """Return whether a layer of this shape is solved from the kernel's matrix on all rows."""
        return not shape.whitens

    def search_shape(self, n_inputs: int, n_usable: int) -> LayerShape:
        count = _AUTO_SEARCH_COUNT if self.n_centers == "auto" else int(self.n_centers or n_usable)
        return LayerShape(n_inputs, min(count, n_usable), whitens=True)

    def plan(self, rows: Rows, shape: LayerShape, targets: Targets) -> list[PlannedPass]:
        plan = make_plan("drawing centres", rows, CentreSample.cost(rows, shape.n_hidden))
        return [PlannedPass("centres", rows, plan)]

    def fit(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Layer:
        centres = CentreSample.draw(rows, context.missing, shape.n_hidden, context.seed)
        return centres.layer(self.make_kernel(shape.n_inputs), context.scaler, shape.n_hidden)

    def candidates(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Candidates:
        centres = CentreSample.draw(rows, context.missing, shape.n_hidden, context.seed)

        def make_layers(count: int, sigmas: list[float]) -> list[Layer]:
            kernels = (replace(self, sigma=sigma).make_kernel(shape.n_inputs) for sigma in sigmas)
            return [centres.layer(kernel, context.scaler, count) for kernel in kernels]

        # Rows that repeat each other give one centre, so there may be fewer than were asked for.
        return Candidates(replace(shape, n_hidden=len(centres.X)), make_layers)

    def make_kernel(self, n_inputs: int) -> Kernel:
        """Return the kernel itself, with any "auto" parameter resolved for this many inputs."""
        if callable(self.kernel):
            return FunctionKernel(self.kernel)
        if self.kernel == "precomputed":
            return PrecomputedKernel()
        sigma = resolve_sigma(self.sigma, n_inputs)
        return NamedKernel(self.kernel, sigma, resolve_bias_scale(self.bias_scale, n_inputs))

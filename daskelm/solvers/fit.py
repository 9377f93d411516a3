"""Chooses how ridge is solved: by the least predicted time, among the ways that fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from daskelm.engine.plan import Plan, make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import MemoryLimitError
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.ridge import Alpha
from daskelm.maths.optimize.cg import USUAL_PASSES
from daskelm.solvers import cg
from daskelm.solvers.blocked import BlockLayout
from daskelm.solvers.direct import FallbackChain
from daskelm.solvers.options import WIDE, SolverOptions

Stage = tuple[str, Plan, int]  # a pass, and how many times it runs

_LEAD = 1.5  # that "cg" needs, since the direct solve is exact and its model can be updated
_NARROW = 1024  # up to this width it cannot have that


@dataclass(frozen=True)
class Route:
    solver: str
    precisions: list[str]  # to try in turn
    stages: list[Stage]
    reason: str = "It was asked for."
    patience: int | None = None  # the passes after which "cg" gives way to a direct solve

    @property
    def core_seconds(self) -> float:
        return sum(plan.core_seconds * times for _, plan, times in self.stages)


def route(
    rows: Rows, shape: LayerShape, targets: Targets, alpha: Alpha, options: SolverOptions
) -> Route:
    """Raises a MemoryLimitError if no way fits."""
    k, solver = targets.n_columns, options.solver
    gram = FallbackChain.of(shape, len(rows), alpha, "gram", options.precision)
    precisions = [method.precision for method in gram.methods]

    def direct() -> Route:
        chain = FallbackChain.of(
            shape, len(rows), alpha, solver, options.precision, options.l1_ratio
        )
        first = chain.methods[0]
        plan = make_plan("training", rows, first.cost(shape, k, len(rows)))
        return Route(first.solver, [first.precision], [("train", plan, 1)])

    def by_cg() -> Route:
        sample, gradient_passes = cg.plans(rows, shape, targets, options, precisions[0])
        stages = [("sample", sample, 1), ("iterate", gradient_passes.plan, USUAL_PASSES)]
        return Route("cg", precisions, stages)

    def blocked() -> Route:
        layout = BlockLayout.of(rows, shape, k, precisions[0])
        batches = ("tile", layout.block, layout.n_blocks)
        return Route(
            "blocked",
            precisions,
            [("means", layout.margins, 1), batches, ("solve", layout.solve, 1)],
        )

    if solver in WIDE:
        return by_cg() if solver == "cg" else blocked()
    if solver != "auto":
        return direct()
    if options.l1_ratio or shape.whitens:
        return replace(direct(), reason="It is the only one for this model.")
    try:
        first = direct()
    except MemoryLimitError as refusal:
        if (batches := _fitting(blocked)) is None:
            raise refusal from None
        return replace(batches, reason="A direct solve does not fit within the memory limit.")
    if first.solver != "gram":
        return replace(first, reason="There are fewer rows than units.")
    rival = _fitting(by_cg) if shape.width > _NARROW and np.all(alpha) else None
    if rival and (lead := first.core_seconds / rival.core_seconds) > _LEAD:
        reason = f"It should be {lead:.1f} times as fast as 'gram'."
        return replace(rival, reason=reason, patience=round(lead * USUAL_PASSES))
    return replace(first, reason="It fits, it is exact, and 'cg' would gain little or nothing.")


def _fitting(make: Callable[[], Route]) -> Route | None:
    try:
        return make()
    except MemoryLimitError:
        return None

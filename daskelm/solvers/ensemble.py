"""Fits an ensemble by an iterative solver: one member after another, and then their average.

Least squares needs none of this, since one pass sums every member's HᵀH.
"""

from dataclasses import replace

from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.linear.members import MemberMoments
from daskelm.maths.linear.ridge import Solution
from daskelm.passes.gram import GramSums
from daskelm.solvers import iterative
from daskelm.solvers.request import FitPlan, FitRequest, FitResult


def plan(rows: Rows, request: FitRequest, shape: LayerShape, *, has_sums: bool) -> FitPlan:
    """Plan the passes of the widest member, once for each member."""
    one = iterative.plan(rows, request, shape.member, has_sums=has_sums)
    passes = [replace(step, repeats=step.repeats * shape.n_members) for step in one.passes]
    return replace(one, shape=shape, passes=passes)


def train(
    rows: Rows, request: FitRequest, layer: Layer, plan: FitPlan, precomputed: GramSums | None
) -> FitResult:
    """Minimise the loss for each member, and return the model that averages their scores."""
    options = request.options.for_rows(rows, request.targets, request.missing)
    request = replace(request, options=options)
    results = []
    for position, member in enumerate(layer.members):
        summed = precomputed
        if precomputed:
            assert isinstance(precomputed.sums, MemberMoments)
            summed = replace(precomputed, sums=precomputed.sums.parts[position])
        results.append(iterative.train(rows, request, member, plan, summed))
    warnings = [result.convergence_warning for result in results if result.convergence_warning]
    return replace(
        results[0],
        layer=layer,
        solution=Solution.average([result.solution for result in results]),
        method=max((result.method for result in results), key=plan.methods.index),
        n_iterations=sum(result.n_iterations for result in results),
        convergence_warning=warnings[0] if warnings else None,
    )

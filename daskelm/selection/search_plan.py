"""Predicts the passes that a search will make, from the schedules by which it runs."""

from contextlib import suppress
from dataclasses import dataclass, replace

from daskelm.engine.plan import PlannedPass
from daskelm.errors import MemoryLimitError
from daskelm.selection import grid_costs, member_validation, shortcuts
from daskelm.selection.default_grid import pruning_grid
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.grown_search import GrownSearch
from daskelm.selection.search import Search
from daskelm.solvers import iterative
from daskelm.solvers.fit import plan_solver
from daskelm.solvers.request import FitPlan


@dataclass(frozen=True, kw_only=True)
class SearchPlan(FitPlan):
    """The plan of a search and of its final fit. `shape` is that of its widest layer."""

    sizes: dict[str, str | int | None]  # the method, and the sizes of the grid and of any sample
    passes_in_float64: list[PlannedPass] | None  # which small alphas often need; None if too large


def plan_search(search: Search) -> SearchPlan:
    """Plan a search without reading X. Raises a MemoryLimitError if it does not fit."""
    grid, fit = search.grid, search.request.fit
    rows = search.rows.without("groups")
    methods = grid_costs.solve_methods(rows, grid, search.max_sigmas)
    cache = None
    final_fit = []
    if grid.options.iterates:
        cache = grid_costs.gradient_passes(rows, grid, methods[0].precision).cache
        final_fit = plan_solver(rows, fit, search.shape, has_sums=True).passes
        methods = [replace(method, solver=grid.options.iterative_solver) for method in methods]
    elif grid.batcher.sampler:
        fit = replace(fit, is_exact=True)
        final_fit = plan_solver(rows, fit, search.shape).passes
    layer_passes = fit.family.plan(rows, search.shape, fit.targets)
    passes_in_float64 = None
    with suppress(MemoryLimitError):
        passes_in_float64 = _plan_stages(search, in_float64=True)
        if grid.batcher.sampler:
            exact = replace(fit, options=replace(fit.options, precision="float64"))
            passes_in_float64 += plan_solver(rows, exact, search.shape).passes
    return SearchPlan(
        search.shape,
        methods,
        [*layer_passes, *_plan_stages(search), *final_fit],
        cache=cache,
        sizes={
            "method": search.method.name,
            "splits": grid.batcher.folds.n_splits,
            "sigmas": search.max_sigmas,
            "widths": len(grid.widths),
            "alphas": len(grid.alphas),
            "sample_rows": search.sample_rows,
        },
        passes_in_float64=passes_in_float64,
    )


def _plan_stages(search: Search, in_float64: bool = False) -> list[PlannedPass]:
    """Plan the passes of every grid that the search is likely to validate."""
    if isinstance(search, GrownSearch):
        return member_validation.plan(search.rows, search.grid, search.shape, in_float64)
    passes = []
    for grid, n_sigmas in _likely_stages(search):
        schedule = search.schedule(grid, n_sigmas, in_float64)
        rounds = -(-n_sigmas // schedule.layers_per_round) * len(schedule.splits_by_round)
        per_alpha = iterative.usual_passes(grid.options, grid.batcher.targets)
        iterations = per_alpha * (len(grid.alphas) + 1) // 2  # warm starts save about half
        for name, plan in schedule.plans.items():
            repeats = rounds * iterations if name == "iterating" else rounds
            passes.append(PlannedPass(name, search.rows, plan, repeats))
    return passes + search.method.plan_trainings(search.rows, search.grid, search.max_sigmas)


def _likely_stages(search: Search) -> list[tuple[CandidateGrid, int]]:
    """Return the grids that the search is likely to validate, each with its number of sigmas."""
    grid, prune = search.grid, search.request.prune
    stages = []
    if search.trial:
        stages.append((search.trial, len(search.sigmas)))
    stages.append((search.narrow_part or grid, search.max_sigmas))
    if search.trial:  # the best sigma often lies at the edge, and then one more is tried
        stages.append((search.narrow_part or grid, 1))
    if search.narrow_part:
        stages.append((shortcuts.wide_part(grid, len(grid.alphas) // 2), 1))
    if prune is not False:
        stages.append((pruning_grid(grid, max(grid.widths), alpha=1, prune=prune), 1))
    if search.needs_calibration_folds:
        stages.append((search.grid_of_one(grid.shape, grid.alphas[:1]), 1))
    return stages

"""Builds the grid of a search. Its default values follow the size and the scale of the data."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, warn
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.maths.features.targets import ClassTargets
from daskelm.passes.statistics import Statistics
from daskelm.selection import grid_costs
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.fold_dates import with_date_limits
from daskelm.selection.grid import PRUNING, CandidateGrid
from daskelm.selection.methods import SelectionMethod
from daskelm.selection.request import SearchRequest
from daskelm.selection.schedule import Schedule
from daskelm.selection.scorers import make_scorers, sampler_for
from daskelm.solvers.layer_family import resolve_bias_scale
from daskelm.solvers.random_family import RandomFamily
from daskelm.solvers.request import FitRequest

MAX_CANDIDATES = 100_000

# The default widths are the widest and its halves. Only for ridge are more of them nearly free.
_WIDEST = 2048
_MIN_WIDEST = 128
_N_RIDGE_WIDTHS = 5
_N_OTHER_WIDTHS = 3

_SIGMA_STEPS = range(-3, 4)  # powers of 2
_OTHER_ALPHA_STEPS = range(-2, -8, -1)  # powers of 10, for the losses other than ridge
_PRUNING_STEPS = 15  # widths, each √2 times the next

# A default grid is wide, so reading the rows again for each sigma costs next to nothing. Its sigmas
# therefore share a pass only while their sums are this small.
_MAX_DEFAULT_SUMMARY_BYTES = 2**27


def sigmas_for(request: SearchRequest, scaler: Scaler, columns: ColumnStats | None) -> np.ndarray:
    """Return the sigmas to try: by default, steps about the one that gives XW a variance of 1."""
    if request.sigmas is not None:
        return request.sigmas
    middle = float(f"{min(_mean_squared_length(scaler, columns) ** -0.5, 1e8):.2g}")
    steps = _SIGMA_STEPS if request.fit.family.sigma_matters and request.has_units else [0]
    return middle * 2.0 ** np.array(steps)


def warn_of_large_biases(
    request: SearchRequest, scaler: Scaler, columns: ColumnStats | None
) -> None:
    """Warn if the default biases have a variance above 1 at every default sigma.

    The default sigmas follow the length of the rows, but the default bias scale follows only the
    number of inputs. The two agree unless the rows are short.
    """
    family = request.fit.family
    has_default_bias = isinstance(family, RandomFamily) and family.has_default_bias
    if request.sigmas is not None or not has_default_bias or not request.has_units:
        return
    bias_scale = resolve_bias_scale("auto", len(scaler.center))
    length = _mean_squared_length(scaler, columns) ** 0.5
    if length < bias_scale * 2.0 ** _SIGMA_STEPS[0]:
        warn(
            f"The default bias suits rows of length {bias_scale:,.4g}, but these have a "
            f"length of {length:.2g}, as their columns are mostly constant or small. Many hidden "
            f"units will be saturated. Give bias_scale={length:.2g}.",
            SelectionWarning,
        )


def _mean_squared_length(scaler: Scaler, columns: ColumnStats | None) -> float:
    """Return the scaled rows' mean squared length, or the number of inputs if unknown or 0."""
    n_inputs = float(len(scaler.center))
    if not columns:
        return n_inputs
    variance = columns.squares / np.where(columns.weight > 0, columns.weight, 1)
    offset = columns.mean - scaler.center
    return float(np.sum((variance + offset**2) / scaler.scale**2)) or n_inputs


def make_grid(
    rows: Rows,
    request: SearchRequest,
    *,
    method: SelectionMethod,
    shape: LayerShape,
    statistics: Statistics,
    n_sigmas: int,
) -> CandidateGrid:
    """Make the folds and the scorers, and fill in the widths and alphas that were not given."""
    fit = request.fit
    batcher = FoldBatcher(fit.targets, fit.missing, method.make_folds(rows, request, statistics))
    if request.date_inputs and batcher.folds.tests_later_rows:
        batcher = with_date_limits(batcher, rows, request.date_inputs)
    scorers = make_scorers(request, method, batcher.folds, statistics)
    alphas = default_alphas(fit, statistics) if request.alphas is None else request.alphas
    subsampling = replace(
        request.subsampling, n_usable=statistics.row_counts.rows, max_tested=method.max_tested_rows
    )
    max_summary_bytes: float = np.inf
    if fit.options.iterates:
        max_summary_bytes = 0
    elif request.sigmas is None:
        max_summary_bytes = _MAX_DEFAULT_SUMMARY_BYTES

    def grid_of(widths: list[int]) -> CandidateGrid:
        size = len(widths) * len(alphas) * n_sigmas
        if size > MAX_CANDIDATES:
            raise InputError(f"The grid has {size:,} candidates; the limit is {MAX_CANDIDATES:,}.")
        return CandidateGrid(
            shape=replace(shape, n_hidden=max(widths)),
            widths=widths,
            alphas=alphas,
            batcher=batcher,
            scorers=scorers,
            options=fit.options,
            subsampling=subsampling,
            max_summary_bytes=max_summary_bytes,
            scoring_sampler=sampler_for(scorers[0], request, batcher.folds, statistics),
        )

    if request.widths is None:
        widest, n_widths = _default_widths(fit, shape, statistics.row_counts.rows)
        return _widest_that_fits(rows, grid_of, widest, n_widths)
    return grid_of(request.widths.tolist() if fit.family.searches_width else [shape.n_hidden])


def pruning_grid(
    grid: CandidateGrid, width: int, alpha: float, prune: bool | np.ndarray
) -> CandidateGrid:
    """Return the grid that prunes a model of this width, whose units are ranked at this alpha."""
    steps = np.ceil(width * 2.0 ** (-np.arange(_PRUNING_STEPS) / 2)) if prune is True else prune
    widths = np.unique(np.minimum(steps, width)).astype(int).tolist()
    shape = replace(grid.shape, n_hidden=width)
    return replace(grid, shape=shape, widths=widths, ranking_alpha=alpha, stage=PRUNING)


def default_alphas(fit: FitRequest, statistics: Statistics) -> np.ndarray:
    """Return powers of 10 that move with the rows' total weight, since the loss is a sum."""
    weight, targets, options = statistics.weight, fit.targets, fit.options
    if statistics.labels and isinstance(targets, ClassTargets) and targets.class_weight is not None:
        weight = statistics.labels.weight @ targets.class_weight or weight
    weight /= fit.family.alpha_divisor
    if options.is_ridge:
        return _powers_of_ten(weight, fit.family.ridge_alpha_steps)
    if options.std is not None and options.mean is not None:
        # A log link leaves the coefficients free of y's scale, so alpha follows the loss alone. The
        # deviance of a constant is about its squared error over the mean.
        dispersion = np.exp(np.log(options.std**2 / options.mean).mean())
        return _powers_of_ten(weight * dispersion, _OTHER_ALPHA_STEPS)
    # A loss and a penalty that grow with different powers of y balance at an alpha that follows y.
    std = 1 if options.std is None else np.exp(np.log(options.std).mean())
    loss = weight * std ** (1 if options.is_nonsmooth else 2)
    penalty = (1 - options.l1_ratio) * std**2 + options.l1_ratio * std / 10
    return _powers_of_ten(loss / penalty, _OTHER_ALPHA_STEPS)


def _default_widths(fit: FitRequest, shape: LayerShape, n_rows: int) -> tuple[int, int]:
    """Return the widest default width, and how many widths to try."""
    widest = _WIDEST if fit.options.is_ridge else _WIDEST // 2
    if not fit.family.searches_width:
        return min(widest, shape.n_hidden), 1
    if n_rows < 2 * _WIDEST:
        widest //= 2
    return widest, _N_RIDGE_WIDTHS if fit.options.is_ridge else _N_OTHER_WIDTHS


def _widest_that_fits(
    rows: Rows, grid_of: Callable[[list[int]], CandidateGrid], widest: int, n_widths: int
) -> CandidateGrid:
    """Halve the widths until the sums of all the folds fit in memory in one pass."""
    while True:
        grid = grid_of([widest >> halvings for halvings in reversed(range(n_widths))])
        if widest <= _MIN_WIDEST:
            return grid
        # Rounding may call for float64, so that must fit too.
        in_float64 = replace(grid_costs.solve_methods(rows, grid, 1)[0], precision="float64")
        with suppress(MemoryLimitError):
            schedule = Schedule.of(rows, grid_costs.with_startup_headroom(grid), 1, in_float64)
            if not schedule.is_memory_bound:
                return grid
        widest //= 2


def _powers_of_ten(about: float, steps: range) -> np.ndarray:
    """Return the powers of 10 that lie these steps from the one nearest to `about`."""
    return np.array([float(f"1e{round(math.log10(about)) + step}") for step in steps])

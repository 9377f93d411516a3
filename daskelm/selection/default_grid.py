"""What to search: the user's request, and default grids that follow the data's size and scale."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.maths.features.targets import ClassTargets, Targets
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import COUNTS, ROBUST, Scorer
from daskelm.passes.statistics import Statistics
from daskelm.selection import blb
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.folds import BOUNDS, BY_STABILITY, WITHOUT_FOLDS, Folds, FoldScheme
from daskelm.selection.grid import PRUNING, CandidateGrid, Schedule, SubsampleOptions
from daskelm.solvers.options import SolverOptions

MAX_CANDIDATES = 100_000

WIDEST, _LEAST_WIDEST = 2048, 128
_N_WIDTHS, _N_COSTLY_WIDTHS = 5, 3  # only for ridge are more candidates next to free
_SIGMA_STEPS = range(-3, 4)  # powers of 2
_ALPHA_STEPS, _COSTLY_ALPHA_STEPS = range(1, -9, -1), range(-2, -8, -1)  # powers of 10
_PRUNING_STEPS = 15  # of √2
_MODEST_BYTES = 2**27
_SWAMPING = 100  # robust standard deviations of y that outliers add to every candidate's error
_MOST_TESTED = 2**17  # rows, where the method is meant to be cheaper than a pass


@dataclass(frozen=True)
class SearchRequest:
    """The user's choices. An axis that is None gets the default grid."""

    widths: np.ndarray | None
    sigmas: np.ndarray | None
    alphas: np.ndarray | None
    scheme: FoldScheme
    scoring: str
    weighs_classes: bool
    alpha_per_target: bool
    one_standard_error: bool
    prune: bool | np.ndarray
    options: SolverOptions
    subsampling: SubsampleOptions

    @property
    def defaults(self) -> set[str]:
        axes = {"alpha": self.alphas, "n_hidden": self.widths, "sigma": self.sigmas}
        return {name for name, values in axes.items() if values is None}


@dataclass(frozen=True)
class Family:
    """The models to choose among."""

    draw: Callable[[int, list[float]], list[Layer]]  # of one width, for each sigma
    shape: LayerShape  # of any width or, for a kernel, with all the centres that there are
    scaler: Scaler
    targets: Targets
    missing: str
    sigma_matters: bool
    is_bounded: bool  # as its layers are


def sigmas_for(request: SearchRequest, family: Family, columns: ColumnStats | None) -> np.ndarray:
    """By default, steps about the sigma that gives XW a spread of 1."""
    if request.sigmas is not None:
        return request.sigmas
    scaler, size = family.scaler, float(family.shape.n_inputs)
    if columns:
        variance = columns.squares / np.where(columns.weight > 0, columns.weight, 1)
        size = np.sum((variance + (columns.mean - scaler.center) ** 2) / scaler.scale**2) or size
    matters = family.sigma_matters and (request.widths is None or request.widths.any())
    return float(f"{min(size**-0.5, 1e8):.2g}") * 2.0 ** np.array(_SIGMA_STEPS if matters else [0])


def study_for(
    rows: Rows, request: SearchRequest, family: Family, statistics: Statistics, n_sigmas: int
) -> CandidateGrid:
    """The default widths are halved for few rows, and until all the folds fit in one pass."""
    folds, method = _folds(rows, request, statistics), request.scheme.method
    batcher = FoldBatcher(family.targets, family.missing, folds)
    options = request.options
    sampled = _MOST_TESTED if method in WITHOUT_FOLDS else None
    subsampling = replace(
        request.subsampling, n_usable=statistics.row_counts.rows, max_tested=sampled
    )
    scorer: Scorer | Risk = Risk.for_method(method, batcher.targets, subsampling.clip)
    if method not in BOUNDS:
        scorer = Scorer(request.scoring, batcher.targets, request.weighs_classes, options.quantile)
        if scorer.name in ROBUST and options.fences and options.fences.excess.max() > _SWAMPING:
            scorer = replace(scorer, fences=options.fences)
        scorer.precompile()
    alphas = request.alphas
    if alphas is None:
        alphas = default_alphas(statistics, family, options)
    # A default grid is wide, so that reading the rows again for each sigma costs next to nothing.
    max_summary_bytes = (
        0 if options.iterates else _MODEST_BYTES if request.sigmas is None else np.inf
    )
    # Counts of mistakes often tie. On a grid that is given, the first wins, as in GridSearchCV.
    counts = request.alphas is None and request.scoring in COUNTS
    second = "neg_log_loss" if options.loss == "logistic" else "neg_mean_squared_error"
    scorers = [scorer] + [Scorer(second, batcher.targets, True)] * counts

    def grid(widths: list[int]) -> CandidateGrid:
        if (size := len(widths) * len(alphas) * n_sigmas) > MAX_CANDIDATES:
            raise InputError(f"The grid has {size:,} candidates; the limit is {MAX_CANDIDATES:,}.")
        shape = replace(family.shape, n_hidden=max(widths))
        return CandidateGrid(
            shape,
            widths,
            alphas,
            batcher,
            scorers,
            options,
            subsampling,
            max_summary_bytes=max_summary_bytes,
        )

    of_kernel = family.shape.whitens  # for which fewer centres are never better
    if request.widths is not None:
        return grid([family.shape.n_hidden] if of_kernel else request.widths.tolist())
    widest = WIDEST >> (statistics.row_counts.rows < 2 * WIDEST and not of_kernel) + (
        not options.is_ridge
    )
    widest = min(widest, family.shape.n_hidden) if of_kernel else widest
    n_widths = 1 if of_kernel else _N_WIDTHS if options.is_ridge else _N_COSTLY_WIDTHS
    while True:
        found = grid([widest >> halvings for halvings in reversed(range(n_widths))])
        exact = replace(found.methods(rows, 1)[0], precision="float64")  # which may be needed
        with suppress(MemoryLimitError):
            if (
                widest <= _LEAST_WIDEST
                or not Schedule.of(rows, found.ahead, 1, exact).is_memory_bound
            ):
                return found
        widest //= 2


def pruning_study(
    grid: CandidateGrid, width: int, alpha: float, prune: bool | np.ndarray
) -> CandidateGrid:
    steps = np.ceil(width * 2.0 ** (-np.arange(_PRUNING_STEPS) / 2)) if prune is True else prune
    widths = np.unique(np.minimum(steps, width)).astype(int).tolist()
    shape = replace(grid.shape, n_hidden=width)
    return replace(grid, shape=shape, widths=widths, ranking_alpha=alpha, stage=PRUNING)


def _folds(rows: Rows, request: SearchRequest, statistics: Statistics) -> Folds:
    scheme, subsampling, n = request.scheme, request.subsampling, statistics.row_counts.rows
    if scheme.method not in WITHOUT_FOLDS:
        return scheme.make(rows, n, statistics.labels)
    if "groups" in rows or scheme.folds != "auto" or not isinstance(scheme.cv, int):
        raise InputError(
            f"The method {scheme.method!r} takes the rows to be independent, and makes its own "
            "samples. For groups=, folds= or a splitter, use method='kfold'."
        )
    if scheme.method == "blb":
        return blb.folds_for(len(rows), n, subsampling.count, subsampling.size, scheme.seed)
    if scheme.method not in BY_STABILITY:
        return Folds.whole()
    return replace(scheme, method="loo" if request.options.is_ridge else "kfold").make(
        rows, n, statistics.labels
    )


def default_alphas(statistics: Statistics, family: Family, options: SolverOptions) -> np.ndarray:
    """The penalty is on a sum over the rows, so the grid moves with their total weight."""
    weight, targets = statistics.weight, family.targets
    if statistics.labels and isinstance(targets, ClassTargets) and targets.class_weight is not None:
        weight = statistics.labels.weight @ targets.class_weight or weight
    if family.shape.whitens:  # a kernel is a mean over units, where HHᵀ is a sum
        weight /= 100
    if options.is_ridge:
        return _powers_of_ten(weight, _ALPHA_STEPS)
    # A loss and a penalty that grow with different powers of y balance at an alpha that follows y.
    std = 1 if options.std is None else np.exp(np.log(options.std).mean())
    loss = weight * std ** (1 if options.is_nonsmooth else 2)
    penalty = (1 - options.l1_ratio) * std**2 + options.l1_ratio * std / 10
    return _powers_of_ten(loss / penalty, _COSTLY_ALPHA_STEPS)


def _powers_of_ten(about: float, steps: range) -> np.ndarray:
    return np.array([float(f"1e{round(math.log10(about)) + step}") for step in steps])

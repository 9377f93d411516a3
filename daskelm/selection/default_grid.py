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
from daskelm.maths.features.targets import Classes, Targets
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import COUNTS, ROBUST, Scorer
from daskelm.passes.statistics import Survey
from daskelm.selection import blb
from daskelm.selection.fold_batches import Feed
from daskelm.selection.folds import BOUNDS, BY_STABILITY, WITHOUT_FOLDS, Folds, Scheme
from daskelm.selection.grid import PRUNING, Little, Schedule, Study
from daskelm.solvers.options import Recipe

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
class Request:
    """The user's choices. An axis that is None gets the default grid."""

    widths: np.ndarray | None
    sigmas: np.ndarray | None
    alphas: np.ndarray | None
    scheme: Scheme
    scoring: str
    weighs_classes: bool
    alpha_per_target: bool
    one_standard_error: bool
    prune: bool | np.ndarray
    recipe: Recipe
    little: Little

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


def sigmas_for(request: Request, family: Family, columns: ColumnStats | None) -> np.ndarray:
    """By default, steps about the sigma that gives XW a spread of 1."""
    if request.sigmas is not None:
        return request.sigmas
    scaler, size = family.scaler, float(family.shape.n_inputs)
    if columns:
        variance = columns.squares / np.where(columns.weight > 0, columns.weight, 1)
        size = np.sum((variance + (columns.mean - scaler.center) ** 2) / scaler.scale**2) or size
    matters = family.sigma_matters and (request.widths is None or request.widths.any())
    return float(f"{min(size**-0.5, 1e8):.2g}") * 2.0 ** np.array(_SIGMA_STEPS if matters else [0])


def study_for(rows: Rows, request: Request, family: Family, survey: Survey, n_sigmas: int) -> Study:
    """The default widths are halved for few rows, and until all the folds fit in one pass."""
    folds, method = _folds(rows, request, survey), request.scheme.method
    feed = Feed(family.targets, family.missing, folds)
    recipe = request.recipe
    sampled = _MOST_TESTED if method in WITHOUT_FOLDS else None
    little = replace(request.little, n_usable=survey.tally.rows, most_tested=sampled)
    scorer: Scorer | Risk = Risk.for_method(method, feed.targets, little.clip)
    if method not in BOUNDS:
        scorer = Scorer(request.scoring, feed.targets, request.weighs_classes, recipe.quantile)
        if scorer.name in ROBUST and recipe.fences and recipe.fences.excess.max() > _SWAMPING:
            scorer = replace(scorer, fences=recipe.fences)
        scorer.load_kernel()
    alphas = request.alphas
    if alphas is None:
        alphas = default_alphas(survey, family, recipe)
    # A default grid is wide, so that reading the rows again for each sigma costs next to nothing.
    most_bytes = 0 if recipe.iterates else _MODEST_BYTES if request.sigmas is None else np.inf
    # Counts of mistakes often tie. On a grid that is given, the first wins, as in GridSearchCV.
    counts = request.alphas is None and request.scoring in COUNTS
    second = "neg_log_loss" if recipe.loss == "logistic" else "neg_mean_squared_error"
    scorers = [scorer] + [Scorer(second, feed.targets, True)] * counts

    def study(widths: list[int]) -> Study:
        if (size := len(widths) * len(alphas) * n_sigmas) > MAX_CANDIDATES:
            raise InputError(f"The grid has {size:,} candidates; the limit is {MAX_CANDIDATES:,}.")
        shape = replace(family.shape, n_hidden=max(widths))
        return Study(shape, widths, alphas, feed, scorers, recipe, little, most_bytes=most_bytes)

    of_kernel = family.shape.whitens  # for which fewer centres are never better
    if request.widths is not None:
        return study([family.shape.n_hidden] if of_kernel else request.widths.tolist())
    widest = WIDEST >> (survey.tally.rows < 2 * WIDEST and not of_kernel) + (not recipe.is_ridge)
    widest = min(widest, family.shape.n_hidden) if of_kernel else widest
    n_widths = 1 if of_kernel else _N_WIDTHS if recipe.is_ridge else _N_COSTLY_WIDTHS
    while True:
        found = study([widest >> halvings for halvings in reversed(range(n_widths))])
        exact = replace(found.methods(rows, 1)[0], precision="float64")  # which may be needed
        with suppress(MemoryLimitError):
            if widest <= _LEAST_WIDEST or not Schedule.of(rows, found.ahead, 1, exact).cramped:
                return found
        widest //= 2


def pruning_study(study: Study, width: int, alpha: float, prune: bool | np.ndarray) -> Study:
    steps = np.ceil(width * 2.0 ** (-np.arange(_PRUNING_STEPS) / 2)) if prune is True else prune
    widths = np.unique(np.minimum(steps, width)).astype(int).tolist()
    shape = replace(study.shape, n_hidden=width)
    return replace(study, shape=shape, widths=widths, ranking_alpha=alpha, stage=PRUNING)


def _folds(rows: Rows, request: Request, survey: Survey) -> Folds:
    scheme, little, n = request.scheme, request.little, survey.tally.rows
    if scheme.method not in WITHOUT_FOLDS:
        return scheme.make(rows, n, survey.labels)
    if "groups" in rows or scheme.folds != "auto" or not isinstance(scheme.cv, int):
        raise InputError(
            f"The method {scheme.method!r} takes the rows to be independent, and makes its own "
            "samples. For groups=, folds= or a splitter, use method='kfold'."
        )
    if scheme.method == "blb":
        return blb.folds_for(len(rows), n, little.count, little.size, scheme.seed)
    if scheme.method not in BY_STABILITY:
        return Folds.whole()
    return replace(scheme, method="loo" if request.recipe.is_ridge else "kfold").make(
        rows, n, survey.labels
    )


def default_alphas(survey: Survey, family: Family, recipe: Recipe) -> np.ndarray:
    """The penalty is on a sum over the rows, so the grid moves with their total weight."""
    weight, targets = survey.weight, family.targets
    if survey.labels and isinstance(targets, Classes) and targets.class_weight is not None:
        weight = survey.labels.weight @ targets.class_weight or weight
    if family.shape.whitens:  # a kernel is a mean over units, where HHᵀ is a sum
        weight /= 100
    if recipe.is_ridge:
        return _powers_of_ten(weight, _ALPHA_STEPS)
    # A loss and a penalty that grow with different powers of y balance at an alpha that follows y.
    spread = 1 if recipe.spread is None else np.exp(np.log(recipe.spread).mean())
    loss = weight * spread ** (1 if recipe.is_kinked else 2)
    penalty = (1 - recipe.l1_ratio) * spread**2 + recipe.l1_ratio * spread / 10
    return _powers_of_ten(loss / penalty, _COSTLY_ALPHA_STEPS)


def _powers_of_ten(about: float, steps: range) -> np.ndarray:
    return np.array([float(f"1e{round(math.log10(about)) + step}") for step in steps])

"""Scores every candidate of a grid on every split.

`schedule.py` cuts the layers and the splits into rounds that fit in memory. In each round:

1. One pass sums HᵀH and HᵀY for each cell, through each layer.
2. Each split adds up its training cells, and is solved at every width and alpha. An iterative
   solver only starts from those sums, and makes passes of its own.
3. A squared error follows from the sums of the split's test cells. Other scores take one more pass.

A candidate that rounding leaves in doubt scores NaN, and its layer is validated again by the next,
more exact method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.engine.tasks import run_on_threads
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, format_values, warn
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.targets import ClassTargets
from daskelm.maths.linear.members import MemberMoments
from daskelm.maths.linear.qr import QRFactor, Sums
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.maths.stats.scoring import loss_sums
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import GramSums
from daskelm.passes.problem import Problem
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.passes.statistics import require_rows
from daskelm.selection import fold_passes, grid_costs
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.fold_passes import CellSums, pool_cells
from daskelm.selection.grid import SIGMA_TRIAL, CandidateGrid
from daskelm.selection.iterative_paths import IterativePaths
from daskelm.selection.schedule import Schedule
from daskelm.solvers.direct import FallbackChain, require_finite, skip_failing_methods

_PILOT_TOLERANCE = 2.5e-3  # the error of the worst row at which, roughly, a path gives NaN


@dataclass(frozen=True)
class ValidationResult:
    """The scores of one layer's candidates, and the sums and paths that they came from."""

    layer: Layer
    scores: np.ndarray  # [split, alpha, width, target]; NaN where rounding left a doubt
    tiebreak: np.ndarray  # [split, alpha, width]: the scores by any second scorer, or else 0
    class_shares: np.ndarray  # [split, class]: of the test rows, if the scores are accuracies
    is_split_scored: np.ndarray  # False for a split whose test rows gave no score
    test_rows: np.ndarray  # the number that each split tests
    summed: GramSums  # of all the rows, or of the grid's sample of them
    paths: dict[int, RidgePath]  # of as many of the first splits as are worth keeping
    grid: CandidateGrid  # whose candidates were scored, and whose folds have those splits
    stability: np.ndarray | None = None  # [alpha, width], if the method estimates it

    def extend(self, later: "ValidationResult") -> "ValidationResult":
        """Return the result with the scores of a later round's splits. Its paths are not kept."""
        return replace(
            self,
            scores=np.r_[self.scores, later.scores],
            tiebreak=np.r_[self.tiebreak, later.tiebreak],
            class_shares=np.r_[self.class_shares, later.class_shares],
            is_split_scored=np.r_[self.is_split_scored, later.is_split_scored],
            test_rows=np.r_[self.test_rows, later.test_rows],
        )

    def with_gaps_filled(self) -> "ValidationResult":
        """Return the result in which a split that gave no score has the mean of the others."""
        is_scored = self.is_split_scored
        if is_scored.all():
            return self
        name = self.grid.scorer.name
        if not is_scored.any():
            raise InputError(
                f"Every split tests rows of only one class, which have no {name}. Lower cv=, or "
                "use other folds or scoring='accuracy'."
            )
        if name in RANK_SCORES:
            warn(
                f"Some splits test rows of only one class, which have no {name}. They get the mean "
                "score of the others. Lower cv=, or use other folds.",
                SelectionWarning,
            )
        scores = self.scores.copy()
        scores[~is_scored] = scores[is_scored].mean(axis=0)
        return replace(self, scores=scores)

    def narrow_to(self, width_index: int) -> tuple[Layer, GramSums | None]:
        """Return the layer at one of the grid's widths, and its sums if all rows were summed."""
        grid, sums = self.grid, self.summed.sums
        assert not isinstance(sums, MemberMoments)
        if not sums.weight or grid.batcher.sampler:
            return self.layer.take(np.arange(grid.widths[width_index])), None
        size = grid.sizes[width_index]
        if size == grid.shape.width:
            return self.layer, self.summed
        order = grid.column_order(sums)
        columns = np.arange(size) if order is None else np.sort(order[:size])
        narrow = sums.take(np.r_[columns, grid.shape.width : len(sums.mean)], 0)
        units = columns[columns < grid.shape.n_hidden]  # the other columns are direct links
        return self.layer.take(units), replace(self.summed, sums=narrow)

    def fold_models(
        self, width_index: int, alpha_indices: np.ndarray, sampler: RowSampler | None
    ) -> "FoldModels":
        """Return one candidate's models, which are to be tested on this sample of the rows."""
        by_column = np.resize(alpha_indices, self.paths[0].intercepts.shape[-1])
        return FoldModels(
            layer=self.layer,
            paths={
                split: path.select(width_index, by_column) for split, path in self.paths.items()
            },
            batcher=replace(self.grid.batcher, sampler=sampler),
            precision=self.summed.method.precision,
            n_rows=self.summed.row_counts.rows,
        )


@dataclass(frozen=True)
class FoldModels:
    """One candidate, as each split trained it."""

    layer: Layer
    paths: dict[int, RidgePath]  # by split, with one solution each
    batcher: FoldBatcher
    precision: str
    n_rows: int  # that are usable

    def out_of_fold(self, rows: Rows) -> ScoredRows:
        """Score the batcher's sample of the rows in a pass, each by a split that tests it."""
        job = fold_passes.prediction_pass(self.layer, self.paths, self.batcher, self.cost(rows))
        return run_pass(job, rows)

    def cost(self, rows: Rows) -> Cost:
        """Return the cost of a pass that scores the rows by these models."""
        path = self.paths[0]
        return fold_passes.scoring_cost(
            rows,
            self.layer.shape,
            n_layers=1,
            batcher=self.batcher,
            precision=self.precision,
            n_scores=path.intercepts.shape[-1],
            path_numbers=path.nbytes // np.dtype(self.precision).itemsize,
        )


def validate(
    rows: Rows,
    grid: CandidateGrid,
    layers: Sequence[Layer],
    methods: list[SolveMethod] | None = None,
) -> Iterator[ValidationResult]:
    """Yield each layer's result, in any order, by the first of the methods that leaves no doubt.

    No reference is kept to a result that has been yielded, so the caller can let go of its sums.
    """
    method, *fallbacks = methods or _choose_methods(rows, grid, layers)
    waiting = list(layers)
    doubtful = []
    while waiting:
        schedule = Schedule.of(rows, grid, len(waiting), method)
        n_layers = schedule.layers_per_round
        results = _run_rounds(rows, grid, waiting[:n_layers], method, schedule=schedule)
        del waiting[:n_layers]
        while results:
            results[0].layer.free_copies()  # A retry or a refit may use another precision.
            if np.isnan(results[0].scores).any() and _can_retry(rows, grid, fallbacks):
                doubtful.append(results.pop(0).layer)
            else:
                yield results.pop(0)
    if doubtful:
        yield from validate(rows, grid, doubtful, fallbacks)


def _choose_methods(rows: Rows, grid: CandidateGrid, layers: Sequence[Layer]) -> list[SolveMethod]:
    """Return the grid's methods, without float32 if it fails on a pilot of the first rows.

    The pilot is the hardest case: the least alpha, and the least sigma, whose units are most alike.
    """
    methods = grid_costs.solve_methods(rows, grid, len(layers))
    if methods[0].precision == "float64" or grid.options.iterates:
        return methods
    if not _can_retry(rows, grid, methods[1:]):
        return methods
    smoothest = min(layers, key=lambda layer: layer.sigma)
    problem = Problem(smoothest, grid.batcher.targets, grid.batcher.missing)
    chain = FallbackChain(methods[:2], _PILOT_TOLERANCE, grid.options.l1_ratio)
    alpha = grid.alphas.min()
    if sampler := grid.batcher.sampler:  # the pilot's rows have their whole weight
        alpha /= sampler.weight_factor or 1
    remaining = skip_failing_methods(rows, problem, alpha, chain, always=True)
    return [*remaining, *methods[2:]]


def _can_retry(rows: Rows, grid: CandidateGrid, fallbacks: list[SolveMethod]) -> bool:
    """Return whether there is a next method, and one layer fits in memory by it."""
    if not fallbacks:
        return False
    try:
        Schedule.of(rows, grid, 1, fallbacks[0])
    except MemoryLimitError:
        return False
    return True


def _run_rounds(
    rows: Rows,
    grid: CandidateGrid,
    layers: Sequence[Layer],
    method: SolveMethod,
    *,
    schedule: Schedule,
) -> list[ValidationResult]:
    """Validate some layers together on all the splits, in the schedule's rounds."""
    results: list[ValidationResult] = []
    for splits in schedule.splits_by_round:
        latest = _run_round(rows, grid.on_splits(splits), layers, method, first_split=splits.start)
        results = list(map(ValidationResult.extend, results, latest)) if results else latest
        del latest  # before the next pass begins
    return results


def _run_round(
    rows: Rows,
    grid: CandidateGrid,
    layers: Sequence[Layer],
    method: SolveMethod,
    *,
    first_split: int,
) -> list[ValidationResult]:
    """Validate the layers on a grid's splits, which messages number from `first_split`."""
    costs = grid_costs.pass_costs(rows, grid, len(layers), method)
    summed = accumulate_cells(rows, grid, layers, method, cost=costs[grid.name])
    splits = find_usable_splits(grid, summed, first_split)
    warn_of_untrained_classes(grid, summed.sums[0])

    totals = []  # for each layer, the sums of all the rows
    paths = []
    score_sums: dict[tuple[int, ...], np.ndarray] = {}
    for i, layer in enumerate(layers):
        cells = summed.sums.pop(0)  # so that `del` frees them
        totals.append(pool_cells(cells, np.ones(len(cells))))
        require_finite(totals[i])
        y_mean = totals[0].mean[grid.shape.width :]
        if grid.options.iterates:
            iterative_paths = IterativePaths(grid, cells, splits)
            del cells
            paths.append(iterative_paths.solve(rows, layer, method.precision))
        else:
            layer_paths, errors = _solve_splits(
                rows, grid, cells, splits, y_mean=y_mean, method=method
            )
            del cells
            paths.append(layer_paths)
            score_sums |= {(i, split, 0): sums for split, sums in errors.items()}

    if grid.needs_scoring_pass:
        job = fold_passes.scoring_pass(
            layers,
            paths,
            batcher=grid.scoring_batcher,
            scorers=grid.scorers,
            centre=y_mean,
            cost=costs["scoring"],
        )
        score_sums = run_pass(job, rows).sums

    results = []
    for i, layer in enumerate(layers):
        result = ValidationResult(
            layer=layer,
            **grid.finish_scores(score_sums, i, splits)._asdict(),
            test_rows=grid.batcher.folds.test @ summed.rows,
            summed=GramSums(totals[i], summed.row_counts, method),
            paths=paths[i],
            grid=grid,
        )
        results.append(result)
    return results


def accumulate_cells(
    rows: Rows, grid: CandidateGrid, layers: Sequence[Layer], method: SolveMethod, *, cost: Cost
) -> CellSums:
    """Sum each cell's rows through each layer, in one pass."""
    batcher = replace(grid.batcher, targets=grid.options.targets_for_ridge(grid.batcher.targets))
    job = fold_passes.cell_sums_pass(layers, batcher, method, cost=cost, stage=grid.stage)
    summed = run_pass(job, rows)
    require_rows(summed.row_counts)
    return summed


def find_usable_splits(grid: CandidateGrid, summed: CellSums, first_split: int) -> list[int]:
    """Return the splits that have rows both to train on and to test.

    A sample of the rows may miss a split, which then gets no score. If all the rows do, or the
    sample misses every split, the folds are refused.
    """
    folds = grid.batcher.folds
    is_trained = folds.train @ np.array([cell.weight for cell in summed.sums[0]]) > 0
    n_tested = folds.test @ summed.rows
    is_usable = is_trained & (n_tested > 0)
    has_enough = is_usable.any() if grid.batcher.sampler else is_usable.all()
    if not has_enough:
        split = int(is_usable.argmin())
        purpose = "test" if is_trained[split] else "train on"
        raise InputError(
            f"Split {first_split + split} has no rows to {purpose} among the "
            f"{summed.row_counts.rows:,} that have a weight and are not dropped. Change cv=."
        )
    if grid.scorer.name == "r2" and n_tested.max() < 2 and not folds.is_leave_one_out:
        raise InputError(
            "Each split tests one row, which has no R². Lower cv=, or use "
            "scoring='neg_mean_squared_error' or, unless the layer is grown, method='loo'."
        )
    return np.flatnonzero(is_usable).tolist()


def warn_of_untrained_classes(grid: CandidateGrid, cells: list[Any]) -> None:
    """Warn if a split that is not stratified tests a class that it never trains on."""
    targets, folds = grid.batcher.targets, grid.batcher.folds
    if not isinstance(targets, ClassTargets) or grid.stage == SIGMA_TRIAL:
        return
    if folds.kind not in ("random", "group", "time", "given"):
        return
    # A class's column of Y is 1 in its rows and -1 in the others, so its mean tells if it has any.
    has_class = np.array(
        [(cell.mean[grid.shape.width :] > 1e-12 - 1) & (cell.weight > 0) for cell in cells]
    )
    is_untrained = (folds.test @ has_class > 0) & (folds.train @ has_class == 0)  # [split, class]
    labels = targets.labels[is_untrained.any(axis=0)]
    if len(labels):
        warn(
            "Some splits test classes that none of their training rows have: "
            f"{format_values(labels)}. Those rows count as errors, whatever the model. Check that "
            "the folds suit the data.",
            SelectionWarning,
        )


def _solve_splits(
    rows: Rows,
    grid: CandidateGrid,
    cells: list[Any],
    splits: list[int],
    *,
    y_mean: np.ndarray,
    method: SolveMethod,
) -> tuple[dict[int, RidgePath], dict[int, np.ndarray]]:
    """Solve one layer on each split, and return the paths and the sums of their errors, by split.

    If a pass is to score the paths, they are all returned, and no errors. Otherwise each is scored
    at once, and only the first few are returned.
    """
    paths: dict[int, RidgePath] = {}
    errors = {}

    def solve(split: int) -> None:
        path = solve_split(grid, cells, split)
        if not grid.needs_scoring_pass:
            test_counts = grid.batcher.folds.test[split]
            errors[split] = _sum_squared_errors(grid, path, pool_cells(cells, test_counts), y_mean)
        earlier_bytes = splits.index(split) * path.nbytes
        if grid.needs_scoring_pass or earlier_bytes <= grid_costs.MAX_PATH_BYTES:
            paths[split] = path.for_scoring(grid.scorer.columns, method.precision)

    run_on_threads(solve, splits, grid_costs.solving_cost(rows, grid, method))
    return dict(sorted(paths.items())), errors


def solve_split(grid: CandidateGrid, cells: list[Any], split: int) -> RidgePath:
    """Solve at every width and alpha, from the sums of one split's training cells."""
    folds = grid.batcher.folds
    width = grid.shape.width
    training = pool_cells(cells, folds.train[split])
    order = grid.column_order(training)
    rank = len(training.root) if isinstance(training, QRFactor) else width
    with blas_threads_for(rank):
        return RidgePath.of(
            training,
            width,
            grid.sizes,
            grid.alphas,
            order=order,
            is_leave_one_out=folds.is_leave_one_out,
            l1_ratio=grid.options.l1_ratio,
        )


def _sum_squared_errors(
    grid: CandidateGrid, path: RidgePath, test: Sums, centre: np.ndarray
) -> np.ndarray:
    """Return what a scoring pass would sum for a squared error, from the sums of the test rows."""
    width = grid.shape.width
    y_sum = test.weight * (test.mean[width:] - centre)  # Σ w (y - centre)
    y_squares = test.squares[width:] + y_sum**2 / test.weight  # Σ w (y - centre)²
    sums = loss_sums(path.squared_errors(test, width), test.weight, y_sum, y_squares)
    return sums[..., grid.scorer.columns]

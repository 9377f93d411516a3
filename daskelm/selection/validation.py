"""Scores every candidate of a study on every split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.engine.running import run_pass
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, format_values, warn
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.targets import ClassTargets
from daskelm.maths.linear.qr import QRFactor
from daskelm.maths.linear.ridge_path import RidgePath
from daskelm.maths.stats.scoring import loss_sums
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import GramSums
from daskelm.passes.problem import Problem
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.passes.statistics import require_rows
from daskelm.selection import fold_passes
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.grid import KEPT_BYTES, CandidateGrid
from daskelm.selection.iterative_paths import IterativePaths
from daskelm.selection.schedule import Schedule
from daskelm.solvers.direct import FallbackChain, require_finite, skip_failing_methods

_PILOT_TOLERANCE = 2.5e-3  # for the worst row, which is about where a path gives up


@dataclass(frozen=True)
class ValidationResult:
    """One layer's results."""

    layer: Layer
    scores: np.ndarray  # [split, alpha, width, target]; NaN where rounding left a doubt
    tiebreak: np.ndarray  # [alpha, width, 1], summed over the splits
    test_rows: np.ndarray  # of each split
    summed: GramSums  # of all the rows
    paths: dict[int, RidgePath]  # of as many of the first splits as are worth keeping
    batcher: FoldBatcher  # whose folds have those splits
    stability: np.ndarray | None = None  # [alpha, width], if the method estimates it

    def joined(self, later: "ValidationResult") -> "ValidationResult":
        scores, rows = np.r_[self.scores, later.scores], np.r_[self.test_rows, later.test_rows]
        return replace(self, scores=scores, tiebreak=self.tiebreak + later.tiebreak, test_rows=rows)

    def narrow_to(self, grid: CandidateGrid, width: int) -> tuple[Layer, GramSums | None]:
        """The layer and the sums of one of the study's widths, if all the rows were summed."""
        sums, size = self.summed.sums, grid.sizes[width]
        if not sums.weight:
            return self.layer.take(np.arange(grid.widths[width])), None
        if size == grid.shape.width:
            return self.layer, self.summed
        order = grid.order(sums)
        columns = np.arange(size) if order is None else np.sort(order[:size])
        narrow = sums.take(np.r_[columns, grid.shape.width : len(sums.mean)], 0)
        units = columns[columns < grid.shape.n_hidden]
        return self.layer.take(units), replace(self.summed, sums=narrow)

    def models(self, width: int, alpha: np.ndarray, sampler: RowSampler | None) -> "FoldModels":
        """Return one candidate's models, which are to be tested on this sample of the rows."""
        columns = self.paths[0].intercepts.shape[-1]
        paths = {i: path.only(width, np.resize(alpha, columns)) for i, path in self.paths.items()}
        batcher, n_rows = replace(self.batcher, sampler=sampler), self.summed.row_counts.rows
        return FoldModels(self.layer, paths, batcher, self.summed.method.precision, n_rows)


@dataclass(frozen=True)
class FoldModels:
    """One candidate, as each split trained it."""

    layer: Layer
    paths: dict[int, RidgePath]  # by split, with one solution each
    batcher: FoldBatcher
    precision: str
    n_rows: int  # that are usable

    def out_of_fold(self, rows: Rows) -> ScoredRows:
        """Return the scores of the feed's sample of the rows, each from a split that tested it."""
        return run_pass(
            fold_passes.predicting(self.layer, self.paths, self.batcher, self.cost(rows)), rows
        )

    def cost(self, rows: Rows) -> Cost:
        path = self.paths[0]
        size = path.intercepts.shape[-1], path.nbytes // np.dtype(self.precision).itemsize
        return fold_passes.scoring_cost(
            rows, self.layer.shape, 1, self.batcher, self.precision, size
        )


def validate(
    rows: Rows,
    grid: CandidateGrid,
    layers: Sequence[Layer],
    methods: list[SolveMethod] | None = None,
) -> Iterator[ValidationResult]:
    """Each layer's results, in any order. Where rounding leaves a doubt, the next method runs."""
    method, *fallbacks = methods or _worth_trying(rows, grid, layers)
    waiting, doubtful = list(layers), []
    found: list[ValidationResult]
    while waiting:
        schedule, found = Schedule.of(rows, grid, len(waiting), method), []
        batch, waiting = waiting[: schedule.layers], waiting[schedule.layers :]
        for splits in schedule.splits:
            more = _round(rows, grid.on(splits), batch, method, splits.start)
            found = list(map(ValidationResult.joined, found, more)) if found else more
            del more
        while found:  # they are handed over one by one, so that the caller can let go of each
            if np.isnan(found[0].scores).any() and _can_retry(rows, grid, fallbacks):
                doubtful.append(found.pop(0).layer)
            else:
                yield found.pop(0)
    if doubtful:
        yield from validate(rows, grid, doubtful, fallbacks)


def _worth_trying(rows: Rows, grid: CandidateGrid, layers: Sequence[Layer]) -> list[SolveMethod]:
    """The smallest sigma's units are the most alike, so float32 is tried on a sample of those."""
    methods = grid.methods(rows, len(layers))
    settled = methods[0].precision == "float64" or grid.options.iterates
    if settled or not _can_retry(rows, grid, methods[1:]):
        return methods
    smoothest = min(layers, key=lambda layer: layer.sigma)
    problem = Problem(smoothest, grid.batcher.targets, grid.batcher.missing)
    chain = FallbackChain(methods[:2], _PILOT_TOLERANCE, grid.options.l1_ratio)
    return methods[
        2 - len(skip_failing_methods(rows, problem, grid.alphas.min(), chain, always=True)) :
    ]


def _can_retry(rows: Rows, grid: CandidateGrid, fallbacks: list[SolveMethod]) -> bool:
    with suppress(MemoryLimitError):
        return bool(fallbacks and Schedule.of(rows, grid, 1, fallbacks[0]))
    return False


def _round(
    rows: Rows, grid: CandidateGrid, layers: Sequence[Layer], method: SolveMethod, first_split: int
) -> list[ValidationResult]:
    batcher, scorer, costs = grid.batcher, grid.scorer, grid.costs(rows, len(layers), method)
    for_ridge = replace(batcher, targets=grid.options.targets_for_ridge(batcher.targets))
    summed = run_pass(
        fold_passes.gathering(layers, for_ridge, method, costs[grid.name], grid.stage), rows
    )
    require_rows(summed.row_counts)
    splits = _usable_splits(grid, summed, first_split)

    totals, paths = [], []
    sums: dict[tuple[int, ...], np.ndarray] = {}
    for i in range(len(layers)):
        cells = summed.sums.pop(0)
        totals.append(cells[0].pooled(cells, np.ones(len(cells))))
        require_finite(totals[i])
        centre = totals[0].mean[grid.shape.width :]
        if grid.options.iterates:
            descents = IterativePaths(grid, cells, splits)
            del cells
            paths.append(descents.paths(rows, layers[i], method.precision))
            continue
        kept: dict[int, RidgePath] = {}
        for split in splits:
            path = _path(grid, cells, split)
            if not grid.scores_in_a_pass:
                sums[i, split, 0] = _squared_error(grid, cells, split, path, centre)
            if grid.scores_in_a_pass or len(kept) * path.nbytes <= KEPT_BYTES:
                kept[split] = path.for_scoring(scorer.columns, method.precision)
        paths.append(kept)
        del cells
    if grid.scores_in_a_pass:
        job = fold_passes.scoring(
            layers, paths, grid.scored_batcher, grid.scorers, centre, costs["scoring"]
        )
        sums = run_pass(job, rows).sums

    found, test_rows = [], batcher.folds.test @ summed.rows
    for i, layer in enumerate(layers):
        scores, tiebreak = grid.finish_scores(sums, i, splits)
        whole = GramSums(totals[i], summed.row_counts, method)
        found.append(ValidationResult(layer, scores, tiebreak, test_rows, whole, paths[i], batcher))
    return found


def _usable_splits(
    grid: CandidateGrid, summed: fold_passes.CellSums, first_split: int
) -> list[int]:
    """A sample may miss a split, whose scores are then all 0. All the rows may not."""
    folds = grid.batcher.folds
    trained = folds.train @ np.array([cell.weight for cell in summed.sums[0]]) > 0
    tested = folds.test @ summed.rows
    usable = trained & (tested > 0)
    if not (usable.any() if grid.batcher.sampler else usable.all()):
        split = int(usable.argmin())
        raise InputError(
            f"Split {first_split + split} has no rows to {'test' if trained[split] else 'train on'}"
            f" among the {summed.row_counts.rows:,} that have a weight and are not dropped. Change "
            "cv=."
        )
    if grid.scorer.name == "r2" and tested.max() < 2 and not folds.is_leave_one_out:
        raise InputError(
            "Each split tests one row, which has no R². Lower cv=, or use method='loo' or "
            "scoring='neg_mean_squared_error'."
        )
    if not grid.batcher.sampler and folds.kind in ("random", "group", "time", "given"):
        _check_classes(grid, summed.sums[0])
    return np.flatnonzero(usable).tolist()


def _check_classes(grid: CandidateGrid, cells: list[Any]) -> None:
    if isinstance(targets := grid.batcher.targets, ClassTargets):
        held = np.array([(c.mean[grid.shape.width :] > 1e-12 - 1) & (c.weight > 0) for c in cells])
        unlearned = (grid.batcher.folds.test @ held > 0) & (grid.batcher.folds.train @ held == 0)
        if len(labels := targets.labels[unlearned.any(axis=0)]):
            warn(
                f"Some splits test classes that none of their training rows have: {format_values(labels)}."
                " Those rows count as errors, whatever the model. Check that the folds suit the "
                "data.",
                SelectionWarning,
            )


def _path(grid: CandidateGrid, cells: list[Any], split: int) -> RidgePath:
    folds = grid.batcher.folds
    training = cells[0].pooled(cells, folds.train[split])
    order = grid.order(training)
    width, sizes = grid.shape.width, grid.sizes
    rank = len(training.root) if isinstance(training, QRFactor) else width
    with blas_threads_for(rank):
        return RidgePath.of(
            training,
            width,
            sizes,
            grid.alphas,
            order,
            folds.is_leave_one_out,
            grid.options.l1_ratio,
        )


def _squared_error(
    grid: CandidateGrid, cells: list[Any], split: int, path: RidgePath, centre: np.ndarray
) -> np.ndarray:
    """What a scoring pass would sum, from the sums of the split's test rows."""
    width, test = grid.shape.width, cells[0].pooled(cells, grid.batcher.folds.test[split])
    first = test.weight * (test.mean[width:] - centre)
    second = test.squares[width:] + first**2 / test.weight
    sums = loss_sums(path.squared_errors(test, width), test.weight, first, second)
    return sums[..., grid.scorer.columns]

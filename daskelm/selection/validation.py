"""Scores every candidate of a study on every split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows
from daskelm.engine.running import run
from daskelm.errors import InputError, MemoryLimitError, SelectionWarning, listed, warn
from daskelm.maths.features.layer import Layer
from daskelm.maths.features.targets import Classes
from daskelm.maths.linear.qr import Factor
from daskelm.maths.linear.ridge_path import Path
from daskelm.maths.stats.scoring import loss_sums
from daskelm.passes.evaluate import Scored
from daskelm.passes.gram import Gathered, Method, Problem
from daskelm.passes.sampling import Thinning
from daskelm.passes.statistics import require_rows
from daskelm.selection import fold_passes
from daskelm.selection.fold_batches import Feed
from daskelm.selection.grid import KEPT_BYTES, Schedule, Study
from daskelm.selection.iterative_paths import Descents
from daskelm.solvers.direct import Ladder, require_finite, worth_trying

_PILOT_TOLERANCE = 2.5e-3  # for the worst row, which is about where a path gives up


@dataclass(frozen=True)
class Validated:
    """One layer's results."""

    layer: Layer
    scores: np.ndarray  # [split, alpha, width, target]; NaN where rounding left a doubt
    tiebreak: np.ndarray  # [alpha, width, 1], summed over the splits
    test_rows: np.ndarray  # of each split
    gathered: Gathered  # of all the rows
    paths: dict[int, Path]  # of as many of the first splits as are worth keeping
    feed: Feed  # whose folds have those splits
    stability: np.ndarray | None = None  # [alpha, width], if the method estimates it

    def joined(self, later: "Validated") -> "Validated":
        scores, rows = np.r_[self.scores, later.scores], np.r_[self.test_rows, later.test_rows]
        return replace(self, scores=scores, tiebreak=self.tiebreak + later.tiebreak, test_rows=rows)

    def narrowed(self, study: Study, width: int) -> tuple[Layer, Gathered | None]:
        """The layer and the sums of one of the study's widths, if all the rows were summed."""
        sums, size = self.gathered.sums, study.sizes[width]
        if not sums.weight:
            return self.layer.take(np.arange(study.widths[width])), None
        if size == study.shape.width:
            return self.layer, self.gathered
        order = study.order(sums)
        columns = np.arange(size) if order is None else np.sort(order[:size])
        narrow = sums.take(np.r_[columns, study.shape.width : len(sums.mean)], 0)
        units = columns[columns < study.shape.n_hidden]
        return self.layer.take(units), replace(self.gathered, sums=narrow)

    def models(self, width: int, alpha: np.ndarray, thinning: Thinning | None) -> "FoldModels":
        """Return one candidate's models, which are to be tested on this sample of the rows."""
        columns = self.paths[0].intercepts.shape[-1]
        paths = {i: path.only(width, np.resize(alpha, columns)) for i, path in self.paths.items()}
        feed, n_rows = replace(self.feed, thinning=thinning), self.gathered.tally.rows
        return FoldModels(self.layer, paths, feed, self.gathered.method.precision, n_rows)


@dataclass(frozen=True)
class FoldModels:
    """One candidate, as each split trained it."""

    layer: Layer
    paths: dict[int, Path]  # by split, with one solution each
    feed: Feed
    precision: str
    n_rows: int  # that are usable

    def unseen(self, rows: Rows) -> Scored:
        """Return the scores of the feed's sample of the rows, each from a split that tested it."""
        return run(fold_passes.predicting(self.layer, self.paths, self.feed, self.cost(rows)), rows)

    def cost(self, rows: Rows) -> Cost:
        path = self.paths[0]
        size = path.intercepts.shape[-1], path.nbytes // np.dtype(self.precision).itemsize
        return fold_passes.scoring_cost(rows, self.layer.shape, 1, self.feed, self.precision, size)


def validate(
    rows: Rows, study: Study, layers: Sequence[Layer], methods: list[Method] | None = None
) -> Iterator[Validated]:
    """Each layer's results, in any order. Where rounding leaves a doubt, the next method runs."""
    method, *fallbacks = methods or _worth_trying(rows, study, layers)
    waiting, doubtful = list(layers), []
    found: list[Validated]
    while waiting:
        schedule, found = Schedule.of(rows, study, len(waiting), method), []
        batch, waiting = waiting[: schedule.layers], waiting[schedule.layers :]
        for splits in schedule.splits:
            more = _round(rows, study.on(splits), batch, method, splits.start)
            found = list(map(Validated.joined, found, more)) if found else more
            del more
        while found:  # they are handed over one by one, so that the caller can let go of each
            if np.isnan(found[0].scores).any() and _can_retry(rows, study, fallbacks):
                doubtful.append(found.pop(0).layer)
            else:
                yield found.pop(0)
    if doubtful:
        yield from validate(rows, study, doubtful, fallbacks)


def _worth_trying(rows: Rows, study: Study, layers: Sequence[Layer]) -> list[Method]:
    """The smallest sigma's units are the most alike, so float32 is tried on a sample of those."""
    methods = study.methods(rows, len(layers))
    settled = methods[0].precision == "float64" or study.recipe.iterates
    if settled or not _can_retry(rows, study, methods[1:]):
        return methods
    smoothest = min(layers, key=lambda layer: layer.sigma)
    problem = Problem(smoothest, study.feed.targets, study.feed.missing)
    ladder = Ladder(methods[:2], _PILOT_TOLERANCE, study.recipe.l1_ratio)
    return methods[2 - len(worth_trying(rows, problem, study.alphas.min(), ladder, always=True)) :]


def _can_retry(rows: Rows, study: Study, fallbacks: list[Method]) -> bool:
    with suppress(MemoryLimitError):
        return bool(fallbacks and Schedule.of(rows, study, 1, fallbacks[0]))
    return False


def _round(
    rows: Rows, study: Study, layers: Sequence[Layer], method: Method, first_split: int
) -> list[Validated]:
    feed, scorer, costs = study.feed, study.scorer, study.costs(rows, len(layers), method)
    summed = replace(feed, targets=study.recipe.targets_for_ridge(feed.targets))
    gathered = run(
        fold_passes.gathering(layers, summed, method, costs[study.name], study.stage), rows
    )
    require_rows(gathered.tally)
    splits = _usable_splits(study, gathered, first_split)

    totals, paths = [], []
    sums: dict[tuple[int, ...], np.ndarray] = {}
    for i in range(len(layers)):
        cells = gathered.sums.pop(0)
        totals.append(cells[0].pooled(cells, np.ones(len(cells))))
        require_finite(totals[i])
        centre = totals[0].mean[study.shape.width :]
        if study.recipe.iterates:
            descents = Descents(study, cells, splits)
            del cells
            paths.append(descents.paths(rows, layers[i], method.precision))
            continue
        kept: dict[int, Path] = {}
        for split in splits:
            path = _path(study, cells, split)
            if not study.scores_in_a_pass:
                sums[i, split, 0] = _squared_error(study, cells, split, path, centre)
            if study.scores_in_a_pass or len(kept) * path.nbytes <= KEPT_BYTES:
                kept[split] = path.for_scoring(scorer.columns, method.precision)
        paths.append(kept)
        del cells
    if study.scores_in_a_pass:
        job = fold_passes.scoring(
            layers, paths, study.scored_feed, study.scorers, centre, costs["scoring"]
        )
        sums = run(job, rows).sums

    found, test_rows = [], feed.folds.test @ gathered.rows
    for i, layer in enumerate(layers):
        scores, tiebreak = study.finished(sums, i, splits)
        whole = Gathered(totals[i], gathered.tally, method)
        found.append(Validated(layer, scores, tiebreak, test_rows, whole, paths[i], feed))
    return found


def _usable_splits(study: Study, gathered: fold_passes.CellSums, first_split: int) -> list[int]:
    """A sample may miss a split, whose scores are then all 0. All the rows may not."""
    folds = study.feed.folds
    trained = folds.train @ np.array([cell.weight for cell in gathered.sums[0]]) > 0
    tested = folds.test @ gathered.rows
    usable = trained & (tested > 0)
    if not (usable.any() if study.feed.thinning else usable.all()):
        split = int(usable.argmin())
        raise InputError(
            f"Split {first_split + split} has no rows to {'test' if trained[split] else 'train on'}"
            f" among the {gathered.tally.rows:,} that have a weight and are not dropped. Change "
            "cv=."
        )
    if study.scorer.name == "r2" and tested.max() < 2 and not folds.leaves_out:
        raise InputError(
            "Each split tests one row, which has no R². Lower cv=, or use method='loo' or "
            "scoring='neg_mean_squared_error'."
        )
    if not study.feed.thinning and folds.kind in ("random", "group", "time", "given"):
        _check_classes(study, gathered.sums[0])
    return np.flatnonzero(usable).tolist()


def _check_classes(study: Study, cells: list[Any]) -> None:
    if isinstance(targets := study.feed.targets, Classes):
        held = np.array([(c.mean[study.shape.width :] > 1e-12 - 1) & (c.weight > 0) for c in cells])
        unlearned = (study.feed.folds.test @ held > 0) & (study.feed.folds.train @ held == 0)
        if len(labels := targets.labels[unlearned.any(axis=0)]):
            warn(
                f"Some splits test classes that none of their training rows have: {listed(labels)}."
                " Those rows count as errors, whatever the model. Check that the folds suit the "
                "data.",
                SelectionWarning,
            )


def _path(study: Study, cells: list[Any], split: int) -> Path:
    folds = study.feed.folds
    training = cells[0].pooled(cells, folds.train[split])
    order = study.order(training)
    width, sizes = study.shape.width, study.sizes
    rank = len(training.root) if isinstance(training, Factor) else width
    with blas_threads_for(rank):
        return Path.of(
            training, width, sizes, study.alphas, order, folds.leaves_out, study.recipe.l1_ratio
        )


def _squared_error(
    study: Study, cells: list[Any], split: int, path: Path, centre: np.ndarray
) -> np.ndarray:
    """What a scoring pass would sum, from the sums of the split's test rows."""
    width, test = study.shape.width, cells[0].pooled(cells, study.feed.folds.test[split])
    first = test.weight * (test.mean[width:] - centre)
    second = test.squares[width:] + first**2 / test.weight
    sums = loss_sums(path.squared_errors(test, width), test.weight, first, second)
    return sums[..., study.scorer.columns]

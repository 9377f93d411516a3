"""The candidates that a search compares, and the cost of the passes that compare them.

`default_grid.py` makes a grid, `schedule.py` cuts its work into rounds that fit in memory, and
`validation.py` does that work.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskelm.engine.plan import Cost, Plan, make_plan
from daskelm.engine.reduce import Stage
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import ClassTargets, count_scores
from daskelm.maths.linear import ridge_path
from daskelm.maths.linear.pruning import rank_units
from daskelm.maths.linear.qr import Sums, as_moments
from daskelm.maths.stats.bounds import RADII
from daskelm.maths.stats.kept_scorers import KeepingScorer
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer, class_shares
from daskelm.passes.gradient import GradientPasses
from daskelm.passes.predict import advice_on_width
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import fold_passes
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.subsamples import Subsamples
from daskelm.solvers import iterative
from daskelm.solvers.options import SolverOptions
from daskelm.solvers.rounding import is_large_job
from daskelm.storage.stored_names import stored_as

# The bytes of each layer's paths that are kept to score held-out rows later, if no pass of the
# validation needs them all.
MAX_PATH_BYTES = 64 * 2**20
_SIGMAS_BYTES_PER_INPUT = 200  # that the layers of all the default sigmas hold beside the weights
# A pass that keeps scores may be a round's largest, so it allows for what earlier ones left behind.
_KEPT_HEADROOM = 32 * 2**20

VALIDATION = Stage("validating", stored_name="validating")
SIGMA_TRIAL = Stage("trying sigmas", stored_name="trying sigmas")
PRUNING = Stage("pruning", stored_name="pruning")


@stored_as(
    "Little",
    "count size all_pairs clip seed n_usable most_tested",
    renamed={"most_tested": "max_tested"},
)
@dataclass(frozen=True)
class SubsampleOptions:
    """The settings of the methods that train on subsamples of the rows, or rank by a bound."""

    count: int | None  # of the subsamples, if the user has set it
    size: int | None  # the rows of each, likewise
    all_pairs: bool  # whether stability is a mean over all pairs of a subsample's rows, or one
    clip: np.ndarray  # the error of a regression that counts as a loss of 1
    seed: int
    n_usable: int = 0  # the rows that have a weight and are not dropped, once they are counted
    max_tested: int | None = None  # of the rows, if a sample of them is to be scored

    @classmethod
    def of(
        cls, count: int | str, size: int | str, all_pairs: bool, clip: np.ndarray, seed: int
    ) -> Self:
        """Return the options for the user's parameters, where count and size may be "auto"."""
        return cls(
            count=None if count == "auto" else int(count),
            size=None if size == "auto" else int(size),
            all_pairs=all_pairs,
            clip=clip,
            seed=seed,
        )

    @property
    def n_tested(self) -> int:
        """The number of rows that are scored."""
        return min(self.max_tested or self.n_usable, self.n_usable)


class GridScores(NamedTuple):
    """One layer's scores, as `ValidationResult` holds them."""

    scores: np.ndarray
    tiebreak: np.ndarray
    class_shares: np.ndarray
    is_split_scored: np.ndarray


class _SplitSize(NamedTuple):
    """How large the sums and the path of one split are."""

    rank: int  # of its sums
    sums_bytes: int
    path_numbers: int  # the coefficients, and for leave-one-out the eigenvectors


@stored_as(
    "Study",
    "shape widths alphas feed scorers recipe little name ranking_alpha most_bytes headroom",
    added="scoring_sampler",
    renamed={
        "feed": "batcher",
        "recipe": "options",
        "little": "subsampling",
        "name": "stage",
        "most_bytes": "max_summary_bytes",
    },
)
@dataclass(frozen=True)
class CandidateGrid:
    """The widths and alphas to try on layers of one shape, and the rows to try them on."""

    shape: LayerShape  # of the widest layer
    widths: Sequence[int]  # the numbers of hidden units
    alphas: np.ndarray
    batcher: FoldBatcher
    scorers: Sequence[Scorer | Risk]  # a second one settles ties
    options: SolverOptions
    subsampling: SubsampleOptions
    stage: Stage = VALIDATION
    ranking_alpha: float | None = None  # if given, a width takes the best units and not the first
    max_summary_bytes: float = np.inf  # of a pass's summary, past which the layers take turns
    headroom: int = 8 * 2**20  # the bytes that the process may grow between the plan and the pass
    scoring_sampler: RowSampler | None = None  # if a scorer keeps the scores of all its rows

    @property
    def name(self) -> str:
        """The name of the pass that sums the cells, as plans and progress bars show it."""
        return self.stage.label

    @property
    def scorer(self) -> Scorer | Risk:
        """The scorer by which the candidates are ranked."""
        return self.scorers[0]

    @property
    def sizes(self) -> list[int]:
        """The number of columns of H at each width, which counts any direct links."""
        return [width + self.shape.width - self.shape.n_hidden for width in self.widths]

    @property
    def sums_cells(self) -> bool:
        """Whether a pass sums HᵀH for each cell. Subsamples are trained by tasks of their own."""
        return not isinstance(self.batcher.folds.assigner, Subsamples)

    @property
    def needs_scoring_pass(self) -> bool:
        """Whether the scores take a pass of their own, and do not follow from the cells' sums."""
        if self.options.iterates or not self.sums_cells or self.batcher.limits:
            return True
        return self.batcher.folds.is_leave_one_out or not self.scorer.from_moments

    @property
    def scoring_batcher(self) -> FoldBatcher:
        """The batcher of the scoring pass, which takes a sample if there are too many test rows."""
        subsampling = self.subsampling
        sampler = RowSampler.uniform(subsampling.n_tested, subsampling.n_usable, subsampling.seed)
        sampler = self.scoring_sampler or self.batcher.sampler or sampler
        return replace(self.batcher, sampler=sampler)

    @property
    def natural_order(self) -> np.ndarray | None:
        """The columns of H in the order in which widths take them, or None if that is their own.

        Direct links are the last columns, but come first here, since every width has them.
        """
        h, width = self.shape.n_hidden, self.shape.width
        return np.r_[h:width, :h] if width > h else None

    @property
    def with_startup_headroom(self) -> Self:
        """The grid to plan with before the first pass, which loads code and fills caches.

        It also has room for a second set of weights, such as those of a narrower winner.
        """
        input_bytes = 4 * self.shape.n_hidden + _SIGMAS_BYTES_PER_INPUT
        headroom = 40 * 2**20 + self.shape.n_inputs * input_bytes
        if isinstance(self.scorer, KeepingScorer):
            headroom += _KEPT_HEADROOM
        return replace(self, headroom=headroom)

    @property
    def is_by_accuracy(self) -> bool:
        """Whether the candidates are ranked by their accuracy on single labels."""
        return self.scorer.name == "accuracy" and isinstance(self.batcher.targets, ClassTargets)

    @property
    def ranks_in_place_of_accuracy(self) -> bool:
        """Whether a score of the ranking has taken the place of accuracy, which comes second."""
        return len(self.scorers) > 1 and self.scorers[1].name == "accuracy"

    def with_scorers(self, *scorers: Scorer) -> Self:
        """Return the grid with other scorers, which need no sample of their own."""
        return replace(self, scorers=list(scorers), scoring_sampler=None)

    def on_splits(self, splits: Sequence[int]) -> Self:
        """Return the grid with only these of its splits."""
        return replace(self, batcher=replace(self.batcher, folds=self.batcher.folds.take(splits)))

    def part(self, widths: Sequence[int], alphas: np.ndarray) -> Self:
        """Return the grid with only these of its widths and alphas."""
        shape = replace(self.shape, n_hidden=max(widths))
        return replace(self, shape=shape, widths=widths, alphas=alphas)

    def column_order(self, sums: Sums) -> np.ndarray | None:
        """Return the order in which widths take the columns of H, for a fit to these sums.

        It is the natural order or, for pruning, the direct links and then the best units.
        """
        if self.ranking_alpha is None:
            return self.natural_order
        width = self.shape.width
        links = np.arange(self.shape.n_hidden, width)
        n_ranked = max((size for size in self.sizes if size < width), default=0)
        order = rank_units(as_moments(sums), width, self.ranking_alpha, links, n_ranked)
        return order[: max(self.sizes)]

    def features(self, layer: Layer, X: np.ndarray, dtype: str) -> np.ndarray:
        """Return H for these rows, with its columns in their natural order."""
        H = layer.features(X, dtype)
        return H if self.natural_order is None else H.take(self.natural_order, axis=1)

    def finish_scores(
        self, sums: dict[tuple[int, ...], Any], layer: int, splits: list[int]
    ) -> GridScores:
        """Return one layer's scores from the sums of `ScoreSums`.

        A split is not scored if it is not among `splits`, if a sample has missed its test rows, or
        if the scorer can make nothing of them.
        """
        shape = (self.batcher.folds.n_splits, len(self.alphas), len(self.widths))
        splits = [split for split in splits if (layer, split, 0) in sums]

        def finish(index: int) -> dict[int, np.ndarray]:
            """Return one scorer's scores by split, and then by [alpha, width, target]."""
            by_split = self.scorers[index].finish_splits([sums[layer, s, index] for s in splits])
            pairs = zip(splits, by_split, strict=True)
            return {split: scores.swapaxes(0, 1) for split, scores in pairs if scores is not None}

        by_split = finish(0)
        scores = np.zeros((*shape, max((s.shape[-1] for s in by_split.values()), default=1)))
        tiebreak = np.zeros(shape)
        shares = np.zeros((shape[0], self.batcher.targets.n_columns))
        for split, split_scores in by_split.items():
            scores[split] = split_scores
            if self.is_by_accuracy:
                shares[split] = class_shares(sums[layer, split, 0])
        for split, split_scores in (finish(1) if len(self.scorers) > 1 else {}).items():
            tiebreak[split] = split_scores.mean(axis=-1)
        return GridScores(scores, tiebreak, shares, np.isin(range(shape[0]), list(by_split)))

    def solve_methods(self, rows: Rows, n_layers: int) -> list[SolveMethod]:
        """Return the methods to try in turn, from the fastest to the most exact.

        They are those of a single fit, except that with few rows one SVD serves every alpha.
        """
        options = self.options
        if options.iterates:
            precisions = iterative.precisions(self.shape, len(rows), options.precision)
            return [SolveMethod("gram", precision) for precision in precisions]
        solver = "gram" if options.l1_ratio else options.solver
        has_few_rows = 2 * len(rows) < self.shape.width
        if solver in ("svd", "dual") or (solver == "auto" and has_few_rows):
            return [SolveMethod("svd")]
        in_float32 = SolveMethod("gram", "float32")
        if options.precision == "float32":
            return [in_float32]

        methods = []
        flops = len(rows) * self.pass_costs(rows, n_layers, in_float32)[self.name].flops
        if options.precision == "auto" and is_large_job(flops):
            methods.append(in_float32)
        methods.append(SolveMethod("gram"))
        if solver == "auto":
            methods.append(SolveMethod("svd"))
        return methods

    def gradient_passes(self, rows: Rows, precision: str) -> GradientPasses:
        """Plan the passes of an iterative solver on every split and width of one layer."""
        one_fit = iterative.solver_group(self.shape, self.batcher.targets, self.options, precision)
        n_solvers = one_fit.solvers * self.batcher.folds.n_splits * len(self.widths)
        return iterative.plan_passes(rows, replace(one_fit, solvers=n_solvers), self.options)

    def pass_costs(self, rows: Rows, n_layers: int, method: SolveMethod) -> dict[str, Cost]:
        """Return the cost of each pass that validates this many layers together, by its name."""
        costs = {self.name: self._summing_cost(rows, n_layers, method)}
        if self.needs_scoring_pass:
            costs["scoring"] = self._scoring_cost(rows, n_layers, method)
        return costs

    def plan_passes(
        self, rows: Rows, n_layers: int, method: SolveMethod, *, has_other_rounds: bool
    ) -> dict[str, Plan]:
        """Plan the passes of one round, by name. Raises a MemoryLimitError if one does not fit.

        Each leaves room for what this process holds from the passes before it. If there are other
        rounds, that includes the sums and paths of an earlier layer.
        """
        costs = self.pass_costs(rows, n_layers, method)
        if not self.sums_cells:
            return {"scoring": make_plan("scoring", rows, costs["scoring"])}
        layer_bytes = self._split_size(rows, method).sums_bytes + self._path_bytes(rows, method)
        held_bytes = self.headroom
        if has_other_rounds:
            held_bytes += layer_bytes
        plans = {}
        for name, cost in costs.items():
            plans[name] = make_plan(name, rows, replace(cost, later_bytes=held_bytes))
            held_bytes += n_layers * layer_bytes
            if isinstance(self.scorer, KeepingScorer):
                held_bytes += _KEPT_HEADROOM
            if name == self.name and self.options.iterates:
                plans["iterating"] = self.gradient_passes(rows, method.precision).plan
        return plans

    def with_kept_scores(self, cost: Cost, n_layers: int) -> Cost:
        """Return the cost of a scoring pass, with the scores of single rows that it keeps."""
        if not isinstance(self.scorer, KeepingScorer):
            return cost
        folds, sampler = self.batcher.folds, self.scoring_batcher.sampler
        n_rows = self.subsampling.n_usable
        if sampler:  # at most half of a sample goes to rare classes
            n_rows = int(n_rows * min(2 * sampler.rates.min(), sampler.rates.max()))
        n_tested = int(n_rows * folds.tested_share) + 1  # by one split
        n_scores = len(self.widths) * len(self.alphas) * count_scores(self.batcher.targets)
        split_bytes = self.scorer.kept_bytes(n_tested, n_scores)
        return replace(
            cost,
            summary_bytes=cost.summary_bytes + n_layers * folds.n_splits * split_bytes,
            task_bytes=cost.task_bytes + self.scorer.working_copies * split_bytes,
            finish_bytes=cost.finish_bytes + folds.n_splits * split_bytes,
        )

    def solving_cost(self, rows: Rows, method: SolveMethod) -> Cost:
        """Return the memory and the work of solving one split from the cells' sums."""
        rank, sums_bytes, path_numbers = self._split_size(rows, method)
        needs_spectrum = self.batcher.folds.is_leave_one_out or method.solver != "gram"
        path_flops = ridge_path.count_flops(self.sizes, len(self.alphas), needs_spectrum)
        n_matrices = 4  # the split's sums, and three for an eigendecomposition
        if self.shape.direct_links or self.ranking_alpha is not None:
            n_matrices += 1  # a copy with its columns in another order
        return Cost(
            task_bytes=n_matrices * sums_bytes + 8 * path_numbers,
            finish_flops=path_flops * (rank / self.shape.width) ** 2,
        )

    def _summing_cost(self, rows: Rows, n_layers: int, method: SolveMethod) -> Cost:
        """Return the cost of summing the cells, and of solving every split from those sums."""
        folds = self.batcher.folds
        solving = self.solving_cost(rows, method)
        total_bytes = self._split_size(rows, method).sums_bytes  # the sums of all the rows
        path_bytes = n_layers * self._path_bytes(rows, method)
        advice = "search narrower models"
        if folds.is_leave_one_out:
            advice += ", or use method='holdout'"
        cost = fold_passes.cell_sums_cost(
            rows, self.shape, n_layers=n_layers, batcher=self.batcher, method=method
        )
        return replace(
            cost,
            finish_bytes=total_bytes + solving.task_bytes + path_bytes,
            finish_flops=n_layers * folds.n_splits * solving.finish_flops,
            advice=advice_on_width(self.shape, usual=advice),
        )

    def _scoring_cost(self, rows: Rows, n_layers: int, method: SolveMethod) -> Cost:
        """Return the cost of the pass that scores every candidate on the test rows."""
        n_columns = self.batcher.targets.n_columns
        if self.scorer.normalises:  # a row then has a loss at each of Rademacher's radii
            n_columns = max(n_columns, len(RADII))
        cost = fold_passes.scoring_cost(
            rows,
            self.shape,
            n_layers=n_layers,
            batcher=self.scoring_batcher,
            precision=method.precision,
            n_scores=len(self.widths) * len(self.alphas) * n_columns,
            path_numbers=self._split_size(rows, method).path_numbers,
        )
        return self.with_kept_scores(cost, n_layers)

    def _split_size(self, rows: Rows, method: SolveMethod) -> _SplitSize:
        width = self.shape.width
        n_targets = self.batcher.targets.n_columns
        rank = width if method.solver == "gram" else min(len(rows), width)
        path_numbers = sum(self.sizes) * len(self.alphas) * n_targets
        if self.batcher.folds.is_leave_one_out:
            path_numbers += sum(size * min(rank, size) for size in self.sizes)
        return _SplitSize(rank, 8 * rank * (width + n_targets), int(path_numbers))

    def _path_bytes(self, rows: Rows, method: SolveMethod) -> int:
        """Return the bytes of the paths that are held for one layer, once it has been solved."""
        itemsize = np.dtype(method.precision).itemsize
        one_split = itemsize * self._split_size(rows, method).path_numbers
        all_splits = one_split * self.batcher.folds.n_splits
        if self.needs_scoring_pass:
            return all_splits
        return min(all_splits, max(one_split, MAX_PATH_BYTES))

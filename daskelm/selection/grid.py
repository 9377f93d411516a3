"""What a search compares, what that costs, and how it is cut up to fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskelm.engine.plan import Cost, Plan, make_plan
from daskelm.engine.reduce import Stage
from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.linear import ridge_path
from daskelm.maths.linear.pruning import ranked
from daskelm.maths.linear.qr import Sums, as_moments
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.gradient import GradientPasses
from daskelm.passes.sampling import RowSampler
from daskelm.passes.solve_method import SolveMethod
from daskelm.selection import fold_passes
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.subsamples import Subsamples
from daskelm.solvers import iterative
from daskelm.solvers.options import SolverOptions
from daskelm.solvers.rounding import is_large_job
from daskelm.storage.stored_names import stored_as

KEPT_BYTES = 64 * 2**20  # of each layer's solutions, with which unseen rows are scored later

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
    """The settings of the methods that train on little blocks of rows, or rank by a bound."""

    count: int | None  # of the blocks, if the user has set it
    size: int | None
    all_pairs: bool
    clip: np.ndarray
    seed: int
    n_usable: int = 0
    max_tested: int | None = None  # of the rows, if a sample of them is to be scored

    @classmethod
    def of(
        cls, count: int | str, size: int | str, all_pairs: bool, clip: np.ndarray, seed: int
    ) -> Self:
        count_, size_ = (None if value == "auto" else int(value) for value in (count, size))
        return cls(count_, size_, all_pairs, clip, seed)

    @property
    def n_tested(self) -> int:
        return min(self.max_tested or self.n_usable, self.n_usable)


@stored_as(
    "Study",
    "shape widths alphas feed scorers recipe little name ranking_alpha most_bytes headroom",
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

    shape: LayerShape
    widths: Sequence[int]
    alphas: np.ndarray
    batcher: FoldBatcher
    scorers: Sequence[Scorer | Risk]  # a second one settles ties
    options: SolverOptions
    subsampling: SubsampleOptions
    stage: Stage = VALIDATION
    ranking_alpha: float | None = None  # if given, a width takes the best units and not the first
    max_summary_bytes: float = np.inf  # of a pass's summary, past which the layers take turns
    headroom: int = 8 * 2**20  # for what the process grows by between the plan and the pass

    @property
    def name(self) -> str:
        return self.stage.label

    @property
    def scorer(self) -> Scorer | Risk:
        return self.scorers[0]

    @property
    def sizes(self) -> list[int]:
        """The columns of H at each width."""
        return [width + self.shape.width - self.shape.n_hidden for width in self.widths]

    @property
    def sums_cells(self) -> bool:
        """Whether a pass sums HᵀH for each cell. Subsamples are trained by tasks of their own."""
        return not isinstance(self.batcher.folds.assigner, Subsamples)

    @property
    def scores_in_a_pass(self) -> bool:
        unsummed = self.options.iterates or not self.sums_cells
        return self.batcher.folds.is_leave_one_out or unsummed or not self.scorer.from_moments

    @property
    def scored_batcher(self) -> FoldBatcher:
        subsampling = self.subsampling
        sample = RowSampler.even(subsampling.n_tested, subsampling.n_usable, subsampling.seed)
        return replace(self.batcher, sampler=self.batcher.sampler or sample)

    @property
    def natural_order(self) -> np.ndarray | None:
        """The columns of H in the order in which widths take them. Direct links come first."""
        h, width = self.shape.n_hidden, self.shape.width
        return np.r_[h:width, :h] if width > h else None

    @property
    def with_startup_headroom(self) -> Self:
        """For planning before the search's first pass, which loads code and fills caches."""
        return replace(self, headroom=40 * 2**20)

    def on(self, splits: Sequence[int]) -> Self:
        return replace(self, batcher=replace(self.batcher, folds=self.batcher.folds.take(splits)))

    def order(self, sums: Sums) -> np.ndarray | None:
        """The natural order or, for pruning, the best units first."""
        if self.ranking_alpha is None:
            return self.natural_order
        width = self.shape.width
        links = np.arange(self.shape.n_hidden, width)
        count = max((size for size in self.sizes if size < width), default=0)
        return ranked(as_moments(sums), width, self.ranking_alpha, links, count)[: max(self.sizes)]

    def features(self, layer: Layer, X: np.ndarray, dtype: str) -> np.ndarray:
        """H in its natural order."""
        H = layer.features(X, dtype)
        return H if self.natural_order is None else H.take(self.natural_order, axis=1)

    def finish_scores(
        self, sums: dict[tuple[int, ...], np.ndarray], layer: int, splits: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A layer's scores and its tiebreak, as `ValidationResult` holds them."""
        scored, *second = (
            np.array([each.finish(sums[layer, split, j]) for split in splits]).swapaxes(1, 2)
            for j, each in enumerate(self.scorers)
        )
        scores = np.zeros((self.batcher.folds.n_splits, *scored.shape[1:]))
        scores[splits] = scored
        return scores, second[0].sum(axis=0).mean(axis=-1, keepdims=True) if second else np.zeros(1)

    def methods(self, rows: Rows, n_layers: int) -> list[SolveMethod]:
        """As for one fit, except that with few rows one method serves every alpha."""
        options, few = self.options, 2 * len(rows) < self.shape.width
        if options.iterates:
            precisions = iterative.precisions(self.shape, len(rows), options.precision)
            return [SolveMethod("gram", precision) for precision in precisions]
        solver = "gram" if options.l1_ratio else options.solver
        if solver in ("svd", "dual") or (solver == "auto" and few):
            return [SolveMethod("svd")]
        single = SolveMethod("gram", "float32")
        if options.precision == "float32":
            return [single]
        large = is_large_job(len(rows) * self.costs(rows, n_layers, single)[self.name].flops)
        methods = [single] * (large and options.precision == "auto") + [SolveMethod("gram")]
        return methods + [SolveMethod("svd")] * (solver == "auto")

    def gradient_passes(self, rows: Rows, precision: str) -> GradientPasses:
        """For an iterative solver on every split and width of one layer."""
        one = iterative.solver_group(self.shape, self.batcher.targets, self.options, precision)
        solvers = one.solvers * self.batcher.folds.n_splits * len(self.widths)
        return iterative.plan_passes(rows, replace(one, solvers=solvers), self.options)

    def costs(self, rows: Rows, n_layers: int, method: SolveMethod) -> dict[str, Cost]:
        """Of the passes that score this many layers together, by name."""
        folds, n_alphas, k = self.batcher.folds, len(self.alphas), self.batcher.targets.n_columns
        numbers, matrix, rank = self._path_numbers(rows, method)
        solving = ridge_path.flops(
            self.sizes, n_alphas, folds.is_leave_one_out or method.solver != "gram"
        )
        reordered = self.shape.direct_links or self.ranking_alpha is not None
        gathering = replace(
            fold_passes.gathering_cost(rows, self.shape, n_layers, self.batcher, method),
            # The sums of all the rows and of a split, and an eigendecomposition's three matrices.
            finish_bytes=(5 + reordered) * matrix
            + 8 * numbers
            + self._held(rows, n_layers, method),
            finish_flops=n_layers * folds.n_splits * solving * (rank / self.shape.width) ** 2,
            advice="search narrower models" + ", or use method='holdout'" * folds.is_leave_one_out,
        )
        if not self.scores_in_a_pass:
            return {self.name: gathering}
        size = len(self.widths) * n_alphas * max(k, 32 * self.scorer.normalises), numbers
        scoring = fold_passes.scoring_cost(
            rows, self.shape, n_layers, self.scored_batcher, method.precision, size
        )
        return {self.name: gathering, "scoring": scoring}

    def plans(self, rows: Rows, n_layers: int, method: SolveMethod, kept: bool) -> dict[str, Plan]:
        """With room for what the passes before leave here: if `kept`, an earlier layer's too."""
        matrix = self._path_numbers(rows, method)[1]
        before = self.headroom + kept * (matrix + self._held(rows, 1, method))
        plans, costs = {}, self.costs(rows, n_layers, method)
        if not self.sums_cells:
            return {"scoring": make_plan("scoring", rows, costs["scoring"])}
        for name, cost in costs.items():
            plans[name] = make_plan(name, rows, replace(cost, later_bytes=before))
            before += n_layers * matrix + self._held(rows, n_layers, method)
            if name == self.name and self.options.iterates:
                plans["iterating"] = self.gradient_passes(rows, method.precision).plan
        return plans

    def _path_numbers(self, rows: Rows, method: SolveMethod) -> tuple[int, int, int]:
        """The numbers in one split's solutions, the bytes of its sums, and their rank."""
        width, k = self.shape.width, self.batcher.targets.n_columns
        rank = width if method.solver == "gram" else min(len(rows), width)
        each = [
            len(self.alphas) * k + min(rank, s) * self.batcher.folds.is_leave_one_out
            for s in self.sizes
        ]
        return int(np.dot(self.sizes, each)), 8 * rank * (width + k), rank

    def _held(self, rows: Rows, n_layers: int, method: SolveMethod) -> int:
        one = np.dtype(method.precision).itemsize * self._path_numbers(rows, method)[0]
        every = one * self.batcher.folds.n_splits
        return n_layers * (every if self.scores_in_a_pass else min(every, max(one, KEPT_BYTES)))

"""The candidates that a search compares, and the rows and scores by which it compares them.

`default_grid.py` makes a grid, and `grid_costs.py` says what its passes cost. `schedule.py` cuts
that work into rounds that fit in memory, and `validation.py` does it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskelm.engine.reduce import Stage
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import ClassTargets
from daskelm.maths.linear.pruning import rank_units
from daskelm.maths.linear.qr import Sums, as_moments
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer, class_shares
from daskelm.passes.sampling import RowSampler
from daskelm.selection.fold_batches import FoldBatcher
from daskelm.selection.subsamples import Subsamples
from daskelm.solvers.options import SolverOptions
from daskelm.storage.stored_names import stored_as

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

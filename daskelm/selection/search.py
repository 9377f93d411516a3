"""A whole search: a trial of the sigmas, validation of the grid, and pruning."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm.engine.plan import Plan, plan_tasks
from daskelm.engine.rows import Rows
from daskelm.errors import SelectionWarning, format_values, warn
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.linear.ridge import Alpha
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import GramSums
from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import Statistics
from daskelm.selection import blb, criteria, default_grid, stability
from daskelm.selection.folds import BY_STABILITY, WITHOUT_FOLDS
from daskelm.selection.grid import SIGMA_TRIAL, CandidateGrid, Schedule
from daskelm.selection.leaderboard import Choice, Leaderboard, StabilityLeaderboard
from daskelm.selection.results import ScoreTable, Selection
from daskelm.selection.subsamples import Subsamples
from daskelm.selection.validation import FoldModels, ValidationResult, validate
from daskelm.solvers.options import SolverOptions

_TRIAL_ROWS, _TRIAL_SHARE, _TRIAL_WIDTHS = 2**14, 1 / 16, (128, 512)
_HOPELESS = 1.15  # times the best sigma's squared error
_MANY_ROWS = 250_000  # past these, a third sigma is not worth its time
# A default grid follows the rows, to any of 40 powers of 10 and for sigma to two digits.
_SIGMA_GRIDS, _ALPHA_GRIDS = 3600, 40
_LOPSIDED = 0.75  # the share of the largest class
_UNSEEN_ROWS, _UNSEEN_SCORES = (256, 2**16), 2**19


@dataclass(frozen=True)
class SearchResult:
    layer: Layer
    alpha: Alpha
    summed: GramSums | None  # of all the rows, through that layer
    selection: Selection
    out_of_fold: ScoredRows | None
    fold_models: FoldModels | None  # that gave the unseen rows their scores


class Search:
    def __init__(
        self,
        rows: Rows,
        request: default_grid.SearchRequest,
        family: default_grid.Family,
        statistics: Statistics,
    ):
        """Makes the folds, which may take a pass over y or the groups."""
        self.rows, self.request, self.family, self.statistics = rows, request, family, statistics
        self.sigmas = default_grid.sigmas_for(request, family, statistics.columns)
        self.grid = default_grid.study_for(rows, request, family, statistics, len(self.sigmas))
        self.seconds: dict[str, float] = {}

    def run(self, with_out_of_fold: bool) -> SearchResult:
        request, grid = self.request, self.grid
        self.schedule(grid, 1)  # a grid that does not fit is refused before any work
        self.tasks()
        first = hopeful = self.sigmas
        if trial := self._trial:
            with self.timed("trial of the sigmas"):
                first, hopeful = self._promising(trial)
        with self.timed("validation"):
            board = self._compare(grid, first)
            while edge := (table := board.table).edge("sigma", clearly=True):
                if not len(untried := _beyond(table, edge, hopeful)):
                    break
                self._compare(grid, untried[:1], board)
            found, choice, table = board.decide(request.one_standard_error)
            del board
        self._warn_of_edges(table)
        self._check_skill(np.nanmax(table.means))

        pruning = out_of_fold = models = None
        if request.prune is not False:
            width, alpha = grid.widths[choice.width], grid.alphas[choice.alpha].min()
            grid, sigma = (
                default_grid.pruning_study(grid, width, alpha, request.prune),
                found.layer.sigma,
            )
            del found
            with self.timed("pruning"):
                found, choice, pruning = self._compare(grid, np.array([sigma])).decide(True)
        layer, summed = found.narrowed(grid, choice.width)
        if with_out_of_fold:
            wanted = np.clip(_UNSEEN_SCORES // self.family.targets.n_columns, *_UNSEEN_ROWS)
            sample = self._sample(wanted)
            if grid.batcher.folds.is_leave_one_out:
                sample = RowSampler.even(
                    wanted, self.statistics.row_counts.rows, request.scheme.seed
                )
            with self.timed("scores of unseen rows"):
                if self._calibrates_apart:
                    del found
                    alone = self._study_of_one(layer.shape, grid.alphas[choice.alpha])
                    found = next(validate(self.rows, alone, [layer]))
                    models = found.models(0, np.zeros(1, int), sample)
                else:
                    models = found.models(choice.width, choice.alpha, sample)
                out_of_fold = models.out_of_fold(self.rows)

        how = request.scheme.method, grid.batcher.folds.kind, self._score_name
        dropped = np.setdiff1d(self.sigmas, table.axes["sigma"])
        nats = self._nats
        if pruning:  # any of the subsets of that size might have been kept
            wide, kept = table.choice["n_hidden"], pruning.choice["n_hidden"]
            nats += math.log(pruning.errors.size * math.comb(wide, kept))
        selection = Selection(
            *how, choice.score, table, pruning, dropped, self.seconds, self._candidates, nats
        )
        return SearchResult(layer, self._alpha(choice), summed, selection, out_of_fold, models)

    def stages(self) -> list[tuple[CandidateGrid, int]]:
        """The studies that `run` is likely to make, each with its most sigmas."""
        stages = [(self._trial, len(self.sigmas))] if self._trial else []
        stages.append((self.grid, self.max_sigmas))
        if self.request.prune is not False:
            grid = self.grid
            stages.append(
                (default_grid.pruning_study(grid, max(grid.widths), 1, self.request.prune), 1)
            )
        if self._calibrates_apart:
            stages.append((self._study_of_one(self.grid.shape, self.grid.alphas[:1]), 1))
        return stages

    def tasks(self) -> dict[str, Plan]:
        """Of the little trainings, if the method has any."""
        rows, grid, n_sigmas = self.rows, self.grid, self.max_sigmas
        if isinstance(blocks := grid.batcher.folds.assigner, Subsamples):
            cost = blb.cost(rows, grid)
            cost = replace(cost, finish_flops=n_sigmas * cost.finish_flops)
        elif self.request.scheme.method in BY_STABILITY:
            blocks = stability.subsamples_for(rows, grid, n_sigmas)
            cost = stability.cost(rows, grid, blocks, n_sigmas)
        else:
            return {}
        cost = replace(cost, batch_rows=blocks.size)
        return {"training blocks": plan_tasks("training blocks", blocks.count, cost)}

    def schedule(self, grid: CandidateGrid, n_sigmas: int, fallback: bool = False) -> Schedule:
        """By the first method or, as a `fallback`, in float64."""
        method = grid.methods(self.rows, n_sigmas)[0]
        method = replace(method, precision="float64") if fallback else method
        return Schedule.of(self.rows, grid.ahead, n_sigmas, method)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = time.perf_counter() - start

    @property
    def _score_name(self) -> str:
        """The name of the validation score, which says if it weighs classes or clips y."""
        scorer = self.grid.scorer
        weighted = scorer.weighs_classes and self._has_class_weights
        prefix = "class_weighted_" if weighted else ""
        if isinstance(scorer, Scorer) and scorer.fences:
            return scorer.name.replace("neg_", "neg_winsorised_")
        if isinstance(scorer, Scorer):
            return prefix + scorer.name
        if self._prefers_stability(self.grid):
            return f"neg_{prefix}{scorer.error_name}"
        return scorer.name

    @property
    def _has_class_weights(self) -> bool:
        return getattr(self.family.targets, "class_weight", None) is not None

    def _prefers_stability(self, grid: CandidateGrid) -> bool:
        """The trial of the sigmas goes by the squared error alone, whatever the method."""
        method = self.request.scheme.method
        return method == "hypothesis_stability" and isinstance(grid.scorer, Risk)

    @property
    def _candidates(self) -> int:
        return len(self.sigmas) * len(self.grid.widths) * len(self.grid.alphas)

    @property
    def _nats(self) -> float:
        """The log of the number of models that the search could have given."""
        others = (self.family.targets.n_columns - 1) * self.request.alpha_per_target
        grids = _SIGMA_GRIDS if self.request.sigmas is None and self.statistics.columns else 1
        grids *= _ALPHA_GRIDS if self.request.alphas is None else 1
        return math.log(self._candidates * grids) + others * math.log(len(self.grid.alphas))

    @cached_property
    def _trial(self) -> CandidateGrid | None:
        """The default sigmas are first compared by narrow ridge models, on a sample."""
        if self.request.sigmas is not None or len(self.sigmas) == 1:
            return None
        grid, widest = self.grid, self.grid.shape.n_hidden
        width = min(widest, int(np.clip(widest // 4, *_TRIAL_WIDTHS)))
        sample = self._sample(max(_TRIAL_ROWS, int(self.statistics.row_counts.rows * _TRIAL_SHARE)))
        if self.request.scheme.method in WITHOUT_FOLDS:
            scheme = replace(self.request.scheme, method="kfold", folds="random")
            folds = scheme.make(self.rows.without("groups"), self.statistics.row_counts.rows, None)
            grid = replace(grid, batcher=replace(grid.batcher, folds=folds))
        if not grid.options.is_ridge:
            ridge = SolverOptions(precision=grid.options.precision)
            alphas = default_grid.default_alphas(self.statistics, self.family, ridge)
            batcher = replace(
                grid.batcher, targets=grid.options.targets_for_ridge(grid.batcher.targets)
            )
            grid = replace(grid, batcher=batcher, options=ridge, alphas=alphas)
        return replace(
            grid,
            shape=replace(grid.shape, n_hidden=width),
            widths=[width],
            batcher=replace(grid.batcher, sampler=sample),
            scorers=[Scorer("neg_mean_squared_error", grid.batcher.targets, weighs_classes=True)],
            stage=SIGMA_TRIAL,
        )

    @property
    def max_sigmas(self) -> int:
        costly = self.statistics.row_counts.rows > _MANY_ROWS or not self.grid.options.is_ridge
        return 3 - costly if self._trial else len(self.sigmas)

    def _promising(self, trial: CandidateGrid) -> tuple[np.ndarray, np.ndarray]:
        """The sigmas to validate, and all those that the trial does not rule out."""
        means = self._compare(trial, self.sigmas).table.means
        losses = np.where(np.isnan(means), np.inf, -means).min(axis=(0, 1))
        best, *others = losses.argsort(kind="stable").tolist()
        # More rows and more units favour a larger sigma, so the next one up always stays.
        kept = [best, min(best + 1, len(losses) - 1)]
        close = losses <= _HOPELESS * losses[best]
        kept = list(dict.fromkeys(kept + [i for i in others if close[i]]))[: self.max_sigmas]
        return self.sigmas[sorted(kept)], self.sigmas[close | (self.sigmas > self.sigmas[best])]

    def _warn_of_edges(self, table: ScoreTable) -> None:
        """A default axis must be led clearly. A sigma beyond which the trial looked is no edge."""
        for name in table.axes:
            edge = table.edge(name, clearly=name in self.request.defaults)
            if edge and not (name == "sigma" and len(_beyond(table, edge, self.sigmas))):
                table.warn_of_edge(name, edge)

    def _check_skill(self, score: float) -> None:
        counts = self.statistics.labels
        error = {"accuracy": 1 - score, "neg_error_rate": -score}.get(self._score_name)
        if counts and error is not None and not self._has_class_weights:
            share = counts.weight.max() / counts.weight.sum()
            if share > _LOPSIDED and error > 0.95 * (1 - share):
                warn(
                    "No candidate is much more accurate than always answering "
                    f"{format_values(counts.labels[[counts.weight.argmax()]])}, which is right for "
                    f"{share:.2%} of the rows. To find the rare classes, use "
                    "class_weight='balanced'.",
                    SelectionWarning,
                )

    def _compare(
        self, grid: CandidateGrid, sigmas: np.ndarray, board: Leaderboard | None = None
    ) -> Leaderboard:
        if board is None and self._prefers_stability(grid):
            board = StabilityLeaderboard(self.rows, grid, self.sigmas)
        board = board or Leaderboard(grid, self.sigmas, self.request.alpha_per_target)
        for found in self._validate(grid, sigmas):
            board.enter(found)
            del found  # before the next pass begins
        return board

    def _validate(self, grid: CandidateGrid, sigmas: np.ndarray) -> Iterator[ValidationResult]:
        layers = self.family.draw(grid.shape.n_hidden, sigmas.tolist())
        if self._prefers_stability(grid):
            return criteria.with_stability(self.rows, grid, layers)
        if isinstance(grid.scorer, Risk):
            method, nats = self.request.scheme.method, math.log(self._candidates)
            return criteria.by_bound(method, self.rows, grid, layers, nats)
        if isinstance(grid.batcher.folds.assigner, Subsamples):
            return blb.validate(self.rows, grid, layers)
        return validate(self.rows, grid, layers)

    @property
    def _calibrates_apart(self) -> bool:
        """Whether the probabilities need folds of their own.

        These methods score the training rows, or train on too few to be like the final model.
        """
        if isinstance(self.family.targets, RegressionTargets):
            return False
        return self.request.scheme.method in ("blb", "rademacher", "uniform_stability")

    def _study_of_one(self, shape: LayerShape, alpha: np.ndarray) -> CandidateGrid:
        """Return k-fold validation of one candidate."""
        grid, n_rows = self.grid, self.statistics.row_counts.rows
        n_folds = min(self.request.scheme.cv, n_rows)
        scheme = replace(self.request.scheme, method="kfold", cv=n_folds)
        return replace(
            grid,
            shape=shape,
            widths=[shape.n_hidden],
            alphas=alpha,
            batcher=replace(
                grid.batcher, folds=scheme.make(self.rows, n_rows, self.statistics.labels)
            ),
            scorers=[Scorer("neg_mean_squared_error", grid.batcher.targets, weighs_classes=True)],
        )

    def _sample(self, wanted: int) -> RowSampler | None:
        statistics = self.statistics
        return RowSampler.of(
            wanted, statistics.row_counts.rows, statistics.labels, self.request.scheme.seed
        )

    def _alpha(self, choice: Choice) -> Alpha:
        alpha = self.grid.alphas[choice.alpha]
        several = self.request.alpha_per_target and self.family.targets != RegressionTargets(())
        return alpha if several else float(alpha[0])


def _beyond(table: ScoreTable, edge: int, sigmas: np.ndarray) -> np.ndarray:
    """Those of the sigmas that lie past this edge of the table's, the nearest first."""
    tried = table.axes["sigma"]
    if edge > 0:
        return sigmas[sigmas > tried.max()]
    return sigmas[sigmas < tried.min()][::-1]

"""A whole search: a trial of the sigmas, validation of the grid, and pruning."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError, silenced_warnings
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import RegressionTargets, has_class_weights
from daskelm.maths.linear.ridge import Alpha
from daskelm.passes.evaluate import ScoredRows
from daskelm.passes.gram import GramSums
from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import Statistics
from daskelm.selection import grid_costs, shortcuts, skill
from daskelm.selection.default_grid import default_alphas, make_grid, pruning_grid, sigmas_for
from daskelm.selection.grid import SIGMA_TRIAL, CandidateGrid
from daskelm.selection.leaderboard import Choice, Leaderboard
from daskelm.selection.methods import KFold, SelectionMethod
from daskelm.selection.request import SearchRequest
from daskelm.selection.results import ScoreTable, Selection
from daskelm.selection.schedule import Schedule
from daskelm.selection.scorers import squared_error_scorer
from daskelm.selection.validation import FoldModels, ValidationResult, validate
from daskelm.solvers.layer_family import MakeLayers
from daskelm.solvers.options import SolverOptions

# The trial of the sigmas takes this share of the rows, and a quarter of the units, within limits.
_TRIAL_SHARE = 1 / 16
_MIN_TRIAL_ROWS = 2**14
_TRIAL_WIDTH_RANGE = (128, 512)
_HOPELESS_RATIO = 1.15  # of a sigma's squared error to the best one's
_ROUNDING_SHARE = 1e-12  # of the worst error in a trial, below which errors tie
_MANY_ROWS = 250_000  # past these, a third sigma is not worth its time

# How many default grids there could have been, for a certificate. They follow the rows to any of 40
# powers of 10, and for sigma to two digits.
_N_SIGMA_GRIDS = 3600
_N_ALPHA_GRIDS = 40

_OUT_OF_FOLD_SCORES = 2**19  # that are kept for calibration and plots
_OUT_OF_FOLD_ROW_RANGE = (256, 2**16)  # the least and the most rows whose scores are kept


@dataclass(frozen=True)
class SearchResult:
    """The candidate that won, and what the search has already computed for it."""

    layer: Layer
    alpha: Alpha
    summed: GramSums | None  # of all the rows, through that layer
    selection: Selection
    out_of_fold: ScoredRows | None  # a sample of rows, scored by models that had not seen them
    fold_models: FoldModels | None  # those models


class Search:
    """Chooses sigma, the width and alpha for one family of hidden layers.

    Making it lays out the folds and the grid, which may take a pass over y or the groups. `run`
    does the work, and `selection/search_plan.py` predicts what that will cost.
    """

    def __init__(
        self,
        rows: Rows,
        request: SearchRequest,
        *,
        method: SelectionMethod,
        shape: LayerShape,
        scaler: Scaler,
        statistics: Statistics,
        make_layers: MakeLayers | None = None,
    ) -> None:
        """Lay out the search. One without `make_layers` can only be planned."""
        if request.fit.family.depends_on_y:
            raise InputError(
                "This hidden layer learns from the targets of all the rows, so none is left that "
                "could validate it. Fit it without a search."
            )
        self.rows = rows
        self.request = request
        self.method = method
        self.statistics = statistics
        self.sigmas = sigmas_for(request, scaler, statistics.columns)
        grid = make_grid(
            rows,
            request,
            method=method,
            shape=shape,
            statistics=statistics,
            n_sigmas=len(self.sigmas),
        )
        self.grid = shortcuts.with_sample(grid, request, method, statistics)
        self.candidate_shape = shape  # before the grid sets its width
        self._make_layers = make_layers
        self.seconds: dict[str, float] = {}  # that each stage took

    @property
    def shape(self) -> LayerShape:
        """The shape of the widest layer that can come out."""
        return self.grid.shape

    def run(self, with_out_of_fold: bool) -> SearchResult:
        """Score the candidates and choose one. `with_out_of_fold` also scores held-out rows."""
        best, choice, table = self._validate_grid()
        best_score = np.nanmax(table.means)
        if self.request.has_default_scoring and skill.needs_ranking(best, table):
            best, choice, table = self._validate_by_ranking() or (best, choice, table)
        self._warn_of_edges(table)
        skill.warn_if_unskilled(self.grid, self._score_name, best_score, self.statistics.labels)

        pruning = None
        if self.request.prune is not False:
            alpha = best.grid.alphas[choice.alpha_indices].min()
            width = best.grid.widths[choice.width_index]
            grid = pruning_grid(self.grid, width, alpha, self.request.prune)
            sigmas = np.array([best.layer.sigma])
            del best  # before the next pass begins
            with self.timed("pruning"):
                board = self._compare(self.method, grid, sigmas)
                best, choice, pruning = board.decide(one_standard_error=True)
                del board
        layer, summed = best.narrow_to(choice.width_index)
        alphas = best.grid.alphas[choice.alpha_indices]

        out_of_fold = None
        models = None
        if with_out_of_fold:
            sampler = self._out_of_fold_sampler()
            with self.timed("scores of unseen rows"):
                if self.needs_calibration_folds:
                    del best
                    alone = self.grid_of_one(layer.shape, alphas)
                    best = next(validate(self.rows, alone, [layer]))
                    models = best.fold_models(0, np.zeros(1, int), sampler)
                else:
                    models = best.fold_models(choice.width_index, choice.alpha_indices, sampler)
                out_of_fold = models.out_of_fold(self.rows)

        selection = Selection(
            method=self.method.name,
            folds=self.grid.batcher.folds.kind,
            scoring=self._score_name,
            score=choice.score,
            grid=table,
            pruning=pruning,
            dropped_sigmas=np.setdiff1d(self.sigmas, table.axes["sigma"]),
            seconds=self.seconds,
            candidates=self._n_candidates,
            nats=self._nats(table, pruning),
            sample_rows=self.sample_rows,
        )
        return SearchResult(
            layer=layer,
            alpha=self._alpha(alphas),
            summed=summed,
            selection=selection,
            out_of_fold=out_of_fold,
            fold_models=models,
        )

    def schedule(self, grid: CandidateGrid, n_sigmas: int, in_float64: bool = False) -> Schedule:
        """Plan the passes of a grid by its first method, or as they would be in float64."""
        method = grid_costs.solve_methods(self.rows, grid, n_sigmas)[0]
        if in_float64:
            method = replace(method, precision="float64")
        return Schedule.of(self.rows, grid_costs.with_startup_headroom(grid), n_sigmas, method)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Record how long a stage takes, for the report."""
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start

    @cached_property
    def trial(self) -> CandidateGrid | None:
        """The grid that first compares the default sigmas, by narrow ridge models on a sample."""
        if self.request.sigmas is not None or len(self.sigmas) == 1:
            return None
        grid = self.grid
        batcher = grid.batcher
        if self.method.makes_own_samples:
            scheme = replace(self.request.scheme, folds="random")
            folds = KFold().split(self.rows.without("groups"), scheme, self._n_usable, None)
            batcher = replace(batcher, folds=folds)
        if not grid.options.is_ridge:
            batcher = replace(batcher, targets=grid.options.targets_for_ridge(batcher.targets))
            ridge = SolverOptions(precision=grid.options.precision)
            alphas = default_alphas(replace(self.request.fit, options=ridge), self.statistics)
            grid = replace(grid, options=ridge, alphas=alphas)
        widest = grid.shape.n_hidden
        width = min(widest, int(np.clip(widest // 4, *_TRIAL_WIDTH_RANGE)))
        if self.narrow_part:  # which is itself a trial of the sigmas at a quarter of the units
            width = min(width, self.narrow_part.shape.n_hidden // 2)
        sampler = self._sampler(max(_MIN_TRIAL_ROWS, int(self._n_validated * _TRIAL_SHARE)))
        return replace(
            grid.with_scorers(squared_error_scorer(batcher.targets)),
            shape=replace(grid.shape, n_hidden=width),
            widths=[width],
            batcher=replace(batcher, sampler=sampler),
            stage=SIGMA_TRIAL,
        )

    @property
    def narrow_part(self) -> CandidateGrid | None:
        """The grid without its wide models, if only the finalists among those are scored."""
        return shortcuts.narrow_part(self.grid, self.request, self.method)

    @property
    def max_sigmas(self) -> int:
        """How many sigmas are validated after the trial, unless the best lies at their edge."""
        if not self.trial:
            return len(self.sigmas)
        is_costly = self._n_validated > _MANY_ROWS or not self.grid.options.is_ridge
        return 2 if is_costly else 3

    @property
    def sample_rows(self) -> int | None:
        """About how many rows make the choice, or None if all of them do."""
        return self._n_validated if self.grid.batcher.sampler else None

    @property
    def needs_calibration_folds(self) -> bool:
        """Whether a classifier's probabilities need folds beside those of the method."""
        classifies = not isinstance(self.request.fit.targets, RegressionTargets)
        return classifies and not self.method.gives_out_of_fold_scores

    def grid_of_one(self, shape: LayerShape, alpha: np.ndarray) -> CandidateGrid:
        """Return the grid that validates one candidate by k-fold."""
        scheme = replace(self.request.scheme, cv=min(self.request.scheme.cv, self._n_usable))
        folds = KFold().split(self.rows, scheme, self._n_usable, self.statistics.labels)
        batcher = replace(self.grid.batcher, folds=folds)
        return replace(
            self.grid.with_scorers(squared_error_scorer(batcher.targets)),
            shape=shape,
            widths=[shape.n_hidden],
            alphas=alpha,
            batcher=batcher,
        )

    def _validate_grid(self) -> tuple[ValidationResult, Choice, ScoreTable]:
        """Validate the promising sigmas, and further ones for as long as the best is at an edge."""
        # A grid that does not fit in memory is refused before any work.
        self.schedule(self.grid, 1)
        self.method.plan_trainings(self.rows, self.grid, self.max_sigmas)

        promising = not_ruled_out = self.sigmas
        if self.trial:
            with self.timed("trial of the sigmas"):
                promising, not_ruled_out = self._sigmas_after_trial
        with self.timed("validation"):
            board = self._make_board(self.method, self.grid)
            first_part = self.narrow_part or self.grid
            self._compare(self.method, first_part, promising, board=board)
            while edge := board.table.find_edge("sigma", clearly=True):
                untried = _sigmas_beyond(board.table, edge, not_ruled_out)
                if not len(untried):
                    break
                self._compare(self.method, first_part, untried[:1], board=board)
            if self.narrow_part:
                for wide_part, sigma in shortcuts.finalists(self.grid, board):
                    self._compare(self.method, wide_part, np.array([sigma]), board=board)
            return board.decide(self.request.one_standard_error)

    def _validate_by_ranking(self) -> tuple[ValidationResult, Choice, ScoreTable] | None:
        """Validate the grid again by ROC AUC. Return None if there is no room for that."""
        by_accuracy = self.grid
        self.grid = skill.by_ranking(by_accuracy, self.statistics)
        try:
            with silenced_warnings():  # the first validation has given those that matter
                return self._validate_grid()
        except MemoryLimitError:
            self.grid = by_accuracy
            return None

    @cached_property
    def _sigmas_after_trial(self) -> tuple[np.ndarray, np.ndarray]:
        """The sigmas to validate, and all those that the trial does not rule out."""
        assert self.trial is not None
        # Whatever the method, the trial goes by the squared error in its folds.
        means = self._compare(KFold(), self.trial, self.sigmas).table.means
        errors = np.where(np.isnan(means), np.inf, -means).min(axis=(0, 1))
        errors = np.maximum(errors, _ROUNDING_SHARE * np.nanmax(-means, initial=0))
        best, *others = errors.argsort(kind="stable").tolist()
        is_close = errors <= _HOPELESS_RATIO * errors[best]
        # More rows and more units favour a larger sigma, so the next one up always stays.
        ranked = [best, min(best + 1, len(errors) - 1), *(i for i in others if is_close[i])]
        promising = list(dict.fromkeys(ranked))[: self.max_sigmas]
        is_larger = self.sigmas > self.sigmas[best]
        return self.sigmas[sorted(promising)], self.sigmas[is_close | is_larger]

    def _compare(
        self,
        method: SelectionMethod,
        grid: CandidateGrid,
        sigmas: np.ndarray,
        board: Leaderboard | None = None,
    ) -> Leaderboard:
        """Validate a grid at these sigmas, and add the results to a new or a given board."""
        if board is None:
            board = self._make_board(method, grid)
        assert self._make_layers is not None
        layers = self._make_layers(grid.shape.n_hidden, sigmas.tolist())
        if grid.shape.takes_sparse_rows and layers[0].shape.is_in_memory:
            # The plans must not count these weights a second time.
            grid = replace(grid, shape=replace(grid.shape, is_in_memory=True))
        for result in method.validate(self.rows, grid, layers, self._n_candidates):
            board.add(result)
            del result  # before the next pass begins
        return board

    def _make_board(self, method: SelectionMethod, grid: CandidateGrid) -> Leaderboard:
        return method.make_leaderboard(self.rows, grid, self.sigmas, self.request.alpha_per_target)

    def _warn_of_edges(self, table: ScoreTable) -> None:
        """Warn of each axis whose best value is its first or last.

        On a default axis it must lead clearly. A sigma beyond which the trial looked is no edge.
        """
        for name in table.axes:
            edge = table.find_edge(name, clearly=name in self.request.default_axes)
            if edge and not (name == "sigma" and len(_sigmas_beyond(table, edge, self.sigmas))):
                table.warn_of_edge(name, edge)

    def _nats(self, table: ScoreTable, pruning: ScoreTable | None) -> float:
        """Return the log of the number of models that the search could have given."""
        request = self.request
        n_grids = 1
        if request.sigmas is None and self.statistics.columns:
            n_grids *= _N_SIGMA_GRIDS
        if request.alphas is None:
            n_grids *= _N_ALPHA_GRIDS
        nats = math.log(self._n_candidates * n_grids)
        if request.alpha_per_target:
            nats += (request.fit.targets.n_columns - 1) * math.log(len(self.grid.alphas))
        if pruning:  # any of the subsets of that size might have been kept
            n_subsets = math.comb(table.choice["n_hidden"], pruning.choice["n_hidden"])
            nats += math.log(pruning.errors.size * n_subsets)
        return nats

    def _out_of_fold_sampler(self) -> RowSampler | None:
        """Return what samples the held-out rows whose scores are kept."""
        n_columns = self.request.fit.targets.n_columns
        n_rows = np.clip(_OUT_OF_FOLD_SCORES // n_columns, *_OUT_OF_FOLD_ROW_RANGE)
        if self.grid.batcher.folds.is_leave_one_out:  # a row must keep its training weight
            return RowSampler.uniform(n_rows, self._n_usable, self.request.scheme.seed)
        return self._sampler(n_rows)

    def _sampler(self, n_rows: int) -> RowSampler | None:
        """Return what samples about this many rows, or None if there are no more than that."""
        labels = self.statistics.labels
        return RowSampler.of(n_rows, self._n_usable, labels, self.request.scheme.seed)

    def _alpha(self, alphas: np.ndarray) -> Alpha:
        """Return the chosen alpha: one for each target if that was asked for and y is a matrix."""
        targets = self.request.fit.targets
        is_vector = isinstance(targets, RegressionTargets) and not targets.row_shape
        return alphas if self.request.alpha_per_target and not is_vector else float(alphas[0])

    @property
    def _score_name(self) -> str:
        scorer = self.grid.scorer
        is_weighted = scorer.weighs_classes and has_class_weights(self.request.fit.targets)
        return self.method.score_name(scorer, "class_weighted_" if is_weighted else "")

    @property
    def _n_candidates(self) -> int:
        return len(self.sigmas) * len(self.grid.widths) * len(self.grid.alphas)

    @property
    def _n_usable(self) -> int:
        return self.statistics.row_counts.rows

    @property
    def _n_validated(self) -> int:
        """The number of rows that the splits share out: all, or about that of their sample."""
        sampler = self.grid.batcher.sampler
        return round(self._n_usable * ((sampler and sampler.weight_factor) or 1))


def _sigmas_beyond(table: ScoreTable, edge: int, sigmas: np.ndarray) -> np.ndarray:
    """Return those of the sigmas that lie past this edge of the table's, the nearest first."""
    tried = table.axes["sigma"]
    if edge > 0:
        return sigmas[sigmas > tried.max()]
    return sigmas[sigmas < tried.min()][::-1]

"""A whole search: a trial of the sigmas, validation of the grid, and pruning."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskelm.engine.plan import Plan, plan_of_tasks
from daskelm.engine.rows import Rows
from daskelm.errors import SelectionWarning, listed, warn
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.targets import Numbers
from daskelm.maths.linear.ridge import Alpha
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.evaluate import Scored
from daskelm.passes.gram import Gathered
from daskelm.passes.sampling import Thinning
from daskelm.passes.statistics import Survey
from daskelm.selection import blb, criteria, default_grid, stability
from daskelm.selection.folds import BY_STABILITY, WITHOUT_FOLDS
from daskelm.selection.grid import SIGMA_TRIAL, Schedule, Study
from daskelm.selection.leaderboard import Choice, Leaderboard, StabilityLeaderboard
from daskelm.selection.results import Selection, Table
from daskelm.selection.subsamples import Blocks
from daskelm.selection.validation import FoldModels, Validated, validate
from daskelm.solvers.options import Recipe

_TRIAL_ROWS, _TRIAL_SHARE, _TRIAL_WIDTHS = 2**14, 1 / 16, (128, 512)
_HOPELESS = 1.15  # times the best sigma's squared error
_MANY_ROWS = 250_000  # past these, a third sigma is not worth its time
# A default grid follows the rows, to any of 40 powers of 10 and for sigma to two digits.
_SIGMA_GRIDS, _ALPHA_GRIDS = 3600, 40
_LOPSIDED = 0.75  # the share of the largest class
_UNSEEN_ROWS, _UNSEEN_SCORES = (256, 2**16), 2**19


@dataclass(frozen=True)
class Winner:
    layer: Layer
    alpha: Alpha
    gathered: Gathered | None  # of all the rows, through that layer
    selection: Selection
    unseen: Scored | None
    fold_models: FoldModels | None  # that gave the unseen rows their scores


class Search:
    def __init__(
        self, rows: Rows, request: default_grid.Request, family: default_grid.Family, survey: Survey
    ):
        """Makes the folds, which may take a pass over y or the groups."""
        self.rows, self.request, self.family, self.survey = rows, request, family, survey
        self.sigmas = default_grid.sigmas_for(request, family, survey.columns)
        self.study = default_grid.study_for(rows, request, family, survey, len(self.sigmas))
        self.seconds: dict[str, float] = {}

    def run(self, with_unseen: bool) -> Winner:
        request, study = self.request, self.study
        self.schedule(study, 1)  # a grid that does not fit is refused before any work
        self.tasks()
        first = hopeful = self.sigmas
        if trial := self._trial:
            with self.timed("trial of the sigmas"):
                first, hopeful = self._promising(trial)
        with self.timed("validation"):
            board = self._compare(study, first)
            while edge := (table := board.table).edge("sigma", clearly=True):
                if not len(untried := _beyond(table, edge, hopeful)):
                    break
                self._compare(study, untried[:1], board)
            found, choice, table = board.decide(request.one_standard_error)
            del board
        self._warn_of_edges(table)
        self._check_skill(np.nanmax(table.means))

        pruning = unseen = models = None
        if request.prune is not False:
            width, alpha = study.widths[choice.width], study.alphas[choice.alpha].min()
            study, sigma = (
                default_grid.pruning_study(study, width, alpha, request.prune),
                found.layer.sigma,
            )
            del found
            with self.timed("pruning"):
                found, choice, pruning = self._compare(study, np.array([sigma])).decide(True)
        layer, gathered = found.narrowed(study, choice.width)
        if with_unseen:
            wanted = np.clip(_UNSEEN_SCORES // self.family.targets.n_columns, *_UNSEEN_ROWS)
            sample = self._sample(wanted)
            if study.feed.folds.leaves_out:
                sample = Thinning.even(wanted, self.survey.tally.rows, request.scheme.seed)
            with self.timed("scores of unseen rows"):
                if self._calibrates_apart:
                    del found
                    alone = self._study_of_one(layer.shape, study.alphas[choice.alpha])
                    found = next(validate(self.rows, alone, [layer]))
                    models = found.models(0, np.zeros(1, int), sample)
                else:
                    models = found.models(choice.width, choice.alpha, sample)
                unseen = models.unseen(self.rows)

        how = request.scheme.method, study.feed.folds.kind, self._score_name
        dropped = np.setdiff1d(self.sigmas, table.axes["sigma"])
        nats = self._nats
        if pruning:  # any of the subsets of that size might have been kept
            wide, kept = table.choice["n_hidden"], pruning.choice["n_hidden"]
            nats += math.log(pruning.errors.size * math.comb(wide, kept))
        selection = Selection(
            *how, choice.score, table, pruning, dropped, self.seconds, self._candidates, nats
        )
        return Winner(layer, self._alpha(choice), gathered, selection, unseen, models)

    def stages(self) -> list[tuple[Study, int]]:
        """The studies that `run` is likely to make, each with its most sigmas."""
        stages = [(self._trial, len(self.sigmas))] if self._trial else []
        stages.append((self.study, self.most_sigmas))
        if self.request.prune is not False:
            study = self.study
            stages.append(
                (default_grid.pruning_study(study, max(study.widths), 1, self.request.prune), 1)
            )
        if self._calibrates_apart:
            stages.append((self._study_of_one(self.study.shape, self.study.alphas[:1]), 1))
        return stages

    def tasks(self) -> dict[str, Plan]:
        """Of the little trainings, if the method has any."""
        rows, study, n_sigmas = self.rows, self.study, self.most_sigmas
        if isinstance(blocks := study.feed.folds.dealer, Blocks):
            cost = blb.cost(rows, study)
            cost = replace(cost, finish_flops=n_sigmas * cost.finish_flops)
        elif self.request.scheme.method in BY_STABILITY:
            blocks = stability.blocks_for(rows, study, n_sigmas)
            cost = stability.cost(rows, study, blocks, n_sigmas)
        else:
            return {}
        cost = replace(cost, tile_rows=blocks.size)
        return {"training blocks": plan_of_tasks("training blocks", blocks.count, cost)}

    def schedule(self, study: Study, n_sigmas: int, fallback: bool = False) -> Schedule:
        """By the first method or, as a `fallback`, in float64."""
        method = study.methods(self.rows, n_sigmas)[0]
        method = replace(method, precision="float64") if fallback else method
        return Schedule.of(self.rows, study.ahead, n_sigmas, method)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = time.perf_counter() - start

    @property
    def _score_name(self) -> str:
        """The name of the validation score, which says if it weighs classes or clips y."""
        scorer = self.study.scorer
        weighted = scorer.weighs_classes and self._has_class_weights
        prefix = "class_weighted_" if weighted else ""
        if isinstance(scorer, Scorer) and scorer.fences:
            return scorer.name.replace("neg_", "neg_winsorised_")
        if isinstance(scorer, Scorer):
            return prefix + scorer.name
        if self._prefers_stability(self.study):
            return f"neg_{prefix}{scorer.error_name}"
        return scorer.name

    @property
    def _has_class_weights(self) -> bool:
        return getattr(self.family.targets, "class_weight", None) is not None

    def _prefers_stability(self, study: Study) -> bool:
        """The trial of the sigmas goes by the squared error alone, whatever the method."""
        method = self.request.scheme.method
        return method == "hypothesis_stability" and isinstance(study.scorer, Risk)

    @property
    def _candidates(self) -> int:
        return len(self.sigmas) * len(self.study.widths) * len(self.study.alphas)

    @property
    def _nats(self) -> float:
        """The log of the number of models that the search could have given."""
        others = (self.family.targets.n_columns - 1) * self.request.alpha_per_target
        grids = _SIGMA_GRIDS if self.request.sigmas is None and self.survey.columns else 1
        grids *= _ALPHA_GRIDS if self.request.alphas is None else 1
        return math.log(self._candidates * grids) + others * math.log(len(self.study.alphas))

    @cached_property
    def _trial(self) -> Study | None:
        """The default sigmas are first compared by narrow ridge models, on a sample."""
        if self.request.sigmas is not None or len(self.sigmas) == 1:
            return None
        study, widest = self.study, self.study.shape.n_hidden
        width = min(widest, int(np.clip(widest // 4, *_TRIAL_WIDTHS)))
        sample = self._sample(max(_TRIAL_ROWS, int(self.survey.tally.rows * _TRIAL_SHARE)))
        if self.request.scheme.method in WITHOUT_FOLDS:
            scheme = replace(self.request.scheme, method="kfold", folds="random")
            folds = scheme.make(self.rows.without("groups"), self.survey.tally.rows, None)
            study = replace(study, feed=replace(study.feed, folds=folds))
        if not study.recipe.is_ridge:
            ridge = Recipe(precision=study.recipe.precision)
            alphas = default_grid.default_alphas(self.survey, self.family, ridge)
            feed = replace(study.feed, targets=study.recipe.targets_for_ridge(study.feed.targets))
            study = replace(study, feed=feed, recipe=ridge, alphas=alphas)
        return replace(
            study,
            shape=replace(study.shape, n_hidden=width),
            widths=[width],
            feed=replace(study.feed, thinning=sample),
            scorers=[Scorer("neg_mean_squared_error", study.feed.targets, weighs_classes=True)],
            stage=SIGMA_TRIAL,
        )

    @property
    def most_sigmas(self) -> int:
        costly = self.survey.tally.rows > _MANY_ROWS or not self.study.recipe.is_ridge
        return 3 - costly if self._trial else len(self.sigmas)

    def _promising(self, trial: Study) -> tuple[np.ndarray, np.ndarray]:
        """The sigmas to validate, and all those that the trial does not rule out."""
        means = self._compare(trial, self.sigmas).table.means
        losses = np.where(np.isnan(means), np.inf, -means).min(axis=(0, 1))
        best, *others = losses.argsort(kind="stable").tolist()
        # More rows and more units favour a larger sigma, so the next one up always stays.
        kept = [best, min(best + 1, len(losses) - 1)]
        close = losses <= _HOPELESS * losses[best]
        kept = list(dict.fromkeys(kept + [i for i in others if close[i]]))[: self.most_sigmas]
        return self.sigmas[sorted(kept)], self.sigmas[close | (self.sigmas > self.sigmas[best])]

    def _warn_of_edges(self, table: Table) -> None:
        """A default axis must be led clearly. A sigma beyond which the trial looked is no edge."""
        for name in table.axes:
            edge = table.edge(name, clearly=name in self.request.defaults)
            if edge and not (name == "sigma" and len(_beyond(table, edge, self.sigmas))):
                table.warn_of_edge(name, edge)

    def _check_skill(self, score: float) -> None:
        counts = self.survey.labels
        error = {"accuracy": 1 - score, "neg_error_rate": -score}.get(self._score_name)
        if counts and error is not None and not self._has_class_weights:
            share = counts.weight.max() / counts.weight.sum()
            if share > _LOPSIDED and error > 0.95 * (1 - share):
                warn(
                    "No candidate is much more accurate than always answering "
                    f"{listed(counts.labels[[counts.weight.argmax()]])}, which is right for "
                    f"{share:.2%} of the rows. To find the rare classes, use "
                    "class_weight='balanced'.",
                    SelectionWarning,
                )

    def _compare(
        self, study: Study, sigmas: np.ndarray, board: Leaderboard | None = None
    ) -> Leaderboard:
        if board is None and self._prefers_stability(study):
            board = StabilityLeaderboard(self.rows, study, self.sigmas)
        board = board or Leaderboard(study, self.sigmas, self.request.alpha_per_target)
        for found in self._validate(study, sigmas):
            board.enter(found)
            del found  # before the next pass begins
        return board

    def _validate(self, study: Study, sigmas: np.ndarray) -> Iterator[Validated]:
        layers = self.family.draw(study.shape.n_hidden, sigmas.tolist())
        if self._prefers_stability(study):
            return criteria.with_stability(self.rows, study, layers)
        if isinstance(study.scorer, Risk):
            method, nats = self.request.scheme.method, math.log(self._candidates)
            return criteria.by_bound(method, self.rows, study, layers, nats)
        if isinstance(study.feed.folds.dealer, Blocks):
            return blb.validate(self.rows, study, layers)
        return validate(self.rows, study, layers)

    @property
    def _calibrates_apart(self) -> bool:
        """Whether the probabilities need folds of their own.

        These methods score the training rows, or train on too few to be like the final model.
        """
        if isinstance(self.family.targets, Numbers):
            return False
        return self.request.scheme.method in ("blb", "rademacher", "uniform_stability")

    def _study_of_one(self, shape: LayerShape, alpha: np.ndarray) -> Study:
        """Return k-fold validation of one candidate."""
        study, n_rows = self.study, self.survey.tally.rows
        n_folds = min(self.request.scheme.cv, n_rows)
        scheme = replace(self.request.scheme, method="kfold", cv=n_folds)
        return replace(
            study,
            shape=shape,
            widths=[shape.n_hidden],
            alphas=alpha,
            feed=replace(study.feed, folds=scheme.make(self.rows, n_rows, self.survey.labels)),
            scorers=[Scorer("neg_mean_squared_error", study.feed.targets, weighs_classes=True)],
        )

    def _sample(self, wanted: int) -> Thinning | None:
        survey = self.survey
        return Thinning.of(wanted, survey.tally.rows, survey.labels, self.request.scheme.seed)

    def _alpha(self, choice: Choice) -> Alpha:
        alpha = self.study.alphas[choice.alpha]
        several = self.request.alpha_per_target and self.family.targets != Numbers(())
        return alpha if several else float(alpha[0])


def _beyond(table: Table, edge: int, sigmas: np.ndarray) -> np.ndarray:
    """Those of the sigmas that lie past this edge of the table's, the nearest first."""
    tried = table.axes["sigma"]
    if edge > 0:
        return sigmas[sigmas > tried.max()]
    return sigmas[sigmas < tried.min()][::-1]

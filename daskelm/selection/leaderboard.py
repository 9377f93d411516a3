"""Picks a candidate from the scores."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer
from daskelm.maths.stats.risk import Risk
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.results import AXES, ScoreTable
from daskelm.selection.validation import ValidationResult, validate

_NUDGE = 1e-9  # far less than one row in any score


class Choice(NamedTuple):
    """A width and each target's alpha, by position."""

    width: int
    alpha: np.ndarray  # one entry if the targets share it
    score: float

    @classmethod
    def best(cls, scores: np.ndarray) -> Self:
        """From mean scores by [alpha, width, target]. NaN cannot win, and the first wins a tie."""
        scores = np.where(np.isnan(scores), -np.inf, scores)
        alphas, by_width = scores.argmax(axis=0), scores.max(axis=0).mean(axis=1)
        width = int(np.lexsort((alphas[:, 0], -by_width))[0])
        return cls(width, alphas[width], float(by_width[width]))

    @classmethod
    def simplest(
        cls, scores: np.ndarray, least: float, widths: np.ndarray, alphas: np.ndarray
    ) -> Self:
        """The fewest units, and then the largest alphas, that score at least `least`."""
        scores = np.where(np.isnan(scores), -np.inf, scores)
        tops = scores.max(axis=0)
        width = int(np.argmin(np.where(tops.mean(axis=1) >= least, widths, np.inf)))
        enough = scores[:, width] >= tops[width] - (tops[width].mean() - least)
        alpha = np.where(enough, alphas[:, None], -np.inf).argmax(axis=0)
        return cls(width, alpha, float(scores[alpha, width, np.arange(len(alpha))].mean()))


class Leaderboard:
    """Takes each sigma's results as they come, and holds on to the sums of the best alone."""

    def __init__(self, grid: CandidateGrid, sigmas: np.ndarray, alpha_per_target: bool) -> None:
        self._study, self._per_target = grid, alpha_per_target
        self._sigmas = sigmas
        self._scores: dict[int, np.ndarray] = {}  # by sigma's place: [split, alpha, width]
        self._errors: dict[int, np.ndarray] = {}
        self._leader: ValidationResult | None = None

    @property
    def table(self) -> ScoreTable:
        """Of the sigmas that have been entered, with the leader's best as the choice."""
        assert self._leader is not None
        return self._table(self._leader, Choice.best(self._merits(self._leader)))

    def enter(self, found: ValidationResult) -> None:
        scores, place = found.scores.mean(axis=-1), self._place(found)
        self._scores[place], self._errors[place] = scores, self._standard_errors(found, scores)
        self._leader = min(found, self._leader or found, key=self._rank)

    def decide(self, one_standard_error: bool) -> tuple[ValidationResult, Choice, ScoreTable]:
        found = self._leader
        assert found is not None
        means = self._means(found)
        choice = Choice.best(self._merits(found))
        choice = choice._replace(score=float(means[choice.alpha, choice.width].diagonal().mean()))
        if one_standard_error and np.isfinite(choice.score):
            least = choice.score - (table := self._table(found, choice)).errors[table.chosen]
            choice = Choice.simplest(means, least, table.axes["n_hidden"], table.axes["alpha"])
        table = self._table(found, choice)
        pinned = (self._study.options.precision, self._study.options.solver) != ("auto", "auto")
        table.warn_of_gaps("use precision='auto' and solver='auto'" if pinned else "")
        return found, choice, table

    def _standard_errors(self, found: ValidationResult, scores: np.ndarray) -> np.ndarray:
        rows = found.test_rows
        if len(scores) == 1:
            return self._study.scorer.standard_error(scores[0], rows[0])
        # Splits that test the same rows again add nothing.
        share = max(rows.mean() / found.summed.row_counts.rows, 1 / len(scores))
        return scores.std(axis=0, ddof=1) * np.sqrt(share)

    def _place(self, found: ValidationResult) -> int:
        return self._sigmas.tolist().index(found.layer.sigma)

    def _means(self, found: ValidationResult) -> np.ndarray:
        scores = found.scores if self._per_target else found.scores.mean(axis=-1, keepdims=True)
        return scores.mean(axis=0)

    def _merits(self, found: ValidationResult) -> np.ndarray:
        return self._means(found) + _NUDGE * found.tiebreak / len(found.scores)

    def _rank(self, found: ValidationResult) -> tuple[float, int, int, int]:
        choice = Choice.best(self._merits(found))
        return -choice.score, choice.alpha[0], choice.width, self._place(found)

    def _table(self, found: ValidationResult, choice: Choice) -> ScoreTable:
        """It has one alpha for all the targets."""
        alpha, grid, places = choice.alpha, self._study, sorted(self._scores)
        if len(alpha) > 1:
            alpha = Choice.best(found.scores[:, :, [choice.width]].mean((0, -1))[..., None]).alpha
        axes = grid.alphas, np.array(grid.widths), self._sigmas[places]
        return ScoreTable(
            dict(zip(AXES, axes, strict=True)),
            np.stack([self._scores[place] for place in places], axis=-1),
            np.stack([self._errors[place] for place in places], axis=-1),
            (int(alpha[0]), choice.width, places.index(self._place(found))),
        )


class StabilityLeaderboard(Leaderboard):
    """Chooses the most stable candidate, at any sigma, within a standard error of the best."""

    def __init__(self, rows: Rows, grid: CandidateGrid, sigmas: np.ndarray) -> None:
        super().__init__(grid, sigmas, alpha_per_target=False)
        self._rows = rows
        self._stability: dict[int, np.ndarray] = {}  # by sigma's place: [alpha, width]
        self._layers: dict[int, Layer] = {}

    def enter(self, found: ValidationResult) -> None:
        assert found.stability is not None
        place = self._place(found)
        self._stability[place], self._layers[place] = found.stability, found.layer
        super().enter(found)

    def decide(self, one_standard_error: bool) -> tuple[ValidationResult, Choice, ScoreTable]:
        """With `one_standard_error`, the simplest candidate is taken in place of the most stable.

        Only the sums of the sigma with the best score are held, so another's are made again.
        """
        found, choice, table = super().decide(one_standard_error)
        if one_standard_error:
            return found, choice, table
        alpha, width, sigma = map(
            int, np.unravel_index(table.by_stability()[0], table.errors.shape)
        )
        place = sorted(self._layers)[sigma]
        if place != self._place(found):
            del found
            self._leader = None
            found = next(validate(self._rows, self._study, [self._layers[place]]))
        table = replace(table, chosen=(alpha, width, sigma))
        return found, Choice(width, np.array([alpha]), float(table.means[table.chosen])), table

    def _standard_errors(self, found: ValidationResult, scores: np.ndarray) -> np.ndarray:
        """Five folds' spread would be a noisier estimate than this."""
        risk = self._study.scorer
        assert isinstance(risk, Risk)
        tested = min(found.test_rows.sum(), self._study.subsampling.n_tested)
        return risk.standard_error_of_mean(-scores.mean(axis=0), tested)

    def _table(self, found: ValidationResult, choice: Choice) -> ScoreTable:
        by_sigma = [self._stability[place] for place in sorted(self._stability)]
        return replace(super()._table(found, choice), stability=np.stack(by_sigma, axis=-1))

"""Collects the scores of a search, one sigma at a time, and chooses a candidate by them."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.maths.features.layer import Layer
from daskelm.maths.stats.risk import Risk
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.results import AXES, ScoreTable
from daskelm.selection.validation import ValidationResult, validate

_TIEBREAK_WEIGHT = 1e-9  # which moves any score far less than one row does


class Choice(NamedTuple):
    """A candidate of one result, by its indices in that result's grid, and its mean score."""

    width_index: int
    alpha_indices: np.ndarray  # one for each target, or a single one that they share
    score: float

    @classmethod
    def best(cls, scores: np.ndarray) -> Self:
        """Return the candidate with the best of these mean scores, by [alpha, width, target].

        NaN cannot win. A tie goes to the earlier alpha, and then to the earlier width.
        """
        scores = np.where(np.isnan(scores), -np.inf, scores)
        best_alphas = scores.argmax(axis=0)  # [width, target]
        by_width = scores.max(axis=0).mean(axis=1)
        width = int(np.lexsort((best_alphas[:, 0], -by_width))[0])
        return cls(width, best_alphas[width], float(by_width[width]))

    @classmethod
    def simplest(
        cls, scores: np.ndarray, min_score: float, widths: np.ndarray, alphas: np.ndarray
    ) -> Self:
        """Return the fewest units, and then the largest alphas, that score at least `min_score`."""
        scores = np.where(np.isnan(scores), -np.inf, scores)
        best_scores = scores.max(axis=0)  # [width, target]
        width = int(np.argmin(np.where(best_scores.mean(axis=1) >= min_score, widths, np.inf)))
        slack = best_scores[width].mean() - min_score  # which each target may give up
        is_enough = scores[:, width] >= best_scores[width] - slack
        alpha = np.where(is_enough, alphas[:, None], -np.inf).argmax(axis=0)
        return cls(width, alpha, float(scores[alpha, width, np.arange(len(alpha))].mean()))


class Leaderboard:
    """The scores so far, and the whole result that has the best of them: the leader.

    A result is that of one sigma, on the grid or on a part of it. It holds the sums of all the
    rows, which are large, so only the leader's is kept.
    """

    def __init__(self, grid: CandidateGrid, sigmas: np.ndarray, alpha_per_target: bool) -> None:
        self._grid = grid
        self._sigmas = sigmas
        self._alpha_per_target = alpha_per_target
        shape = (len(grid.alphas), len(grid.widths), len(sigmas))
        self._is_scored = np.zeros(shape, bool)
        self._scores = np.full((grid.batcher.folds.n_splits, *shape), np.nan)
        self._errors = np.full(shape, np.nan)  # the standard errors of the mean scores
        self._leader: ValidationResult | None = None
        self._accuracy = None  # the board of the accuracies, if ROC AUC has taken their place
        if grid.ranks_in_place_of_accuracy:
            by_accuracy = replace(grid, scorers=grid.scorers[1:])
            self._accuracy = Leaderboard(by_accuracy, sigmas, alpha_per_target)

    @property
    def table(self) -> ScoreTable:
        """The scores of the sigmas so far, with the leader's best candidate as the choice."""
        assert self._leader is not None
        return self._make_table(self._leader, self._best_choice(self._leader))

    def add(self, result: ValidationResult) -> None:
        """Record one sigma's scores, and keep its result if it is the best so far."""
        result = result.with_gaps_filled()
        self._record(result, result.scores.mean(axis=-1))
        if self._accuracy:
            self._accuracy._record(result, result.tiebreak)
        if self._leader is None or self._sort_key(result) <= self._sort_key(self._leader):
            self._leader = result

    def _record(self, result: ValidationResult, scores: np.ndarray) -> None:
        """Enter a result's scores, which are by [split, alpha, width], and their errors."""
        entries: tuple[Any, ...] = (*np.ix_(*self._positions(result)), self._sigma_index(result))
        self._is_scored[entries] = True
        self._scores[:, *entries] = scores
        self._errors[entries] = self._standard_errors(result, scores)

    def decide(self, one_standard_error: bool) -> tuple[ValidationResult, Choice, ScoreTable]:
        """Return the winning sigma's result, the candidate chosen in it, and all the scores.

        With `one_standard_error` that is the simplest candidate of the best sigma whose score is
        within a standard error of the best.
        """
        leader = self._leader
        assert leader is not None
        means = self._mean_scores(leader)
        choice = self._best_choice(leader)
        by_target = means[choice.alpha_indices, choice.width_index].diagonal()
        choice = choice._replace(score=float(by_target.mean()))  # without the tiebreak
        table = self._make_table(leader, choice)
        if one_standard_error and np.isfinite(choice.score):
            min_score = choice.score - table.errors[table.chosen]
            choice = Choice.simplest(
                means, min_score, np.array(leader.grid.widths), leader.grid.alphas
            )
            table = self._make_table(leader, choice)
        options = self._grid.options
        is_automatic = options.precision == "auto" and options.solver == "auto"
        table.warn_of_gaps("" if is_automatic else "use precision='auto' and solver='auto'")
        return leader, choice, table

    def _standard_errors(self, result: ValidationResult, scores: np.ndarray) -> np.ndarray:
        """Return the standard error of each candidate's mean score over the splits."""
        if len(scores) == 1:
            return self._grid.scorer.standard_error(scores[0], result.test_rows[0])
        # Splits that test the same rows again add nothing.
        share = max(result.test_rows.mean() / result.summed.row_counts.rows, 1 / len(scores))
        return scores.std(axis=0, ddof=1) * np.sqrt(share)

    def _sigma_index(self, result: ValidationResult) -> int:
        return self._sigmas.tolist().index(result.layer.sigma)

    def _positions(self, result: ValidationResult) -> tuple[list[int], list[int]]:
        """Return where a result's alphas and its widths stand in the whole grid."""
        alphas = map(self._grid.alphas.tolist().index, result.grid.alphas)
        return list(alphas), list(map(self._grid.widths.index, result.grid.widths))

    def _mean_scores(self, result: ValidationResult) -> np.ndarray:
        """Return the means over the splits, by [alpha, width, target].

        Targets that share their alpha are averaged into one.
        """
        scores = result.scores
        if not self._alpha_per_target:
            scores = scores.mean(axis=-1, keepdims=True)
        return scores.mean(axis=0)

    def _best_choice(self, result: ValidationResult) -> Choice:
        """Return one sigma's best candidate. Its score has a trace of the tiebreak added."""
        tiebreak = _TIEBREAK_WEIGHT * result.tiebreak.mean(axis=0)[..., None]
        return Choice.best(self._mean_scores(result) + tiebreak)

    def _sort_key(self, result: ValidationResult) -> tuple[float, int, int, int]:
        """Return a key that is least for the best result, and in a tie for the earliest entry."""
        choice = self._best_choice(result)
        alphas, widths = self._positions(result)
        entry = alphas[choice.alpha_indices[0]], widths[choice.width_index]
        return -choice.score, *entry, self._sigma_index(result)

    def _make_table(self, result: ValidationResult, choice: Choice) -> ScoreTable:
        """Return the table of all the scores, with this choice at this result's sigma.

        A table has one alpha for all the targets. If they have their own, it shows the best
        shared one at the chosen width.
        """
        alpha_indices = choice.alpha_indices
        if len(alpha_indices) > 1:
            shared = result.scores[:, :, [choice.width_index]].mean((0, -1))
            alpha_indices = Choice.best(shared[..., None]).alpha_indices
        tried = np.flatnonzero(self._is_scored.any(axis=(0, 1))).tolist()
        axes = self._grid.alphas, np.array(self._grid.widths), self._sigmas[tried]
        sigma_position = tried.index(self._sigma_index(result))
        alphas, widths = self._positions(result)
        is_scored = self._is_scored[..., tried]
        return ScoreTable(
            axes=dict(zip(AXES, axes, strict=True)),
            scores=self._scores.take(tried, axis=-1),
            errors=self._errors.take(tried, axis=-1),
            chosen=(alphas[alpha_indices[0]], widths[choice.width_index], sigma_position),
            is_scored=None if is_scored.all() else is_scored,
            accuracy=self._accuracy._make_table(result, choice) if self._accuracy else None,
        )


class StabilityLeaderboard(Leaderboard):
    """Chooses the most stable candidate, at any sigma, within a standard error of the best."""

    def __init__(self, rows: Rows, grid: CandidateGrid, sigmas: np.ndarray) -> None:
        super().__init__(grid, sigmas, alpha_per_target=False)
        self._rows = rows
        self._stability: dict[int, np.ndarray] = {}  # by sigma's index: [alpha, width]
        self._layers: dict[int, Layer] = {}

    def add(self, result: ValidationResult) -> None:
        assert result.stability is not None
        index = self._sigma_index(result)
        self._stability[index] = result.stability
        self._layers[index] = result.layer
        super().add(result)

    def decide(self, one_standard_error: bool) -> tuple[ValidationResult, Choice, ScoreTable]:
        """Choose the most stable candidate or, with `one_standard_error`, the simplest.

        Only the leader's sums are held, so if another sigma wins it is validated again.
        """
        result, choice, table = super().decide(one_standard_error)
        if one_standard_error:
            return result, choice, table
        most_stable = np.unravel_index(table.by_stability()[0], table.errors.shape)
        alpha, width, sigma = map(int, most_stable)
        index = sorted(self._layers)[sigma]
        if index != self._sigma_index(result):
            del result  # before the next pass begins
            self._leader = None
            result = next(validate(self._rows, self._grid, [self._layers[index]]))
        table = replace(table, chosen=(alpha, width, sigma))
        return result, Choice(width, np.array([alpha]), float(table.means[table.chosen])), table

    def _standard_errors(self, result: ValidationResult, scores: np.ndarray) -> np.ndarray:
        """Return the standard errors that the mean losses imply.

        The standard deviation over five folds would be a noisier estimate.
        """
        risk = self._grid.scorer
        assert isinstance(risk, Risk)
        n_tested = min(result.test_rows.sum(), self._grid.subsampling.n_tested)
        return risk.standard_error_of_mean(-scores.mean(axis=0), n_tested)

    def _make_table(self, result: ValidationResult, choice: Choice) -> ScoreTable:
        by_sigma = [self._stability[index] for index in sorted(self._stability)]
        return replace(super()._make_table(result, choice), stability=np.stack(by_sigma, axis=-1))

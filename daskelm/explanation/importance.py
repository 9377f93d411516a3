"""Permutation importance: how far a score falls when one column is shuffled (Breiman, 2001)."""

import operator
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine import checkpoint, settings
from daskelm.engine.rows import Batch
from daskelm.engine.tasks import run_tasks
from daskelm.maths.features.targets import ClassTargets
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.maths.stats.scoring import Scorer
from daskelm.passes.predict import Predictor

_BY_PROBABILITY = (*RANK_SCORES, "neg_log_loss")  # the scores that take any calibration
_N_BLOCKS = 10  # of the rows, among which the importance varies as its standard error says


class Importance(NamedTuple):
    """The mean fall in the score over the shuffles, and its standard error."""

    mean: float
    standard_error: float


@dataclass(frozen=True)
class ShuffleTest:
    """Scores a model on a sample of rows, as they are and with one column shuffled."""

    predictor: Predictor
    scorer: Scorer
    sample: Batch
    Y: np.ndarray  # the sample's targets, encoded
    blocks: list[np.ndarray]  # the rows of each, in which every class has its share
    shuffles: np.ndarray  # [repeat, row]: the row whose cell each one gets

    @classmethod
    def of(
        cls, predictor: Predictor, scorer: Scorer, sample: Batch, repeats: int, seed: int
    ) -> Self:
        n = len(sample)
        Y, _ = predictor.targets.encode(sample.y, sample.weight)
        order = np.arange(n)
        if isinstance(predictor.targets, ClassTargets):
            order = Y.argmax(axis=1).argsort(kind="stable")
        n_blocks = min(_N_BLOCKS, n // 2)
        blocks = [order[first::n_blocks] for first in range(n_blocks)]
        shuffles = np.random.default_rng(seed).permuted(np.tile(np.arange(n), (repeats, 1)), axis=1)
        return cls(predictor, scorer, sample, Y, blocks, shuffles)

    def score(self, X: np.ndarray) -> np.ndarray:
        """Return the score with these inputs: on all the rows, and then on each block.

        It is NaN where a ranking has rows of only one class.
        """
        scores = self.predictor.unchecked_scores(X)
        if self.scorer.name in _BY_PROBABILITY and self.predictor.calibration:
            scores = self.predictor.calibration.log_odds(scores)
        centre = self.Y.mean(axis=0)
        by_block = [
            self.scorer.sums(
                scores[rows, None, None], self.Y[rows], self.sample.weight[rows], centre
            )
            for rows in self.blocks
        ]
        whole = reduce(operator.add, by_block)
        finished = self.scorer.finish_splits([whole, *by_block])
        return np.array([np.nan if score is None else score.mean() for score in finished])

    def importances(self, columns: list[slice], unshuffled: np.ndarray) -> list[Importance]:
        """Return the importance of each column's inputs, given `score` of the rows as they are."""
        X = self.sample.X
        cost = self.predictor.cost(None)
        task_bytes = cost.task_bytes + len(X) * cost.row_bytes + 2 * X.nbytes
        cost = replace(cost, task_bytes=task_bytes, advice="lower rows=")
        with settings.config(checkpoint=False) if checkpoint.current() else nullcontext():
            by_column = run_tasks(
                "shuffling",
                self._score_shuffles,
                [(inputs.start, inputs.stop) for inputs in columns],
                cost=cost,
                identity=None,
                types=(),
                unit="columns",
            )
        return [_summarise(unshuffled - np.array(s or [unshuffled])) for s in by_column]

    def _score_shuffles(self, span: tuple[int, int]) -> Iterator[np.ndarray]:
        """Yield `score` for each shuffle of some inputs, or nothing if they are constant."""
        inputs = slice(*span)
        cells = self.sample.X[:, inputs]
        if (cells == cells[0]).all():
            return
        X = self.sample.X.copy()
        for shuffle in self.shuffles:
            X[:, inputs] = cells[shuffle]
            yield self.score(X)


def _summarise(falls: np.ndarray) -> Importance:
    """Return the importance from the falls of `ShuffleTest.score`, with a row for each shuffle.

    The blocks differ by the choice of their rows and by the shuffles, so the error counts both.
    """
    whole, *by_block = falls.mean(axis=0)
    by_block = [fall for fall in by_block if not np.isnan(fall)]
    if len(by_block) < 2:
        return Importance(float(whole), np.nan)
    return Importance(float(whole), float(np.std(by_block, ddof=1) / np.sqrt(len(by_block))))

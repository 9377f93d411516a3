"""The record of a search, and where it may fall short."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import scipy.stats

from daskelm.errors import InputError, SelectionWarning, format_count, format_values, warn
from daskelm.maths.features.layer import have_shapes
from daskelm.storage.stored_names import stored_as

AXES = ("alpha", "n_hidden", "sigma")  # in the order of scikit-learn's ParameterGrid


@stored_as("Table", "axes scores errors chosen", added="stability")
@dataclass(frozen=True)
class ScoreTable:
    """The scores of a grid, and the entry that was chosen."""

    axes: dict[str, np.ndarray]
    scores: np.ndarray  # [split, *axes]
    errors: np.ndarray  # standard errors of the mean over the splits
    chosen: tuple[int, ...]
    stability: np.ndarray | None = None  # [*axes]: the hypothesis stability, if it was estimated

    @property
    def means(self) -> np.ndarray:
        return self.scores.mean(axis=0)

    @property
    def chosen_index(self) -> int:
        return int(np.ravel_multi_index(self.chosen, self.errors.shape))

    @property
    def choice(self) -> dict[str, Any]:
        return {
            name: self.axes[name][i].item() for name, i in zip(self.axes, self.chosen, strict=True)
        }

    def by_stability(self) -> np.ndarray:
        """Return the flat indices of all the entries, in the order of preference by stability.

        Those within a standard error of the best score come first, from the most stable on. The
        others follow by their scores, which also settle ties.
        """
        assert self.stability is not None
        means = np.where(np.isnan(self.means), -np.inf, self.means).ravel()
        best = means.argmax()
        is_close = means >= means[best] - self.errors.ravel()[best]
        return np.lexsort((-means, np.where(is_close, self.stability.ravel(), np.inf)))

    def is_consistent(self) -> bool:
        shape = tuple(len(self.axes[name]) for name in AXES)
        arrays = [(self.scores, (max(len(self.scores), 1), *shape)), (self.errors, shape)]
        if self.stability is not None:
            arrays.append((self.stability, shape))
        numeric = all(axis.ndim == 1 and axis.dtype.kind in "if" for axis in self.axes.values())
        return have_shapes(*arrays) and numeric and len(self.axes) == 3 and self.chosen_index >= 0

    def with_width_as(self, name: str) -> Self:
        return replace(self, axes={k.replace("n_hidden", name): v for k, v in self.axes.items()})

    def results(self) -> dict[str, Any]:
        """As scikit-learn's `cv_results_`."""
        entries = list(product(*(values.tolist() for values in self.axes.values())))
        scores, means = self.scores.reshape(len(self.scores), -1), self.means.ravel()
        columns = zip(self.axes, zip(*entries, strict=True), strict=True)
        results = {
            **{f"param_{name}": np.array(values) for name, values in columns},
            "params": [dict(zip(self.axes, entry, strict=True)) for entry in entries],
            **{f"split{i}_test_score": split for i, split in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "sem_test_score": self.errors.ravel(),
            "rank_test_score": scipy.stats.rankdata(
                np.where(np.isnan(means), np.inf, -means), "min"
            ).astype(np.int32),
        }
        if self.stability is not None:
            results |= {"mean_test_error": -means, "stability": self.stability.ravel()}
        return results

    def warn_of_gaps(self, remedy: str) -> None:
        gaps = np.isnan(self.means)
        if gaps.any():
            alphas = self.axes["alpha"][gaps.reshape(len(gaps), -1).any(axis=1)]
            cause = (
                f"at alpha {format_values(alphas, 4)} the fit is too near singular, or separable, to be "
                f"scored. Raise alpha{remedy and f', or {remedy}'}."
            )
            if gaps.all():
                raise InputError(f"Every candidate scored NaN: {cause}")
            subject = f"{format_count(gaps.sum(), 'candidate')} of {gaps.size:,}"
            warn(f"{subject} scored NaN and cannot win: {cause}", SelectionWarning)

    def edge(self, name: str, clearly: bool) -> int:
        """1 or -1 if the best is at the top or the foot of this axis, and otherwise 0.

        To be there `clearly`, it must lead by more than a standard error.
        """
        means = np.where(np.isnan(self.means), -np.inf, self.means)
        axis = list(self.axes).index(name)
        best, values = np.unravel_index(means.argmax(), means.shape), self.axes[name]
        value, others = values[best[axis]], np.delete(means, best[axis], axis)
        if others.size and value and means[best] - others.max() > self.errors[best] * clearly:
            return int(value == values.max()) - int(value == values.min())
        return 0

    def warn_of_edge(self, name: str, edge: int) -> None:
        noun, argument = ("width", "widths") if name == "n_hidden" else (name, f"{name}s")
        low, high = self.axes[name].min(), self.axes[name].max()
        best, end, way = (high, "largest", "larger") if edge > 0 else (low, "smallest", "smaller")
        warn(
            f"The best {noun}, {best:g}, is the {end} that was tried, on the edge of the grid "
            f"from {low:g} to {high:g}. Extend {argument}= to {way} values.",
            SelectionWarning,
        )


@stored_as(
    "Selection", "method folds scoring score grid pruning dropped_sigmas seconds candidates nats"
)
@dataclass(frozen=True)
class Selection:
    """How a model was chosen. It is saved with the model."""

    method: str
    folds: str
    scoring: str
    score: float  # of the model that was kept
    grid: ScoreTable
    pruning: ScoreTable | None
    dropped_sigmas: np.ndarray  # after a trial on a sample
    seconds: dict[str, float]  # of each stage
    candidates: int  # with those of the dropped sigmas
    nats: float  # the log of the number of models that could have come out

    @property
    def is_by_bound(self) -> bool:
        """Whether the scores are minus a bound, and not the result of validation."""
        return self.scoring == "neg_bound"

    @property
    def is_most_stable(self) -> bool:
        """Whether the model is the most stable of those within a standard error of the best."""
        grid = self.grid
        return grid.stability is not None and int(grid.by_stability()[0]) == grid.chosen_index

    def describe(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("method", "folds", "scoring", "score")}
        facts |= {"splits": len(self.grid.scores), "candidates": self.grid.errors.size}
        if self.grid.stability is not None:
            facts["stability"] = float(self.grid.stability[self.grid.chosen])
            facts["most_stable"] = self.is_most_stable
        return facts | {"pruned_from": self.pruning and self.grid.choice["n_hidden"]}

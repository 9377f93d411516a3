"""The search for a grown layer, which has seen labels and so cannot be shared among the splits.

Each split has members of its own, which grow on its training rows alone. The split's score is that
of their average on its test rows. The final layer has the members of all the splits. So a single
split validates the whole layer, while each of several validates a part of it, and their score
understates the whole.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.ensemble import Ensemble, EnsembleShape
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import count_scores
from daskelm.passes.statistics import Statistics
from daskelm.selection import member_validation, shortcuts
from daskelm.selection.default_grid import make_grid
from daskelm.selection.leaderboard import Choice, Leaderboard
from daskelm.selection.methods import SelectionMethod
from daskelm.selection.request import SearchRequest
from daskelm.selection.results import ScoreTable
from daskelm.selection.search import Search
from daskelm.selection.validation import ValidationResult
from daskelm.solvers.growing import SampleSplit
from daskelm.solvers.grown_family import GrownFamily
from daskelm.solvers.layer_family import LayerContext

MAX_GROWN_SPLITS = 20  # since each adds a member to the final layer

# The most units of a member by default. Many scores share their units, and so need more of them.
_MAX_UNITS = 1024
_MAX_UNITS_FOR_MANY_SCORES = 2048
_MANY_SCORES = 5

# The default widths, as shares of the widest member. Only for ridge are more of them nearly free.
_RIDGE_WIDTH_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_OTHER_WIDTH_SHARES = (1 / 4, 1)


class GrownSearch(Search):
    """Grows the layer, and chooses alpha and how many of each member's units to keep.

    Its grid is that of one member. `shape` is that of the largest ensemble that fits in memory.
    """

    def __init__(
        self,
        rows: Rows,
        request: SearchRequest,
        *,
        method: SelectionMethod,
        context: LayerContext,
        statistics: Statistics,
    ) -> None:
        family = request.fit.family
        assert isinstance(family, GrownFamily)
        self.rows = rows
        self.request = request
        self.method = method
        self.statistics = statistics
        self.sigmas = np.ones(1) if request.sigmas is None else request.sigmas
        self.seconds = {}
        self._context = context

        max_units = _max_units(request)
        family = replace(family, n_hidden=max_units)
        one_width = replace(request, widths=np.array([max_units]))
        grid = make_grid(
            rows,
            one_width,
            method=method,
            shape=family.search_shape(rows["X"].shape[1], context.n_usable).member,
            statistics=statistics,
            n_sigmas=1,
        )
        self.grid = shortcuts.with_sample(grid, request, method, statistics)
        n_splits = self.grid.batcher.folds.n_splits
        if n_splits > MAX_GROWN_SPLITS:
            raise InputError(
                f"cv gives {n_splits:,} splits. Each grows members of its own, so the limit for a "
                f"grown layer is {MAX_GROWN_SPLITS}. Lower cv=, or use layer='random'."
            )
        self._family = replace(family, n_splits=n_splits)
        self._choose_shape()

    @property
    def shape(self) -> EnsembleShape:
        return self._shape

    def _choose_shape(self) -> None:
        """Take the largest shape whose passes all fit, even if rounding should call for float64."""

        def try_shape(shape: LayerShape, in_float64: bool) -> None:
            self._set_shape(shape)
            self._family.plan(self.rows, shape, self.request.fit.targets)
            member_validation.plan(self.rows, self.grid, self._shape, in_float64)

        self._family.precompile("float64")
        *preferred, last = self._family.shapes(self.grid.shape.n_inputs, self._context.n_usable)
        for shape in preferred:
            with suppress(MemoryLimitError):
                return try_shape(shape, in_float64=True)
        return try_shape(last, in_float64=False)

    def _set_shape(self, shape: LayerShape) -> None:
        """Lay out the grid for an ensemble of this shape."""
        assert isinstance(shape, EnsembleShape)
        self._shape = self.candidate_shape = shape
        if self.request.widths is not None:
            widths = self.request.widths
        else:
            shares = _RIDGE_WIDTH_SHARES if self.grid.options.is_ridge else _OTHER_WIDTH_SHARES
            widths = np.unique(np.ceil(np.multiply(shares, shape.member_units)).astype(int))
        self.grid = replace(self.grid, shape=shape.member, widths=widths.tolist())

    def _validate_grid(self) -> tuple[ValidationResult, Choice, ScoreTable]:
        """Grow each split's members, and score their average at every width and alpha."""
        with self.timed("growth"):
            by_split = self._members_by_split
        self._set_shape(Ensemble(sum((layer.members for layer in by_split), ())).shape)
        with self.timed("validation"):
            board = Leaderboard(self.grid, self.sigmas, self.request.alpha_per_target)
            board.add(member_validation.validate(self.rows, self.grid, by_split))
            return board.decide(self.request.one_standard_error)

    @cached_property
    def _members_by_split(self) -> list[Ensemble]:
        """Each split's members, newly grown. Its test rows only tell them when to stop."""
        folds = self.grid.batcher.folds
        arguments = (self.rows, self._shape, self._context)
        sample = self._family.draw_sample(*arguments, folds.assign, folds.assigner.leaf_step)
        splits: list[SampleSplit] = []
        for train, test in zip(folds.train, folds.test, strict=True):
            split = SampleSplit.of(
                sample.weight * train[sample.cell], sample.weight * test[sample.cell]
            )
            if not split.n_training:
                raise InputError(f"Split {len(splits)} has no rows to grow a layer on. Change cv=.")
            splits.append(split)
        members, _ = self._family.grow(*arguments, sample, splits)
        layers = tuple(replace(member.layer, sigma=float(self.sigmas[0])) for member in members)
        return [Ensemble(layers[split :: len(splits)]) for split in range(len(splits))]

    def _warn_of_edges(self, table: ScoreTable) -> None:
        """Warn only of the axes that the user gave. The default widths end where growth did."""
        for name in table.axes.keys() - self.request.default_axes:
            if edge := table.find_edge(name, clearly=False):
                table.warn_of_edge(name, edge)


def _max_units(request: SearchRequest) -> int:
    """Return the most units that a member may grow."""
    if request.widths is not None:
        return int(request.widths.max())
    has_many_scores = count_scores(request.fit.targets) >= _MANY_SCORES
    return _MAX_UNITS_FOR_MANY_SCORES if has_many_scores else _MAX_UNITS

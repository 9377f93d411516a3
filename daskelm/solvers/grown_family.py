"""The hidden layer that is grown from the data: `layer="grown"`.

One pass draws a bounded sample (`passes/growth_sample.py`). Several members grow on it, each in a
task (`growing.py`, `maths/growth/`). The output layer is then solved on all the rows, as for any
layer. A search splits the sample as its folds do (`selection/grown_search.py`).
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskelm.engine.plan import Cost, PlannedPass, make_plan, plan_tasks
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError
from daskelm.maths.features.ensemble import Ensemble, EnsembleShape
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import CountTargets, RegressionTargets, Targets, count_scores
from daskelm.maths.features.variables import Compactor, VariableCoder
from daskelm.maths.growth.targets import MAX_TARGETS, growth_targets, relative_counts
from daskelm.passes.checks import RowCounts
from daskelm.passes.growth_sample import Assign, GrowthSampler, SampledRows
from daskelm.passes.statistics import require_rows
from daskelm.passes.target_sample import sample_targets
from daskelm.solvers.growing import (
    Growth,
    Member,
    SampleSplit,
    growth_cost,
    most_useful_units,
    precompile_growth,
)
from daskelm.solvers.layer_family import LayerContext, LayerFamily
from daskelm.solvers.options import SolverOptions

log = logging.getLogger("daskelm")

HELD_OUT_EVERY = 7  # one in this many rows tells the members when to stop

_MAX_SAMPLE_ROWS = 2**17
_MAX_SAMPLE_VALUES = 2**25
_MIN_SAMPLE_ROWS = 2**11
_MIN_UNITS = 64  # to which a member shrinks for want of memory

# Averaging helps most where rows are few, and there it is also cheap.
_MEMBERS = 4
_MEMBERS_FOR_LARGE_JOB = 2
_MANY_ROWS = 100_000
_LARGE_JOB = _MANY_ROWS * 1024**2  # rows times a member's units squared

_PENALTIES_PER_ROW = np.logspace(0, -5, 6)  # among which sigma="auto" chooses

UNSUITED_SOLVERS = ("dual", "svd", "cg", "blocked")


class _EnsembleFamily(LayerFamily):
    """What holds for a grown layer, whether it is still to be grown or was given."""

    unit_name = "grown units"
    depends_on_X = True
    depends_on_y = True
    is_bounded = False  # the height of its units is learned
    sigma_matters = False
    resists_outliers = True
    has_independent_units = False
    ridge_alpha_steps = range(-1, -6, -1)  # growth has left out the units that add little

    def adapt(self, options: SolverOptions) -> SolverOptions:
        if options.solver in UNSUITED_SOLVERS:
            raise InputError(
                f"solver={options.solver!r} is not for a grown layer, whose members are narrow and "
                "are each solved from their own HᵀH. Use solver='auto', or layer='random'."
            )
        is_automatic = options.solver == "auto" and not options.iterates
        return replace(options, solver="gram") if is_automatic else options


@dataclass(frozen=True)
class GivenFamily(_EnsembleFamily):
    """The layer that another model grew, which is used as it is."""

    layer: Ensemble
    inputs: Sequence[str] | None  # the names of this model's inputs, if they have any

    def shapes(self, n_inputs: int, n_usable: int) -> list[LayerShape]:
        names = self.layer.scaler.inputs
        has_other_names = names and self.inputs and tuple(self.inputs) != names
        if n_inputs != self.layer.shape.n_inputs or has_other_names:
            raise InputError(
                "The layer was grown on other inputs than X has. Give the same columns in the same "
                "order and, for tables, import this one with like= the first."
            )
        return [self.layer.shape]

    def fit(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Ensemble:
        return self.layer.with_scaler(replace(self.layer.scaler, inputs=None))


@dataclass(frozen=True)
class GrownFamily(_EnsembleFamily):
    """Grown layers. The first two fields are the parameters of `ELMRegressor`."""

    n_hidden: int  # the most units of a member
    sigma: float | str
    options: SolverOptions
    one_hot: tuple[tuple[int, int], ...] = ()  # the ranges of the inputs that are each a category
    may_have_flags: bool = False  # whether X may have missing values, which add variables
    n_splits: int = 1  # of a search, each of which needs as many members as the others

    def shapes(self, n_inputs: int, n_usable: int) -> list[LayerShape]:
        """Return the best shape, and then ones with a smaller sample and fewer units."""
        is_large = n_usable >= _MANY_ROWS or n_usable * int(self.n_hidden) ** 2 >= _LARGE_JOB
        count = _MEMBERS_FOR_LARGE_JOB if is_large else _MEMBERS
        count = -(-count // self.n_splits) * self.n_splits
        n_columns = Compactor.of(n_inputs, self.one_hot).n_columns
        n_rows = max(min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // n_columns), _MIN_SAMPLE_ROWS)
        n_rows = min(n_rows, n_usable)
        units = min(int(self.n_hidden), most_useful_units(n_rows))
        shapes: list[LayerShape] = []
        while True:
            shapes.append(EnsembleShape.of_equal_members(n_inputs, count, units, n_rows))
            if n_rows > max(32 * units, _MIN_SAMPLE_ROWS):
                n_rows = _shrink(n_rows)
            elif units > _MIN_UNITS:
                units = _shrink(units)
            else:
                return shapes

    def precompile(self, precision: str) -> None:
        precompile_growth(precision)

    def plan(self, rows: Rows, shape: LayerShape, targets: Targets) -> list[PlannedPass]:
        assert isinstance(shape, EnsembleShape)
        cost = GrowthSampler.cost(rows, shape.sample_rows, self._compactor(shape))
        growing = plan_tasks("growing", shape.n_members, self._growth_cost(rows, shape, targets))
        return [
            PlannedPass("sample", rows, make_plan("drawing a sample", rows, cost)),
            PlannedPass("grow", rows, growing),
        ]

    def fit(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Ensemble:
        """Grow the layer, and give its units the height at which alpha=1 does best."""
        assert isinstance(shape, EnsembleShape)
        sample = self.draw_sample(rows, shape, context)
        split = _hold_out(sample)
        penalties = split.n_training * _PENALTIES_PER_ROW if self.sigma == "auto" else None
        members, scale = self.grow(rows, shape, context, sample, [split], penalties)
        layer = Ensemble(tuple(member.layer for member in members))
        if penalties is None:
            return layer.with_sigma(float(self.sigma))
        penalty, residual = _best_penalty(members, split, penalties)
        if self.options.loss_function.has_log_link:
            # The deviance is about r² / mean, and a change of the score is about r / mean.
            penalty *= np.average(sample.y.mean(axis=1), weights=sample.weight) or 1.0
        elif isinstance(context.targets, RegressionTargets):
            penalty *= self._relative_curvature(residual * scale, scale)
        else:
            penalty *= self._relative_curvature(1.0, 1.0)
        # A power of 2 adds no rounding to the units.
        return layer.with_sigma(float(2 ** np.rint(-np.log2(penalty) / 2)))

    def draw_sample(
        self,
        rows: Rows,
        shape: EnsembleShape,
        context: LayerContext,
        assign: Assign | None = None,
        leaf_step: int = 0,
    ) -> SampledRows:
        """Draw the sample in a pass. A search gives the function that puts each row in a cell."""
        assert context.targets is not None
        zero_share = None
        if isinstance(context.targets, CountTargets):
            n_events = np.count_nonzero(sample_targets(rows, context.missing).Y, axis=1)
            zero_share = (np.sum(n_events == 0) + 1) / (len(n_events) + 2)  # never quite 0 or 1
        sampler = GrowthSampler(
            max_rows=shape.sample_rows,
            compactor=self._compactor(shape),
            targets=context.targets,
            class_counts=context.class_counts,
            missing=context.missing,
            seed=context.seed,
            assign=assign,
            zero_share=zero_share,
        )
        sample = sampler.draw(rows, leaf_step)
        require_rows(RowCounts(len(sample.keys)))
        return sample

    def grow(
        self,
        rows: Rows,
        shape: EnsembleShape,
        context: LayerContext,
        sample: SampledRows,
        splits: Sequence[SampleSplit],
        penalties: np.ndarray | None = None,
    ) -> tuple[list[Member], float]:
        """Grow the members on the splits in turn. Also returns their residuals' scale in y."""
        assert context.targets is not None
        is_robust = self.options.loss_function.is_robust
        Y, scale = growth_targets(
            context.targets, sample.y, sample.weight, is_robust=is_robust, seed=context.seed
        )
        has_counts = isinstance(context.targets, CountTargets) and sample.y.shape[1] <= MAX_TARGETS
        if has_counts:
            Y = relative_counts(sample.y, sample.weight)
        growth = Growth(
            coder=VariableCoder.of(self._compactor(shape), sample.compact),
            compact=sample.compact,
            Y=Y,
            splits=splits,
            max_units=shape.member_units,
            penalties=penalties,
            seed=context.seed,
            has_counts=has_counts or None,
        )
        members, shape = self._run_within_limit(growth, rows, shape, context)
        if shape != self.shapes(shape.n_inputs, context.n_usable)[0]:
            log.info(
                "To stay within the memory limit, each member grows at most %s units on %s rows.",
                f"{shape.member_units:,}",
                f"{shape.sample_rows:,}",
            )
        return members, scale

    def _run_within_limit(
        self, growth: Growth, rows: Rows, shape: EnsembleShape, context: LayerContext
    ) -> tuple[list[Member], EnsembleShape]:
        """Return the grown members and their shape, with fewer units if `shape` no longer fits.

        The allocator may keep much of the memory that drew the sample, which a plan cannot foresee.
        """
        assert context.targets is not None
        while True:
            cost = self._growth_cost(rows, shape, context.targets, has_sample=True)
            try:
                return growth.run(shape.n_members, cost, context.scaler), shape
            except MemoryLimitError:  # No member has started yet, so no work is lost.
                if shape.member_units <= _MIN_UNITS:
                    raise
            units = _shrink(shape.member_units)
            growth = replace(growth, max_units=units)
            shape = EnsembleShape.of_equal_members(
                shape.n_inputs, shape.n_members, units, shape.sample_rows
            )

    def _compactor(self, shape: LayerShape) -> Compactor:
        return Compactor.of(shape.n_inputs, self.one_hot)

    def _growth_cost(
        self, rows: Rows, shape: EnsembleShape, targets: Targets, has_sample: bool = False
    ) -> Cost:
        compactor = self._compactor(shape)
        return growth_cost(
            shape,
            n_variables=compactor.n_columns * (2 if self.may_have_flags else 1),
            row_bytes=GrowthSampler.row_bytes(rows, compactor),
            n_targets=count_scores(targets),
            has_sample=has_sample,
        )

    def _relative_curvature(self, residual: float, std: float) -> float:
        """Return the weight that the loss gives a residual of this size, beside the squared loss.

        A penalty that suits the squared loss suits this one when it is multiplied by that.
        """
        epsilon = float(replace(self.options, std=np.array([std])).epsilons(1)[0])
        loss = self.options.loss_for(epsilon)
        size = max(residual, 2 * epsilon if loss.uses_epsilon else 0, 1e-3 * std)
        slopes = loss.slope(np.zeros((2, 1)), np.array([[size], [-size]]), 0.0)
        return float(np.abs(slopes).mean() / (2 * size))


def _hold_out(sample: SampledRows) -> SampleSplit:
    """Hold out a share of a sample, which is in random order.

    A row with many copies is likely to come again, so its copies are shared between the two sides.
    Otherwise a table with few distinct rows would be judged only on rows that it rarely meets.
    """
    positions = np.arange(len(sample.keys))
    held_share = (positions % HELD_OUT_EVERY == HELD_OUT_EVERY - 1).astype(float)
    held_share[sample.copies >= HELD_OUT_EVERY] = 1 / HELD_OUT_EVERY
    return SampleSplit.of(sample.weight * (1 - held_share), sample.weight * held_share)


def _best_penalty(
    members: list[Member], split: SampleSplit, penalties: np.ndarray
) -> tuple[float, float]:
    """Return the penalty at which the members' average errs least, and the size of that error."""
    training_weight, held_weight = np.split(split.weight, [split.n_training])
    if not len(held_weight):
        return float(training_weight.mean()), 1.0
    residuals = np.array([member.residuals for member in members]).mean(axis=0, dtype=float)
    errors = np.average(np.square(residuals).mean(axis=1), axis=1, weights=held_weight)
    best = errors.argmin()
    return penalties[best] * training_weight.mean(), float(np.sqrt(errors[best]))


def _shrink(size: int) -> int:
    """Return the next number of rows or units to try when `size` does not fit in memory."""
    return size * 3 // 4

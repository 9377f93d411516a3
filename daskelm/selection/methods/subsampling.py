"""Selection by the Bag of Little Bootstraps. `selection/blb.py` does its trainings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from daskelm.engine.plan import PlannedPass
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths.features.layer import Layer
from daskelm.passes.statistics import Statistics
from daskelm.selection import blb
from daskelm.selection.folds import Folds
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.methods.base import IndependentRowsMethod, plan_subsample_trainings
from daskelm.selection.request import SearchRequest
from daskelm.selection.validation import ValidationResult
from daskelm.solvers.options import SolverOptions


class BagOfLittleBootstraps(IndependentRowsMethod):
    """Trains on subsamples that are resampled to the full size, and tests on the other rows."""

    name = "blb"
    gives_out_of_fold_scores = False  # its models have too few distinct rows

    def check_options(self, options: SolverOptions, *, prunes: bool, sets_score: bool) -> None:
        super().check_options(options, prunes=prunes, sets_score=sets_score)
        if prunes:
            raise InputError("prune= needs the sums of all the rows. Use method='kfold'.")

    def make_independent_folds(
        self, rows: Rows, request: SearchRequest, statistics: Statistics
    ) -> Folds:
        return blb.make_folds(
            n_rows=len(rows),
            n_usable=statistics.row_counts.rows,
            count=request.subsampling.count,
            size=request.subsampling.size,
            seed=request.scheme.seed,
        )

    def validate(
        self, rows: Rows, grid: CandidateGrid, layers: Sequence[Layer], n_candidates: int
    ) -> Iterator[ValidationResult]:
        return blb.validate(rows, grid, layers)

    def plan_trainings(self, rows: Rows, grid: CandidateGrid, n_sigmas: int) -> list[PlannedPass]:
        cost = blb.cost(rows, grid)
        cost = replace(cost, finish_flops=n_sigmas * cost.finish_flops)
        return plan_subsample_trainings(rows, blb.subsamples_of(grid), cost)

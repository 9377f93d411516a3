"""What a search may leave out if its whole grid is the default: most candidates, and most rows.

The two largest widths take 15/16 of the sums' work and nearly all of the factorisations', and the
narrower models show which of them can win. So those are validated first, and then only the
finalists among the wide ones: one sigma, and four alphas.

With many rows, a sample of them makes the choice, and only the chosen model passes over them all.
"""

from dataclasses import replace
from numbers import Real

import numpy as np

from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import Statistics
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.methods import SelectionMethod
from daskelm.selection.request import SearchRequest
from daskelm.selection.results import ScoreTable

# The sample has 64 rows for each unit of the widest model. Further rows could then take only 1/64
# of the noise's variance off a squared error, and far less off the difference between candidates.
_MIN_SAMPLE_ROWS = 2**17
_SAMPLE_SHARE = 1 / 16
_MIN_ROWS_TO_SAMPLE = 4 * _MIN_SAMPLE_ROWS  # with fewer, the last pass costs what a sample saves

_N_WIDE = 2  # the largest widths, at which only the finalists are scored
_CLOSE_RATIO = 1.25  # of the next larger sigma's error to the best one's, up to which it may win


def with_sample(
    grid: CandidateGrid, request: SearchRequest, method: SelectionMethod, statistics: Statistics
) -> CandidateGrid:
    """Return the grid, validated on a sample of the rows if that is enough to choose by.

    The sample weighs only its share of the total, since the best alpha of a summed loss hardly
    changes with the number of rows.
    """
    n_rows = statistics.row_counts.rows
    has_own_folds = method.holds_rows_out and isinstance(request.scheme.cv, Real)
    is_plain_ridge = grid.options.is_ridge and request.prune is False
    may_sample = request.has_default_grid and has_own_folds and is_plain_ridge
    if not may_sample or n_rows < _MIN_ROWS_TO_SAMPLE:
        return grid
    size = max(_MIN_SAMPLE_ROWS, int(n_rows * _SAMPLE_SHARE))
    sampler = RowSampler.of(size, n_rows, statistics.labels, request.scheme.seed)
    assert sampler is not None
    sampler = replace(sampler, weight_factor=size / n_rows)
    return replace(grid, batcher=replace(grid.batcher, sampler=sampler))


def narrow_part(
    grid: CandidateGrid, request: SearchRequest, method: SelectionMethod
) -> CandidateGrid | None:
    """Return the grid without its wide models, or None if all of those must be scored."""
    wants_only_best = not (
        method.makes_own_samples or request.one_standard_error or request.alpha_per_target
    )
    has_narrow_models = grid.options.is_ridge and len(grid.widths) > _N_WIDE
    if request.has_default_grid and wants_only_best and has_narrow_models:
        return grid.part(grid.widths[:-_N_WIDE], grid.alphas)
    return None


def wide_part(grid: CandidateGrid, alpha_index: int) -> CandidateGrid:
    """Return the wide models at this alpha, the two above it and the one below it.

    Four times the units want about four times the alpha. The default alphas fall by factors of 10.
    """
    return grid.part(grid.widths[-_N_WIDE:], grid.alphas[max(alpha_index - 2, 0) : alpha_index + 2])


def finalists(grid: CandidateGrid, table: ScoreTable) -> tuple[CandidateGrid, float]:
    """Return the grid and the sigma of the wide models that may win, given the narrow ones' scores.

    The sigma is the best at the largest narrow width. If that one wants next to no penalty, its
    units are too smooth and too much alike to gain from being more, so the next sigma is preferred.
    """
    perfect = 0 if grid.scorer.name.startswith("neg_") else 1
    errors = perfect - np.nan_to_num(table.means[:, -_N_WIDE - 1], nan=-np.inf)  # [alpha, sigma]
    least, best_alphas = errors.min(axis=0), errors.argmin(axis=0)
    sigma = int(least.argmin())
    wants_no_penalty = best_alphas[sigma] >= len(grid.alphas) - 2
    is_next_close = sigma + 1 < len(least) and least[sigma + 1] <= _CLOSE_RATIO * least[sigma]
    if wants_no_penalty and is_next_close:
        sigma += 1
    return wide_part(grid, int(best_alphas[sigma])), float(table.axes["sigma"][sigma])

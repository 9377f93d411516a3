"""What a search may leave out if its whole grid is the default: most candidates, and most rows.

The two largest widths take 15/16 of the sums' work and nearly all of the factorisations', and the
narrower models show which of them are likely to win. So those are validated first, and then only
the finalists among the wide ones: as a rule one sigma, and four alphas.

With many rows, a sample of them makes the choice, and only the chosen model passes over them all.
"""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

import numpy as np

from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import Statistics
from daskelm.selection.grid import CandidateGrid
from daskelm.selection.leaderboard import Leaderboard
from daskelm.selection.methods import SelectionMethod
from daskelm.selection.request import SearchRequest

# The sample has 64 rows for each unit of the widest model. Further rows could then take only 1/64
# of the noise's variance off a squared error, and far less off the difference between candidates.
_MIN_SAMPLE_ROWS = 2**17
_SAMPLE_SHARE = 1 / 16
_MIN_ROWS_TO_SAMPLE = 4 * _MIN_SAMPLE_ROWS  # with fewer, the last pass costs what a sample saves

_N_WIDE = 2  # the largest widths, at which only the finalists are scored
_MIN_WIDEST = 2048  # A narrower grid is quick, and its narrow models say little of its wide ones.
_CLOSE_RATIO = 1.25  # of a sigma's error to the best one's, up to which it may still win
_STEEP_RATIO = 1 / 4  # of the wide models' error to the narrow ones', below which those may mislead


def with_sample(
    grid: CandidateGrid, request: SearchRequest, method: SelectionMethod, statistics: Statistics
) -> CandidateGrid:
    """Return the grid, validated on a sample of the rows if that is enough to choose by.

    The sample weighs only its share of the total, since the best alpha of a summed loss hardly
    changes with the number of rows.
    """
    n_rows = statistics.row_counts.rows
    makes_the_folds = method.holds_rows_out and isinstance(request.scheme.cv, Real)
    is_plain_ridge = grid.options.is_ridge and request.prune is False
    may_sample = request.has_default_grid and makes_the_folds and is_plain_ridge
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
    is_costly = grid.options.is_ridge and grid.shape.n_hidden >= _MIN_WIDEST
    if request.has_default_grid and wants_only_best and is_costly and len(grid.widths) > _N_WIDE:
        return grid.part(grid.widths[:-_N_WIDE], grid.alphas)
    return None


def wide_part(grid: CandidateGrid, alpha_index: int) -> CandidateGrid:
    """Return the wide models at this alpha, the next two larger ones and the next smaller one.

    Four times the units want about four times the alpha. The default alphas fall by factors of 10.
    """
    return grid.part(grid.widths[-_N_WIDE:], grid.alphas[max(alpha_index - 2, 0) : alpha_index + 2])


def finalists(grid: CandidateGrid, board: Leaderboard) -> Iterator[tuple[CandidateGrid, float]]:
    """Yield each grid of wide models that is to be added to the board, with its sigma.

    The first sigma is the best at the largest narrow width. If that one wants next to no penalty,
    its units may be too much alike to gain from being more, so the next larger sigma is preferred.
    If the wide models then turn out far better than the narrow ones, every close sigma follows.
    """
    sigmas = board.table.axes["sigma"].tolist()
    narrow_errors = _errors(grid, board)[:, -_N_WIDE - 1]  # [alpha, sigma]
    least, best_alphas = narrow_errors.min(axis=0), narrow_errors.argmin(axis=0)
    close = np.flatnonzero(least <= _CLOSE_RATIO * least.min()).tolist()

    first = int(least.argmin())
    wants_no_penalty = best_alphas[first] >= len(grid.alphas) - 2
    if wants_no_penalty and first + 1 in close:
        first += 1
    yield wide_part(grid, int(best_alphas[first])), sigmas[first]

    if _errors(grid, board).min() < _STEEP_RATIO * least.min():
        for other in close:
            if other != first:
                yield wide_part(grid, int(best_alphas[other])), sigmas[other]


def _errors(grid: CandidateGrid, board: Leaderboard) -> np.ndarray:
    """Return how far each score is from a perfect one, by [alpha, width, sigma], or else inf."""
    perfect = 0 if grid.scorer.name.startswith("neg_") else 1
    return perfect - np.nan_to_num(board.table.means, nan=-np.inf)

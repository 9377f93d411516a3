"""Makes the scorers of a search, from the name of its score."""

import logging

import numpy as np

from daskelm.errors import format_values
from daskelm.maths.features.targets import ClassTargets, Targets, count_scores
from daskelm.maths.stats.kept_scorers import CalibratingScorer, RankScorer
from daskelm.maths.stats.ranking import RANK_SCORES
from daskelm.maths.stats.risk import Risk
from daskelm.maths.stats.scoring import COUNT_SCORES, Scorer
from daskelm.passes.sampling import RowSampler
from daskelm.passes.statistics import Statistics
from daskelm.selection.folds import Folds
from daskelm.selection.methods import SelectionMethod
from daskelm.selection.request import SearchRequest

log = logging.getLogger("daskelm")

_MAX_RANKED_SCORES = 2**21  # of one sigma's candidates in all the splits, that are ranked exactly
_CALIBRATED_SCORES = 2**16  # about how many of each candidate's scores Platt's method is given
_CALIBRATED_ROW_RANGE = (2**11, 2**16)  # the least and the most rows that those are of


def make_scorers(
    request: SearchRequest, method: SelectionMethod, folds: Folds, statistics: Statistics
) -> list[Scorer | Risk]:
    """Return the method's scorer and, if its scores will often tie, a second to settle that.

    Counts and rankings tie. On a grid that the user gives the first wins, as in `GridSearchCV`.
    """
    targets = request.fit.targets
    has_log_odds = request.fit.options.loss_function.fits_log_odds
    scorer: Scorer | Risk
    if request.scoring in RANK_SCORES:
        scorer = rank_scorer(request.scoring, targets, folds, statistics)
    elif request.scoring == "neg_log_loss" and not has_log_odds:
        scorer = CalibratingScorer(request.scoring, targets, weighs_classes=False)
    else:
        scorer = method.make_scorer(request)
    if request.alphas is not None or scorer.name not in (*COUNT_SCORES, *RANK_SCORES):
        return [scorer]
    if has_log_odds:
        return [scorer, Scorer("neg_log_loss", targets, weighs_classes=True)]
    return [scorer, squared_error_scorer(targets)]


def squared_error_scorer(targets: Targets) -> Scorer:
    return Scorer("neg_mean_squared_error", targets, weighs_classes=True)


def rank_scorer(name: str, targets: Targets, folds: Folds, statistics: Statistics) -> RankScorer:
    """Return the scorer of a ranking, whose memory is shared among the splits."""
    rare_share, ranks_first_class = 0.5, False
    if statistics.labels and isinstance(targets, ClassTargets):
        shares = statistics.labels.rows / statistics.labels.rows.sum()
        # The mean of many classes' scores is steadier than each one.
        rare_share = min(float(shares.min()) * count_scores(targets), 0.5)
        ranks_first_class = name == "average_precision" and statistics.labels.is_first_rare
        if name == "average_precision" and len(shares) == 2:
            label = targets.labels[0 if ranks_first_class else 1]
            log.info("The average precision is that of the class %s.", format_values([label]))
    return RankScorer(
        name,
        targets,
        weighs_classes=False,
        max_scores=_MAX_RANKED_SCORES // folds.n_splits,
        rare_share=rare_share,
        ranks_first_class=ranks_first_class,
    )


def sampler_for(
    scorer: Scorer | Risk, request: SearchRequest, folds: Folds, statistics: Statistics
) -> RowSampler | None:
    """Return what bounds the rows of a scorer that keeps them all, if there are too many."""
    if not isinstance(scorer, CalibratingScorer):
        return None
    times_tested = int(np.count_nonzero(folds.test, axis=0).max())
    size = _CALIBRATED_SCORES // count_scores(scorer.targets) // times_tested
    size = int(np.clip(size, *_CALIBRATED_ROW_RANGE))
    n_rows, seed = statistics.row_counts.rows, request.scheme.seed
    if folds.is_leave_one_out:  # a row must keep its training weight
        return RowSampler.uniform(size, n_rows, seed)
    return RowSampler.of(size, n_rows, statistics.labels, seed)

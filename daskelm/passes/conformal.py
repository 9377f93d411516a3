"""The pass that calibrates conformal intervals and sets. `regions.py` then gives them to rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.features.targets import (
    ClassTargets,
    MultilabelTargets,
    RegressionTargets,
    label_positions,
)
from daskelm.maths.hashing import uniform_from_hash
from daskelm.maths.stats.conformal import Conformal, Strata
from daskelm.maths.stats.samples import BottomKSample, StratifiedSample
from daskelm.passes.checks import RowCounts
from daskelm.passes.error_scale import ScaleFit, error_scale_cost, fit_error_scale, max_bands
from daskelm.passes.evaluate import rows_with_targets
from daskelm.passes.predict import Predictor
from daskelm.passes.regions import class_nonconformity, split_off_scales, with_scale_columns
from daskelm.passes.statistics import indicators, require_rows

# Calibration keeps a random sample of the rows, which is as valid as all of them.
_MAX_SAMPLE_SCORES = 2**17  # unless that would leave too few rows, in all or in a stratum
_MIN_SAMPLE_ROWS = 2**12
_MIN_STRATUM_ROWS = 2**8
_MAX_EXAMPLE_VALUES = 2**14  # from which the mean size of the intervals or sets is estimated
_MIN_EXAMPLES = 8


def calibrate(predictor: Predictor, rows: Rows, conditional: bool) -> tuple[Conformal, RowCounts]:
    """Measure the nonconformity of a sample of held-out rows, in a pass that also counts them.

    If it is `conditional`, a regression first takes a pass to learn the scale of its errors.
    """
    n_strata = predictor.targets.n_columns if conditional else 0
    scale_fit = None
    if conditional and isinstance(predictor.targets, RegressionTargets):
        scale_fit = fit_error_scale(predictor, rows)
        n_bands = scale_fit.scale.n_bands if scale_fit else 1
        n_strata = n_strata * n_bands if n_bands > 1 else 0
    sampler = _Sampler.of(predictor, n_strata, scale_fit)
    sample = run_pass(Pass("calibrating", sampler.sample_leaf, sampler.cost(rows)), rows)
    require_rows(sample.row_counts)

    strata = None
    if n_strata:
        _, codes, _, values = sample.by_stratum
        strata = Strata(values[np.lexsort((values, codes))], np.bincount(codes, minlength=n_strata))
    examples = sample.examples.values
    conformal = Conformal(np.sort(sample.of_truth.values, axis=0), others=examples, strata=strata)
    if scale_fit:
        conformal = replace(
            conformal, others=examples[:, :0], scale=scale_fit.scale, scaled=examples
        )
    return conformal, sample.row_counts


def calibration_costs(predictor: Predictor, rows: Rows) -> dict[str, Cost]:
    """Return the costs of the passes of a conditional calibration, by their names."""
    k = predictor.targets.n_columns
    if not isinstance(predictor.targets, RegressionTargets):
        return {"calibrating": _Sampler.of(predictor, n_strata=k).cost(rows)}
    n_strata = k * max_bands(k) if max_bands(k) > 1 else 0
    return {
        "measuring errors": error_scale_cost(predictor, rows),
        "calibrating": _Sampler.of(predictor, n_strata).cost(rows),
    }


def _count_columns(predictor: Predictor) -> int:
    """Return the number of nonconformity scores that a row has with its true targets."""
    targets = predictor.targets
    return targets.n_columns if isinstance(targets, RegressionTargets) else 1


class _CalibrationSample(NamedTuple):
    """The summary of some rows: samples for the fields of a `Conformal`."""

    of_truth: BottomKSample
    examples: BottomKSample
    by_stratum: StratifiedSample
    row_counts: RowCounts

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.of_truth.merge(other.of_truth),
            self.examples.merge(other.examples),
            self.by_stratum.merge(other.by_stratum),
            self.row_counts.merge(other.row_counts),
        )


class _Scores(NamedTuple):
    """The nonconformity of a batch's rows. Each field has a row for each of them."""

    of_truth: np.ndarray  # with the true target: a column for each in regression, and otherwise one
    examples: np.ndarray  # the `others` or the `scaled` of a `Conformal`
    strata: np.ndarray  # the stratum to which each entry of `in_strata` belongs, or -1 for none
    in_strata: np.ndarray


@dataclass(frozen=True)
class _Sampler:
    """Samples the nonconformity of held-out rows: of them all, and of each stratum if any."""

    predictor: Predictor
    n_strata: int
    max_rows: int
    max_stratum_rows: int
    scale_fit: ScaleFit | None

    @classmethod
    def of(cls, predictor: Predictor, n_strata: int, scale_fit: ScaleFit | None = None) -> Self:
        """Return the sampler whose samples have a bounded size."""
        return cls(
            predictor,
            n_strata,
            max_rows=max(_MAX_SAMPLE_SCORES // _count_columns(predictor), _MIN_SAMPLE_ROWS),
            max_stratum_rows=max(_MAX_SAMPLE_SCORES // max(n_strata, 1), _MIN_STRATUM_ROWS),
            scale_fit=scale_fit,
        )

    def cost(self, rows: Rows) -> Cost:
        """Return the cost of the pass."""
        targets = self.predictor.targets
        n_entries = 1 if isinstance(targets, ClassTargets) else targets.n_columns  # of a row
        size = 8 * min(self.max_rows, len(rows)) * (_count_columns(self.predictor) + 1)
        size += 24 * min(self.n_strata * self.max_stratum_rows, n_entries * len(rows))
        cost = self.predictor.cost(rows["X"].n_entries)
        # A merge joins two samples before it cuts them down, and the last is copied to be sorted.
        return replace(
            cost,
            row_bytes=cost.row_bytes + (64 if self.n_strata else 32) * n_entries,
            summary_bytes=size,
            task_bytes=cost.task_bytes + 3 * size,
            finish_bytes=size,
        )

    def sample_leaf(self, batches: Batches) -> _CalibrationSample:
        return merge_all(map(self._sample_batch, batches))

    def _sample_batch(self, batch: Batch) -> _CalibrationSample:
        batch, row_counts = rows_with_targets(self.predictor, batch.with_row_numbers())
        if self.scale_fit:
            batch = batch.select(self.scale_fit.is_unused(batch))
        keys = uniform_from_hash(batch.row_numbers, 3)
        targets = self.predictor.targets
        if isinstance(targets, RegressionTargets):
            scores = self._score_errors(batch, targets)
        else:
            scores = self._score_classes(batch, targets)
        n_examples = max(_MAX_EXAMPLE_VALUES // max(scores.examples.shape[1], 1), _MIN_EXAMPLES)
        entries = np.nonzero((scores.strata >= 0) & (self.n_strata > 0))
        return _CalibrationSample(
            of_truth=BottomKSample.of(self.max_rows, keys, scores.of_truth),
            examples=BottomKSample.of(n_examples, keys, scores.examples),
            by_stratum=StratifiedSample.of(
                self.max_stratum_rows,
                strata=scores.strata[entries],
                keys=keys[entries[0]],
                values=scores.in_strata[entries],
            ),
            row_counts=row_counts,
        )

    def _score_errors(self, batch: Batch, targets: RegressionTargets) -> _Scores:
        """Return the absolute errors, over their scales if there are any."""
        Y, _ = targets.encode(batch.y, batch.weight)
        if not self.scale_fit:
            errors = np.abs(Y - targets.inverse_link(self.predictor.unchecked_scores(batch.X)))
            return _Scores(errors, errors[:, :0], np.broadcast_to(-1, errors.shape), errors)
        scale = self.scale_fit.scale
        extended = with_scale_columns(self.predictor, scale)
        scores, scales = split_off_scales(extended.unchecked_scores(batch.X), scale)
        predictions = targets.inverse_link(scores)
        errors = np.abs(Y - predictions) / scales
        strata = scale.bands(predictions) * targets.n_columns + np.arange(targets.n_columns)
        return _Scores(errors, np.hstack([predictions, scales]), strata, errors)

    def _score_classes(self, batch: Batch, targets: ClassTargets | MultilabelTargets) -> _Scores:
        """Return the nonconformity of the true class, or the greatest of the true labels'.

        It is inf for a class that the model does not know.
        """
        scores = class_nonconformity(self.predictor, self.predictor.unchecked_scores(batch.X))
        if isinstance(targets, ClassTargets):
            codes = label_positions(batch.y.ravel(), targets.labels)[:, None]
            of_truth = np.where(codes < 0, np.inf, np.take_along_axis(scores, codes, axis=1))
            return _Scores(of_truth, scores, codes, of_truth)
        is_true = indicators(batch.y)
        of_truth = np.where(is_true, scores, -np.inf).max(axis=1, keepdims=True)
        return _Scores(
            of_truth, scores, np.where(is_true, np.arange(targets.n_columns), -1), scores
        )

"""What a model does if its targets are classes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.estimators.availability import unavailable_if
from daskelm.estimators.base import map_rows
from daskelm.estimators.model import Model
from daskelm.maths.features.targets import ClassTargets, LabelCounts, MultilabelTargets, as_label
from daskelm.maths.linear.ridge import Solution
from daskelm.maths.stats.metrics import Confusion
from daskelm.passes.evaluate import Evaluation
from daskelm.passes.statistics import Statistics

UNCALIBRATED = (
    "This model has no probabilities. Train it with loss='logistic', or have them calibrated on "
    "held-out rows by ELMClassifierCV, NNKClassifierCV or select='kfold'; one value for each "
    "parameter will do."
)


def _uncalibrated(model: "Classification") -> str | None:
    to_come = model._has_log_odds and not model.__sklearn_is_fitted__()
    return None if model._calibration or to_come else UNCALIBRATED


class Classification(ClassifierMixin, Model):
    class_weight: Mapping[Any, float] | str | None

    classes_: np.ndarray
    _targets: ClassTargets | MultilabelTargets
    _classifies = True

    def decision_function(self, X: Any) -> Any:
        """A score for each class or, with two classes, one that is positive for the second."""
        X = self._inputs(X)
        return map_rows(self._predictor.decision_map(), X)

    @unavailable_if(_uncalibrated)
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability. It needs the logistic loss, or a search.

        A search calibrates the probabilities to the observed rates, whatever the class weights.
        `predict` goes by the scores, so it need not give the likeliest class. There is a warning
        if the probabilities are known not to be the rates to expect.
        """
        X = self._inputs(X)
        self._warn_of_probabilities()
        return map_rows(self._predictor.probability_map(), X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Sets that hold the true class for that share of new rows, on average, after `calibrate`.

        The result is boolean, with a column for each of `classes_`, and lazy as `predict` is. For
        multilabel, a set is to hold all of a row's labels.
        """
        return self._cover(X, coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, in one streaming pass."""
        evaluation = self._compare(X, y, sample_weight)
        if message := unknown_labels(evaluation):
            warn(f"{message} They count as errors.")
        return evaluation.sums.scores()["accuracy"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _has_log_odds(self) -> bool:
        return self._options.loss == "logistic"

    @property
    def _has_weighted_probabilities(self) -> bool:
        """Whether unequal class weights tilt the probabilities, and no calibration undoes that."""
        weights, calibration = self._targets.class_weight, self._calibration
        if weights is None or calibration is None or calibration.out_of_fold:
            return False
        return bool(np.ptp(weights))

    @property
    def _probability_caveat(self) -> str | None:
        """A sentence on why the probabilities are not the rates to expect, if they are not."""
        if (calibration := self._calibration) is None:
            return None
        if calibration.stale:
            return (
                "The probabilities were calibrated before partial_fit, forget or merge changed the "
                "model, so they may no longer match the observed rates. Search again to renew them."
            )
        if calibration.out_of_fold:
            return None
        if self._has_weighted_probabilities:
            return (
                "The probabilities are weighted by class_weight, so they overstate the classes "
                "that weigh more. A search, such as ELMClassifierCV or select='kfold', calibrates "
                "them to the observed rates."
            )
        if self._selection and self._selection.folds == "training rows":
            return (
                "The probabilities were fitted to the training rows, so they may be too sure of "
                "new ones. Search again to calibrate them on held-out rows."
            )
        return None

    def _warn_of_probabilities(self) -> None:
        if caveat := self._probability_caveat:
            warn(caveat)

    @property
    def _y_columns(self) -> int:
        return self._targets.n_columns if isinstance(self._targets, MultilabelTargets) else 1

    def _is_consistent(self) -> bool:
        shape = (self._targets.n_columns,)
        if self._calibration and not self._calibration.suits(np.size(self.intercept_)):
            return False
        return self.classes_.shape == shape and super()._is_consistent()

    def _check_y(self, rows: Rows, first: bool) -> None:
        if first and rows["y"].shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _define_targets(self, rows: Rows, found: Statistics, whole: bool) -> None:
        if found.labels is None:
            self._define_tags(rows["y"].dtype, found)
            return
        labels = found.labels.labels
        if whole and len(labels) < 2:
            raise InputError(
                f"y has only one class, {format_values(labels)}, among its usable rows. A classifier "
                "needs at least two."
            )
        if whole and isinstance(self.class_weight, Mapping):
            known = set(labels.tolist())
            unused = [name for name in self.class_weight if as_label(name, labels) not in known]
            if unused and len(self.class_weight) - len(unused) < len(labels):
                raise InputError(
                    f"class_weight names {format_values(unused)}, but the classes are {format_values(labels)}."
                )
        self._set_classes(found.labels)

    def _define_tags(self, dtype: np.dtype, found: Statistics) -> None:
        assert found.tags is not None
        if isinstance(self.class_weight, Mapping):
            raise InputError("For multilabel y, class_weight must be 'balanced' or None.")
        factors = None
        if self.class_weight == "balanced":
            totals = np.stack([found.weight - found.tags, found.tags])
            present = totals > 1e-12 * found.weight
            factors = found.weight / present.sum(axis=0) / np.where(present, totals, np.inf)
        self._targets = MultilabelTargets(len(found.tags), dtype.name, factors)
        self._class_rows, self.classes_ = None, np.arange(len(found.tags))

    def _set_classes(self, counts: LabelCounts) -> None:
        labels, factors = counts.labels, None
        if self.class_weight == "balanced":
            factors = counts.weight.sum() / len(labels) / counts.weight
        elif isinstance(self.class_weight, Mapping):
            given = {as_label(name, labels): w for name, w in self.class_weight.items()}
            factors = np.array([given.get(label, 1) for label in labels.tolist()], float)
        self._targets, self._class_rows, self.classes_ = (
            ClassTargets(labels, factors),
            counts,
            labels,
        )

    def _adopt(self, solution: Solution, solver: str) -> None:
        binary = isinstance(self._targets, ClassTargets) and len(self.classes_) == 2
        kept = slice(1 if binary else 0, None)  # the first of two scores is minus the second
        self.coef_, self.intercept_ = solution.coef.T[kept], solution.intercept[kept]
        self.solver_ = solver


def unknown_labels(evaluation: Evaluation) -> str | None:
    """A sentence on the labels of y that the model has never seen, if there are any."""
    sums = evaluation.sums
    if not isinstance(sums, Confusion) or not len(sums.unknown.labels):
        return None
    return (
        f"In {format_count(sums.unknown.rows.sum(), 'row')} of {evaluation.row_counts.rows:,}, y has labels "
        f"that the model does not know: {format_values(sums.unknown.labels)}. Its classes are "
        f"{format_values(sums.labels)}."
    )

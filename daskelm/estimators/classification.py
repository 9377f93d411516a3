"""What a model does if its targets are classes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source
from daskelm.errors import InputError, format_count, format_values, warn
from daskelm.estimators.availability import unavailable_if
from daskelm.estimators.model import Model
from daskelm.maths.features.targets import ClassTargets, LabelCounts, MultilabelTargets, as_label
from daskelm.maths.linear.ridge import Solution
from daskelm.maths.stats.metrics import Confusion
from daskelm.passes.evaluate import Evaluation
from daskelm.passes.statistics import Statistics

# The message for a classifier that is asked for probabilities and has none.
UNCALIBRATED = (
    "This model has no probabilities. Train it with loss='logistic', or have them calibrated on "
    "held-out rows by ELMClassifierCV, NNKClassifierCV or select='kfold'; one value for each "
    "parameter will do."
)


def _lacks_probabilities(model: "Classification") -> str | None:
    """Return why the model has no `predict_proba`, or None if it has or will have once fitted."""
    will_have_them = model._fits_log_odds and not model.__sklearn_is_fitted__()
    return None if model._calibration or will_have_them else UNCALIBRATED


class Classification(Model):
    """A model that gives each row one class or, for a matrix y, any number of labels."""

    class_weight: Mapping[Any, float] | str | None
    classes_: np.ndarray

    _task = "classification"
    _targets: ClassTargets | MultilabelTargets

    def decision_function(self, X: Any) -> Any:
        """Return each class's score or, with two classes, one that is positive for the second."""
        model = self._trained()
        return model.apply(model.predictor.decision_map(), X, "score")

    @unavailable_if(_lacks_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability. It needs the logistic loss, or a search.

        A search calibrates the probabilities to the observed rates, whatever the class weights.
        `predict` goes by the scores, so it need not give the likeliest class. There is a warning
        if the probabilities are known not to be the rates to expect.
        """
        model = self._trained()
        probabilities = model.apply(model.predictor.probability_map(), X, "probability")
        if model.probability_caveat:
            warn(model.probability_caveat)
        return probabilities

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Return sets that hold the true class for that share of new rows, after `calibrate`.

        The result is boolean, with a column for each of `classes_`, and lazy as `predict` is. For
        multilabel, a set is to hold all of a row's labels.
        """
        return self._predict_conformally(X, coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, from one streaming pass."""
        rows = self._new_rows(X, y, sample_weight)
        evaluation = self._trained().evaluate(rows)
        if message := describe_unknown_labels(evaluation):
            warn(f"{message} They count as errors.")
        return evaluation.sums.scores()["accuracy"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _fits_log_odds(self) -> bool:
        """Whether a fit gives probabilities with no calibration."""
        options = self._options
        return options.has_known_loss and options.loss_function.fits_log_odds

    def _check_training_y(self, y: Source) -> None:
        if y.shape[1:] == (1,):
            from sklearn.exceptions import DataConversionWarning

            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _define_targets(self, rows: Rows, statistics: Statistics, has_all_rows: bool) -> None:
        if statistics.labels is None:
            self._define_multilabel_targets(rows["y"].dtype, statistics)
            return
        if has_all_rows:
            self._check_classes(statistics.labels.labels)
        self._set_classes(statistics.labels)

    def _check_classes(self, labels: np.ndarray) -> None:
        """Refuse a single class, and class weights whose names seem to be misspelled."""
        if len(labels) < 2:
            raise InputError(
                f"y has only one class, {format_values(labels)}, among its usable rows. A "
                "classifier needs at least two."
            )
        if isinstance(self.class_weight, Mapping):
            known = set(labels.tolist())
            unused = [name for name in self.class_weight if as_label(name, labels) not in known]
            if unused and len(self.class_weight) - len(unused) < len(labels):
                raise InputError(
                    f"class_weight names {format_values(unused)}, but the classes are "
                    f"{format_values(labels)}."
                )

    def _define_multilabel_targets(self, dtype: np.dtype, statistics: Statistics) -> None:
        """Take each column of y as a label. "balanced" weighs each one's 0s and 1s equally."""
        positives = statistics.label_weights
        total = statistics.weight
        assert positives is not None
        if isinstance(self.class_weight, Mapping):
            raise InputError("For multilabel y, class_weight must be 'balanced' or None.")
        factors = None
        if self.class_weight == "balanced":
            weights = np.stack([total - positives, positives])
            is_present = weights > 1e-12 * total
            factors = total / is_present.sum(axis=0) / np.where(is_present, weights, np.inf)
        self._targets = MultilabelTargets(len(positives), dtype.name, factors)
        self._class_rows = None
        self.classes_ = np.arange(len(positives))

    def _set_classes(self, counts: LabelCounts) -> None:
        """Take these as the classes, and give each its weight."""
        labels = counts.labels
        factors = None
        if self.class_weight == "balanced":
            factors = counts.weight.sum() / len(labels) / counts.weight
        elif isinstance(self.class_weight, Mapping):
            given = {as_label(name, labels): weight for name, weight in self.class_weight.items()}
            factors = np.array([given.get(label, 1) for label in labels.tolist()], float)
        self._targets = ClassTargets(labels, factors)
        self._class_rows = counts
        self.classes_ = labels

    def _set_solution(self, solution: Solution) -> None:
        self.coef_ = solution.coef.T
        self.intercept_ = solution.intercept

    def _is_consistent(self) -> bool:
        if self._calibration and not self._calibration.has_scores(np.size(self.intercept_)):
            return False
        return self.classes_.shape == (self._targets.n_columns,) and super()._is_consistent()


def describe_unknown_labels(evaluation: Evaluation) -> str | None:
    """Return a sentence on the labels of y that the model has never seen, if there are any."""
    sums = evaluation.sums
    if not isinstance(sums, Confusion) or not len(sums.unknown.labels):
        return None
    return (
        f"In {format_count(sums.unknown.rows.sum(), 'row')} of {evaluation.row_counts.rows:,}, y "
        f"has labels that the model does not know: {format_values(sums.unknown.labels)}. Its "
        f"classes are {format_values(sums.labels)}."
    )

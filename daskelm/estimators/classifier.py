import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags as EstimatorTags

from daskelm.engine.rows import Rows
from daskelm.errors import InputError, counted, listed, warn
from daskelm.estimators.base import mapped
from daskelm.estimators.offering import unless
from daskelm.estimators.updates import UpdatableELM, needs_sums
from daskelm.maths.metrics import Confusion
from daskelm.maths.ridge import Solution
from daskelm.maths.scaling import Scaler
from daskelm.maths.targets import Classes, LabelCounts, Tags, positions
from daskelm.solvers.score import Comparison
from daskelm.solvers.survey import Survey

UNCALIBRATED = (
    "This model has no probabilities. Train it with loss='logistic', or have them calibrated on "
    "held-out rows by ELMClassifierCV or select='kfold'; one value for each parameter will do."
)


def _uncalibrated(model: "ELMClassifier") -> str | None:
    to_come = model.loss == "logistic" and not model.__sklearn_is_fitted__()
    return None if model._calibration or to_come else UNCALIBRATED


class ELMClassifier(ClassifierMixin, UpdatableELM):
    """An Extreme Learning Machine for binary, multiclass and multilabel classification.

    By default it regresses on targets of ±1, which is scikit-learn's `RidgeClassifier` on the
    hidden layer. Labels may be of any one type, and come back as they were given. For multilabel,
    y is a matrix of 0 and 1.

    Parameters
    ----------
    loss : {"squared", "logistic", "hinge", "squared_hinge"}
        With many classes "logistic" is the softmax, and the others set each against the rest. All
        but the first take several passes over the rows.
    class_weight : dict, "balanced" or None
        Factors for the rows of each class. "balanced" gives every class the same total weight,
        sample weights included; it needs all the rows at once, so it rules out updates.

    The other parameters are those of `ELMRegressor`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, width), or (1, width) for two classes
    intercept_ : array of shape (n_classes,) or (1,)

    The other attributes are those of `ELMRegressor`.
    """

    _targets: Classes | Tags
    _classifies = True

    def __init__(
        self,
        n_hidden: int = 1000,
        *,
        activation: str = "erf",
        sigma: float | str = "auto",
        bias_scale: float | str = "auto",
        weights: str = "normal",
        direct_links: bool = False,
        scaling: str | Scaler | None = "standard",
        alpha: float = 1.0,
        loss: str = "squared",
        l1_ratio: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        penalize_intercept: bool = False,
        solver: str = "auto",
        tol: float | str = "auto",
        max_iter: int = 300,
        cache: str = "auto",
        missing: str = "error",
        precision: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.activation = activation
        self.sigma = sigma
        self.bias_scale = bias_scale
        self.weights = weights
        self.direct_links = direct_links
        self.scaling = scaling
        self.alpha = alpha
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.penalize_intercept = penalize_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.cache = cache
        self.missing = missing
        self.precision = precision
        self.random_state = random_state

    @unless(needs_sums)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn more rows. The result is that of one fit on all the rows so far.

        The first call fixes the hidden layer and the scaler. Any call may bring new classes, so
        `classes` is needed only to have some in `classes_` before their first rows come.
        """
        draft = self._with_rows(X, y, sample_weight)
        if classes is not None and draft._class_rows:
            declared = np.asarray(classes)
            nothing = np.zeros(len(declared))
            if (positions(declared, draft.classes_) < 0).any():
                draft._set_classes(
                    draft._class_rows.merge(LabelCounts.of(declared, nothing, nothing))
                )
                draft._solve()
        return self._become(draft)

    def decision_function(self, X: Any) -> Any:
        """A score for each class or, with two classes, one that is positive for the second."""
        X = self._inputs(X)
        return mapped(self._predictor.decision_map(), X)

    @unless(_uncalibrated)
    def predict_proba(self, X: Any) -> Any:
        """Each class's probability. It needs the logistic loss, or `ELMClassifierCV`."""
        X = self._inputs(X)
        return mapped(self._predictor.probability_map(), X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """Sets that hold the true class for that share of new rows, on average, after `calibrate`.

        The result is boolean, with a column for each of `classes_`, and lazy as `predict` is. For
        multilabel, a set is to hold all of a row's labels.
        """
        return self._cover(X, coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, in one streaming pass."""
        comparison = self._compare(X, y, sample_weight)
        if message := unknown_labels(comparison):
            warn(f"{message} They count as errors.")
        return comparison.sums.scores()["accuracy"]

    def __sklearn_tags__(self) -> EstimatorTags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _y_columns(self) -> int:
        return self._targets.n_columns if isinstance(self._targets, Tags) else 1

    def _check_y(self, rows: Rows, first: bool) -> None:
        if first and rows["y"].shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _check_updatable(self) -> None:
        if self.class_weight == "balanced":
            raise InputError(
                "class_weight='balanced' depends on all the rows, so such a model cannot be "
                "updated exactly. Give the weights as a dict."
            )

    def _define_targets(self, rows: Rows, found: Survey, whole: bool) -> None:
        self._sums = None
        if found.labels is None:
            self._define_tags(rows["y"].dtype, found)
            return
        labels = found.labels.labels
        if whole and len(labels) < 2:
            raise InputError(
                f"y has only one class, {listed(labels)}, among its usable rows. A classifier "
                "needs at least two."
            )
        if whole and isinstance(self.class_weight, Mapping):
            unused = [label for label in self.class_weight if label not in set(labels.tolist())]
            if unused and len(self.class_weight) - len(unused) < len(labels):
                raise InputError(
                    f"class_weight names {listed(unused)}, but the classes are {listed(labels)}."
                )
        self._set_classes(found.labels)

    def _define_tags(self, dtype: np.dtype, found: Survey) -> None:
        assert found.tags is not None
        if isinstance(self.class_weight, Mapping):
            raise InputError("For multilabel y, class_weight must be 'balanced' or None.")
        factors = None
        if self.class_weight == "balanced":
            totals = np.stack([found.weight - found.tags, found.tags])
            present = totals > 1e-12 * found.weight
            factors = found.weight / present.sum(axis=0) / np.where(present, totals, np.inf)
        self._targets = Tags(len(found.tags), dtype.name, factors)
        self._class_rows, self.classes_ = None, np.arange(len(found.tags))

    def _set_classes(self, counts: LabelCounts) -> None:
        """Take these classes, and give the sums a target column for each."""
        labels, factors = counts.labels, None
        if self.class_weight == "balanced":
            factors = counts.weight.sum() / len(labels) / counts.weight
        elif isinstance(self.class_weight, Mapping):
            factors = np.array(
                [self.class_weight.get(label, 1) for label in labels.tolist()], float
            )
        if self._sums is not None and not np.array_equal(labels, self.classes_):
            width, before = self._layer.shape.width, positions(labels, self.classes_)
            columns = np.concatenate([np.arange(width), np.where(before < 0, -1, width + before)])
            self._sums = self._sums.take(columns, constant=-1)  # no earlier row is of a new class
            self._calibration = self._unseen = None  # they were of other classes
        self._targets, self._class_rows, self.classes_ = Classes(labels, factors), counts, labels

    def _add_targets(self, found: Survey) -> None:
        if self._class_rows and found.labels:
            self._set_classes(self._class_rows.merge(found.labels))

    def _share_targets(self, other: Self) -> None:
        if self._y_columns != other._y_columns or self.class_weight != other.class_weight:
            raise InputError("The models differ in class_weight, or in the number of columns of y.")
        if self._class_rows and other._class_rows:
            counts = self._class_rows.merge(other._class_rows)
            self._set_classes(counts)
            other._set_classes(counts)

    def _check_learned(self, found: Survey) -> None:
        if self._class_rows and found.labels:
            left = self._class_rows.merge(found.labels, sign=-1)
            short = left.weight < -1e-9 * self._class_rows.weight.sum()
            if (short := short | (positions(left.labels, self.classes_) < 0)).any():
                raise InputError(
                    f"Cannot forget more of class {listed(left.labels[short])} than was learned."
                )

    def _drop_targets(self, found: Survey) -> None:
        if self._class_rows and found.labels:
            left = self._class_rows.merge(found.labels, sign=-1)
            touched = positions(left.labels, found.labels.labels) >= 0
            kept = ~touched | (left.weight > 1e-12 * self._class_rows.weight)
            self._set_classes(LabelCounts(left.labels[kept], left.rows[kept], left.weight[kept]))

    def _adopt(self, solution: Solution, solver: str) -> None:
        binary = isinstance(self._targets, Classes) and len(self.classes_) == 2
        kept = slice(1 if binary else 0, None)  # the first of two scores is minus the second
        self.coef_, self.intercept_ = solution.coef.T[kept], solution.intercept[kept]
        self.solver_ = solver


def unknown_labels(comparison: Comparison) -> str | None:
    """A sentence on the labels of y that the model has never seen, if there are any."""
    sums = comparison.sums
    if not isinstance(sums, Confusion) or not len(sums.unknown.labels):
        return None
    return (
        f"In {counted(sums.unknown.rows.sum(), 'row')} of {comparison.tally.rows:,}, y has labels "
        f"that the model does not know: {listed(sums.unknown.labels)}. Its classes are "
        f"{listed(sums.labels)}."
    )

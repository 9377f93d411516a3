from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from daskelm.errors import InputError, format_values
from daskelm.estimators.availability import unavailable_if
from daskelm.estimators.classification import Classification
from daskelm.estimators.updates import UpdatableELM, needs_sums
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import LabelCounts, positions
from daskelm.passes.statistics import Statistics


class ELMClassifier(Classification, UpdatableELM):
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

    @unavailable_if(needs_sums)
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
        return self._take_state_of(draft)

    def _check_updatable(self) -> None:
        if self.class_weight == "balanced":
            raise InputError(
                "class_weight='balanced' depends on all the rows, so such a model cannot be "
                "updated exactly. Give the weights as a dict."
            )

    def _set_classes(self, counts: LabelCounts) -> None:
        """Give the sums a target column for each class."""
        labels = counts.labels
        if self._sums is not None and not np.array_equal(labels, self.classes_):
            width, before = self._layer.shape.width, positions(labels, self.classes_)
            columns = np.concatenate([np.arange(width), np.where(before < 0, -1, width + before)])
            self._sums = self._sums.take(columns, constant=-1)  # no earlier row is of a new class
            self._calibration = self._out_of_fold = None  # they were of other classes
        super()._set_classes(counts)

    def _add_targets(self, found: Statistics) -> None:
        if self._class_rows and found.labels:
            self._set_classes(self._class_rows.merge(found.labels))

    def _share_targets(self, other: Self) -> None:
        if self._y_columns != other._y_columns or self.class_weight != other.class_weight:
            raise InputError("The models differ in class_weight, or in the number of columns of y.")
        if self._class_rows and other._class_rows:
            counts = self._class_rows.merge(other._class_rows)
            self._set_classes(counts)
            other._set_classes(counts)

    def _check_learned(self, found: Statistics) -> None:
        if self._class_rows and found.labels:
            left = self._class_rows.merge(found.labels, sign=-1)
            short = left.weight < -1e-9 * self._class_rows.weight.sum()
            if (short := short | (positions(left.labels, self.classes_) < 0)).any():
                raise InputError(
                    f"Cannot forget more of class {format_values(left.labels[short])} than was learned."
                )

    def _drop_targets(self, found: Statistics) -> None:
        if self._class_rows and found.labels:
            left = self._class_rows.merge(found.labels, sign=-1)
            touched = positions(left.labels, found.labels.labels) >= 0
            kept = ~touched | (left.weight > 1e-12 * self._class_rows.weight)
            self._set_classes(LabelCounts(left.labels[kept], left.rows[kept], left.weight[kept]))

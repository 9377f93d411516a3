"""What a model does if its targets are quantities."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from daskelm.engine.rows import Rows
from daskelm.estimators.inputs import require_quantities
from daskelm.estimators.model import Model
from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.linear.ridge import Solution
from daskelm.passes.statistics import Statistics


class Regression(MultiOutputMixin, RegressorMixin, Model):
    _targets: RegressionTargets

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², in one streaming pass."""
        return self._compare(X, y, sample_weight).sums.scores()["r2"]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Ranges that hold that share of new targets, on average, after `calibrate`.

        The shape is (n_samples, 2), or (n_samples, n_targets, 2). It is lazy as `predict` is.
        """
        return self._cover(X, coverage)

    @property
    def _y_columns(self) -> int:
        return self._targets.n_columns

    def _is_consistent(self) -> bool:
        shape = (self._targets.n_columns,)
        arrays = [(np.asarray(self._target_std), shape)]
        if hasattr(self, "epsilon_"):
            arrays.append((np.atleast_1d(self.epsilon_), shape))
        return have_shapes(*arrays) and super()._is_consistent()

    def _check_y(self, rows: Rows, first: bool) -> None:
        require_quantities(rows["y"])

    def _define_targets(self, rows: Rows, found: Statistics, whole: bool) -> None:
        self._targets = RegressionTargets(rows["y"].shape[1:])

    def _adopt(self, solution: Solution, solver: str) -> None:
        self.solver_ = solver
        if self._targets.row_shape:
            self.coef_, self.intercept_ = solution.coef.T, solution.intercept
        else:
            self.coef_, self.intercept_ = solution.coef[:, 0], float(solution.intercept[0])

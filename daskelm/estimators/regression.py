"""What a model does if its targets are quantities."""

from typing import Any

import numpy as np

from daskelm.engine.rows import Rows
from daskelm.engine.sources import Source
from daskelm.estimators.inputs import require_numeric_targets
from daskelm.estimators.model import Model
from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.targets import RegressionTargets
from daskelm.maths.linear.ridge import Solution
from daskelm.passes.statistics import Statistics


class Regression(Model):
    """A model that predicts one number for each row, or several."""

    _task = "regression"
    _targets: RegressionTargets

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², from one streaming pass."""
        rows = self._new_rows(X, y, sample_weight)
        return self._trained().evaluate(rows).sums.scores()["r2"]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Return ranges that hold that share of new targets, after `calibrate`.

        The shape is (n_samples, 2), or (n_samples, n_targets, 2). It is lazy as `predict` is.
        """
        return self._predict_conformally(X, coverage)

    def _check_training_y(self, y: Source) -> None:
        require_numeric_targets(y)

    def _define_targets(self, rows: Rows, statistics: Statistics, has_all_rows: bool) -> None:
        self._targets = self._options.regression_targets(rows["y"].shape[1:])

    def _set_solution(self, solution: Solution) -> None:
        if self._targets.row_shape:
            self.coef_ = solution.coef.T
            self.intercept_ = solution.intercept
        else:
            self.coef_ = solution.coef[:, 0]
            self.intercept_ = float(solution.intercept[0])

    def _is_consistent(self) -> bool:
        shape = (self._targets.n_columns,)
        shapes = [(np.asarray(self._target_std), shape)]
        if hasattr(self, "epsilon_"):
            shapes.append((np.atleast_1d(self.epsilon_), shape))
        return have_shapes(*shapes) and super()._is_consistent()

"""The public attributes that say how a model was chosen, and how far it can be trusted."""

from typing import Any

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.estimators.availability import UnavailableError, fitted_attribute
from daskelm.estimators.plain import require_fitted
from daskelm.selection.results import ScoreTable, Selection

# The attributes that a search and the model that it chose both have.
SEARCH_RESULTS = (
    "cv_results_",
    "best_index_",
    "best_params_",
    "best_score_",
    "n_splits_",
    "pruning_results_",
)


class ModelFacts:
    """The part of `Model` that reads its search's results and its certificate."""

    alpha: Any
    _selection: Selection | None
    _certificate: Certificate | None
    _width_name = "n_hidden"  # the parameter for the number of units

    @fitted_attribute
    def certificate_(self) -> Certificate | None:
        """The bound on the error from the rows that the pipeline held out, if it held any out."""
        require_fitted(self)
        return self._certificate

    @fitted_attribute
    def cv_results_(self) -> dict[str, Any]:
        """The score of each candidate, as in scikit-learn's `GridSearchCV`."""
        return self._grid.results()

    @fitted_attribute
    def best_index_(self) -> int:
        """The place of this model in `cv_results_`."""
        return self._grid.chosen_index

    @fitted_attribute
    def best_params_(self) -> dict[str, Any]:
        """The width, sigma and alpha that were chosen, before any pruning."""
        choice = self._grid.choice
        if np.ndim(self.alpha):  # there is one for each target
            choice["alpha"] = self.alpha
        return choice

    @fitted_attribute
    def best_score_(self) -> float:
        """The score of this model in validation."""
        return self._require_selection().best_score

    @fitted_attribute
    def n_splits_(self) -> int:
        """The number of splits in validation."""
        return len(self._grid.scores)

    @fitted_attribute
    def pruning_results_(self) -> dict[str, Any] | None:
        """The score of each number of units that pruning could keep, or None without pruning."""
        pruning = self._require_selection().pruning
        return pruning.results() if pruning else None

    @fitted_attribute
    def stability_(self) -> float:
        """The mean change in a new row's error when one training row is removed."""
        require_fitted(self)
        grid = self._selection.grid if self._selection else None
        if grid is None or grid.stability is None:
            raise UnavailableError(
                "Only a model that was selected by 'hypothesis_stability' has stability_. For any "
                "other, use daskelm.estimate_stability."
            )
        return float(grid.stability[grid.chosen])

    @property
    def _grid(self) -> ScoreTable:
        return self._require_selection().grid.with_width_as(self._width_name)

    def _require_selection(self) -> Selection:
        require_fitted(self)
        if self._selection is None:
            raise UnavailableError(f"This {type(self).__name__} was not chosen by a search.")
        return self._selection

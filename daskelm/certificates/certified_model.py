"""What a certificate needs to know of a model."""

from dataclasses import dataclass

import numpy as np

from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.predict import Predictor
from daskelm.passes.problem import Problem
from daskelm.solvers.options import SolverOptions
from daskelm.storage.stored_names import stored_as

# Why a bound fails if one of these parameters took its value from the certified rows.
_UNMET_IF_LEARNED = {
    "scaling": "The scaler was fitted on the training rows. Fit with scaling= the scaler_ of a "
    "model that saw only other rows.",
    "class_weight": "The class weights were counted on the training rows. Give them as a dict.",
    "epsilon": "epsilon was taken from the training rows. Give it as a number.",
}


@stored_as(
    "Subject",
    "predictor recipe alpha sketch candidates nats learned_bits learned has_levels related",
    renamed={"recipe": "options", "related": "has_related_rows"},
)
@dataclass(frozen=True)
class CertifiedModel:
    """A trained model, and what is known of how it came about."""

    predictor: Predictor  # with all its units
    options: SolverOptions
    alpha: np.ndarray
    sketch: RowSketch | None  # of its training rows
    candidates: int  # the number of models that a search chose it from
    nats: float  # the log of the number that could have come out, which a bound pays
    learned_bits: int  # that describe what it has learned, beside its coefficients
    learned: tuple[str, ...]  # the parameters whose values came from the training rows
    has_levels: bool  # whether a table's schema has learned levels or fills
    has_related_rows: bool  # whether the rows are known to come in groups, or in time order

    def unmet_conditions(self, *names: str) -> tuple[str, ...]:
        """Return a sentence for each of these parameters that was learned from the rows."""
        return tuple(_UNMET_IF_LEARNED[name] for name in names if name in self.learned)

    @property
    def problem(self) -> Problem:
        """What a pass needs to turn rows into H and Y as training did."""
        features = self.predictor.features
        return Problem(features.layer, self.predictor.targets, features.missing)

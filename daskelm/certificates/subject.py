"""What a certificate needs to know of a model."""

from dataclasses import dataclass

import numpy as np

from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.predict import Predictor
from daskelm.passes.problem import Problem
from daskelm.solvers.options import SolverOptions
from daskelm.storage.stored_names import stored_as

_LEARNED = {
    "scaling": "The scaler was fitted on the training rows. Fit with scaling= the scaler_ of a "
    "model that saw only other rows.",
    "class_weight": "The class weights were counted on the training rows. Give them as a dict.",
    "epsilon": "epsilon was taken from the training rows. Give it as a number.",
}


@stored_as(
    "Subject",
    "predictor recipe alpha sketch candidates nats learned_bits learned has_levels related",
    renamed={"recipe": "options"},
)
@dataclass(frozen=True)
class CertifiedModel:
    """A trained model, and what is known of how it came about."""

    predictor: Predictor  # with all its units
    options: SolverOptions
    alpha: np.ndarray
    sketch: RowSketch | None  # of its training rows
    candidates: int
    nats: float  # what choosing among them costs
    learned_bits: int  # beside the coefficients
    learned: tuple[str, ...]  # the parameters whose values came from the training rows
    has_levels: bool  # or fills, that a table's schema has learned
    related: bool  # whether the rows are known to come in groups, or in time order

    def unmet(self, *names: str) -> tuple[str, ...]:
        return tuple(_LEARNED[name] for name in names if name in self.learned)

    @property
    def problem(self) -> Problem:
        features = self.predictor.features
        return Problem(features.layer, self.predictor.targets, features.missing)

"""What the solvers, the searches and the certificates know of a kind of hidden layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import PlannedPass
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths import jit
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import LabelCounts, Targets
from daskelm.maths.linear.moments import EncodedBatch
from daskelm.maths.stats.sketch import RowSketch
from daskelm.passes.gram import sum_moments
from daskelm.solvers.options import SolverOptions


@dataclass(frozen=True)
class LayerContext:
    """What is known of the training rows by the time that their hidden layer is made."""

    scaler: Scaler
    targets: Targets | None  # None if there is no y
    missing: str  # the policy for missing values
    seed: int
    n_usable: int  # the rows that have a weight and are not dropped
    class_counts: LabelCounts | None = None  # if each row has one class


# A function from a width and some sigmas to a layer for each sigma.
MakeLayers = Callable[[int, list[float]], list[Layer]]


class Candidates(NamedTuple):
    """The hidden layers that a search chooses among.

    Layers of one width must share their projection, and a narrower layer must be the first units
    of a wider one. One pass then serves every width and several sigmas.
    """

    shape: LayerShape  # whose width is the one to use, if the search does not choose that
    make_layers: MakeLayers


class LayerFamily(ABC):
    """A kind of hidden layer with its parameters, such as 1,000 random erf units.

    The facts on which a certificate rests are abstract, so that no family gets them by omission.
    """

    unit_name = "hidden units"  # in messages and reports
    sigma_matters = True  # if not, a default search tries one sigma
    resists_outliers = False  # if not, a few huge inputs spoil it, by way of the scaler
    searches_width = True  # if not, more units are never worse, and a search takes them all
    alpha_divisor = 1.0  # of the default alphas, which suit features of about unit size
    ridge_alpha_steps = range(1, -9, -1)  # their powers of 10, relative to the rows' weight
    has_independent_units = True  # whether any units can be computed alone, as wide solvers need

    @property
    @abstractmethod
    def depends_on_X(self) -> bool:
        """Whether the layer learns anything from the training inputs, beyond their scaler."""

    @property
    @abstractmethod
    def depends_on_y(self) -> bool:
        """Whether the layer learns anything from the training targets."""

    @property
    @abstractmethod
    def is_bounded(self) -> bool:
        """Whether ‖h(x)‖² is at most the width, whatever the input."""

    @abstractmethod
    def shapes(self, n_inputs: int, n_usable: int) -> list[LayerShape]:
        """Return the shapes that the layer may have. A fit takes the first that fits in memory."""

    @abstractmethod
    def fit(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Layer:
        """Make the hidden layer for these rows."""

    def candidates(self, rows: Rows, shape: LayerShape, context: LayerContext) -> Candidates:
        """Prepare layers that all the splits of a search share. `shape` is from `search_shape`."""
        raise InputError("This hidden layer cannot be searched. Fit it without a search.")

    def adapt(self, options: SolverOptions) -> SolverOptions:
        """Return the solver's options as they apply to this layer, or refuse those that cannot."""
        return options

    def plan(self, rows: Rows, shape: LayerShape, targets: Targets) -> list[PlannedPass]:
        """Plan the passes that `fit` or `candidates` makes over the rows."""
        return []

    def search_shape(self, n_inputs: int, n_usable: int) -> LayerShape:
        """Return the shape of a search's layers. Its width is replaced if `searches_width`."""
        return self.shapes(n_inputs, n_usable)[0]

    def precompile(self, precision: str) -> None:
        """Load the compiled loops of training, so that a memory plan finds them already held."""
        precompile_training("erf", precision)

    def is_small_job(self, shape: LayerShape, n_rows: int) -> bool:
        """Return whether ridge in float64 on these rows is likely to need no compiled loop."""
        return False

    @property
    def depends_on_rows(self) -> bool:
        """Whether the training rows shaped the layer, and so cannot vouch for the model."""
        return self.depends_on_X or self.depends_on_y


@cache
def precompile_training(activation: str, precision: str) -> None:
    """Train on one made-up row, which loads numba and the loops for this activation."""
    jit.load_numba()
    weights = np.ones((1, 1), np.float32)
    layer = RandomLayer(activation, 1.0, weights, np.ones(1), False, Scaler.identity(1))
    row = np.ones((1, 1), precision)
    RowSketch.of(row)
    batch = EncodedBatch(row, np.ones((1, 1)), np.ones(1))
    sum_moments([batch], [layer], n_targets=1, dtype=precision, max_rows=1)


def resolve_sigma(sigma: float | str, n_inputs: int) -> float:
    """Return sigma as a number. "auto" gives XW a standard deviation of 1 on scaled inputs."""
    return n_inputs**-0.5 if sigma == "auto" else float(sigma)


def resolve_bias_scale(bias_scale: float | str, n_inputs: int) -> float:
    """Return the bias scale as a number. "auto" makes the bias as large as XW."""
    return n_inputs**0.5 if bias_scale == "auto" else float(bias_scale)

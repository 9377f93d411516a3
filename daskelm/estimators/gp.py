"""The Gaussian process classifier."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError, format_values, warn
from daskelm.estimators.classification import Classification
from daskelm.estimators.kernel_functions import finite_kernel
from daskelm.estimators.model import NotConvergedWarning
from daskelm.estimators.parameters import check_arguments, seed_from
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import NAMED, Kernel, NamedKernel
from daskelm.maths.features.layer import have_shapes
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import Targets, is_multiclass, scored_columns
from daskelm.maths.optimize.ep import Posterior, Sites
from daskelm.maths.stats.calibration import Calibration
from daskelm.passes.centres import AllRows
from daskelm.passes.predict import Predictor
from daskelm.solvers import gp

KERNELS = (*NAMED, "elm")


class GPClassifier(Classification):
    """Gaussian process classification by expectation propagation, with the probit likelihood.

    Many classes are each set against the rest. Time is cubic in the rows, so it takes at most
    5,000 of them, or 5,000 / ∛k for k > 2 classes; `NNKClassifier` has no such limit. Sample
    weights are whole numbers, which repeat a row.

    Parameters
    ----------
    kernel : {"nnk", "elm", "gaussian", "arccos"}
        "elm" is the kernel of `n_hidden` random erf units, which tends to "nnk" as they grow.
    sigma : float, list of floats, or "auto"
        The standard deviation of the hidden weights. From a list, or with "auto" from a wide
        range, it takes the one with the greatest marginal likelihood.
    amplitude : float
        A factor of the kernel. A larger one lets the probabilities come nearer to 0 and 1.
    n_hidden, random_state
        Of the ELM kernel.
    bias_scale, scaling, missing
        As in `NNKRegressor`.

    Attributes
    ----------
    log_marginal_likelihood_ : float
        Of the training labels at `sigma_`, summed over the processes.
    sigma_ : float
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_samples), or (1, n_samples) for two classes
        `hidden_features(X) @ coef_.T` is the mean of the latent function.
    n_iter_ : int
        The most rounds that a process took at `sigma_`.
    """

    class_weight = None
    log_marginal_likelihood_: float
    _layer: KernelLayer
    _sites: list[Sites]
    _has_fixed_features = False
    _has_log_odds = True

    def __init__(
        self,
        kernel: str = "nnk",
        *,
        sigma: Any = "auto",
        amplitude: float = 1.0,
        n_hidden: int = 1000,
        bias_scale: float | str = 1.0,
        scaling: str | Scaler | None = "standard",
        missing: str = "error",
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.amplitude = amplitude
        self.n_hidden = n_hidden
        self.bias_scale = bias_scale
        self.scaling = scaling
        self.missing = missing
        self.random_state = random_state

    def _check(self) -> None:
        parameters = self.get_params(deep=False)
        if not (isinstance(self.kernel, str) and self.kernel in KERNELS):
            raise InputError(
                f"kernel must be one of {format_values(KERNELS)}; got {self.kernel!r}."
            )
        if np.ndim(self.sigma):
            parameters["sigmas"] = parameters.pop("sigma")
        check_arguments(parameters)
        if not self.n_hidden:
            raise InputError("n_hidden must be a whole number from 1; got 0.")

    def _fit(self, rows: Rows) -> None:
        gp.require_few(0 if "weight" in rows else len(rows), 1)
        found = self._survey(rows, classes=True)
        self._define_targets(rows, found, whole=True)
        cost = self._cost(rows, max(round(found.weight), found.row_counts.rows), self._targets)
        batch, row_counts = AllRows.read("training", rows, self.missing, cost)
        batch, d = _repeated(batch), rows["X"].shape[1]
        kernel = partial(self._kernel, d, seed_from(self.random_state))
        layer = KernelLayer.about(
            kernel(1), self._scaler(d, found.columns), batch.X, batch.row_numbers
        )
        signs = self._targets.encode(batch.y, batch.weight)[0][:, scored_columns(self._targets)]

        processes = gp.GaussianProcesses(lambda sigma: self._matrix(kernel(sigma), layer), signs)
        sigma = self._chosen_sigma(processes, layer)
        results = processes.at(sigma)
        if not all(result.converged for result in results):
            warn("Expectation propagation did not converge. Lower amplitude.", NotConvergedWarning)
        self._layer, self._sites = replace(layer, kernel=kernel(sigma)), [r.sites for r in results]
        self.log_marginal_likelihood_ = sum(result.log_evidence for result in results)
        self.n_iter_ = max(result.rounds for result in results)
        self.solver_, self.precision_ = "ep", "float64"
        self._calibration = Calibration.identity(is_multiclass(self._targets))
        self._condition()
        self._count_rows(row_counts)

    def _cost(self, rows: Rows, n_usable: int, targets: Targets) -> Cost:
        """Refuses more rows than the limit."""
        n_scores = len(range(targets.n_columns)[scored_columns(targets)])
        gp.require_few(n_usable, n_scores)
        return gp.cost(rows, n_usable, n_scores, chooses=not isinstance(self.sigma, Real))

    def _kernel(self, n_inputs: int, seed: int, sigma: float) -> Kernel:
        bias_scale = self._bias_scale(n_inputs)
        if self.kernel == "elm":
            return finite_kernel(n_inputs, int(self.n_hidden), sigma, bias_scale, seed)
        return NamedKernel(self.kernel, sigma, bias_scale)

    def _matrix(self, kernel: Kernel, layer: KernelLayer) -> np.ndarray:
        matrix = kernel(layer.centres, layer.centres)
        matrix *= self.amplitude
        return matrix

    def _chosen_sigma(self, processes: gp.GaussianProcesses, layer: KernelLayer) -> float:
        if np.ndim(self.sigma):
            return processes.likeliest(np.asarray(self.sigma, float).tolist())
        if self.sigma != "auto":
            return float(self.sigma)
        std = np.sqrt(np.mean(np.sum(layer.centres**2, axis=1)))
        return processes.likeliest_about(1 / (std or 1))

    def _condition(self) -> None:
        """Make the posteriors from the sites, which are all that a file need hold."""
        matrix = self._matrix(self._layer.kernel, self._layer)
        posteriors = [Posterior.of(matrix, sites) for sites in self._sites]
        self._shrinks = [posterior.shrink for posterior in posteriors]
        self.coef_ = self.amplitude * np.array([posterior.coef for posterior in posteriors])
        self.intercept_ = np.zeros(len(posteriors))

    def _is_consistent(self) -> bool:
        shape = (self._layer.shape.width,)
        own = [(values, shape) for sites in self._sites for values in vars(sites).values()]
        shaped = have_shapes(*own) and len(self._sites) == len(self.coef_)
        return shaped and super()._is_consistent()

    def _restore(self) -> None:
        super()._restore()
        gp.require_few(self._layer.shape.width, len(self._sites))
        self._condition()

    @property
    def _whole_predictor(self) -> Predictor:
        fields = vars(super()._whole_predictor)
        return gp.GPPredictor(**fields, shrinks=self._shrinks, amplitude=self.amplitude)


def _repeated(batch: Batch) -> Batch:
    if (fractional := batch.weight != np.rint(batch.weight)).any():
        raise InputError(
            "A Gaussian process takes only whole numbers as sample weights, which repeat a row; "
            f"got {batch.weight[fractional][0]:g}. NNKClassifier takes any."
        )
    return batch.select(np.repeat(np.arange(len(batch)), batch.weight.astype(int)))

"""Gaussian process classification, with one process for each score.

The latent function has the prior N(0, amplitude · K), for the kernel's n × n matrix K, and a label
has the likelihood Φ(y f). Expectation propagation approximates the posterior (Rasmussen and
Williams, 2006, section 3.6), and sigma is chosen by the marginal likelihood. It holds two n × n
matrices and one more for each process, and every round takes about n³ operations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import scipy.optimize

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import Cost, PlannedPass, make_plan
from daskelm.engine.progress import Progress
from daskelm.engine.rows import Batch, Rows
from daskelm.errors import InputError
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import FiniteKernel, Kernel, NamedKernel
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.targets import Targets, count_scores, scored_columns
from daskelm.maths.optimize.ep import EPResult, Posterior, Sites, run_ep
from daskelm.passes.centres import AllRows
from daskelm.passes.checks import RowCounts
from daskelm.passes.solve_method import SolveMethod
from daskelm.solvers.layer_family import LayerContext, resolve_bias_scale
from daskelm.solvers.request import FitPlan

MAX_ROWS = 5000  # for one process; several share the time that this one would take

# sigma="auto" tries these multiples of the usual sigma, and then refines the best.
_SIGMA_STEPS = 4.0 ** np.arange(-1, 4)
_MAX_REFINEMENTS = 7

# The tolerances of expectation propagation, and the rounds that a plan expects them to take.
_TRIAL_TOL = 1e-3
_FINAL_TOL = 1e-6
_ROUNDS_PER_TRIAL = 5
_FINAL_ROUNDS = 8


def max_rows(n_scores: int) -> int:
    """Return the most rows on which this many processes may be trained."""
    return int(MAX_ROWS / n_scores ** (1 / 3))


def require_row_limit(n_rows: float, n_scores: int) -> None:
    """Refuse more rows than this many processes may be trained on."""
    limit = max_rows(n_scores)
    if n_rows > limit:
        classes = f" with {n_scores:,} classes" if n_scores > 1 else ""
        raise InputError(
            f"A Gaussian process takes time cubic in the rows, so the limit{classes} is {limit:,} "
            f"rows, and there are {n_rows:,.0f}. Use NNKClassifier, or family='nnk', which has the "
            "same kernel and no limit."
        )


@dataclass(frozen=True)
class GPOptions:
    """The prior of a Gaussian process. The fields are the parameters of `GPClassifier`."""

    kernel: str
    sigma: Any
    amplitude: float
    n_hidden: int
    bias_scale: float | str

    def make_kernel(self, n_inputs: int, seed: int, sigma: float) -> Kernel:
        """Return the kernel at this sigma. The seed draws the units of the kernel "elm"."""
        bias_scale = resolve_bias_scale(self.bias_scale, n_inputs)
        if self.kernel == "elm":
            return FiniteKernel.draw(
                n_inputs, int(self.n_hidden), sigma=sigma, bias_scale=bias_scale, seed=seed
            )
        return NamedKernel(self.kernel, sigma, bias_scale)


@dataclass(frozen=True)
class GPResult:
    """The kernel on the training rows, and each process's result of expectation propagation."""

    layer: KernelLayer
    processes: list[EPResult]
    row_counts: RowCounts


def plan(rows: Rows, options: GPOptions, targets: Targets) -> FitPlan:
    """Plan the pass that reads the rows, and the training."""
    reading = make_plan("training", rows, _cost(rows, options, targets, len(rows)))
    shape = LayerShape(rows["X"].shape[1], len(rows))
    return FitPlan(shape, [SolveMethod("ep")], [PlannedPass("train", rows, reading)])


def train(rows: Rows, options: GPOptions, targets: Targets, context: LayerContext) -> GPResult:
    """Read the rows into memory, choose sigma and run expectation propagation.

    A row's weight repeats it, and `context.n_usable` counts the repeats.
    """
    cost = _cost(rows, options, targets, context.n_usable)
    batch, row_counts = AllRows.read("training", rows, context.missing, cost)
    batch = _repeat_by_weight(batch)
    make_kernel = partial(options.make_kernel, rows["X"].shape[1], context.seed)
    layer = KernelLayer.from_rows(make_kernel(1), context.scaler, batch.X, batch.row_numbers)
    Y, _ = targets.encode(batch.y, batch.weight)

    def covariance(sigma: float) -> np.ndarray:
        return _prior_covariance(replace(layer, kernel=make_kernel(sigma)), options.amplitude)

    processes = GaussianProcesses(covariance, Y[:, scored_columns(targets)])
    if np.ndim(options.sigma):
        sigma = processes.best_sigma_among(np.asarray(options.sigma, float).tolist())
    elif options.sigma == "auto":
        row_length = np.sqrt(np.mean(np.sum(layer.centres**2, axis=1)))
        sigma = processes.best_sigma_near(1 / (row_length or 1))
    else:
        sigma = float(options.sigma)
    return GPResult(replace(layer, kernel=make_kernel(sigma)), processes.train(sigma), row_counts)


def posteriors(layer: KernelLayer, amplitude: float, sites: Sequence[Sites]) -> list[Posterior]:
    """Return each process's posterior from its sites, which are all that a file need hold."""
    covariance = _prior_covariance(layer, amplitude)
    return [Posterior.of(covariance, process_sites) for process_sites in sites]


def _prior_covariance(layer: KernelLayer, amplitude: float) -> np.ndarray:
    """Return amplitude · K on the layer's centres, which are the training rows."""
    covariance = layer.kernel(layer.centres, layer.centres)
    covariance *= amplitude
    return covariance


def _cost(rows: Rows, options: GPOptions, targets: Targets, n_usable: int) -> Cost:
    """Return the cost of reading the rows and training. It refuses more rows than the limit."""
    n_scores = count_scores(targets)
    require_row_limit(n_usable, n_scores)
    trials = 1 if isinstance(options.sigma, Real) else len(_SIGMA_STEPS) + _MAX_REFINEMENTS
    factorisations = 2 * n_scores * (trials * _ROUNDS_PER_TRIAL + _FINAL_ROUNDS)
    return AllRows.cost(
        rows,
        n_usable,
        matrices=n_scores + 2,
        factorisations=factorisations,
        advice="use NNKClassifier",
    )


def _repeat_by_weight(batch: Batch) -> Batch:
    """Return the batch with each row repeated as often as its weight, which must be whole."""
    is_fractional = batch.weight != np.rint(batch.weight)
    if is_fractional.any():
        raise InputError(
            "A Gaussian process takes only whole numbers as sample weights, which repeat a row; "
            f"got {batch.weight[is_fractional][0]:g}. NNKClassifier takes any."
        )
    return batch.select(np.repeat(np.arange(len(batch)), batch.weight.astype(int)))


class GaussianProcesses:
    """One process for each column of ±1 labels, which can be trained at one sigma after another.

    `covariance` gives the prior covariance of all the rows at a sigma. Each training starts from
    the sites of the one before.
    """

    def __init__(self, covariance: Callable[[float], np.ndarray], signs: np.ndarray) -> None:
        self._covariance = covariance
        self._signs = signs
        self._sites = [Sites.uninformative(len(signs))] * signs.shape[1]

    def train(self, sigma: float, tol: float = _FINAL_TOL) -> list[EPResult]:
        """Run expectation propagation for every process at this sigma."""
        K = self._covariance(sigma)
        pairs = zip(self._signs.T, self._sites, strict=True)
        with blas_threads_for(len(K)):
            results = [run_ep(K, signs, sites, tol) for signs, sites in pairs]
        self._sites = [result.sites for result in results]
        return results

    def best_sigma_among(self, sigmas: Sequence[float]) -> float:
        """Return the one of these sigmas that has the greatest marginal likelihood."""
        with Progress("choosing sigma", len(sigmas), None, " trials") as progress:
            return max(sigmas, key=self._evidence_function(progress))

    def best_sigma_near(self, usual: float) -> float:
        """Return the sigma with the greatest marginal likelihood, to three digits.

        It tries coarse steps about `usual`, and then the range between the best one's neighbours.
        """
        n_trials = len(_SIGMA_STEPS) + _MAX_REFINEMENTS
        with Progress("choosing sigma", n_trials, None, " trials") as progress:
            log_evidence = self._evidence_function(progress)
            coarse = max(usual * _SIGMA_STEPS, key=log_evidence)
            refined = scipy.optimize.minimize_scalar(
                lambda power: -log_evidence(coarse * 4**power),
                bounds=(-1, 1),
                options={"xatol": 0.1, "maxiter": _MAX_REFINEMENTS},
            )
        return float(f"{coarse * 4**refined.x:.3g}")

    def _evidence_function(self, progress: Progress) -> Callable[[float], float]:
        """Return a function from sigma to the log marginal likelihood, which reports each trial."""
        n_trials = 0

        def log_evidence(sigma: float) -> float:
            nonlocal n_trials
            total = sum(result.log_evidence for result in self.train(sigma, _TRIAL_TOL))
            n_trials += 1
            progress.report(0, n_trials, 0)
            return total

        return log_evidence

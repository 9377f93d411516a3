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

_SIGMA_STEPS = 4.0 ** np.arange(-1, 4)
_TRIAL_TOL, _FINAL_TOL = 1e-3, 1e-6
_MOST_REFINEMENTS, _ROUNDS_PER_TRIAL, _FINAL_ROUNDS = 7, 5, 8


def max_rows(n_scores: int) -> int:
    return int(MAX_ROWS / n_scores ** (1 / 3))


def require_row_limit(n_rows: float, n_scores: int) -> None:
    if n_rows > (limit := max_rows(n_scores)):
        classes = f" with {n_scores:,} classes" * (n_scores > 1)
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
        bias_scale = resolve_bias_scale(self.bias_scale, n_inputs)
        if self.kernel == "elm":
            return FiniteKernel.draw(
                n_inputs, int(self.n_hidden), sigma=sigma, bias_scale=bias_scale, seed=seed
            )
        return NamedKernel(self.kernel, sigma, bias_scale)


@dataclass(frozen=True)
class GPResult:
    """Trained processes: the kernel on the training rows, and what propagation gave for each."""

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
    return GPResult(replace(layer, kernel=make_kernel(sigma)), processes.at(sigma), row_counts)


def posteriors(layer: KernelLayer, amplitude: float, sites: Sequence[Sites]) -> list[Posterior]:
    """Return each process's posterior from its sites, which are all that a file need hold."""
    covariance = _prior_covariance(layer, amplitude)
    return [Posterior.of(covariance, process_sites) for process_sites in sites]


def _prior_covariance(layer: KernelLayer, amplitude: float) -> np.ndarray:
    covariance = layer.kernel(layer.centres, layer.centres)
    covariance *= amplitude
    return covariance


def _cost(rows: Rows, options: GPOptions, targets: Targets, n_usable: int) -> Cost:
    """Return the cost of reading the rows and training. It refuses more rows than the limit."""
    n_scores = count_scores(targets)
    require_row_limit(n_usable, n_scores)
    trials = 1 if isinstance(options.sigma, Real) else len(_SIGMA_STEPS) + _MOST_REFINEMENTS
    factorings = 2 * n_scores * (trials * _ROUNDS_PER_TRIAL + _FINAL_ROUNDS)
    return AllRows.cost(rows, n_usable, n_scores + 2, factorings, "use NNKClassifier")


def _repeat_by_weight(batch: Batch) -> Batch:
    is_fractional = batch.weight != np.rint(batch.weight)
    if is_fractional.any():
        raise InputError(
            "A Gaussian process takes only whole numbers as sample weights, which repeat a row; "
            f"got {batch.weight[is_fractional][0]:g}. NNKClassifier takes any."
        )
    return batch.select(np.repeat(np.arange(len(batch)), batch.weight.astype(int)))


class GaussianProcesses:
    """The processes for the columns of `signs`. Each trial starts from the sites of the last."""

    def __init__(self, matrix: Callable[[float], np.ndarray], signs: np.ndarray) -> None:
        """`matrix` gives the kernel's values on all the rows, by sigma."""
        self._matrix, self._signs = matrix, signs
        self._sites = [Sites.uninformative(len(signs))] * signs.shape[1]

    def at(self, sigma: float, tol: float = _FINAL_TOL) -> list[EPResult]:
        K, pairs = self._matrix(sigma), zip(self._signs.T, self._sites, strict=True)
        with blas_threads_for(len(K)):
            found = [run_ep(K, signs, sites, tol) for signs, sites in pairs]
        self._sites = [each.sites for each in found]
        return found

    def best_sigma_among(self, sigmas: Sequence[float]) -> float:
        with Progress("choosing sigma", len(sigmas), None, " trials") as progress:
            return max(sigmas, key=self._evidence(progress))

    def best_sigma_near(self, usual: float) -> float:
        """The best of some coarse steps, and then of the range between its neighbours."""
        total = len(_SIGMA_STEPS) + _MOST_REFINEMENTS
        with Progress("choosing sigma", total, None, " trials") as progress:
            evidence = self._evidence(progress)
            coarse = max(usual * _SIGMA_STEPS, key=evidence)
            found = scipy.optimize.minimize_scalar(
                lambda power: -evidence(coarse * 4**power),
                bounds=(-1, 1),
                options={"xatol": 0.1, "maxiter": _MOST_REFINEMENTS},
            )
        return float(f"{coarse * 4**found.x:.3g}")

    def _evidence(self, progress: Progress) -> Callable[[float], float]:
        tried: list[float] = []

        def evidence(sigma: float) -> float:
            tried.append(sum(each.log_evidence for each in self.at(sigma, _TRIAL_TOL)))
            progress.report(0, len(tried), 0)
            return tried[-1]

        return evidence

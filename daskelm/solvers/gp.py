"""Trains Gaussian processes, one for each score, and predicts with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
from scipy.special import log_ndtr

from daskelm.engine.blas import blas_threads_for
from daskelm.engine.plan import Cost
from daskelm.engine.progress import Progress
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.targets import is_multiclass
from daskelm.maths.linear import lapack
from daskelm.maths.optimize.ep import EPResult, Sites, run_ep
from daskelm.passes.centres import AllRows
from daskelm.passes.predict import Predictor
from daskelm.storage.stored_names import stored_as

MAX_ROWS = 5000  # for one process; several share the time that this one would take

_SIGMA_STEPS = 4.0 ** np.arange(-1, 4)
_TRIAL_TOL, _FINAL_TOL = 1e-3, 1e-6
_MOST_REFINEMENTS, _ROUNDS_PER_TRIAL, _FINAL_ROUNDS = 7, 5, 8
_STRIP_ROWS = 1024


def max_rows(n_scores: int) -> int:
    return int(MAX_ROWS / n_scores ** (1 / 3))


def require_few(n_rows: float, n_scores: int) -> None:
    if n_rows > (limit := max_rows(n_scores)):
        classes = f" with {n_scores:,} classes" * (n_scores > 1)
        raise InputError(
            f"A Gaussian process takes time cubic in the rows, so the limit{classes} is {limit:,} "
            f"rows, and there are {n_rows:,.0f}. Use NNKClassifier, or family='nnk', which has the "
            "same kernel and no limit."
        )


def cost(rows: Rows, n_usable: int, n_scores: int, chooses: bool) -> Cost:
    trials = len(_SIGMA_STEPS) + _MOST_REFINEMENTS if chooses else 1
    factorings = 2 * n_scores * (trials * _ROUNDS_PER_TRIAL + _FINAL_ROUNDS)
    return AllRows.cost(rows, n_usable, n_scores + 2, factorings, "use NNKClassifier")


class GaussianProcesses:
    """The processes for the columns of `signs`. Each trial starts from the sites of the last."""

    def __init__(self, matrix: Callable[[float], np.ndarray], signs: np.ndarray) -> None:
        """`matrix` gives the kernel's values on all the rows, by sigma."""
        self._matrix, self._signs = matrix, signs
        self._sites = [Sites.vague(len(signs))] * signs.shape[1]

    def at(self, sigma: float, tol: float = _FINAL_TOL) -> list[EPResult]:
        K, pairs = self._matrix(sigma), zip(self._signs.T, self._sites, strict=True)
        with blas_threads_for(len(K)):
            found = [run_ep(K, signs, sites, tol) for signs, sites in pairs]
        self._sites = [each.sites for each in found]
        return found

    def likeliest(self, sigmas: Sequence[float]) -> float:
        with Progress("choosing sigma", len(sigmas), None, " trials") as progress:
            return max(sigmas, key=self._evidence(progress))

    def likeliest_about(self, usual: float) -> float:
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


@stored_as("ProcessPredictor", "features coef intercept targets calibration shrinks amplitude")
@dataclass(frozen=True)
class GPPredictor(Predictor):
    """Its scores are log odds or, among rival classes, the log of each one's own probability."""

    shrinks: Sequence[np.ndarray] = ()  # as in a `Posterior`, for each score
    amplitude: float = 1.0

    def without_idle_units(self) -> "GPPredictor":
        return self

    def raw_scores(self, X: np.ndarray) -> np.ndarray:
        probits = np.empty((len(X), len(self.shrinks)))
        for first in range(0, len(X), _STRIP_ROWS):
            probits[first : first + _STRIP_ROWS] = self._probits(X[first : first + _STRIP_ROWS])
        logs = log_ndtr(probits)
        return logs if is_multiclass(self.targets) else logs - log_ndtr(-probits)

    @property
    def cost(self) -> Cost:
        cost, n, k = super().cost, len(self.coef), len(self.shrinks)
        return replace(cost, flops=cost.flops + 2 * k * n**2, task_bytes=24 * n * _STRIP_ROWS)

    def _probits(self, X: np.ndarray) -> np.ndarray:
        layer, values = self.features.layer, np.empty((len(X), len(self.coef)))
        assert isinstance(layer, KernelLayer)
        layer.activate(inputs := layer.project(X, values), values)
        prior, variances = self.amplitude * layer.kernel.diagonal(inputs), []
        for shrink in self.shrinks:
            lapack.times_triangle(explained := self.amplitude * values, shrink)
            variances.append(prior - np.einsum("ij,ij->i", explained, explained))
        return values @ self.coef / np.sqrt(1 + np.maximum(np.transpose(variances), 0))

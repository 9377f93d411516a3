"""A kernel as a hidden layer, whose units are some of the training rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskelm.errors import InputError
from daskelm.maths.features.kernels import (
    FiniteKernel,
    Kernel,
    NamedKernel,
    PrecomputedKernel,
    squared_norms,
)
from daskelm.maths.features.layer import Layer, LayerShape, have_shapes
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.linear import lapack
from daskelm.maths.linear.ridge import factorise
from daskelm.storage.stored_names import stored_as

# Added to the diagonal of the centres' matrix, as shares of its mean, until it has a factor.
_JITTERS = 10.0 ** np.arange(-10, 1)
_ROUNDING = 1e-6  # what float32 may have left in a matrix that is given, as a share of its size


@stored_as("KernelLayer", "kernel centres scaler whitening")
@dataclass(frozen=True, eq=False)
class KernelLayer(Layer):
    """A layer with H = k(x, centres) or, after `with_whitening`, H = k(x, centres) L⁻ᵀ.

    L is the Cholesky factor of k(centres, centres). The second H has HHᵀ as near to the kernel's
    matrix as the centres allow (Nyström), so ridge on it is kernel ridge. As L is triangular, a
    layer with fewer centres is a prefix of one with more.
    """

    kernel: Kernel
    centres: np.ndarray  # (n_hidden, n_inputs), scaled
    scaler: Scaler
    whitening: np.ndarray | None = None  # L⁻ᵀ

    @classmethod
    def from_rows(
        cls, kernel: Kernel, scaler: Scaler, X: np.ndarray, row_numbers: np.ndarray
    ) -> Self:
        """Return the layer with these rows as centres.

        `row_numbers` are their positions among the training rows, which a precomputed kernel needs.
        """
        if isinstance(kernel, PrecomputedKernel):
            return cls(kernel, row_numbers[:, None], scaler)
        centres = np.empty(X.shape)
        scaler.apply(X, centres)
        return cls(kernel, centres, scaler)

    @property
    def shape(self) -> LayerShape:
        whitens = self.whitening is not None
        return LayerShape(
            len(self.scaler.center), len(self.centres), whitens=whitens, is_in_memory=whitens
        )

    @property
    def sigma(self) -> float:  # type: ignore[override]
        """The kernel's sigma, or 1 for a kernel that has none."""
        owner = self.kernel.layer if isinstance(self.kernel, FiniteKernel) else self.kernel
        return getattr(owner, "sigma", 1.0)

    def matrix(self, X: np.ndarray) -> np.ndarray:
        """Return k(centres, centres), given the rows X that became the centres.

        A matrix that comes from the user is checked.
        """
        if isinstance(self.kernel, NamedKernel | FiniteKernel):
            return self.kernel(self.centres, self.centres)
        matrix = self.features(X, float)
        _check_matrix(matrix)
        return matrix

    def with_whitening(self, X: np.ndarray) -> Self:
        """Return this layer with L⁻ᵀ added, given the rows X that became the centres.

        It holds two matrices the size of k(centres, centres).
        """
        matrix = self.matrix(X)
        for jitter in _JITTERS * (matrix.diagonal().mean() or 1):
            factored = matrix.copy()
            if factorise(factored, jitter) is not None:
                whitening = invert_factor(factored)
                # A centre that adds nothing but the jitter would give a feature of pure rounding.
                is_informative = jitter * squared_norms(whitening.T) < 0.99
                whitening *= is_informative
                return replace(self, whitening=whitening)
        raise InputError("The kernel's values overflowed. Scale the inputs, or lower sigma.")

    def fold_into(self, coef: np.ndarray) -> tuple[Self, np.ndarray]:
        """Move the whitening into the coefficients, which spares predictions that product."""
        assert self.whitening is not None
        return replace(self, whitening=None), self.whitening @ coef

    def project(self, X: np.ndarray, out: np.ndarray) -> np.ndarray:
        inputs = np.empty(X.shape, out.dtype)
        self.scaler.apply(X, inputs)
        is_precomputed = isinstance(self.kernel, PrecomputedKernel)
        centres = self.centres if is_precomputed else self._converted("centres", out.dtype)
        self.kernel.project(inputs, centres, out)
        return inputs

    def activate(self, inputs: np.ndarray, out: np.ndarray) -> None:
        self.kernel.finish(inputs, self._squares, out)
        if self.whitening is not None:
            lapack.multiply_by_triangle(out, self._converted("whitening", out.dtype))

    def take(self, units: np.ndarray) -> Self:
        """Return a layer of only these units, which must be the first ones if it is whitened."""
        if self.whitening is None:
            return replace(self, centres=self.centres[units])
        count = len(units)
        assert np.array_equal(units, np.arange(count))
        corner = self.whitening[:count, :count].copy()
        return replace(self, centres=self.centres[:count], whitening=corner)

    def is_consistent(self) -> bool:
        kernel = self.kernel
        centres = self.centres
        d = len(self.scaler.center)
        if self.whitening is not None or not self.scaler.is_consistent():  # training folds it away
            return False
        if isinstance(kernel, PrecomputedKernel):
            are_row_numbers = centres.dtype.kind == "i" and centres.shape[1:] == (1,)
            return are_row_numbers and 0 <= centres.min() <= centres.max() < d
        if isinstance(kernel, FiniteKernel):
            is_valid_kernel = kernel.layer.is_consistent() and kernel.layer.shape.n_inputs == d
        else:
            is_valid_kernel = isinstance(kernel, NamedKernel) and kernel.is_consistent()
        return is_valid_kernel and have_shapes((centres, (len(centres), d)))

    @cached_property
    def _squares(self) -> np.ndarray:
        return squared_norms(self.centres)


def invert_factor(factored: np.ndarray) -> np.ndarray:
    """Turn a matrix that `factorise` has worked on into L⁻ᵀ, in place."""
    lapack.in_place("trtri", factored)
    for i, row in enumerate(factored):
        row[:i] = 0
    return factored


def _check_matrix(matrix: np.ndarray) -> None:
    """Raise an InputError unless the matrix is symmetric and positive semidefinite, or nearly."""
    diagonal = matrix.diagonal()
    largest = max(matrix.max(), -matrix.min())
    for i, row in enumerate(matrix):
        gaps = np.abs(row - matrix[:, i])
        if gaps.max() > 100 * _ROUNDING * largest:
            j = gaps.argmax()
            raise InputError(
                f"The kernel's matrix is not symmetric: it holds {row[j]:.6g} for one pair of "
                f"rows, and {matrix[j, i]:.6g} for the same pair the other way round."
            )
    scale = np.abs(diagonal).sum() or largest or 1
    if factorise(matrix.copy(), _ROUNDING * scale) is None:
        values = np.linalg.eigvalsh(matrix)
        hint = ""
        if not diagonal.any():
            hint = " It looks like distances: give similarities, such as exp(-distance²)."
        raise InputError(
            f"The kernel's matrix is not positive semidefinite: its eigenvalues run from "
            f"{values[0]:.3g} to {values[-1]:.3g}.{hint}"
        )

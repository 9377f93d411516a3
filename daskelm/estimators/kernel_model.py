"""What the kernel estimators have in common. `solvers/kernel_family.py` makes their layer."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from daskelm.errors import InputError, format_values
from daskelm.estimators.model import Model
from daskelm.estimators.plain import require_fitted
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.solvers.kernel_family import KERNELS, KernelFamily


class KernelModel(Model):
    """A model whose hidden units are a kernel's values at some or all of the training rows."""

    n_centers: int | str | None
    kernel: Any
    sigma: float | str
    bias_scale: float | str
    solver: str
    l1_ratio = 0.0  # an L1 penalty would favour the centres that happen to come first

    _layer: KernelLayer
    _width_name = "n_centers"

    def _layer_family(self) -> KernelFamily:
        allows_exact = self.solver in ("auto", "dual") and not self._options.iterates
        return KernelFamily(
            kernel=self.kernel,
            n_centers=self.n_centers,
            sigma=self.sigma,
            bias_scale=self.bias_scale,
            allows_exact=allows_exact,
        )

    @property
    def centers_(self) -> np.ndarray:
        """The centres, as they are after scaling."""
        require_fitted(self)
        return self._layer.centres

    @property
    def n_centers_(self) -> int:
        """The number of centres."""
        return len(self.centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check_parameters(self) -> None:
        is_named = isinstance(self.kernel, str) and self.kernel in KERNELS
        if not (is_named or callable(self.kernel)):
            raise InputError(
                f"kernel must be one of {format_values(KERNELS)}, or a function; got "
                f"{self.kernel!r}."
            )
        if self.solver == "blocked":
            raise InputError(
                "solver='blocked' cannot serve a kernel, whose features need a matrix as large as "
                "HᵀH. Use fewer centres, or an ELM."
            )
        super()._check_parameters()

    def _to_record(self, compact: bool) -> dict[str, Any]:
        if callable(self.kernel):
            raise InputError(
                "A model whose kernel is a function cannot be saved, since loading it would have "
                "to run code. Use a named kernel, or kernel='precomputed' with the function's "
                "values."
            )
        return super()._to_record(compact)

    # With kernel="precomputed", X holds similarities, which are filled in but never scaled.

    def _learn_columns(self, X: Any) -> Any:
        X = super()._learn_columns(X)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(
                "A precomputed kernel's matrix must be square, with a row and a column for each "
                f"training row, but its shape is {X.shape}."
            )
        return X

    @property
    def _needs_column_statistics(self) -> bool:
        if self.kernel == "precomputed":
            return self.missing != "error"
        return super()._needs_column_statistics

    def _make_scaler(self, n_inputs: int, columns: ColumnStats | None) -> Scaler:
        if self.kernel != "precomputed":
            return super()._make_scaler(n_inputs, columns)
        return Scaler.of(columns, None) if columns else Scaler.identity(n_inputs)

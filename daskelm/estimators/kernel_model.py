"""An output layer on a kernel: exact for few rows, and on Nyström's features for many."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskelm.engine.plan import Cost, make_plan
from daskelm.engine.rows import Rows
from daskelm.errors import InputError, MemoryLimitError, format_values
from daskelm.estimators.linear import LinearModel
from daskelm.estimators.parameters import seed_from
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import (
    NAMED,
    FunctionKernel,
    Kernel,
    NamedKernel,
    PrecomputedKernel,
)
from daskelm.maths.features.layer import Layer, LayerShape
from daskelm.maths.features.scaling import ColumnStats, Scaler
from daskelm.maths.features.targets import RegressionTargets, Targets
from daskelm.maths.linear.kernel_ridge import kernel_ridge
from daskelm.passes.centres import AllRows, Centres
from daskelm.passes.gram import GramSums, Method
from daskelm.passes.statistics import Statistics
from daskelm.selection.default_grid import WIDEST, Family
from daskelm.selection.search import SearchResult

KERNELS = (*NAMED, "precomputed")

_AUTO_COUNTS = (4096, 2048, 1024, 512, 256, 128)


class KernelModel(LinearModel):
    n_centers: int | str | None
    kernel: Any

    l1_ratio = 0.0  # it would favour the centres that happen to come first
    _layer: KernelLayer
    _has_fixed_features = False

    @property
    def centers_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._layer.centres

    @property
    def n_centers_(self) -> int:
        return len(self.centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check(self) -> None:
        if not (callable(self.kernel) or (isinstance(self.kernel, str) and self.kernel in KERNELS)):
            raise InputError(
                f"kernel must be one of {format_values(KERNELS)}, or a function; got {self.kernel!r}."
            )
        if self.solver == "blocked":
            raise InputError(
                "solver='blocked' cannot serve a kernel, whose features need a matrix as large as "
                "HᵀH. Use fewer centres, or an ELM."
            )
        super()._check()

    def _inputs(self, X: Any, *, first: bool = False) -> Any:
        X = super()._inputs(X, first=first)
        if first and self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise InputError(
                "A precomputed kernel's matrix must be square, with a row and a column for each "
                f"training row, but its shape is {X.shape}."
            )
        return X

    def _record(self, compact: bool) -> dict[str, Any]:
        if callable(self.kernel):
            raise InputError(
                "A model whose kernel is a function cannot be saved, since loading it would have "
                "to run code. Use a named kernel, or kernel='precomputed' with the function's "
                "values."
            )
        return super()._record(compact)

    @property
    def _needs_statistics(self) -> bool:
        return (
            self.missing != "error" if self.kernel == "precomputed" else super()._needs_statistics
        )

    def _scaler(self, n_inputs: int, columns: ColumnStats | None) -> Scaler:
        if self.kernel != "precomputed":
            return super()._scaler(n_inputs, columns)
        return Scaler.of(columns, None) if columns else Scaler.identity(n_inputs)

    def _kernel(self, n_inputs: int, sigma: float) -> Kernel:
        if self.kernel in NAMED:
            return NamedKernel(self.kernel, sigma, self._bias_scale(n_inputs))
        return FunctionKernel(self.kernel) if callable(self.kernel) else PrecomputedKernel()

    def _shape(self, rows: Rows, found: Statistics | None = None) -> LayerShape:
        """One that does not whiten is exact."""
        n = found.row_counts.rows if found else len(rows)
        targets = self._targets if found else RegressionTargets(rows["y"].shape[1:])
        direct = not self._options.iterates and self.solver in ("auto", "dual")
        counts = _AUTO_COUNTS if self.n_centers == "auto" else [int(self.n_centers or n)]
        *shapes, least = (
            LayerShape(rows["X"].shape[1], min(count, n), whitens=count < n or not direct)
            for count in counts
        )
        for shape in shapes:
            with suppress(MemoryLimitError):
                self._plan(rows, shape, targets)
                return shape
        return least

    def _plan(
        self, rows: Rows, shape: LayerShape, targets: Targets, method: Method | None = None
    ) -> None:
        if shape.whitens:
            super()._plan(rows, shape, targets)
        else:
            make_plan("exact training", rows, exact_cost(rows, shape.n_hidden))

    def _begin(self, rows: Rows, *, whole: bool, method: Method | None = None) -> Statistics:
        if "weight" not in rows and self.missing == "error":
            return super()._begin(rows, whole=whole)
        # Far fewer of the rows may be usable, so the plan waits for their number.
        self._define_targets(rows, found := self._survey(rows, classes=self._classifies), whole)
        return found

    def _fit(self, rows: Rows) -> None:
        found, d = self._begin(rows, whole=True), rows["X"].shape[1]
        shape, scaler = self._shape(rows, found), self._scaler(d, found.columns)
        self._plan(rows, shape, self._targets)
        kernel = self._kernel(d, self._sigma(d))
        if not shape.whitens:
            return self._solve_exactly(rows, kernel, scaler, shape.n_hidden)
        self._layer = self._centres(rows, shape.n_hidden).layer(kernel, scaler, shape.n_hidden)
        return self._train(rows)

    def _centres(self, rows: Rows, most: int) -> Centres:
        return Centres.draw(rows, self.missing, most, seed_from(self.random_state))

    def _train(self, rows: Rows, precomputed: GramSums | None = None) -> None:
        super()._train(rows, precomputed)
        self._layer, coef = self._layer.folded(self.coef_.T)
        self.coef_, self._sums = coef.T, None

    def _solve_exactly(self, rows: Rows, kernel: Kernel, scaler: Scaler, n_usable: int) -> None:
        batch, row_counts = AllRows.read("training", rows, self.missing, exact_cost(rows, n_usable))
        self._layer = KernelLayer.about(kernel, scaler, batch.X, batch.row_numbers)
        Y, weight = self._targets.encode(batch.y, batch.weight)
        alpha = np.resize(self._alpha, Y.shape[1]).astype(float)
        self._adopt(kernel_ridge(self._layer.matrix(batch.X), Y, weight, alpha), "dual")
        self.precision_, self.n_iter_ = "float64", 1
        self._target_std = np.sqrt(weight @ (Y - weight @ Y / weight.sum()) ** 2 / weight.sum())
        self._count_rows(row_counts)

    def _family(self, rows: Rows, found: Statistics, outline: bool) -> Family:
        d, n = rows["X"].shape[1], found.row_counts.rows
        most = self._most_searched(n)
        shape, scaler = LayerShape(d, most, whitens=True), self._scaler(d, found.columns)
        if self.n_centers != "auto":
            self._plan(rows, shape, self._targets)
        centres = None if outline else self._centres(rows, most)
        return Family(
            partial(self._layers, centres, scaler),
            replace(shape, n_hidden=len(centres.X)) if centres else shape,
            scaler,
            self._targets,
            self.missing,
            sigma_matters=self.kernel in ("nnk", "gaussian"),
            is_bounded=self.kernel in ("nnk", "gaussian"),
        )

    def _most_searched(self, n_usable: int) -> int:
        """The centres that a search draws."""
        asked = WIDEST if self.n_centers == "auto" else int(self.n_centers or n_usable)
        return min(asked, n_usable)

    def _layers(
        self, centres: Centres | None, scaler: Scaler, count: int, sigmas: list[float]
    ) -> list[Layer]:
        assert centres is not None
        kernels = (self._kernel(len(scaler.center), sigma) for sigma in sigmas)
        return [centres.layer(kernel, scaler, count) for kernel in kernels]

    def _finish_search(
        self, rows: Rows, winner: SearchResult, family: Family, found: Statistics
    ) -> None:
        layer, n = winner.layer, found.row_counts.rows
        assert isinstance(layer, KernelLayer)
        every_row = self._most_searched(n) == n and layer.shape.n_hidden == family.shape.n_hidden
        count = None if every_row else layer.shape.n_hidden
        self.set_params(n_centers=count, sigma=layer.sigma, alpha=winner.alpha)
        if not self._shape(rows, found).whitens:
            return self._solve_exactly(rows, layer.kernel, layer.scaler, n)
        self._layer = layer
        return self._train(rows, winner.summed)


def exact_cost(rows: Rows, n_usable: int) -> Cost:
    return AllRows.cost(rows, n_usable, matrices=3, factorings=1, advice="lower n_centers=")

"""Holds some rows out of a fit, to certify the model and to calibrate its intervals or sets."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from daskelm.certificates.grouped import certify_groups
from daskelm.data.dataset import Dataset
from daskelm.engine.plan import PlannedPass, make_plan
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.sources import StoredSource, as_source, schema_of
from daskelm.errors import InputError, format_count
from daskelm.estimators.inputs import make_rows
from daskelm.estimators.interface import record_holdout, trained_model
from daskelm.estimators.model import Model
from daskelm.estimators.parameters import check_arguments
from daskelm.estimators.trust import add_holdout_caveats, certifier_for
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import Targets, count_scores
from daskelm.maths.hashing import uniform_from_hash
from daskelm.passes.conformal import calibration_cost
from daskelm.passes.evaluate import evaluate_predictor, evaluation_cost
from daskelm.passes.predict import Features, Predictor
from daskelm.selection.fold_assignment import GroupSizes, group_keys
from daskelm.selection.methods import METHODS
from daskelm.solvers.layer_family import precompile_training

_SEED = 2**40
_FEW_GROUPS = 10_000  # up to which their number is known, so that the share held out is exact
_GROWTH_BYTES = 48 * 2**20  # of the process during the fit, beside the model


def follows_time(parameters: dict[str, Any]) -> bool:
    return parameters.get("folds") == "time" or isinstance(parameters.get("cv"), TimeSeriesSplit)


@dataclass(frozen=True)
class Holdout:
    """Takes random rows, or whole groups if there are any, or the last rows if they are in time."""

    share: float
    delta: float
    clip: float | None
    in_time: bool

    @classmethod
    def take(cls, share: float | None, delta: float, parameters: dict[str, Any]) -> Self | None:
        """Remove `clip` from the parameters, unless a search by a bound has a use for it."""
        check_arguments({"delta": delta, "clip": (clip := parameters.get("clip"))})
        clipping = [name for name, method in METHODS.items() if method.uses_clip]
        if parameters.get("select", parameters.get("method")) not in clipping:
            parameters.pop("clip", None)
        if share is None:
            return None
        if not isinstance(share, Real) or not 0 < share < 1:
            raise InputError(f"holdout must be a share between 0 and 1; got {share!r}.")
        return cls(share, delta, clip, follows_time(parameters))

    def training_rows(self, n_rows: int, groups: Any) -> "_Side":
        """Return a source that is 1 for each training row, and 0 for each that is held out."""
        if self.in_time:
            return _Side(n_rows, first_held=self._first_held(n_rows))
        if groups is None:
            side = _Side(n_rows, share=self.share)
            if n_rows < 1000 / self.share and len(np.unique(side.read(0, n_rows))) < 2:
                raise self._too_few(format_count(n_rows, "row"))
            return side
        share, sizes = self.share, GroupSizes.of(Rows.of(groups=groups))
        if sizes.count < 2:
            raise InputError("holdout= keeps groups whole, but all the rows are in one group.")
        if sizes.count <= _FEW_GROUPS:
            count = min(max(round(share * sizes.count), 1), sizes.count - 1)
            share = float(np.sort(uniform_from_hash(sizes.keys, _SEED))[count])
        return _Side(n_rows, share=share, groups=as_source(groups))

    def split(self, dataset: Dataset) -> tuple[Dataset, Dataset]:
        """Return the training rows and the held ones. Those of the other side have weight 0."""
        if self.in_time:
            first = self._first_held(len(dataset.X))
            return dataset[:first], dataset[first:]
        side = self.training_rows(len(dataset.X), dataset.groups)
        return _weighted(dataset, side), _weighted(dataset, _Complement(side))

    def plan(self, held: Dataset, width: int, targets: Targets) -> PlannedPass:
        """Plan the passes of `settle` before training, for a model with that many features."""
        rows = make_rows(held.X, held.y, held.sample_weight)
        predictor, k = _stand_in(rows["X"].shape[1], width, targets), targets.n_columns
        sums_bytes = 8 * min(width + k, len(rows)) * (width + k)
        model_bytes = _GROWTH_BYTES + 16 * width * k + sums_bytes
        precompile_training("erf", "float64")  # so that the compiler's memory is counted
        share, plans = 1 if self.in_time else self.share, {}
        for name, cost in (
            ("evaluating", evaluation_cost(predictor, ranks=False)),
            ("calibrating", calibration_cost(predictor, len(rows))),
        ):
            cost = replace(cost, flops=share * cost.flops, advice="leave out holdout=")
            plans[name] = make_plan(name, rows, replace(cost, later_bytes=model_bytes))
        largest = max(plans.values(), key=lambda plan: plan.peak_bytes)
        return PlannedPass("holdout", rows, largest, repeats=len(plans))

    def certify_and_calibrate(self, estimator: Model, held: Dataset) -> None:
        """Give the model its certificate and its calibration."""
        model = trained_model(estimator)
        rows = model.rows(held.X, held.y, held.sample_weight)
        certifier = certifier_for(model, "holdout", self.delta, self.clip)
        calibrating = rows
        if held.groups is not None and model.dependence == "group":
            certificate, groups = certify_groups(
                certifier, Rows.of(**rows.sources, groups=held.groups)
            )
            # Rows of one group are not exchangeable with a new group's, but one row of each is.
            calibrating = Rows.of(X=rows["X"], y=rows["y"], weight=_Listed(len(rows), groups.drawn))
        else:
            certificate = certifier.finish(
                evaluate_predictor(model.predictor, rows, observer=certifier.observe)
            )

        schema = schema_of(held.X)
        if schema and schema.learned_here is None:  # a store of format 1 does not say
            schema = replace(schema, learned_here=True)
        certificate = add_holdout_caveats(certificate, model, rows, schema)
        conformal = model.fit_conformal(calibrating, caveat=" ".join(certificate.unmet) or None)
        record_holdout(estimator, certificate, conformal)

    def _first_held(self, n_rows: int) -> int:
        if not 0 < (first := round(n_rows * (1 - self.share))) < n_rows:
            raise self._too_few(format_count(n_rows, "row"))
        return first

    def _too_few(self, rows: str) -> InputError:
        if self.share < 0.5:
            return InputError(f"holdout={self.share:g} holds out none of the {rows}. Raise it.")
        return InputError(f"holdout={self.share:g} leaves one side none of the {rows}. Lower it.")


class _Side(StoredSource):
    """1 for the training rows. A row's lot follows from its number, or from its group."""

    def __init__(
        self, n_rows: int, *, share: float = 0, first_held: int | None = None, groups: Any = None
    ) -> None:
        super().__init__((n_rows,), np.dtype(np.float32), groups.chunk_rows if groups else 1)
        self._share, self._first_held, self._groups = share, first_held, groups

    def read(self, start: int, stop: int) -> np.ndarray:
        keys = np.arange(start, stop)
        if self._first_held is not None:
            return (keys < self._first_held).astype(self.dtype)
        if self._groups:
            keys = group_keys(Batch(start, stop, groups=self._groups.read(start, stop)))
        return (uniform_from_hash(keys, _SEED) >= self._share).astype(self.dtype)


class _Complement(StoredSource):
    def __init__(self, side: StoredSource) -> None:
        super().__init__(side.shape, side.dtype, side.chunk_rows)
        self._side = side

    def read(self, start: int, stop: int) -> np.ndarray:
        return 1 - self._side.read(start, stop)


class _Listed(StoredSource):
    """1 for the rows with these numbers."""

    def __init__(self, n_rows: int, numbers: np.ndarray) -> None:
        super().__init__((n_rows,), np.dtype(np.float32), 1)
        self._numbers = numbers

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.isin(np.arange(start, stop), self._numbers).astype(self.dtype)


def _weighted(dataset: Dataset, side: StoredSource) -> Dataset:
    weight = side.to_dask()
    if dataset.sample_weight is not None:
        weight = weight * dataset.sample_weight
    return replace(dataset, sample_weight=weight)


def _stand_in(n_inputs: int, width: int, targets: Targets) -> Predictor:
    """Return a predictor that costs what the trained one will, and takes no memory."""
    n_scores = count_scores(targets)
    weights = np.broadcast_to(np.float32(0), (width, n_inputs))
    layer = RandomLayer("erf", 1.0, weights, np.zeros(width), False, Scaler.identity(n_inputs))
    coef = np.broadcast_to(0.0, (width, n_scores))
    return Predictor(Features(layer, "float64", "error"), coef, np.zeros(n_scores), targets)

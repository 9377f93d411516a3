"""How far a trained model can be trusted: certificates, and its stability."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.certified_model import CertifiedModel
from daskelm.certificates.certify import (
    FILLS_LEARNED_HERE,
    LEVELS_CHOSEN_HERE,
    METHODS,
    UNEQUAL_WEIGHTS,
    Certifier,
)
from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.engine.sources import schema_of
from daskelm.errors import InputError, format_values
from daskelm.estimators.interface import trained_model
from daskelm.estimators.model import Model
from daskelm.estimators.parameters import check_arguments, require_clips
from daskelm.estimators.search import BaseSearch
from daskelm.estimators.trained import TrainedModel
from daskelm.passes.statistics import compute_statistics
from daskelm.passes.weights import has_unequal_weights
from daskelm.selection import stability
from daskelm.selection.grid import SubsampleOptions
from daskelm.selection.stability import Stability


def certify(
    model: Any,
    X: Any,
    y: Any,
    method: str = "holdout",
    delta: float = 0.05,
    *,
    clip: Any = None,
    candidates: int = 1,
    blocks: int | str = "auto",
    block_size: int | str = "auto",
    all_pairs: bool = True,
) -> Certificate:
    """Bound a model's error on new rows. The rows are streamed, and each counts once.

    Parameters
    ----------
    model : fitted estimator or search
    X, y : arrays
        For "holdout", rows that the model has never seen. For the others, its training rows.
    method : {"holdout", "occam", "rademacher", "uniform_stability", "hypothesis_stability"}
        "holdout" is the tightest. "occam" comes close if there are thousands of rows to a unit.
    delta : float
        The chance that the bound fails.
    clip : float, or one for each target
        In regression, the error of a row is min(|residual| / clip, 1). Choose it before you look
        at these rows. For "holdout" it is by default the standard deviation of the training
        targets.
    candidates : int
        How many models you have compared on these rows. A search's own are counted for you.
    blocks, block_size, all_pairs
        As for `estimate_stability`.

    Returns
    -------
    Certificate
        It prints as a sentence, and has `bound`, `empirical_error`, `delta`, `rows`,
        `conditions`, `unmet` and `vacuous`.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {format_values(METHODS)}; got {method!r}.")
    trained = _require_trained(model, on_training_rows=method != "holdout")
    certifier = make_certifier(trained, method, delta=delta, clip=clip, candidates=candidates)
    subsampling = _subsample_options(
        trained, certifier, blocks=blocks, block_size=block_size, all_pairs=all_pairs
    )
    rows = trained.estimator._new_rows(X, y, None)
    certificate = certifier.run(rows, subsampling)
    if method == "holdout":
        return add_holdout_caveats(certificate, trained, rows, schema_of(X))
    return certificate


def estimate_stability(
    model: Any,
    X: Any,
    y: Any,
    delta: float = 0.05,
    *,
    clip: Any = None,
    blocks: int | str = "auto",
    block_size: int | str = "auto",
    all_pairs: bool = True,
) -> Stability:
    """Estimate how much one training row matters, from small blocks of rows that train in parallel.

    Parameters
    ----------
    model : fitted estimator or search
        Its hidden layer, loss and alpha are used.
    X, y : arrays
    delta : float
        The chance that the interval misses.
    clip : float
        As for `certify`. By default it is the standard deviation of the training targets.
    blocks, block_size : int or "auto"
        "auto" is about √n each, but at most 1,000 rows, and no more blocks than cost a few fits.
    all_pairs : bool
        For ridge, average over every pair of a removed and a tested row, at no further cost.
        Otherwise, and for all other losses, a block gives one difference, as in the paper.

    Returns
    -------
    Stability
        It prints as a sentence, and has `estimate`, `interval`, `blocks` and `block_size`.
    """
    trained = _require_trained(model, on_training_rows=True)
    certifier = make_certifier(trained, "holdout", delta=delta, clip=clip)
    rows = trained.estimator._new_rows(X, y, None)
    statistics = compute_statistics(rows, trained.estimator.missing, classes=False, columns=False)
    subsampling = _subsample_options(
        trained, certifier, blocks=blocks, block_size=block_size, all_pairs=all_pairs
    )
    subsampling = replace(subsampling, n_usable=statistics.row_counts.rows)
    return stability.estimate(rows, certifier.grid(rows, subsampling), trained.layer, delta)


def make_certifier(
    model: TrainedModel, method: str, *, delta: float, clip: Any, candidates: int = 1
) -> Certifier:
    """Check the arguments of a certificate, and return what makes it."""
    check_arguments({"delta": delta, "clip": clip, "candidates": candidates})
    if model.classifies and clip is not None:
        raise InputError("clip= is for regression. A classifier's error is its share of mistakes.")
    if not model.classifies and clip is None:
        if method != "holdout":
            raise InputError(
                "A bound needs errors of limited size. Give clip=, the size of residual that "
                "counts as wholly wrong, chosen without looking at these rows."
            )
        assert model.target_std is not None
        # The default is each target's standard deviation, to two digits, or 1 if it is constant.
        clip = [float(f"{std or 1:.2g}") for std in model.target_std]
    clips = require_clips(1 if clip is None else clip, model.n_y_columns)
    return Certifier(
        _certified_model(model), method=method, delta=delta, clip=clips, n_compared=candidates
    )


def add_holdout_caveats(
    certificate: Certificate, model: TrainedModel, rows: Rows, schema: Schema | None
) -> Certificate:
    """Add to a holdout certificate the caveats that its rows' weights and `schema` call for."""
    unmet = []
    cautions = []
    if has_unequal_weights(rows):
        unmet.append(UNEQUAL_WEIGHTS)
    if schema and model.learned_schema_from(schema):
        if schema.pools_levels:
            unmet.append(LEVELS_CHOSEN_HERE)
        elif schema.has_levels_or_fills:
            cautions.append(FILLS_LEARNED_HERE)
    return replace(
        certificate,
        conditions=(*certificate.conditions, *cautions, *(f"Not met: {text}" for text in unmet)),
        unmet=(*certificate.unmet, *unmet),
        cautions=(*certificate.cautions, *cautions),
    )


def _require_trained(estimator: Any, *, on_training_rows: bool) -> TrainedModel:
    """Return the fitted state of one of our regressors or classifiers, and refuse anything else.

    If it is to be judged `on_training_rows`, its hidden layer must not depend on those rows.
    """
    if not isinstance(estimator, Model | BaseSearch):
        raise InputError(
            f"Give one of daskelm's regressors or classifiers, not {type(estimator).__name__}."
        )
    model = trained_model(estimator)
    if on_training_rows and model.family.depends_on_rows:
        raise InputError(
            f"{model.name} takes its {model.family.unit_name} from the training rows, so those "
            "rows cannot vouch for it. Use a model with layer='random', or certify this one on "
            "other rows, with method='holdout'."
        )
    return model


def _subsample_options(
    model: TrainedModel, certifier: Certifier, *, blocks: Any, block_size: Any, all_pairs: bool
) -> SubsampleOptions:
    """Check the arguments for training on small blocks of rows, and return them with a seed."""
    check_arguments({"blocks": blocks, "block_size": block_size, "all_pairs": all_pairs})
    random_state = model.estimator.random_state
    seed = int(random_state) if isinstance(random_state, Integral) else 0
    return SubsampleOptions.of(
        blocks, block_size, all_pairs=all_pairs, clip=certifier.clip, seed=seed
    )


def _certified_model(model: TrainedModel) -> CertifiedModel:
    """Collect what a certificate needs to know of a model."""
    estimator = model.estimator
    options = model.options
    selection = model.selection
    if hasattr(estimator, "epsilon_"):
        options = options.with_epsilons(np.atleast_1d(estimator.epsilon_))
    return CertifiedModel(
        predictor=model.full_predictor,
        options=options,
        alpha=np.atleast_1d(getattr(estimator, "alpha", 0)).astype(float),
        sketch=model.sketch,
        candidates=selection.candidates if selection else 1,
        nats=selection.nats if selection else 0.0,
        learned_bits=_learned_bits(model),
        learned=model.learned,
        has_levels=model.schema is not None and model.schema.has_levels_or_fills,
        has_related_rows=model.has_related_rows,
    )


def _learned_bits(model: TrainedModel) -> int:
    """Return the bits that describe what the model has learned, beside its coefficients."""
    classes = np.asarray(getattr(model.estimator, "classes_", ()))
    bits = 8 * len(repr(classes.tolist()))
    if model.schema and not model.schema.names_only:
        # The labels are counted above. `typed` and `learned_here` say nothing of the rows.
        schema = replace(model.schema, labels=None, typed=False, learned_here=None)
        bits += 8 * len(schema.to_json().encode())
    if "scaling" in model.learned:
        scaler = model.layer.scaler
        n_arrays = 2 if np.array_equal(scaler.center, scaler.fill) else 3
        bits += 64 * len(scaler.center) * n_arrays
    if limits := model.full_predictor.features.limits:
        bits += 2 * 64 * len(limits.inputs)
    return bits

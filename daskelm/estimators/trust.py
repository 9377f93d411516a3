"""Hands a trained model to `certificates`, and adds the caveats that only it knows of."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.certified_model import CertifiedModel
from daskelm.certificates.certify import (
    FILLS_LEARNED_HERE,
    LEVELS_CHOSEN_HERE,
    UNEQUAL_WEIGHTS,
    Certifier,
)
from daskelm.data.tables.schema import Schema
from daskelm.engine.rows import Rows
from daskelm.errors import InputError
from daskelm.estimators.parameters import check_arguments, require_clips
from daskelm.estimators.trained import TrainedModel
from daskelm.passes.weights import has_unequal_weights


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


def with_related_rows(certifier: Certifier) -> Certifier:
    """Return the certifier for rows that are known to come in groups."""
    return replace(certifier, model=replace(certifier.model, has_related_rows=True))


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

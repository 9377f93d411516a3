"""Turns the `layer=` of an ELM into the family that makes its hidden layer."""

from typing import Any

from daskelm.errors import InputError
from daskelm.maths.features.ensemble import Ensemble
from daskelm.solvers.grown_family import GivenFamily, GrownFamily
from daskelm.solvers.layer_family import LayerFamily
from daskelm.solvers.random_family import RandomFamily

# The parameters that only a random layer has, with their defaults.
_RANDOM_LAYER_DEFAULTS = {
    "activation": "erf",
    "bias_scale": "auto",
    "weights": "normal",
    "direct_links": False,
}


def family_of(model: Any) -> LayerFamily:
    """Return the family that the parameters of an `ELMRegressor` or `ELMClassifier` ask for."""
    schema = getattr(model, "_schema", None)
    if isinstance(model.layer, Ensemble):
        return GivenFamily(model.layer, schema.inputs if schema and schema.named else None)
    if model.layer == "grown":
        one_hot = schema.one_hot_ranges if schema else ()
        is_filled = schema is not None and not schema.names_only  # as a table's cells are
        may_have_flags = model.missing == "impute" and not is_filled
        return GrownFamily(model.n_hidden, model.sigma, model._options, one_hot, may_have_flags)
    return RandomFamily.of(model)


def check_suits_layer(model: Any) -> None:
    """Refuse any parameter that the model's kind of layer cannot follow."""
    if model.layer == "random":
        return
    for name, default in _RANDOM_LAYER_DEFAULTS.items():
        if getattr(model, name) != default:
            raise InputError(
                f"{name}= is for random units. A grown layer chooses its own, so leave it out, "
                "or use layer='random'."
            )
    family_of(model).adapt(model._options)

"""What a model file or a store holds."""

from pathlib import Path
from typing import Any

import numpy as np

from daskelm.data.dataset import describe_store
from daskelm.data.foreign import is_store
from daskelm.estimators.loading import load
from daskelm.storage.files import PathLike, existing


def info(path: PathLike) -> dict[str, Any]:
    """Describe a model file or a store. "kind" says which it is."""
    found = existing(path)
    if found.is_dir() or is_store(found):
        return describe_store(found)
    return describe_model(load(path, compact=True), found)


def describe_model(model: Any, file: Path) -> dict[str, Any]:
    name, model = type(model).__name__, getattr(model, "best_estimator_", model)
    facts = {
        "kind": "model",
        "class": name,
        "bytes": file.stat().st_size,
        "inputs": model._layer.shape.n_inputs,
        "hidden": model._layer.shape.n_hidden,
        "sigma": model.sigma_,
    }
    if hasattr(model, "coef_"):
        facts |= {
            "solver": model.solver_,
            "precision": model.precision_,
            "passes": model.n_iter_,
            "rows": model.n_samples_seen_,
            "dropped_rows": model.n_dropped_,
            "imputed_cells": model.n_imputed_,
        }
        if hasattr(model, "alpha"):
            facts["alpha"] = np.asarray(model.alpha).tolist()
        else:
            facts["log_marginal_likelihood"] = model.log_marginal_likelihood_
        if getattr(model, "l1_ratio", 0):
            used = np.atleast_2d(model.coef_)[:, : facts["hidden"]].any(axis=0)
            facts["units_in_use"] = int(used.sum())
        if hasattr(model, "epsilon_"):
            facts["epsilon"] = np.asarray(model.epsilon_).tolist()
        if hasattr(model, "classes_"):
            facts["classes"] = model.classes_.tolist()
        else:
            facts["targets"] = int(np.size(model.intercept_))
        if model._conformal:
            facts["calibration_rows"] = len(model._conformal.strangeness)
        if model._certificate:
            facts["certificate"] = model._certificate.describe()
        if model._selection:
            facts["selection"] = model._selection.describe()
    if model._schema:
        facts |= model._schema.describe()
    parameters = model.get_params().items()
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in parameters}
    return {**facts, "parameters": plain}

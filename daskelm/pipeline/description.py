"""What a model file, a store or a table holds."""

from typing import Any

import numpy as np

from daskelm.data.dataset import describe_store
from daskelm.data.foreign import is_store
from daskelm.data.tables.options import ReadOptions
from daskelm.data.tables.parts import list_parts
from daskelm.data.tables.table import TableRequest, open_table
from daskelm.engine.sources import schema_of
from daskelm.estimators.interface import trained_layer
from daskelm.estimators.loading import load
from daskelm.estimators.model_file import MODEL
from daskelm.estimators.trained import TrainedModel
from daskelm.storage.files import PathLike, locate, require_existing
from daskelm.storage.remote import with_retries


def info(path: PathLike, **options: Any) -> dict[str, Any]:
    """Describe a model file, a store or a table. "kind" says which it is.

    A table is read whole, with the options of `import_table`, and none of it is kept.
    """
    found, reading = locate(path), ReadOptions.only(options)
    if is_store(found) or found.suffix == ".zarr":
        return describe_store(require_existing(path))
    if MODEL.recognises(found) or found.suffix == ".elm":
        return describe_model(load(path, compact=True), found)
    with open_table(list_parts(found), TableRequest(reading, labelled=False)) as table:
        (rows, inputs), schema = table.dataset.X.shape, schema_of(table.dataset.X)
    columns = schema.describe()["columns"] if schema else {}
    return {"kind": "table", "rows": rows, "inputs": inputs, "columns": columns}


def describe_model(model: Any, file: PathLike) -> dict[str, Any]:
    """Return the facts of a fitted estimator, which has been saved as this file."""
    name = type(model).__name__
    trained = trained_layer(model)
    model = trained.estimator
    facts = {
        "kind": "model",
        "class": name,
        "bytes": with_retries(path := locate(file), path.stat).st_size,
        "inputs": trained.layer.shape.n_inputs,
        "hidden": trained.layer.shape.n_hidden,
        "sigma": model.sigma_,
    }
    if isinstance(trained, TrainedModel):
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
        if trained.conformal:
            facts["calibration_rows"] = len(trained.conformal.nonconformity)
        if trained.certificate:
            facts["certificate"] = trained.certificate.describe()
        if trained.selection:
            facts["selection"] = trained.selection.describe()
    if schema := trained.schema:
        facts |= schema.describe()
        facts["missing"] = model.missing if schema.names_only else schema.missing
    parameters = model.get_params().items()
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in parameters}
    return {**facts, "parameters": plain}

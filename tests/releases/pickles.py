"""Writes a release's pickles: one of each kind of model, and a scikit-learn Pipeline."""

import json
import pickle

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskelm as de
from tests.releases import writing


def frame():
    """Columns whose meaning depends on the release: codes, "NA" as text, and a time zone."""
    row = np.arange(60)
    return pd.DataFrame(
        {
            "area": np.where(row % 9 == 0, np.nan, np.sin(row)),
            "zip": [f"{code:05}" for code in 1000 + row % 7],
            "region": np.array(["NA", "EU", "AS"])[row % 3],
            "new": row % 2 == 0,
            "rooms": pd.Categorical(1.0 + row % 4),
            "sold": pd.date_range("2024-03-01", periods=60, freq="7h", tz="America/Denver"),
        }
    )


def inputs(name, folder):
    return frame()[:5] if name == "from_frame" else writing.inputs(name, folder)


def answers(name, model, folder):
    X = inputs(name, folder)
    return (
        {"predict": model.predict(X).tolist()} if name == "Pipeline" else writing.answers(model, X)
    )


def write(folder):
    data = de.open_dataset(folder / "arrays.zarr")
    X, y, seed = data.X.compute(), data.y.compute(), {"random_state": 0}
    steps = StandardScaler(), de.RandomHiddenLayer(6, **seed), de.ELMRegressor(6, **seed)
    models = writing.models(folder) | {
        "from_frame": de.ELMRegressor(6, missing="impute", **seed).fit(frame(), y[:60]),
        "Pipeline": make_pipeline(*steps).fit(X, y),
    }
    # The answers come first, so that each pickle holds what a model caches as it predicts.
    kept = {name: answers(name, model, folder) for name, model in models.items()}
    (place := folder / "pickles").mkdir()
    for name, model in models.items():
        (place / f"{name}.pickle").write_bytes(pickle.dumps(model))
    (place / "answers.json").write_text(json.dumps(kept) + "\n")

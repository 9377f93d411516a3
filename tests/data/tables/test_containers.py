"""One table gives one model, whatever holds it."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskelm as de
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::daskelm.errors.DataWarning")

INPUTS = ["id", "zip", "amount", "rooms", "new", "sold", "shop", "town"]
LABELS = {
    "64-bit ids": 2**62 + np.array([1, 2, 3000]),
    "codes": np.array(["01", "02", "10"]),
    "versions": np.array(["1.1", "1.10", "1.2"]),
    "booleans": np.array([False, True]),
    "whole numbers": np.array([-1, 3, 7]),
    "words": np.array(["ant", "bee", "Zoë"]),
}


def random_table(seed, zone, labels):
    rng, n = np.random.default_rng(seed), 120

    def with_nulls(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(n) < 0.1)

    hours = pd.to_timedelta(rng.integers(0, 365 * 24, n), "h")
    table = pd.DataFrame(
        {
            "id": 2**60 + rng.permutation(n),
            "zip": with_nulls(rng.choice(["00501", "02134", "90210"], n), "str"),
            "amount": with_nulls(rng.normal(size=n).round(4), float),
            "rooms": with_nulls(rng.integers(1, 9, n), "Int64"),
            "new": with_nulls(rng.random(n) < 0.5, "boolean"),
            "sold": (pd.Timestamp("2023-01-01", tz="UTC") + hours).tz_convert(zone),
            "shop": with_nulls(rng.choice(["north", "south", "a;b"], n), "category"),
            "town": rng.choice(["Le Mans", "São Paulo", "a/b=c"], n),
        }
    )
    return table.assign(y=labels[rng.permutation(n) % len(labels)])


def containers(table, folder, order):
    """The table as each kind of file and frame. `order` gives each its order of columns."""
    table[order()].to_csv(folder / "t.csv", index=False)
    table[order()].to_parquet(folder / "t.parquet")
    table[order()].to_parquet(folder / "hive", partition_cols=["town"])
    return {
        "CSV": folder / "t.csv",
        "Parquet": folder / "t.parquet",
        "hive": folder / "hive",
        "pandas": table[order()],
        "polars": pl.from_pandas(table[order()]),
        "Arrow": pa.table(table[order()]),
        "dask": dd.from_pandas(table[order()], 3).shuffle("id"),
    }


def trained(source, family, **parameters):
    if isinstance(source, Path):
        return de.pipeline.train(source, target="y", family=family, **parameters)
    kind = de.ELMClassifier if family == "elm" else de.NNKClassifier
    names = source.column_names if isinstance(source, pa.Table) else source.columns
    inputs = [name for name in names if name != "y"]
    X = source.select(inputs) if isinstance(source, pa.Table) else source[inputs]
    return kind(missing="impute", **parameters).fit(X, source["y"])


def predictions(model, source, folder):
    """By id, since the rows of some containers are in another order."""
    if isinstance(source, Path):
        de.pipeline.predict(model, source, folder / "out.parquet", keep="id", overwrite=True)
        found = pd.read_parquet(folder / "out.parquet")
        return dict(zip(map(int, found["id"]), found["prediction"], strict=True))
    source = source.persist() if isinstance(source, dd.DataFrame) else source
    ids, found = np.asarray(source["id"]), np.asarray(model.predict(source))
    return dict(zip(ids.tolist(), found.tolist(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("labels", LABELS)
@settings(max_examples=2)
@given(
    st.integers(0, 1000), st.sampled_from(["America/Denver", "Asia/Kolkata", "UTC"]), st.randoms()
)
def test_every_container_gives_the_same_model_labels_and_predictions(labels, seed, zone, random):
    table, folder = random_table(seed, zone, LABELS[labels]), tempfile.TemporaryDirectory()
    (first := Path(folder.name, "first")).mkdir()
    (second := Path(folder.name, "second")).mkdir()
    elsewhere = table.assign(sold=table["sold"].dt.tz_convert("Australia/Sydney"))

    # Random weights go to the inputs by position, so these share an order, with the partition last.
    shared = [*random.sample([*INPUTS[:-1], "y"], len(INPUTS)), "town"]
    pinned = {"sigma": 0.3, "alpha": 0.1}
    models = [
        trained(source, "elm", n_hidden=30, random_state=0, **pinned)
        for source in containers(table, first, lambda: shared).values()
    ]
    # Infinitely many units make the order immaterial, so here each has its own.
    shuffled = containers(elsewhere, second, lambda: random.sample(shared, len(shared)))
    kernel_models = [trained(source, "nnk", **pinned) for source in shuffled.values()]

    for group in (models, kernel_models):
        for model in group:
            assert model.classes_.tolist() == sorted(LABELS[labels].tolist())
            assert_close(model.decision_function(table), group[0].decision_function(table), 1e-7)
    expected = dict(zip(table["id"], models[0].predict(table).tolist(), strict=True))
    for model, (name, source) in zip(reversed(models), shuffled.items(), strict=True):
        assert predictions(model, source, second) == expected, name
    folder.cleanup()

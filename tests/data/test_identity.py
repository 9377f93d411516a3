"""Rows and columns keep their identity from source to prediction."""

import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from sklearn.model_selection import train_test_split

import daskelm as de
from daskelm.engine.sources import StoredSource
from daskelm.errors import DataWarning, InputError
from tests.helpers import assert_close, counting_computes

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:(Filled in|Consolidated metadata)"),
]

PINNED = {"n_hidden": 20, "sigma": 0.5, "alpha": 0.01, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["red", "green", "blue"])
y = (X["red"] - 2 * X["blue"]).rename("y")
TABLE = X.assign(y=y, w=rng.uniform(1, 3, 400), shop=rng.integers(0, 20, 400))
SHUFFLES = {
    "merge": lambda f: f.merge(dd.from_pandas(pd.DataFrame({"shop": range(20)}), 4), on="shop"),
    "shuffle": lambda f: f.shuffle("shop"),
    "sort_values": lambda f: f.sort_values("shop"),
    "set_index": lambda f: f.set_index("shop", drop=False),
}


def regressor():
    return de.ELMRegressor(**PINNED)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_columns_of_one_shuffled_frame_stay_together(shuffle, tmp_path):
    frame = SHUFFLES[shuffle](dd.from_pandas(TABLE, 4))
    lazy = frame[list(X)], frame["y"], frame["w"]
    expected = regressor().fit(X, y, TABLE["w"])
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        assert_close(regressor().fit(*lazy).predict(X), expected.predict(X))
        assert expected.score(*lazy) == pytest.approx(expected.score(X, y, TABLE["w"]))
    gc.collect()
    assert not list(tmp_path.glob("daskelm-*"))


SHOPS = dd.from_pandas(pd.DataFrame({"shop": range(20)}), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "reorder",
    [
        lambda f: f.merge(SHOPS, on="shop", broadcast=True),
        lambda f: f.merge(SHOPS, on="shop", broadcast=False, shuffle_method="tasks"),
        lambda f: f.sort_values("shop", shuffle_method="tasks"),
        lambda f: f.drop_duplicates(["red"], shuffle_method="tasks"),
        lambda f: f.sample(frac=1, random_state=0),
    ],
    ids=["broadcast", "merge", "sort_values", "drop_duplicates", "sample"],
)
def test_columns_stay_together_when_dask_reads_them_in_different_partitions(reorder, here):
    dd.from_pandas(TABLE, 16).to_parquet(here / "parts", write_index=False)
    frame = dd.read_parquet(here / "parts")
    assert frame[list(X)].optimize().npartitions != frame["y"].optimize().npartitions
    frame = reorder(frame)
    found = regressor().fit(frame[list(X)], frame["y"])
    assert_close(found.predict(X), regressor().fit(X, y).predict(X))


def test_groups_and_stores_follow_a_shuffled_frame_too(anywhere):
    frame = SHUFFLES["merge"](dd.from_pandas(TABLE, 4))
    search = de.ELMRegressorCV(
        [9], sigmas=0.5, alphas=1, scoring="neg_mean_absolute_error", random_state=0
    )
    expected = search.fit(X, y, groups=TABLE["shop"]).best_score_
    found = search.fit(frame[list(X)], frame["y"], groups=frame["shop"]).best_score_
    assert found == pytest.approx(expected)
    data = de.write_dataset("d.zarr", frame[list(X)], frame["y"])
    assert_close((data.X @ [1, 0, -2]).compute(), data.y.compute())


def test_what_cannot_be_kept_in_step_with_a_shuffle_gets_a_warning():
    frame, model = dd.from_pandas(TABLE, 4).shuffle("shop"), regressor().fit(X, y)
    with pytest.warns(DataWarning, match="paired with the wrong rows.*persist"):
        regressor().fit(frame[list(X)].to_dask_array(), frame["y"].to_dask_array())
    with pytest.warns(DataWarning, match="lazy result may not line up.*persist"):
        model.predict(frame)
    frame = frame.persist()
    assert_close(model.predict(frame).compute(), model.predict(frame.compute()))


@pytest.mark.parametrize(
    "holder",
    [
        lambda a: a,
        lambda a: dd.from_pandas(a, 3, sort=False),
        lambda a: xr.DataArray(a.rename_axis("row")),
    ],
    ids=["pandas", "dask", "xarray"],
)
def test_the_same_row_labels_in_another_order_get_a_warning(holder):
    swapped = y.iloc[np.r_[:398, 399, 398]]
    with pytest.warns(DataWarning, match="X and y have the same row labels in another order"):
        regressor().fit(holder(X), holder(swapped))
    with pytest.warns(DataWarning, match="X and sample_weight have the same row labels"):
        regressor().fit(holder(X), y, swapped.abs())
    regressor().fit(holder(X), y).fit(holder(X), y.set_axis(y.index + 1000))  # with no warning


def test_a_file_of_labels_with_its_ids_in_another_order_gets_a_warning():
    X.rename_axis("key").to_csv("X.csv")
    labels = y.rename_axis("key").reset_index()
    labels.to_parquet("same.parquet")
    labels[::-1].to_csv("other.csv", index=False)
    de.import_table("X.csv", "same.zarr", "y", labels="same.parquet")
    with pytest.warns(
        DataWarning, match=r"row 1 the table has the 'key' '0' and other\.csv has '399'"
    ):
        de.import_table("X.csv", "other.zarr", "y", labels="other.csv")


def labelled(frame):
    return xr.DataArray(frame.to_numpy(), {"band": list(frame)}, ("sample", "band"))


def in_xarrays_store(frame, version=3):
    path = f"{'-'.join(frame)}.zarr"
    labelled(frame).to_dataset(name="X").to_zarr(path, zarr_format=version)
    return de.open_dataset(path).X


def in_anndatas_store(frame):
    group = zarr.open_group(path := f"{'-'.join(frame)}.zarr", mode="w")
    group.create_array("X", data=frame.to_numpy())
    genes = group.create_group("var", attributes={"_index": "gene"})
    genes.create_array("gene", shape=(frame.shape[1],), dtype=str)[:] = list(frame)
    return de.open_dataset(path).X


def imported(frame):
    frame.to_parquet("t.parquet")
    return de.import_table("t.parquet", f"{'-'.join(frame)}.zarr").X


NAMED_KERNELS = {
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
    "xarray": labelled,
    "lazy xarray": lambda frame: labelled(frame).chunk(sample=100, band=1),
    "our store": lambda frame: de.write_dataset(f"{'-'.join(frame)}.zarr", frame).X,
    "imported store": imported,
    "xarray's store": in_xarrays_store,
    "xarray's store of zarr 2": lambda frame: in_xarrays_store(frame, 2),
    "AnnData's store": in_anndatas_store,
}


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("holder", NAMED_KERNELS)
def test_named_columns_are_matched_or_refused(holder):
    make, on_frame = NAMED_KERNELS[holder], regressor().fit(X, y)
    model, reordered = regressor().fit(make(X), y.to_numpy()), make(X[["blue", "red", "green"]])
    assert list(model.feature_names_in_) == list(X)
    for found in (
        model.predict(reordered),
        model.predict(X.iloc[:, ::-1]),
        on_frame.predict(reordered),
    ):
        assert_close(np.asarray(found), on_frame.predict(X))
    assert_close(model.predict(X.to_numpy()), on_frame.predict(X))
    with pytest.raises(InputError, match="'blue'"):
        model.predict(make(X.rename(columns={"blue": "infrared"})))


def test_a_store_of_named_numbers_is_encoded_as_the_frame_would_be():
    table = X.assign(red=X["red"].mask(X.index < 9), shop=TABLE["shop"] % 3)
    model = regressor().set_params(missing="impute").fit(table.astype({"shop": "category"}), y)
    stored = de.write_dataset("d.zarr", table.iloc[:, ::-1])
    assert_close(model.predict(stored.X).compute(), model.predict(table))


def test_a_frame_with_text_can_be_written_to_a_store():
    table = X.assign(town=np.where(y > 0, "Lyon", "Nice"))
    data = de.write_dataset("d.zarr", pl.from_pandas(table), y)
    expected = regressor().fit(table, y).predict(table)
    assert_close(regressor().fit(data.X, data.y).predict(table), expected)


def test_images_are_matched_by_their_dimensions_and_coordinates():
    coordinates = {"lat": [1.0, 2], "lon": [5.0, 6, 7]}
    images = xr.DataArray(rng.normal(size=(99, 2, 3)), coordinates, ("sample", "lat", "lon"))
    first = xr.Dataset({"X": images, "y": images[:, 0, 1].drop_vars(["lat", "lon"])})
    first.to_zarr("a.zarr")
    first.transpose("sample", "lon", "lat").isel(lat=[1, 0]).to_zarr("b.zarr")
    model = de.pipeline.train("a.zarr", **PINNED)
    scores = [de.pipeline.evaluate(model, path)["r2"] for path in ("a.zarr", "b.zarr")]
    assert scores[1] == pytest.approx(scores[0])


@pytest.mark.parametrize(
    "holder", [lambda t: t, pl.from_pandas, labelled, lambda t: de.write_dataset("d.zarr", X, t).y]
)
def test_named_targets_are_matched_or_refused(holder):
    Y = pd.DataFrame({"up": y, "down": -y})
    regressor().fit(X, Y).save("m.elm")
    model = de.load("m.elm")
    assert model.score(X, holder(Y[["down", "up"]])) == pytest.approx(model.score(X, Y))
    with pytest.raises(InputError, match="'up', 'left', but the model was trained on 'up', 'down'"):
        model.score(X, Y.rename(columns={"down": "left"}))
    with pytest.raises(InputError, match="in the same order"):
        model.merge(regressor().fit(X, Y[["down", "up"]]))


@pytest.fixture
def store():
    table = TABLE.assign(shop=TABLE["shop"].map("s{}".format), red=X["red"].mask(X.index % 9 == 0))
    table.to_csv("t.csv", index=False)
    return table, de.import_table("t.csv", "t.zarr", "y")


@pytest.mark.parametrize(
    "rows", [slice(50, 300), slice(-200, None), slice(None, None, 2), np.arange(400) % 3 > 0]
)
def test_some_rows_of_a_store_keep_its_schema(store, rows):
    table, data = store
    part, whole = data[rows], data.X.compute()
    assert_close(part.X.compute(), whole[rows])
    model = regressor().fit(data.X[rows], data.y[rows])
    assert_close(model.predict(table), regressor().fit(whole[rows], part.y).predict(whole))


def test_a_range_of_rows_keeps_the_fast_reads(store):
    table, data = store
    part = data[100:][:200]
    assert StoredSource.of_dask_array(part.X[10:20, :]) is not None
    with counting_computes() as computes:
        regressor().fit(part.X, part.y)
    assert not computes
    assert_close(pickle.loads(pickle.dumps(part.X + 1)).compute(), data.X.compute()[100:300] + 1)
    X_train, _, y_train, _ = train_test_split(data.X, data.y)
    assert regressor().fit(X_train.rechunk(50), y_train).predict(table).shape == (400,)
    assert not hasattr(regressor().fit(data.X[:, :3], data.y), "feature_names_in_")


def test_a_test_store_with_its_own_fill_values_is_refused(store):
    table, _ = store
    model = de.pipeline.train("t.zarr", **PINNED)
    (test := table.assign(red=table["red"] + 4)).to_csv("test.csv", index=False)
    with pytest.raises(InputError, match=r"another schema.* 'red'.*like="):
        model.predict(de.import_table("test.csv", "own.zarr", "y").X)
    alike = de.import_table("test.csv", "like.zarr", like="t.zarr")
    assert_close(model.predict(alike.X).compute(), model.predict(test))


def test_kept_columns_whose_names_collide_in_zarr_are_both_kept():
    X.assign(**{"price $": 1, "price €": 2}).to_csv("t.csv", index=False)
    with pytest.warns(DataWarning, match="'price €' is kept as the array 'price -2'"):
        de.pipeline.predict(regressor().fit(X, y), "t.csv", "p.zarr", keep=["price $", "price €"])
    assert [zarr.open_group("p.zarr")[name][0] for name in ("price -", "price -2")] == ["1", "2"]


@pytest.mark.parametrize("cell", [b"\xff\x00", [1, 2]], ids=["binary", "list"])
def test_a_kept_column_that_is_not_text_is_kept_or_explained(cell):
    X.assign(extra=[cell] * 400).to_parquet("t.parquet")
    model = regressor().fit(X, y)
    de.pipeline.predict(model, "t.parquet", "p.parquet", keep="extra")
    assert list(pd.read_parquet("p.parquet")["extra"][399]) == list(cell)
    for out in ("p.csv", "p.zarr"):
        with pytest.raises(InputError, match=r"only an output that ends in \.parquet"):
            de.pipeline.predict(model, "t.parquet", out, keep="extra")
        assert not Path(out).exists()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "openpty"), reason="there are no pseudo-terminals")
def test_labels_that_are_predicted_to_a_terminal_cannot_control_it():
    de.ELMClassifier(9).fit(X, np.where(y > 0, "\x1b]0;x\x07", "b")).save("m.elm")
    X[:9].to_csv("t.csv", index=False)
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "daskelm", "predict", "m.elm", "t.csv", "-"]
    subprocess.run(command, stdout=theirs, check=True, timeout=240)
    shown = os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"\x1b" not in shown
    assert rb"\x1b]0;x\x07" in shown


def test_a_borrowed_scaler_follows_the_names_of_its_columns():
    wide = X * [1000, 1, 0.001] + [50_000, 0, 0]
    scaler, swapped = regressor().fit(wide, y).scaler_, wide[["blue", "red", "green"]]
    borrower = de.ELMRegressor(**PINNED, scaling=scaler).fit(swapped, y)
    expected = regressor().fit(swapped, y).predict(wide)
    assert_close(borrower.predict(wide), expected)
    borrower.save("m.elm")
    assert_close(de.load("m.elm").fit(swapped, y).predict(wide), expected)


def test_a_model_of_a_named_store_merges_with_one_of_an_array():
    data = de.write_dataset("d.zarr", X[:200], y[:200])
    first = regressor().fit(data.X, data.y)
    second, whole = (de.ELMRegressor(**PINNED, scaling=first.scaler_) for _ in range(2))
    first.merge(second.fit(X[200:].to_numpy(), y[200:]))
    assert_close(first.predict(X), whole.fit(X, y).predict(X))


@pytest.mark.parametrize("holder", [lambda table: table, pl.from_arrow], ids=["Arrow", "polars"])
def test_the_index_that_pandas_puts_in_an_arrow_table_is_no_input(holder):
    order = np.random.default_rng(1).permutation(400)
    with pytest.warns(DataWarning, match="'__index_level_0__' .a saved index"):
        model = regressor().fit(holder(pa.Table.from_pandas(X.iloc[order])), y.to_numpy()[order])
    assert_close(model.predict(X), regressor().fit(X, y).predict(X))

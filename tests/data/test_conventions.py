"""The CF conventions, as xarray reads them, and AnnData's nullable columns."""

import numpy as np
import pytest
import xarray as xr
import zarr

import daskelm as de
from daskelm.data.arrays import to_source
from daskelm.engine.fingerprint import digest
from daskelm.errors import DataWarning, InputError
from daskelm.storage import remote
from tests.helpers import assert_close, regression

X, y = regression(60)


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [
        ("i1", None, {"_Unsigned": "true"}),
        ("u1", None, {"_Unsigned": "false"}),
        (">i2", None, {"_Unsigned": "true"}),
        (">i2", None, {"_Unsigned": "true", "scale_factor": 0.5}),
        ("<i2", -56, {"_Unsigned": "true", "scale_factor": 0.5, "add_offset": 3.0}),
        ("i1", -56, {"_Unsigned": "true"}),
        ("u1", 200, {"_Unsigned": "false"}),
        ("i1", None, {"_Unsigned": "true", "missing_value": 200}),
        ("i1", None, {"missing_value": [1, -999]}),  # -999 would wrap around to 25
        (">i4", None, {}),
        (">f4", 25, {"_Unsigned": "true"}),
    ],
)
def test_values_are_those_that_xarray_gives(tmp_path, dtype, fill, attributes):
    stored = np.array([[1, -56], [25, 127]]).astype(dtype)
    attributes = attributes | {"_ARRAY_DIMENSIONS": ["row", "column"]}
    root = zarr.create_group(tmp_path, zarr_format=2)
    root.create_array("X", data=stored, fill_value=fill, attributes=attributes)
    expected = xr.open_zarr(tmp_path, consolidated=False)["X"].values
    found = de.open_dataset(tmp_path).X.compute()
    np.testing.assert_array_equal(found, expected)
    assert found.dtype.isnative


def test_the_sign_is_part_of_what_a_checkpoint_knows_of_an_array(tmp_path):
    zarr.create_array(tmp_path, data=np.array([-56], "i1"), attributes={"_Unsigned": "true"})
    source = to_source(zarr.open_array(tmp_path), "X")
    files = "", remote.list_files(tmp_path)  # all that release 0.1.0 knew, which read -56
    assert digest(source.signature()) != digest(files)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("origin", [np.datetime64("2020-01-01", "ns"), np.timedelta64(0, "ns")])
def test_nat_is_missing(tmp_path, zarr_format, origin):
    times = origin + np.arange(60) * np.timedelta64(1, "D")
    times[7] = "NaT"
    arrays = xr.Dataset({"X": (("row", "column"), X), "y": ("row", times)})
    arrays.to_zarr(tmp_path, zarr_format=zarr_format, consolidated=False)
    read_back = xr.open_zarr(tmp_path, consolidated=False)["y"].values
    data = de.open_dataset(tmp_path)
    np.testing.assert_array_equal(data.y.compute(), (read_back - origin) / np.timedelta64(1, "D"))
    with pytest.raises(InputError, match="y contains NaN in row 7"):
        de.ELMRegressor(9).fit(data.X, data.y)


def annotated(path, null_rows=(), **columns):
    """Write X and nullable columns of `obs`, as AnnData lays them out."""
    root = zarr.create_group(path)
    root.create_array("X", data=X)
    for name, values in columns.items():
        kind = {"i": "integer", "b": "boolean", "T": "string-array"}[values.dtype.kind]
        attributes = {"encoding-type": f"nullable-{kind}", "encoding-version": "0.1.0"}
        column = root.create_group(f"obs/{name}", attributes=attributes)
        column.create_array("values", data=values)
        column.create_array("mask", data=np.isin(np.arange(60), null_rows), chunks=(20,))
    return path


@pytest.mark.parametrize("null_rows", [[], [3, 50]])
@pytest.mark.parametrize(
    "labels",
    [
        np.array([4, 7]),
        np.array([2**60, 2**60 + 1]),
        np.array([False, True]),
        np.array(["B", "NA"], np.dtypes.StringDType()),
    ],
)
def test_a_nullable_column_as_labels(tmp_path, labels, null_rows):
    values = labels[(y > 3).astype(int)]
    data = de.open_dataset(annotated(tmp_path, null_rows, kind=values), y="obs/kind")
    model = de.ELMClassifier(9, random_state=0, missing="drop")
    expected = model.fit(np.delete(X, null_rows, 0), np.delete(values, null_rows)).predict(X)
    if null_rows:
        with pytest.warns(DataWarning, match="2 rows"):
            model.fit(data.X, data.y)
    else:
        model.fit(data.X, data.y)
    assert model.classes_.tolist() == labels.tolist()
    assert model.predict(X).tolist() == expected.tolist()


def test_nullable_columns_as_targets_weights_and_groups(tmp_path):
    counts, weights = (10 * y).astype(int), 1 + np.arange(60) % 3
    donors = np.array(list("abcdef") * 10, np.dtypes.StringDType())
    annotated(tmp_path, count=counts, weight=weights, donor=donors)
    data = de.open_dataset(tmp_path, y="obs/count", sample_weight="obs/weight", groups="obs/donor")
    search = de.ELMRegressorCV([9], sigmas=[0.5], cv=3, random_state=0)
    expected = search.fit(X, counts, weights, groups=donors).best_score_
    found = search.fit(data.X, data.y, data.sample_weight, groups=data.groups).best_score_
    assert_close(found, expected)


def test_a_null_weight_is_named(tmp_path):
    annotated(tmp_path, [3], weight=np.ones(60, int))
    data = de.open_dataset(tmp_path, sample_weight="obs/weight")
    with pytest.raises(InputError, match="sample_weight is nan in row 3"):
        de.ELMRegressor(9).fit(data.X, y, data.sample_weight)

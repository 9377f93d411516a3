"""Other tools' stores and arrays."""

import shutil

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

import daskelm as de
from daskelm.data.foreign import check_chunks
from daskelm.errors import DamagedFileError, DataWarning, InputError
from tests.helpers import SHARED, assert_close, needs_shared, regression, room_for

X, y = regression()
X[X < 0] = 0


def model():
    return de.ELMRegressor(20, random_state=0)


def group(path, zarr_format=3, **layout):
    root = zarr.create_group(path, zarr_format=zarr_format)
    root.create_array("X", data=X, chunks=(50, 2), **layout)
    root.create_array("y", data=y, chunks=(77,))
    return path


def listing(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.filterwarnings("ignore::daskelm.errors.DataWarning")
@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2, "order": "F"}, {"shards": (200, 4)}])
@pytest.mark.parametrize("zipped", [False, True])
def test_any_layout_opens_read_only(tmp_path, layout, zipped, anywhere):
    path = group(tmp_path / "d.zarr", **layout)
    if zipped:
        path = shutil.make_archive(tmp_path / "d", "zip", tmp_path, "d.zarr")
    before = listing(tmp_path)
    assert_close(
        de.pipeline.train(path, n_hidden=20, select="none", random_state=0).predict(X),
        model().fit(X, y).predict(X),
    )
    assert listing(tmp_path) == before


def test_absent_chunks_are_counted_or_refused(tmp_path):
    root = zarr.create_group(tmp_path / "d")
    root.create_array("X", data=np.r_[np.zeros((200, 5)), X[200:]], chunks=(100, 5))
    with pytest.warns(DataWarning, match="lacks 2 of its 6 chunks"):
        assert de.open_dataset(tmp_path / "d").X[:200].sum().compute() == 0
    with pytest.raises(DamagedFileError, match="lacks 2 of its 6 chunks"):
        de.open_dataset(tmp_path / "d", absent_chunks="error")


def test_a_sharded_array_is_counted_in_shards(tmp_path):
    zarr.create_array(tmp_path, data=X + 1, chunks=(50, 2), shards=(250, 4))
    assert_close(de.open_dataset(tmp_path, absent_chunks="error").X.compute(), X + 1, 0)
    (tmp_path / "c/1/1").unlink()
    with pytest.raises(DamagedFileError, match="lacks 1 of its 6 shards"):
        de.open_dataset(tmp_path, absent_chunks="error")


def test_only_an_arrays_own_chunks_are_counted(tmp_path):
    root = zarr.create_group(tmp_path / "d")
    root.create_array("X", data=X)
    root.create_array("y", data=y, chunks=(77,))
    root.create_array("year", data=np.arange(1, 601), chunks=(10,))
    zipped = shutil.make_archive(tmp_path / "d", "zip", tmp_path / "d")
    assert_close(de.open_dataset(zipped, absent_chunks="error").y.compute(), y, 0)
    (tmp_path / "d/y/c/0").rename(tmp_path / "d/y/c/8")  # which is past the end
    (tmp_path / "d/y/c/0.partial").touch()
    with pytest.raises(DamagedFileError, match="lacks 1 of its 8 chunks"):
        de.open_dataset(tmp_path / "d", absent_chunks="error")


def test_a_hundred_thousand_chunks_are_counted():
    """A count that takes quadratic time, as zarr's own does, would need minutes."""
    files = {}
    array = zarr.create_array(files, shape=(100_000,), chunks=(1,), dtype="i1")
    array[0] = 1
    files.update({f"c/{i}": files["c/0"] for i in range(1, 99_999)})
    with pytest.raises(DamagedFileError, match="lacks 1 of its 100,000 chunks"):
        check_chunks(array, "y", "error")


def test_a_store_that_has_gone_is_not_read_as_zeros(tmp_path):
    data = de.open_dataset(group(tmp_path / "d"), absent_chunks="ignore")
    shutil.rmtree(tmp_path / "d")
    with pytest.raises(DamagedFileError, match="cannot be found on"):
        model().fit(data.X, y)


def test_a_group_where_an_array_was_meant(tmp_path):
    zarr.create_group(tmp_path / "d").create_group("X").create_array("raw", data=X)
    with pytest.raises(InputError, match=r"is a group .* holds 'X/raw'"):
        de.open_dataset(tmp_path / "d")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 40.0, "_FillValue": -999},
        {"dtype": "float32", "_FillValue": -1e30},
    ],
)
def test_packed_images_are_decoded_as_xarray_does_and_flattened(tmp_path, zarr_format, encoding):
    images = X[:, :4].reshape(600, 2, 2).copy()
    images[3, 1, 0] = np.nan
    options = {"zarr_format": zarr_format, "consolidated": False}
    xr.Dataset({"t": (("n", "a", "b"), images)}).to_zarr(
        tmp_path / "d", encoding={"t": encoding}, **options
    )
    expected = xr.open_zarr(tmp_path / "d", **options)["t"].values
    assert_close(de.open_dataset(tmp_path / "d", x="t").X.compute(), expected.reshape(600, 4))


def test_anndata_sparse_rows_and_categories(tmp_path):
    root, sparse = zarr.create_group(tmp_path / "d"), scipy.sparse.csr_matrix(X)
    inputs = root.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": X.shape})
    for name in ("data", "indices", "indptr"):
        inputs.create_array(name, data=getattr(sparse, name), chunks=(100,))
    labels = root.create_group("obs/kind", attributes={"encoding-type": "categorical"})
    labels.create_array("codes", data=(y > 3).astype("i1"))
    labels.create_array("categories", shape=(2,), dtype=str)[:] = ["low", "high"]
    data = de.open_dataset(tmp_path / "d", y="obs/kind")
    assert_close(data.X[123:456].compute(), X[123:456])
    assert data.y.compute().tolist() == np.where(y > 3, "high", "low").tolist()


@pytest.mark.parametrize(
    "kind", ["xarray", "lazy xarray", "h5py", "memmap", "csc", "coo", "dask sparse"]
)
def test_every_kind_of_array_gives_the_same_model(kind, tmp_path, anywhere):
    np.save(tmp_path / "X.npy", X)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(64, 5))
    with h5py.File(tmp_path / "X.h5") as file:
        inputs = {
            "xarray": xr.DataArray(X),
            "lazy xarray": xr.DataArray(X).chunk(100),
            "h5py": file["X"],
            "memmap": np.load(tmp_path / "X.npy", mmap_mode="r"),
            "csc": scipy.sparse.csc_matrix(X),
            "coo": scipy.sparse.coo_array(X),
            "dask sparse": da.from_array(X, (130, 3)).map_blocks(scipy.sparse.csr_matrix),
        }[kind]
        found = model().fit(inputs, xr.DataArray(y)).predict(inputs)
        assert isinstance(found, da.Array) == (kind in ("lazy xarray", "h5py", "dask sparse"))
        assert_close(np.asarray(found), model().fit(X, y).predict(X))


@pytest.mark.slow
def test_a_sparse_matrix_is_never_dense_as_a_whole():
    import tracemalloc

    wide = scipy.sparse.eye_array(6000, 20_000, format="csr")  # 960 MB dense
    tracemalloc.start()
    with de.config(memory_limit=room_for(3e8)):
        de.ELMRegressor(4).fit(wide, np.arange(6000)).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e8


@needs_shared
def test_stores_that_other_projects_wrote():
    folder = SHARED / "zarr"
    for path in folder.glob("zarrs/v[23]_*array_*.zarr"):
        assert_close(de.open_dataset(path).X.compute(), np.arange(100).reshape(10, 10))
    sharded = folder / "zarrs/sharded_array_write_read.zarr"
    with pytest.raises(InputError, match="holds 'group/array'"):
        de.open_dataset(sharded)
    assert de.open_dataset(sharded, x="group/array").X.compute().shape == (8, 8)
    cities = de.open_dataset(folder / "zarrs/zarr_python_compat__cities_v3.zarr")
    with pytest.raises(InputError, match="its shape is"):
        model().fit(cities.X, y)

    cells = de.open_dataset(folder / "anndata/adata_v0.7.8.zarr.zip", x="X", y="obsm/array")
    assert cells.X.compute().shape == (30, 20)
    assert de.ELMRegressor(200, alpha=0).fit(cells.X, cells.y).score(cells.X, cells.y) > 0.99

import json
import shutil

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import daskelm as de
from daskelm.data import store_writer
from daskelm.data.store_reader import CheckedRows
from daskelm.errors import DamagedFileError, InputError
from tests.helpers import assert_close, chunkings, classification, regression, tiny_tasks

X, y = regression()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(store_writer, "_MOST_CHUNK_ROWS", 128)


@pytest.fixture
def store(tmp_path):
    return de.write_dataset(tmp_path / "d.zarr", X, y).path


def fit(path):
    data = de.open_dataset(path)
    return de.ELMRegressor(20, random_state=0).fit(data.X, data.y)


def edit_json(file, change):
    change(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))


@pytest.mark.slow
@given(
    chunkings(600),
    st.sampled_from(["float32", "uint8", ">f8", "bool", "float16"]),
    st.sampled_from(
        [y, np.c_[y, y], np.zeros(600, int), classification(labels=["é", "", "x y"])[1]]
    ),
)
def test_what_is_written_reads_back_here_and_in_zarr(tmp_path, chunks, dtype, target):
    inputs, w = np.abs(X).astype(dtype), np.arange(600.0)
    with tiny_tasks():
        lazy = da.from_array(inputs, (chunks, 2))
        data = de.write_dataset(tmp_path / "d.zarr", lazy, target, w, overwrite=True)
    group = zarr.open_group(data.path, mode="r")
    for name, expected in {"X": inputs, "y": target, "sample_weight": w}.items():
        assert (
            getattr(data, name).compute().tolist() == expected.tolist() == group[name][:].tolist()
        )
    assert data.X.dtype.name == inputs.dtype.name


def test_the_stores_statistics_spare_a_pass_and_change_nothing(store, monkeypatch):
    reads, read = [], CheckedRows.read
    monkeypatch.setattr(CheckedRows, "read", lambda s, *a: reads.append(s.path.name) or read(s, *a))
    model = fit(store)
    assert reads.count("X") == 1
    assert_close(model.predict(X), de.ELMRegressor(20, random_state=0).fit(X, y).predict(X))

    data, w = de.open_dataset(store), np.arange(600.0)
    weighted = [de.ELMRegressor(20, random_state=0).fit(a, y, w) for a in (data.X, X)]
    assert_close(*(model.predict(X) for model in weighted))


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 4
    file.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(b""),
        lambda file: shutil.copy(file.with_name(file.name.replace("2", "1")), file),
        flip,
    ],
    ids=["lost", "cut", "emptied", "swapped", "flipped"],
)
@pytest.mark.parametrize("chunk", ["X/c.2.0", "y/c.2"])
def test_a_damaged_chunk_is_named(store, damage, chunk):
    damage(store / chunk)
    with pytest.raises(DamagedFileError, match=rf"{chunk} \(rows 256 to 383\)"):
        fit(store)
    with pytest.raises(DamagedFileError, match=chunk):
        (getattr(de.open_dataset(store), chunk[0]) + 1).compute()


def test_an_edit_through_zarr_is_caught(store):
    zarr.open_array(store / "X", mode="r+")[5, 0] = 1
    with pytest.raises(DamagedFileError, match="altered"):
        fit(store)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("X/zarr.json", lambda m: m.update(data_type="int64", fill_value=0), "has changed"),
        ("X/zarr.json", lambda m: m.update(shape=[500, 5]), "has changed"),
        ("X/zarr.json", lambda m: m.pop("shape"), "cannot be read|lost its array"),
        ("zarr.json", lambda m: m["attributes"]["daskelm"]["columns"].update(missing=1), "altered"),
        ("zarr.json", lambda m: m["attributes"]["daskelm"].update(version=9), "Upgrade daskelm"),
    ],
)
def test_altered_metadata_is_caught(store, file, change, message):
    edit_json(store / file, change)
    with pytest.raises(InputError, match=message):
        de.open_dataset(store)


def test_a_lost_array_is_not_taken_as_absent(tmp_path):
    path = de.write_dataset(tmp_path / "d", X, y, np.ones(600)).path
    shutil.rmtree(path / "sample_weight")
    with pytest.raises(DamagedFileError, match="lost its array 'sample_weight'"):
        de.open_dataset(path)


def test_an_unfinished_store_is_refused(tmp_path):
    store_writer.StoreWriter(tmp_path / "d", {"X": X}, 600).write_chunk(0, {"X": X[:128]})
    with pytest.raises(DamagedFileError, match="incomplete"):
        de.open_dataset(tmp_path / "d")


def test_overwriting_replaces_a_store_only_once_the_new_one_is_whole(store):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        de.write_dataset(store, X)
    with pytest.raises(InputError, match="row 599 holds None"):
        de.write_dataset(store, X, ["a"] * 599 + [None], overwrite=True)
    with pytest.raises(InputError, match="holds the input"):
        de.write_dataset(store, de.open_dataset(store).X, overwrite=True)
    np.testing.assert_array_equal(de.open_dataset(store).y, y)
    assert de.write_dataset(store, X[:5], overwrite=True).y is None
    assert list(store.parent.iterdir()) == [store]


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(FileExistsError, match="never replaced"):
        de.write_dataset(tmp_path, X, overwrite=True)
    assert (tmp_path / "thesis.tex").exists()


def test_mistakes_are_explained_and_create_nothing(store):
    with pytest.raises(FileNotFoundError, match=r"Did you mean .*d\.zarr"):
        de.open_dataset(store.with_name("d.zar"))
    with pytest.raises(InputError, match=r"no array 'price'\. It holds 'X', 'y'"):
        de.open_dataset(store, y="price")
    with pytest.raises(InputError, match=r"holds 'd\.zarr/X'"):
        de.open_dataset(store.parent)
    assert list(store.parent.iterdir()) == [store]


def test_a_cluster_follows_a_relative_path_and_sees_a_rewritten_store(client, here):
    for target in (y, -y):
        data = de.write_dataset("d.zarr", X, target, overwrite=True)
        kept = data.y.persist()
        assert fit("d.zarr").score(X, target) > 0.3
        np.testing.assert_array_equal(kept, target)

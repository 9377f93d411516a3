"""A table is all of its files, and only those."""

import os
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import daskelm as de
from daskelm.data.tables import streams, table_coder
from daskelm.engine.sources import schema_of
from daskelm.errors import DamagedFileError, DataWarning, InputError
from tests.helpers import assert_close

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:Filled in:daskelm.errors.DataWarning"),
]

TABLE = pd.DataFrame(
    {
        "x": np.linspace(0, 1, 60),
        "y": np.arange(60) + 0.5,
        "town": ["Le Mans", "NA", "a/b", None] * 15,
        "year": np.repeat([2023, 2024], 30),
    }
)


def imported(source, **options):
    """The inputs by name, in the order of the target."""
    data = de.import_table(source, "t.zarr", "y", overwrite=True, **options)
    inputs = pd.DataFrame(data.X.compute(), data.y.compute(), schema_of(data.X).inputs)
    return inputs.sort_index()


def write_hive(kind="parquet"):
    options = {"partitioning": ["town", "year"], "partitioning_flavor": "hive"}
    ds.write_dataset(pa.table(TABLE), "d", format=kind, **options)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("source", ["d", "d/*", "d/*/*/part*", "d/**/*.{}", "listed"])
def test_a_hive_folder_gives_its_partitions_as_columns(kind, source):
    write_hive(kind)
    source = sorted(Path("d").glob("*/*/*")) if source == "listed" else source.format(kind)
    for litter in ("_SUCCESS", ".part-0.crc", "_temporary/0/part-0"):
        Path("d", litter).parent.mkdir(parents=True, exist_ok=True)
        Path("d", litter).write_text("not,a\ntable")
    TABLE.to_parquet("flat.parquet")
    pd.testing.assert_frame_equal(imported(source), imported("flat.parquet"))


def test_a_folder_above_the_source_is_a_column_only_on_request():
    write_hive()
    model = de.pipeline.train("d", target="y", n_hidden=9, select="none")
    (file,) = Path("d/town=NA/year=2024").iterdir()
    assert list(imported(file)) == ["x"]
    de.pipeline.predict(model, file, "out.parquet")
    expected = model.predict(TABLE.query("town == 'NA' and year == 2024"))
    assert_close(pd.read_parquet("out.parquet")["prediction"], expected)


def test_a_partition_can_be_the_target_and_keeps_its_codes():
    for label in ("01", "10"):
        Path(f"d/y={label}").mkdir(parents=True)
        TABLE[["x"]].to_parquet(f"d/y={label}/part.parquet")
    assert de.pipeline.train("d", target="y", select="none").classes_.tolist() == ["01", "10"]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("source", ["d", "d/*/*/*.parquet", "d/town=NA", "."])
def test_a_table_with_a_log_of_live_files_is_refused_by_name(log, name, source):
    write_hive()
    Path("d", log).parent.mkdir()
    Path("d", log).write_text("{}")
    with pytest.raises(InputError, match=f"{name}.* deleted"):
        de.read_table(source)
    assert len(imported(sorted(Path("d").glob("*/*/*.parquet")))) == 60  # the files, as listed


def parts(*tables):
    for i, table in enumerate(tables):
        pq.write_table(pa.table(table), f"{i}.parquet")
    return [f"{i}.parquet" for i in range(len(tables))]


def test_empty_parts_are_passed_over_in_any_order():
    Path("bare.csv").touch()
    Path("header.csv").write_text("x,y,town,year\n")
    files = [*parts(TABLE, TABLE[:0], {}), "bare.csv", "header.csv"]
    for order in (files, files[::-1]):
        pd.testing.assert_frame_equal(imported(order), imported(files[0]))
    with pytest.raises(InputError, match="no rows"):
        imported(files[1:])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2], [0.5, None]),
        (["a", "b"], pa.nulls(2)),
        (["a", "b"], pa.array([None, None], pa.float64())),
        (["10", "20"], ["01", "02"]),
        (["10", "20"], pa.array(["10", "30"]).dictionary_encode()),
    ],
    ids=["whole", "null", "floats", "codes", "categorical"],
)
def test_parts_of_different_types_give_one_result_in_any_order(first, second):
    files = parts({"a": first, "y": [1.5, 2]}, {"y": [3.5, 4], "a": second})
    pd.testing.assert_frame_equal(imported(files), imported(files[::-1]))


@pytest.mark.parametrize(
    "second", [["a", "b"], [True, False], pd.to_datetime(["2024-01-01"] * 2)], ids=range(3)
)
def test_parts_whose_types_conflict_get_a_message_in_any_order(second):
    files = parts({"a": [1, 2], "y": [1.5, 2]}, {"a": second, "y": [3.5, 4]})
    for order in (files, files[::-1]):
        with pytest.raises(InputError, match=rf"Column 'a' of {order[1]} .*types="):
            imported(order)


def test_a_column_that_one_part_lacks_gets_a_message_in_any_order():
    files = parts(TABLE, TABLE.drop(columns="town"))
    with pytest.raises(InputError, match=r"1\.parquet lacks the column 'town'"):
        imported(files)
    with pytest.warns(DataWarning, match=r"left out: 'town', which 0\.parquet has"):
        imported(files[::-1])


@pytest.mark.parametrize("first", [slice(0), slice(3, 4)], ids=["no rows", "nulls"])
def test_a_dask_frame_is_not_judged_by_its_first_partition(first):
    table = TABLE.assign(
        price=TABLE["x"].astype(str).where(TABLE["town"].notna()),
        sold=pd.Series(["2024-03-25", "2024-01-02", "2023-05-06", None] * 15),
    )
    pieces = [table[first], table[:30], table[30:]]
    lazy, whole = dd.from_map(lambda i: pieces[i], range(3), meta=table[:0]), pd.concat(pieces)
    models = [
        de.ELMRegressor(9, missing="impute", random_state=0).fit(frame, whole["y"].to_numpy())
        for frame in (lazy, whole)
    ]
    assert_close(*(model.predict(table) for model in models))


@pytest.mark.parametrize("victim", ["0.csv", "1.csv"])
@pytest.mark.parametrize("keeps", [0, 1000])
def test_a_file_that_is_cut_short_during_the_run_is_an_error(victim, keeps, monkeypatch):
    for name in ("0.csv", "1.csv"):
        Path(name).write_text("x,y\n" + "1.5,2.5\n" * 50_000)
    code = table_coder.TableCoder.code

    def cutting(self, arrays):
        os.truncate(victim, keeps and 4 + 8 * keeps)
        return code(self, arrays)

    monkeypatch.setattr(streams, "BLOCK_BYTES", 2048)
    monkeypatch.setattr(table_coder.TableCoder, "code", cutting)
    with pytest.raises(DamagedFileError, match=f"{victim} was changed or removed while"):
        imported("*.csv")
    assert not Path("t.zarr").exists()


def test_only_the_needed_columns_of_parquet_are_read():
    TABLE.to_parquet("t.parquet")
    chunk = pq.read_metadata("t.parquet").row_group(0).column(2)
    with Path("t.parquet").open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert list(imported("t.parquet", drop="town")) == ["x", "year"]
    with pytest.raises(InputError, match="damaged"):
        imported("t.parquet")


def partitioned(table, **options):
    for year, rows in ((2020, table[:30]), (2021, table[30:])):
        Path(f"sales/year={year}").mkdir(parents=True)
        rows.to_csv(f"sales/year={year}/part.csv", index=False, **options)
    return "sales/year=*/part.csv"


def test_the_last_column_is_the_files_own_and_no_partition():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "y"])
    data = de.import_table(partitioned(table), "t.zarr", -1)
    assert_close(data.y.compute(), table["y"])
    assert schema_of(data.X).inputs == ["a", "b", "year"]


def test_a_partition_takes_no_position_among_columns_without_names():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    table.to_csv("train.csv", index=False, header=False)
    model = de.pipeline.train("train.csv", target=0, n_hidden=9, select="none")
    de.pipeline.predict(model, partitioned(table[[1, 2]], header=False), "out.csv")
    assert_close(pd.read_csv("out.csv")["prediction"], model.predict(table[[1, 2]].to_numpy()))


def test_a_partition_of_64_bit_ids_gives_integer_labels():
    labels = [2**62 + 1, 2**62 + 2]
    pd.DataFrame({"x": range(20), "y": labels * 10}).to_parquet("ids", partition_cols="y")
    assert sorted(set(de.import_table("ids", "t.zarr", "y").y.compute().tolist())) == labels

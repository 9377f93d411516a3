"""The memory limit holds while a table is parsed, or the table is refused."""

from textwrap import dedent

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import daskelm as de
from daskelm.errors import MemoryLimitError
from tests.helpers import room_for, run_python
from tests.memory import needs_proc, peak_memory

pytestmark = pytest.mark.usefixtures("here")

rng = np.random.default_rng(0)
PINNED = ["--target", "y", "--hidden", 8, "--sigma", 0.1, "--alpha", 1]


def long_texts():
    """240 MB of them, which are quick to write since they repeat."""
    texts = pa.array([f"{i} " + "word " * 1200 for i in range(2000)])
    column = pa.DictionaryArray.from_arrays(np.arange(40_000) % 2000, texts)
    table = pa.table({"x": rng.normal(size=40_000), "text": column, "y": rng.normal(size=40_000)})
    pq.write_table(table, "t", store_schema=False)


def many_levels():
    names = pa.array([f"level {i}" for i in range(90_000)])
    columns = {f"c{j}": names.take(rng.permutation(100_000) % 90_000) for j in range(20)}
    pyarrow.csv.write_csv(pa.table(columns | {"x": np.ones(100_000), "y": np.ones(100_000)}), "t")


@pytest.fixture(scope="module")
def limit(tmp_path_factory):
    """What the libraries take on this machine, and 170 MB."""
    folder = tmp_path_factory.mktemp("small")
    pd.DataFrame({"x": range(9), "y": rng.normal(size=9)}).to_parquet(folder / "t")
    # In float64 so small a fit would not load numba. This first one fills the cache of kernels.
    de.pipeline.train(folder / "t", target="y", n_hidden=8, select="none", precision="float32")
    command = ["fit", folder / "t", folder / "m.elm", *PINNED, "--precision", "float32"]
    return peak_memory(command) + 170 * 10**6


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize(
    ("write", "options"),
    [(long_texts, ["--drop", "text"]), (long_texts, []), (many_levels, ["--task", "regression"])],
    ids=["dropped texts", "texts", "levels"],
)
def test_a_real_process_parses_within_its_limit(write, options, limit):
    write()
    assert peak_memory(["fit", "t", "m.elm", *PINNED, *options, "--memory-limit", limit]) <= limit


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize("out", ["out.csv", "out.zarr"])
def test_long_texts_are_copied_to_the_output_within_the_limit(out, limit):
    long_texts()
    de.pipeline.train("t", "m.elm", target="y", drop="text", n_hidden=8, select="none")
    command = ["predict", "m.elm", "t", out, "--keep", "text", "--memory-limit", limit]
    assert peak_memory(command) <= limit


@pytest.mark.slow
def test_reading_counts_the_memory_of_numba_before_it_is_loaded():
    pd.DataFrame({"x": range(9), "y": range(9)}).to_csv("t.csv", index=False)
    program = dedent("""
        import psutil, daskelm as de, daskelm.data.tables.importer
        de.config(memory_limit=psutil.Process().memory_info().rss + 100 * 10**6)
        de.import_table("t.csv", "t.zarr", target="y")
    """)
    assert "MemoryLimitError: Reading t.csv" in run_python("-c", program).stderr


@pytest.mark.slow
@pytest.mark.parametrize("write", [pq.write_table, pyarrow.csv.write_csv], ids=["Parquet", "CSV"])
def test_a_table_too_wide_for_the_limit_is_refused_before_any_row_is_coded(write, monkeypatch):
    write(pa.table({f"c{j}": [1.5, 2.5, 3.5] for j in range(20_000)}), "t")
    monkeypatch.delattr("daskelm.data.tables.table_coder.TableCoder.code")
    with (
        de.config(memory_limit=room_for(200e6)),
        pytest.raises(MemoryLimitError, match="Reading t "),
    ):
        de.pipeline.info("t")


def test_a_frame_that_has_no_room_to_be_coded_is_refused():
    frame = pd.DataFrame(np.zeros((400_000, 50), np.int8))
    with (
        de.config(memory_limit=room_for(100e6)),
        pytest.raises(MemoryLimitError, match="data frame"),
    ):
        de.ELMRegressor(5).fit(frame, frame[0])

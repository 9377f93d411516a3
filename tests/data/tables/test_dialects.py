"""A table gives the same numbers however it was saved, or an error that names the cause."""

import bz2
import csv
import datetime
import gc
import gzip
import io
import lzma
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskelm as de
from daskelm.data.tables import streams
from daskelm.engine.sources import schema_of
from daskelm.errors import InputError
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::daskelm.errors.DataWarning")

HEADER = ["area", "town", "sold on", "garden", "rooms", "price"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]


def houses(seed, n=40):
    rng = np.random.default_rng(seed)
    return [
        [
            None if i == 7 else round(rng.uniform(-2000, 9000), 2),
            ["Zürich", "Le Mans", 'St. "J", Bay; east'][i % 3],
            datetime.date(2021, 1, 25) + datetime.timedelta(int(rng.integers(900)) * (i > 0)),
            bool(i % 4),
            int(rng.integers(1, 9)),
            round(rng.uniform(1e3, 2e6), 2),
        ]
        for i in range(n)
    ]


def saved(
    rows,
    separator=",",
    decimal=".",
    thousands="",
    date="%Y-%m-%d",
    truth=("false", "true"),
    absent="",
    header=str,
    titles=(),
    pad="",
    gap=None,
    ending="\n",
    quoting=csv.QUOTE_MINIMAL,
    trailing=(),
    encoding="utf-8",
):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,.2f}".translate(str.maketrans({",": thousands, ".": decimal}))
        if isinstance(value, datetime.date):
            return value.strftime(date)
        return absent if value is None else truth[value] if isinstance(value, bool) else str(value)

    lines = [[pad + cell(value) + pad for value in row] + list(trailing) for row in rows]
    if gap is not None:
        lines = [*lines[:3], gap, *lines[3:], gap]
    if header:
        lines = [*titles, [header(name) for name in HEADER] + list(trailing), *lines]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(lines)
    return text.getvalue().encode(encoding)


def read(folder, content, target=-1, **options):
    (folder / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    data = de.import_table(folder / "t.csv", folder / "t.zarr", target, overwrite=True, **options)
    return data.X.compute(), data.y.compute(), schema_of(data.X)


@st.composite
def dialects(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    decimal = pick(".", ",")
    return {
        "separator": pick(",", ";", "\t", "|"),
        "decimal": decimal,
        "thousands": pick("", "," if decimal == "." else ".", " ", "\xa0", "'"),
        "date": pick(*DATES),
        "truth": pick(("false", "true"), ("No", "Yes"), ("FALSE", "TRUE")),
        "absent": pick("", "NA", "?", "#N/A", "-"),
        "header": pick(str, str.upper, str.title, None),
        "titles": pick((), [["Sales, 2021"], []], [["Sales", *[""] * 5], ["# by town"]]),
        "pad": pick("", " "),
        "gap": pick(None, [], [""] * 6),
        "ending": pick("\n", "\r\n", "\r"),
        "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        "trailing": pick((), ("",)),
        "encoding": pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"),
    }


CLEAN = {}


@pytest.mark.slow
@settings(max_examples=120)
@given(dialects(), st.integers(0, 3))
def test_any_dialect_reads_as_the_clean_file(tmp_path, dialect, seed):
    rows = houses(seed)
    X, y, _ = read(tmp_path, saved(rows, **dialect), "price" if dialect["header"] else -1)
    if seed not in CLEAN:
        CLEAN[seed] = read(tmp_path, saved(rows), "price")[0]
    assert_close(X, CLEAN[seed])
    assert y.tolist() == [row[-1] for row in rows]


def test_what_the_columns_become(tmp_path):
    rows = houses(0)
    X, _, schema = read(tmp_path, saved(rows))
    found = dict(zip(schema.inputs, X.T, strict=True))
    areas = [row[0] for row in rows if row[0] is not None]
    assert_close(found["area"], [np.mean(areas) if row[0] is None else row[0] for row in rows])
    assert found["area (empty)"].tolist() == [row[0] is None for row in rows]
    assert found["town=Zürich"].tolist() == [row[1] == "Zürich" for row in rows]
    assert found["sold on"].tolist() == [(row[2] - datetime.date(1970, 1, 1)).days for row in rows]
    assert (
        len(
            {
                (row[2].weekday(), round(s, 6))
                for row, s in zip(rows, found["sold on (sin of week)"], strict=True)
            }
        )
        == 7
    )
    assert found["garden"].tolist() == [row[3] for row in rows]


def zipped(content):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", content)
    return out.getvalue()


@pytest.mark.parametrize(
    "pack",
    [gzip.compress, bz2.compress, lzma.compress, zipped, lambda b: pa.compress(b, "zstd", True)],
)
def test_compressed_files_and_their_truncation(tmp_path, pack):
    content = saved(houses(0))
    assert_close(read(tmp_path, pack(content))[0], read(tmp_path, content)[0])
    with pytest.raises(InputError, match=r"t\.csv"):
        read(tmp_path, pack(content)[:-30])


def test_a_damaged_zstd_file_leaves_no_memory_behind(tmp_path):
    content = pa.compress(saved(houses(0)), "zstd", True)[:-30]

    def held_after_refusals(count):
        for _ in range(count):
            with pytest.raises(InputError, match="cut short"):
                read(tmp_path, content)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first = held_after_refusals(1)
        assert held_after_refusals(10) - first < 3 * streams.BLOCK_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\n  1.5   2  3 \n 4\t5e1  6\n7 8 9", [[1.5, 2], [4, 50], [7, 8]]),
        ("sep=;\na;b;y\n1,5;2;3\n4;5;6\n", [[1.5, 2], [4, 5]]),
        ("1,5;2,5;3\n4,5;5,5;6\n", [[1.5, 2.5], [4.5, 5.5]]),
        ('a,b,y\n"$1,200.50",12%,1\n(3),−5%,0\n', [[1200.5, 0.12], [-3, -0.05]]),
        ('"a" "b" "y"\n"1" 5 2 3\n"2" 4 5 6\n"3" 1 1 1\n', [[5, 2], [4, 5], [1, 1]]),
        ("0,1,2\n.5,2,3\n4,5,6\n", [[0.5, 2], [4, 5]]),
        ("a;b;y\n1.234;2,5;1\n5.678;3,5;0\n", [[1234, 2.5], [5678, 3.5]]),
        ("a,b,y\n1,2,3\n4,5,6\n7,8,9\nTotal,15,18\n", [[1, 2], [4, 5], [7, 8]]),
    ],
    ids=["spaces", "excel", "commas", "money", "R", "pandas", "neighbour", "total"],
)
def test_other_ways_of_writing(tmp_path, content, expected):
    assert_close(read(tmp_path, content)[0], np.array(expected, float))


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("a;y\n1.234;1\n5.678;0\n", "decimal=", {"decimal": ","}, 1234),
        ('a,y\n"1,234",1\n"5,678",0\n', "decimal=", {"decimal": ","}, 1.234),
        ("a,y\n02/01/1970,1\n03/04/1970,0\n", "date_order=", {"date_order": "mdy"}, 31),
        ("a,b\nc,d\ne,f\n", "header=", {"header": False}, 1),
        ("a,y\n1,1\nlost,0\n3,1\n4,0\n", "row 2 .*'lost'", {"missing_values": ["lost"]}, 1),
        ("a,y\n1,1\nlost,0\n3,1\n4,0\n", "types=", {"types": {"a": "category"}}, 1),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(tmp_path, content, message, option, first):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
    assert read(tmp_path, content, **option)[0][0, 0] == first


LONG = "a,b,y\n" + "".join(f"{i}.5,{'uv'[i % 2]},{i % 7}\n" for i in range(3000))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2048)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("oops,u,1\n", r"Column 'a' .* row 3,001 .* 'oops'"),
        ('"1,5",u,1\n', r"row 3,001 .* '1,5'"),
        ("\n1.5,u\n2,u,1\n", "Line 3,003 .* 2 fields where the others have 3"),
        ("1,u,1,1\n", "Line 3,002 .* 4 fields"),
        ("1,u,\0\n", "zero bytes"),
    ],
)
def test_a_late_fault_is_reported_with_its_row(tmp_path, small_blocks, ending, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, LONG + ending)
    assert [entry.name for entry in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    "last", [" NA ,u,1", '"1,234.5",u,1', "1,é,1", f"1,{'w' * 9000},1", ",,\n1,u,1"]
)
def test_a_late_surprise_that_can_be_read_loses_no_row(tmp_path, small_blocks, last):
    X, y, _ = read(tmp_path, (LONG + last).encode("cp1252"))
    assert X[:-1, 0].tolist() == [i + 0.5 for i in range(3000)]
    assert y.tolist() == [*(i % 7 for i in range(3000)), 1]


def test_a_late_ambiguous_date_is_not_guessed(tmp_path, small_blocks):
    with pytest.raises(InputError, match=r"'01/02/2024'.* date_order="):
        read(tmp_path, "a,y\n" + "2024-03-04,1\n" * 2000 + "01/02/2024,2\n")


def test_a_column_that_starts_empty_is_typed_by_its_first_values(tmp_path, small_blocks):
    schema = read(tmp_path, "a,b,c,y\n" + "1,,,2\n" * 2000 + "1,2.5,u,2\n1,3,v,1\n")[2]
    assert [column.kind for column in schema.columns] == ["number", "number", "category"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,y\n", "no rows|header"),
        ("a,a,y\n1,2,3\n4,5,6\n", "more than one column called 'a'"),
        ("a,y\n1,\n2,\n", "no rows with a target"),
        ("y\n1\n2\n", "no column but the target"),
        ("1,2,3\n4,5\n6,7,8\n9,1,2\n", "Line 2"),
        ("1,2\n4,5,6\n6,7,8\n9,1,2\n", "Line 1"),
        (
            LONG.replace("y", "y,z").replace("\n", ",p\n").replace("z,p", "z")
            + '1,u,1,"p\n2,u,1,q\n',
            "never to be closed",
        ),
        (",".join(["1"] * 100_001) + "\n", "the limit is 100,000"),
        ("a,y\n" + "x" * 6_000_000 + ",1\n", "limit of 4 MiB"),
        (b"\xd0\xcf\x11\xe0" + bytes(range(256)), "save it as CSV"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)

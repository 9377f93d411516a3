"""Against moto's S3 server on loopback, with made-up credentials."""

import logging
import os
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import s3fs
import zarr
from click.testing import CliRunner
from moto.server import create_backend_app
from upath import UPath
from werkzeug.serving import make_server

import daskelm as de
from daskelm.cli import main
from daskelm.data import store_writer
from daskelm.data.store_layout import is_store
from daskelm.errors import DamagedFileError, InputError
from daskelm.storage import files, remote
from tests.faults.helpers import Killed, watched
from tests.helpers import assert_close, regression

X, y = regression(1000)
SECRET = "made-up-secret-0123"


class Server:
    """`fails` says which requests get an error, by their method and path."""

    def __init__(self):
        self.app, self.fails = create_backend_app("s3"), None

    def __call__(self, request, start):
        if self.fails and self.fails(request["REQUEST_METHOD"], request["PATH_INFO"]):
            start("503 Service Unavailable", [("Content-Length", "0"), ("Connection", "close")])
            return []
        return self.app(request, start)


@pytest.fixture(scope="session")
def running():
    """One for the process, since fsspec keeps its connections for as long."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app := Server(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    app.environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "AWS_ACCESS_KEY_ID": "made-up-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, app.environment):
        yield app
    server.shutdown()


@pytest.fixture
def bucket(running, here, monkeypatch):
    monkeypatch.setattr(store_writer, "_MOST_CHUNK_ROWS", 256)
    monkeypatch.setattr(remote, "_RETRY_DELAYS", (0.01, 0.01))
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    name, running.fails = f"b{abs(hash(here))}", None
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


def run(words):
    result = CliRunner().invoke(main, words.split(), catch_exceptions=False)
    assert SECRET not in result.output
    return result


def everything(bucket):
    return s3fs.S3FileSystem(use_listings_cache=False).cat(bucket, recursive=True, on_error="omit")


def test_every_command_reads_and_writes_urls(bucket):
    pd.DataFrame(X, columns=list("abcde")).assign(y=y).to_csv(f"{bucket}/t.csv", index=False)
    pinned = "--hidden 20 --sigma 0.4 --alpha 1"
    for words in (
        "import B/t*.csv B/in/d.zarr --target y",
        f"fit B/in/d.zarr B/m.elm {pinned} --checkpoint B/saved --report B/r.html",
        f"fit B/in/d.zarr B/m.elm {pinned} --checkpoint B/saved --overwrite",
        "predict B/m.elm B/in/d.zarr B/p.zarr",
        "predict B/m.elm B/t.csv B/p.parquet",
        "evaluate B/m.elm B/in/d.zarr",
        "info B/in/d.zarr",
        "info B/m.elm",
    ):
        result = run(words.replace("B/", f"{bucket}/"))
        assert result.exit_code == 0, result.output
    expected = de.ELMRegressor(20, sigma=0.4, random_state=0).fit(X, y).predict(X)
    assert_close(zarr.open_array(f"{bucket}/p.zarr/prediction", mode="r")[:], expected)
    assert_close(pd.read_parquet(f"{bucket}/p.parquet").prediction, expected)
    assert "exists already" in run(f"predict {bucket}/m.elm {bucket}/t.csv {bucket}/p.zarr").stderr
    for name, content in everything(bucket).items():
        assert "partial" not in name
        assert SECRET.encode() not in content


def test_workers_read_and_write_for_themselves(bucket, running, client, many_tasks):
    client.run(lambda values: os.environ.update(values), running.environment)
    data = de.write_dataset(f"{bucket}/d.zarr", X, y)
    model = de.ELMRegressor(20, random_state=0).fit(data.X, data.y)
    assert_close(model.predict(X), de.ELMRegressor(20, random_state=0).fit(X, y).predict(X))


def test_a_killed_fit_resumes_from_a_bucket(bucket):
    model = de.ELMRegressor(20, random_state=0)
    with de.config(checkpoint=UPath(f"{bucket}/saved", secret=SECRET, key="k")):
        with watched(die_after=5) as first, pytest.raises(Killed):
            model.fit(X, y)
        with watched() as second:
            model.fit(X, y)
    assert sum(first + second) == 2000
    assert not any(SECRET.encode() in content for content in everything(bucket).values())


def test_a_job_outlives_its_checkpoints_server(bucket, running):
    model = de.ELMRegressor(20).fit(X, y)
    with de.config(checkpoint=f"{bucket}/saved"):
        expected, running.fails = model.score(X, y), lambda *_: True
        with pytest.warns(de.errors.DataWarning, match="The job goes on"):
            assert model.score(X, y) == expected


@pytest.mark.parametrize("foreign", [False, True])
def test_a_server_that_fails_gives_the_same_model_or_an_error(bucket, running, foreign):
    if foreign:
        group = zarr.create_group(f"{bucket}/d.zarr")
        group.create_array("X", data=X, chunks=(300, 5))
        group.create_array("y", data=y)
    else:
        de.write_dataset(f"{bucket}/d.zarr", X, y)
    data, model = de.open_dataset(f"{bucket}/d.zarr"), de.ELMRegressor(20, random_state=0)
    expected, failed = model.fit(X, y).predict(X), set()
    running.fails = lambda _, path: path not in failed and not failed.add(path)  # each once
    assert_close(model.fit(data.X, data.y).predict(X), expected)
    assert len(failed) > 4
    running.fails = lambda _, path: "/X/c" in path and "2" in path[-3:]
    with pytest.raises(ConnectionError, match=r"d\.zarr/X.* keeps failing"):
        model.fit(data.X, data.y)


def test_a_store_opens_though_each_request_fails_once(bucket, running, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_DELAYS", (0,) * 9)  # zarr asks for several files in one try
    zarr.create_group(f"{bucket}/d.zarr").create_array("X", data=X, chunks=(500, 5))
    failed = set()
    running.fails = lambda *request: request not in failed and not failed.add(request)
    assert is_store(files.locate(f"{bucket}/d.zarr"))
    assert_close(de.open_dataset(f"{bucket}/d.zarr", absent_chunks="error").X.compute(), X, 0)


@pytest.mark.parametrize(
    ("test", "name"), [(files.is_file, "t/a.csv"), (files.is_folder, "t"), (files.exists, "t")]
)
def test_a_failure_is_not_taken_for_absence(bucket, running, test, name):
    s3fs.S3FileSystem().pipe_file(f"{bucket}/t/a.csv", b"1")
    answers = iter([True])
    running.fails = lambda *_: next(answers, False)
    assert test(files.locate(f"{bucket}/{name}"))
    assert not test(files.locate(f"{bucket}/absent"))
    running.fails = lambda *_: True
    with pytest.raises(ConnectionError, match="keeps failing"):
        test(files.locate(f"{bucket}/{name}"))


def test_a_new_part_is_seen_behind_a_users_upath(bucket):
    table = pd.DataFrame(X, columns=list("abcde")).to_csv(index=False).encode()
    folder, other_process = UPath(f"{bucket}/t"), s3fs.S3FileSystem(skip_instance_cache=True)
    for count in (1, 2):
        other_process.pipe_file(f"{bucket}/t/{count}.csv", table)
        assert len(list(folder.iterdir())) == 1  # the user's own listing, which goes stale
        assert len(list(files.locate(folder).glob("*.csv"))) == count
        assert de.pipeline.info(folder)["rows"] == 1000 * count


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/town=*"])
def test_a_hive_folder_gives_its_partitions(bucket, pattern):
    for town in ("Lyon", "Le%20Mans"):
        part = pd.DataFrame({"x": [1.5, 2.5]}).to_parquet()
        s3fs.S3FileSystem().pipe_file(f"{bucket}/t/town={town}/part-0.parquet", part)
    s3fs.S3FileSystem().pipe_file(f"{bucket}/t/_SUCCESS", b"")
    batches = de.read_table(f"{bucket}/t{pattern}", "town")
    assert [batch[0].to_pylist() for batch in batches] == [["Le Mans"] * 2, ["Lyon"] * 2]
    s3fs.S3FileSystem().pipe_file(f"{bucket}/t/_delta_log/0.json", b"{}")
    with pytest.raises(InputError, match="Delta"):
        de.read_table(f"{bucket}/t{pattern}")


def test_a_failed_write_leaves_what_was_there(bucket, running):
    de.write_dataset(f"{bucket}/d.zarr", X, y)
    de.ELMRegressor(9).fit(X, y).save(f"{bucket}/m.elm")
    before = everything(bucket)
    running.fails = lambda method, path: method == "PUT" and path.endswith(("c.2.0", "m.elm"))
    with pytest.raises(ConnectionError):
        de.write_dataset(f"{bucket}/d.zarr", -X, y, overwrite=True)
    with pytest.raises(ConnectionError):
        de.ELMRegressor(5).fit(X, y).save(f"{bucket}/m.elm")
    assert everything(bucket) == before

    running.fails = lambda method, path: method == "PUT" and path.endswith("d.zarr/X/c.2.0")
    with pytest.raises(OSError, match="The new store is whole at") as caught:
        de.write_dataset(f"{bucket}/d.zarr", -X, y, overwrite=True)
    assert_close(de.open_dataset(str(caught.value).split()[-1][:-1]).X.compute(), -X, 0)
    with pytest.raises(DamagedFileError, match="incomplete"):
        de.open_dataset(f"{bucket}/d.zarr")
    running.fails = None
    assert_close(de.write_dataset(f"{bucket}/d.zarr", X[:9], overwrite=True).X.compute(), X[:9], 0)
    assert sum("d.zarr/" in name for name in everything(bucket)) == 3


def test_mistakes_are_named(bucket):
    data = de.write_dataset(f"{bucket}/d.zarr", X, y)
    s3fs.S3FileSystem().rm_file(f"{bucket}/d.zarr/X/c.1.0")
    with pytest.raises(DamagedFileError, match=r"c\.1\.0 \(rows 256 to 511\) is missing"):
        np.asarray(data.X)
    assert "does not exist" in run(f"info {bucket}/e.zarr").stderr
    assert "Cannot write s3://absent/m" in run(f"fit {bucket}/d.zarr s3://absent/m").stderr
    assert "lies inside the input" in run(f"fit {bucket}/d.zarr {bucket}/d.zarr/m").stderr
    for url in (f"s3://key:{SECRET}/+x@b/d.zarr", f"s3://b/d.zarr?token={SECRET}"):
        assert "holds a password or a token" in run(f"info {url}").stderr
    assert "Chained" in run(f"info simplecache::s3://key:{SECRET}@b/x").stderr
    assert "may not hold" in run(f"fit {bucket}/d.zarr {bucket}/m[1]").stderr
    assert "is the input" in run(f"fit {bucket}/d.zarr s3a{bucket[2:]}/d.zarr --overwrite").stderr
    with pytest.raises(InputError, match="nonsense"):
        de.load("nonsense://m.elm")
    assert not list(Path().iterdir())

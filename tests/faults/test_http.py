"""Against a plain web server on loopback."""

import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import daskelm as de
from daskelm.cli import main
from daskelm.errors import DamagedFileError, InputError
from daskelm.storage import files, remote
from tests.helpers import assert_close, regression

X, y = regression()
TOKEN = "made-up-token-0123"


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder. The server's `status_for` may give a request an error instead."""

    def send_head(self):
        if self.path.startswith("/signed/"):
            self.send_response(302)
            self.send_header("Location", f"{self.path.removeprefix('/signed')}?sig={TOKEN}")
            self.end_headers()
            return None
        if status := self.server.status_for(self.command, self.path.partition("?")[0]):
            self.send_error(status)
            return None
        return super().send_head()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # zarr opens many connections at once


@pytest.fixture
def server(here, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_DELAYS", (0, 0))
    with Server(("127.0.0.1", 0), partial(Handler, directory=here)) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        running.status_for = lambda *_: None
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def write_foreign(rows=X):
    root = zarr.create_group("d.zarr", overwrite=True)
    root.create_array("X", data=rows, chunks=(200, 5))
    root.create_array("y", data=y)


def train(data):
    return de.pipeline.train(data, n_hidden=9, select="none", random_state=0).predict(X)


@pytest.mark.parametrize("folder_status", [None, 403, 404])
@pytest.mark.parametrize("foreign", [False, True])
def test_a_store_opens_whatever_the_server_says_of_folders(server, here, foreign, folder_status):
    if foreign:
        write_foreign()
    else:
        de.write_dataset("d.zarr", X, y)
    server.status_for = lambda _, path: (here / path[1:]).is_dir() and folder_status
    assert_close(train(f"{server.url}/d.zarr"), train("d.zarr"))
    assert set(de.pipeline.info(f"{server.url}/d.zarr")["arrays"]) == {"X", "y"}


def test_a_passing_failure_is_tried_again(server, monkeypatch):
    monkeypatch.setattr(
        remote, "_RETRY_DELAYS", (0,) * 20
    )  # zarr asks for several files in one try
    write_foreign()
    failed = set()
    server.status_for = lambda *request: request not in failed and not failed.add(request) and 503
    assert_close(train(f"{server.url}/d.zarr"), train("d.zarr"))
    assert ("GET", "/d.zarr/X/c/2/0") in failed


def test_files_folders_and_absence_are_told_apart(server, here):
    write_foreign()
    (here / "t.csv").write_text("a\n1\n")
    paths = [files.locate(f"{server.url}/{name}") for name in ("t.csv", "d.zarr", "absent")]
    assert [files.is_file(path) for path in paths] == [True, False, False]
    assert [files.is_folder(path) for path in paths] == [False, True, False]
    assert [files.exists(path) for path in paths] == [True, True, False]


def test_an_absent_chunk_is_filled_only_on_request(server):
    write_foreign(rows := np.r_[np.zeros((200, 5)), X[200:]])
    url = f"{server.url}/d.zarr"
    with pytest.raises(DamagedFileError, match=r"c/0/0 .* absent_chunks='ignore'"):
        de.open_dataset(url).X.compute()
    assert_close(de.open_dataset(url, absent_chunks="ignore").X.compute(), rows, 0)


def test_a_checkpoint_notices_that_a_store_has_changed(server):
    with de.config(checkpoint="saved"):
        write_foreign()
        train(f"{server.url}/d.zarr")
        write_foreign(-X)
        with pytest.raises(InputError, match="other data"):
            train(f"{server.url}/d.zarr")


@pytest.mark.parametrize(("status", "error"), [(503, ConnectionError), (403, PermissionError)])
@pytest.mark.parametrize("failing", ["", "/c/1/0"])
def test_the_token_of_a_redirect_is_in_no_message(server, status, error, failing):
    write_foreign()
    url = f"{server.url}/signed/d.zarr"
    assert str(de.open_dataset(url).path) == url
    server.status_for = lambda _, path: path.endswith(failing) and status
    with pytest.raises(error, match=f"signed/d.zarr.*{status}") as caught:
        train(url)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    result = CliRunner().invoke(main, ["fit", url, "m.elm"], catch_exceptions=False)
    assert result.exit_code == 1
    assert TOKEN not in result.output

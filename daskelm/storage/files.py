"""Finding inputs, and writing outputs so that none is ever seen half written, and none is lost."""

import json
import os
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from daskelm.errors import DamagedFileError, InputError
from daskelm.storage import remote
from daskelm.storage.remote import is_remote, with_retries

PathLike = str | os.PathLike[str]

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "storage_options")


def locate(path: Any) -> Path:
    """A local path, or what stands in for one on object storage."""
    if remote.is_url(path):
        return remote.open_url(path)
    if isinstance(path, str | os.PathLike):
        return Path(path).expanduser()
    return remote.without_listings_cache(path) if is_path(path) else path


def resolved(path: Path) -> Path:
    """Return the absolute form of a path. A redirect is not followed, since it may be signed."""
    return path if remote.is_http(path) else path.resolve()


def exists(path: Path) -> bool:
    """Return whether there is a file or a folder at a path.

    This, `is_file` and `is_folder` try a failing server again. fsspec's own tests would take its
    failure for a no.
    """
    return _remote_type(path) is not None if is_remote(path) else path.exists()


def is_file(path: Path) -> bool:
    return _remote_type(path) == "file" if is_remote(path) else path.is_file()


def is_folder(path: Path) -> bool:
    return _remote_type(path) == "directory" if is_remote(path) else path.is_dir()


def has_zarr_metadata(folder: Path) -> bool:
    markers = [folder / name for name in ZARR_MARKERS]
    if is_remote(folder):
        return any(map(_remote_info, markers))
    return any(marker.is_file() for marker in markers)


def _remote_info(path: Any) -> dict[str, Any] | None:
    try:
        return with_retries(path, lambda: path.fs.info(path.path))
    except FileNotFoundError:
        return None


def _remote_type(path: Path) -> str | None:
    """Return "file" or "directory", or None if there is neither."""
    if remote.is_http(path):
        return _http_type(path)
    info = _remote_info(path)
    return None if info is None else info["type"]


def _http_type(path: Path) -> str | None:
    """A server may answer for a folder with a page, a refusal or a 404, so look for a store too."""
    try:
        info = _remote_info(path)
    except PermissionError:
        if has_zarr_metadata(path):
            return "directory"
        raise
    if info is None:
        return "directory" if has_zarr_metadata(path) else None
    if info["url"].endswith("/"):
        return "directory"
    is_page = info.get("mimetype") == "text/html"
    return "directory" if is_page and has_zarr_metadata(path) else "file"


def require_existing(path: PathLike) -> Path:
    """The path of something that exists, made absolute for workers in other directories."""
    found = locate(path)
    if not exists(found):
        from difflib import get_close_matches

        format_values = not is_remote(found) and found.parent.is_dir()
        beside = [entry.name for entry in found.parent.iterdir()] if format_values else []
        close = get_close_matches(found.name, beside, n=1)
        hint = f" Did you mean {found.with_name(close[0])}?" if close else ""
        raise FileNotFoundError(f"{path} does not exist.{hint}")
    return resolved(found)


def require_present(path: Path) -> None:
    """For a path that was there when the job began."""
    if exists(path):
        return
    from distributed import get_worker

    place = socket.gethostname()
    with suppress(ValueError):
        place = f"the worker {get_worker().address} ({place})"
    raise DamagedFileError(
        f"{path} cannot be found on {place}. It has been removed, or this is a worker that does "
        "not share the file system."
    )


class Kind(NamedTuple):
    """An output that replaces only its own kind, in case an input has slipped into its place."""

    noun: str
    recognises: Callable[[Path], bool]

    def may_replace(self, target: Path) -> bool:
        has_content = target.stat().st_size > 0 if is_file(target) else any(target.iterdir())
        return not has_content or self.recognises(target)


def check_output(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), kind: Kind | None = None
) -> Path:
    """Where to write, once it is seen that doing so destroys nothing by accident."""
    target = resolved(locate(path))
    for name in inputs:
        if relation := _relation(target, resolved(locate(name))):
            raise InputError(f"The output {path} {relation} the input {name}. Choose another name.")
    if is_remote(target):
        with_retries(target, lambda: _try_writing(target))
    elif not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    elif not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    if not exists(target):
        return target
    if not (is_file(target) or _is_store_or_empty(target)):
        raise FileExistsError(
            f"{path} exists and is neither a plain file nor a zarr store, so it is never "
            "replaced. Choose another name."
        )
    if kind and not with_retries(target, lambda: kind.may_replace(target)):
        raise FileExistsError(
            f"{path} exists and is not a {kind.noun}, so it is never replaced by one. Choose "
            "another name."
        )
    if not overwrite:
        raise FileExistsError(
            f"{path} exists already. Choose another name, or replace it with overwrite=True."
        )
    return target


@contextmanager
def atomic_write(path: PathLike, overwrite: bool, kind: Kind | None = None) -> Iterator[Path]:
    """A local file to write, which takes the place of `path` if the block ends without an error."""
    target = check_output(path, overwrite, kind=kind)
    with atomic_replace(target) as partial:
        yield partial
        check_output(path, overwrite, kind=kind)  # something may have appeared there meanwhile


@contextmanager
def atomic_replace(target: Path) -> Iterator[Path]:
    """As `atomic_write`, for a file of our own that needs no checks."""
    with _beside(target, "partial") as partial, _naming_a_full_disk(target):
        if is_remote(target):
            with tempfile.TemporaryDirectory(
                prefix="daskelm-", ignore_cleanup_errors=True
            ) as folder:
                yield (local := Path(folder, "file"))
                remote.publish_file(local, partial, target)
            return
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _swap(partial, target)


@contextmanager
def atomic_write_store(
    path: PathLike,
    overwrite: bool,
    unfinished: dict[str, Any],
    inputs: Iterable[PathLike] = (),
    kept_as: str | None = None,
) -> Iterator[Path]:
    """As `atomic_write`, for a zarr store, which has the attributes `unfinished` till it is whole.

    With `kept_as`, the folder's name is always the same, and a failure leaves it for another try.
    """
    target = check_output(path, overwrite, inputs, STORE)
    partial, keep = _name_beside(target, "partial", kept_as), kept_as is not None
    try:
        with _naming_a_full_disk(target):
            yield partial
        check_output(path, overwrite, kind=STORE)
        if is_remote(target):
            keep, group = True, {"zarr_format": 3, "node_type": "group", "attributes": unfinished}
            try:
                remote.publish_store(partial, target, json.dumps(group).encode())
            except OSError as error:
                raise OSError(f"{error} The new store is whole at {partial}.") from error
        else:
            _swap(partial, target)
        keep = False
    finally:
        if not keep:
            _remove(partial)


def _swap(partial: Path, target: Path) -> None:
    with _beside(target, "previous") as previous:
        if target.exists() and (target.is_dir() or partial.is_dir()):
            target.rename(previous)  # a rename cannot replace a folder
        try:
            partial.replace(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)


@contextmanager
def _beside(target: Path, suffix: str) -> Iterator[Path]:
    try:
        yield (path := _name_beside(target, suffix))
    finally:
        _remove(path)


def _name_beside(target: Path, suffix: str, token: str | None = None) -> Path:
    return target.with_name(f"{target.name[:100]}.{(token or uuid.uuid4().hex)[:8]}.{suffix}")


@contextmanager
def _naming_a_full_disk(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in remote.NO_ROOM:
            raise
        cause = os.strerror(error.errno or 0)
        raise OSError(f"No room to write {target}: {cause}. Nothing was replaced.") from error


def _relation(target: Path, source: Path) -> str | None:
    local = not (is_remote(target) or is_remote(source))
    if _place(target) == _place(source) or (
        local and target.exists() and source.exists() and target.samefile(source)
    ):
        return "is"
    if _place(source) in map(_place, target.parents):
        return "lies inside"
    return "holds" if _place(target) in map(_place, source.parents) else None


def _place(path: Any) -> Any:
    """The same for s3:// and s3a://."""
    return (type(path.fs), path.path) if is_remote(path) else path


def _try_writing(target: Path) -> None:
    """Object storage tells of a missing bucket, or of rights, only when it is written to."""
    if re.search(r"[*?\[\]]", str(target).partition(target.drive)[2]):  # fsspec would expand them
        raise InputError(
            f"Cannot write {target}: a name on object storage may not hold * ? [ or ]."
        )
    if not target.name:
        raise InputError(f"{target} is a whole bucket. Add a name to it.")
    with _beside(target, "partial") as probe:
        try:
            probe.fs.pipe_file(probe.path, b"")  # type: ignore[attr-defined]
        except FileNotFoundError as error:
            raise FileNotFoundError(f"Cannot write {target}: {error}") from error


def _is_store_or_empty(path: Path) -> bool:
    if not is_folder(path):
        return False
    return has_zarr_metadata(path) or not with_retries(path, lambda: any(path.iterdir()))


def _remove(path: Any) -> None:
    if is_remote(path):
        with suppress(Exception):  # what is left has a name that says so
            path.fs.rm(path.path, recursive=True)
    elif path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(PermissionError):  # open elsewhere, on Windows; it must hide no other error
            path.unlink(missing_ok=True)


STORE = Kind("zarr store", _is_store_or_empty)

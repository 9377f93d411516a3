"""Finds inputs, and writes outputs so that none is ever seen half written, and none is lost."""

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
    """Return whether a value is a string, a local path or a `UPath`."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "storage_options")


def locate(path: Any) -> Path:
    """Return a name as a `Path` or, if it is on object storage, as a `UPath` that stands in."""
    if remote.is_url(path):
        return remote.open_url(path)
    if isinstance(path, str | os.PathLike):
        return Path(path).expanduser()
    return remote.without_listings_cache(path) if is_path(path) else path


def resolve_path(path: Path) -> Path:
    """Return the absolute form of a path. A redirect is not followed, since it may be signed."""
    return path if remote.is_http(path) else path.resolve()


def exists(path: Path) -> bool:
    """Return whether there is a file or a folder at a path.

    This, `is_file` and `is_folder` try a failing server again. fsspec's own tests would take its
    failure to mean that nothing is there.
    """
    return _remote_type(path) is not None if is_remote(path) else path.exists()


def is_file(path: Path) -> bool:
    """Return whether there is a file at a local or remote path."""
    return _remote_type(path) == "file" if is_remote(path) else path.is_file()


def is_folder(path: Path) -> bool:
    """Return whether there is a folder at a local or remote path."""
    return _remote_type(path) == "directory" if is_remote(path) else path.is_dir()


def has_zarr_metadata(folder: Path) -> bool:
    """Return whether a folder has the metadata file of a zarr group or array."""
    markers = [folder / name for name in ZARR_MARKERS]
    if is_remote(folder):
        return any(map(_remote_info, markers))
    return any(marker.is_file() for marker in markers)


def _remote_info(path: Any) -> dict[str, Any] | None:
    """Return fsspec's details of a remote path, or None if it does not exist."""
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
    """Return "file", "directory" or None for a path on a web server.

    A server may answer for a folder with a page, a refusal or a 404, so a path also counts as a
    folder if there is zarr metadata under it.
    """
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
    """Return the path of an input, made absolute for workers in other directories.

    If nothing is there, raise FileNotFoundError, with a similar name if there is one.
    """
    location = locate(path)
    if not exists(location):
        raise FileNotFoundError(f"{path} does not exist.{_suggest_similar_name(location)}")
    return resolve_path(location)


def _suggest_similar_name(path: Path) -> str:
    """Return a sentence that names the closest match in the same local folder, or ""."""
    from difflib import get_close_matches

    if is_remote(path) or not path.parent.is_dir():
        return ""
    sibling_names = [entry.name for entry in path.parent.iterdir()]
    matches = get_close_matches(path.name, sibling_names, n=1)
    return f" Did you mean {path.with_name(matches[0])}?" if matches else ""


def require_present(path: Path) -> None:
    """Raise DamagedFileError if this process cannot find a path that the job began with."""
    if exists(path):
        return
    from distributed import get_worker

    host = socket.gethostname()
    with suppress(ValueError):  # raised outside a worker
        host = f"the worker {get_worker().address} ({host})"
    raise DamagedFileError(
        f"{path} cannot be found on {host}. It has been removed, or this is a worker that does "
        "not share the file system."
    )


class OutputKind(NamedTuple):
    """A kind of output, such as a model file, with a test that recognises one on disk.

    An output replaces only its own kind, in case the name of an input was given in its place.
    """

    noun: str
    recognises: Callable[[Path], bool]

    def may_replace(self, target: Path) -> bool:
        """Return whether an existing file or folder is empty, or is of this kind."""
        has_content = target.stat().st_size > 0 if is_file(target) else any(target.iterdir())
        return not has_content or self.recognises(target)


def check_output(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), kind: OutputKind | None = None
) -> Path:
    """Return the absolute path of an output, after checking that writing it destroys nothing.

    It must be writable, and must not overlap any of `inputs`. Replacing something takes
    `overwrite`, and it must be a plain file, a zarr store or an empty folder, of `kind` if given.
    """
    target = resolve_path(locate(path))
    for name in inputs:
        if relation := _describe_overlap(target, resolve_path(locate(name))):
            raise InputError(f"The output {path} {relation} the input {name}. Choose another name.")
    if is_remote(target):
        with_retries(target, lambda: _check_remote_writable(target))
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
def atomic_write(path: PathLike, overwrite: bool, kind: OutputKind | None = None) -> Iterator[Path]:
    """Yield a local file to write, which replaces `path` if the block ends without an error."""
    target = check_output(path, overwrite, kind=kind)
    with atomic_replace(target) as partial:
        yield partial
        check_output(path, overwrite, kind=kind)  # something may have appeared there meanwhile


@contextmanager
def atomic_replace(target: Path) -> Iterator[Path]:
    """Yield a local file that then replaces `target`, without the checks of `atomic_write`.

    This is for daskelm's own files, such as those of a checkpoint.
    """
    with _temporary_sibling(target, "partial") as partial, _explain_full_disk(target):
        if is_remote(target):
            with tempfile.TemporaryDirectory(
                prefix="daskelm-", ignore_cleanup_errors=True
            ) as folder:
                local = Path(folder, "file")
                yield local
                remote.publish_file(local, partial, target)
            return
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _move_into_place(partial, target)


@contextmanager
def atomic_write_store(
    path: PathLike,
    overwrite: bool,
    unfinished: dict[str, Any],
    inputs: Iterable[PathLike] = (),
    resume_token: str | None = None,
) -> Iterator[Path]:
    """Yield a folder for a zarr store, which replaces `path` if the block ends without an error.

    On object storage the store is copied into place, and has the attributes `unfinished` until it
    is whole. With `resume_token`, the folder's name is always the same, and a failure leaves it
    for another try.
    """
    target = check_output(path, overwrite, inputs=inputs, kind=STORE)
    partial = _sibling_path(target, "partial", resume_token)
    keep_partial = resume_token is not None
    try:
        with _explain_full_disk(target):
            yield partial
        check_output(path, overwrite, kind=STORE)
        if is_remote(target):
            keep_partial = True
            group = {"zarr_format": 3, "node_type": "group", "attributes": unfinished}
            try:
                remote.publish_store(partial, target, json.dumps(group).encode())
            except OSError as error:
                raise OSError(f"{error} The new store is whole at {partial}.") from error
        else:
            _move_into_place(partial, target)
        keep_partial = False
    finally:
        if not keep_partial:
            _remove(partial)


def _move_into_place(partial: Path, target: Path) -> None:
    """Rename `partial` to `target`. If that fails, what was at `target` is put back."""
    with _temporary_sibling(target, "previous") as previous:
        if target.exists() and (target.is_dir() or partial.is_dir()):
            target.rename(previous)  # a rename cannot replace a folder
        try:
            partial.replace(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)


@contextmanager
def _temporary_sibling(target: Path, suffix: str) -> Iterator[Path]:
    """Yield an unused path beside `target`, and afterwards remove whatever is left there."""
    path = _sibling_path(target, suffix)
    try:
        yield path
    finally:
        _remove(path)


def _sibling_path(target: Path, suffix: str, token: str | None = None) -> Path:
    """Return the path "<name>.<token>.<suffix>" beside `target`. The default token is random."""
    token = token or uuid.uuid4().hex
    return target.with_name(f"{target.name[:100]}.{token[:8]}.{suffix}")


@contextmanager
def _explain_full_disk(target: Path) -> Iterator[None]:
    """Reword the error of a full disk, so that it names the output that was being written."""
    try:
        yield
    except OSError as error:
        if error.errno not in remote.NO_SPACE_ERRNOS:
            raise
        cause = os.strerror(error.errno or 0)
        raise OSError(f"No room to write {target}: {cause}. Nothing was replaced.") from error


def _describe_overlap(target: Path, source: Path) -> str | None:
    """Return whether `target` "is", "lies inside" or "holds" `source`, or None if none applies."""
    if _location(target) == _location(source):
        return "is"
    are_local = not (is_remote(target) or is_remote(source))
    if are_local and target.exists() and source.exists() and target.samefile(source):
        return "is"
    if _location(source) in map(_location, target.parents):
        return "lies inside"
    if _location(target) in map(_location, source.parents):
        return "holds"
    return None


def _location(path: Any) -> Any:
    """Return a value by which to compare paths, which is the same for s3:// and s3a://."""
    return (type(path.fs), path.path) if is_remote(path) else path


def _check_remote_writable(target: Path) -> None:
    """Check that a remote output can be written, by writing an empty file beside it.

    Object storage reports a missing bucket, or missing rights, only when it is written to.
    """
    if re.search(r"[*?\[\]]", str(target).partition(target.drive)[2]):  # fsspec would expand them
        raise InputError(
            f"Cannot write {target}: a name on object storage may not hold * ? [ or ]."
        )
    if not target.name:
        raise InputError(f"{target} is a whole bucket. Add a name to it.")
    with _temporary_sibling(target, "partial") as probe:
        try:
            probe.fs.pipe_file(probe.path, b"")  # type: ignore[attr-defined]
        except FileNotFoundError as error:
            raise FileNotFoundError(f"Cannot write {target}: {error}") from error


def _is_store_or_empty(path: Path) -> bool:
    if not is_folder(path):
        return False
    return has_zarr_metadata(path) or not with_retries(path, lambda: any(path.iterdir()))


def _remove(path: Any) -> None:
    """Remove a temporary file or folder, if it exists and can be removed."""
    if is_remote(path):
        with suppress(Exception):  # what is left has a name that says so
            path.fs.rm(path.path, recursive=True)
    elif path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(PermissionError):  # open elsewhere, on Windows; it must hide no other error
            path.unlink(missing_ok=True)


STORE = OutputKind("zarr store", _is_store_or_empty)

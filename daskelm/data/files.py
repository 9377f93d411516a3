"""Writing files and folders so that none is ever seen half written, and none is lost."""

import os
import shutil
import socket
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from daskelm.errors import DamagedFileError, InputError

PathLike = str | os.PathLike[str]

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def existing(path: PathLike) -> Path:
    """The path of something that exists, made absolute for workers in other directories."""
    found = Path(path).expanduser()
    if not found.exists():
        from difflib import get_close_matches

        beside = [entry.name for entry in found.parent.iterdir()] if found.parent.is_dir() else []
        close = get_close_matches(found.name, beside, n=1)
        hint = f" Did you mean {found.with_name(close[0])}?" if close else ""
        raise FileNotFoundError(f"{path} does not exist.{hint}")
    return found.resolve()


def not_found(path: Path) -> DamagedFileError:
    """For a path that was there when the job began."""
    return DamagedFileError(
        f"{path} cannot be found on {socket.gethostname()}. It has been removed, or this is a "
        "worker that does not share the file system."
    )


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> Path:
    """Where to write, once it is seen that doing so destroys nothing by accident."""
    target = Path(path).expanduser().resolve()
    for name in inputs:
        source = Path(name).expanduser().resolve()
        same = target.exists() and source.exists() and target.samefile(source)
        if same or source in target.parents or target in source.parents:
            relation = "is" if same else "lies inside" if source in target.parents else "holds"
            raise InputError(f"The output {path} {relation} the input {name}. Choose another name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    if target.exists() and not (target.is_file() or _is_store_or_empty(target)):
        raise FileExistsError(
            f"{path} exists and is neither a plain file nor a zarr store, so it is never "
            "replaced. Choose another name."
        )
    if target.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists already. Choose another name, or replace it with overwrite=True."
        )
    return target


@contextmanager
def written_aside(
    path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()
) -> Iterator[Path]:
    """A path to write at, which takes the place of `path` if the block ends without an error."""
    target = check_output(path, overwrite, inputs)
    stem = f"{target.name[:100]}.{uuid.uuid4().hex[:8]}"
    partial, previous = target.with_name(f"{stem}.partial"), target.with_name(f"{stem}.previous")
    try:
        yield partial
        check_output(path, overwrite)  # something may have appeared there meanwhile
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        if target.exists() and (target.is_dir() or partial.is_dir()):
            target.rename(previous)  # a rename cannot replace a folder
        partial.replace(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        _remove(partial)
        _remove(previous)


def _is_store_or_empty(path: Path) -> bool:
    return path.is_dir() and (
        any((path / marker).exists() for marker in ZARR_MARKERS) or not any(path.iterdir())
    )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)

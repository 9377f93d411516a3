"""Object storage, through fsspec. Its credentials stay in the environment, out of every name."""

import errno
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from daskelm.errors import InputError

T = TypeVar("T")

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_URL = re.compile(r"([a-zA-Z][\w+.:-]+?)://([^/]*)")
_PAUSES = (0.5, 2, 8, 20)  # seconds between tries
_ANSWERS = (FileNotFoundError, FileExistsError, PermissionError, ValueError)  # final ones
_METADATA = "zarr.json"


def is_url(path: Any) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


def open_url(url: str) -> Path:
    """A `UPath`, which stands in for a `Path`."""
    from upath import UPath

    scheme, host = cast(re.Match[str], _URL.match(url)).groups()
    if "::" in scheme:
        raise InputError(f"Chained URLs, such as {scheme}://, are not supported.")
    has_user = "@" in host and scheme.startswith(("s3", "http"))
    if has_user or re.search(r"^[^/]*//[^/]*:[^@]*@|\?.*=", url):
        raise InputError(
            f"This {scheme}:// URL holds a password or a token, which would end up in messages and "
            "logs. Give credentials through the environment, such as AWS_ACCESS_KEY_ID."
        )
    if scheme == "file":
        return Path(UPath(url).path)
    try:
        path: Any = UPath(url, use_listings_cache=False)  # a store may be rewritten at any time
        _ = path.fs
    except ImportError as error:
        how = "Install it with: pip install 'daskelm[s3]'" if scheme.startswith("s3") else error
        raise InputError(f"{scheme}:// needs a package that is not installed. {how}") from error
    except ValueError as error:
        raise InputError(f"Cannot open {url}: {error}") from error
    return path


def patiently(path: Path, action: Callable[[], T]) -> T:
    """Do something with a path. If its server fails, try again for half a minute."""
    if not is_remote(path):
        return action()
    pauses = list(_PAUSES)
    while True:
        try:
            return action()
        except _ANSWERS as error:
            if isinstance(error, PermissionError):
                raise PermissionError(f"Access to {path} was refused: {error}") from error
            raise
        except Exception as error:  # each storage library has exceptions of its own
            if isinstance(error, MemoryError) or getattr(error, "errno", None) in NO_ROOM:
                raise
            if type(error) is RuntimeError:  # a codec's verdict on what was read
                raise
            if "credentials" in type(error).__name__.lower():
                raise PermissionError(f"No credentials were found for {path}.") from error
            if not pauses:
                raise ConnectionError(f"The storage of {path} keeps failing: {error}") from error
        time.sleep(pauses.pop(0))


def zarr_store(path: Any, read_only: bool) -> Any:
    from zarr.storage import FsspecStore, LocalStore

    if not is_remote(path):
        return LocalStore(path, read_only=read_only)
    return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=read_only)


def listing(path: Any) -> list[tuple[str, ...]]:
    """The files at or under a path, each with its size and what marks its last change."""
    import fsspec

    fs, root = (path.fs, path.path) if is_remote(path) else (fsspec.filesystem("file"), str(path))
    found = patiently(path, lambda: fs.find(root, detail=True))
    marks = ("size", "ETag", "etag", "mtime", "LastModified", "updated")
    return sorted((name, *(str(info.get(k)) for k in marks)) for name, info in found.items())


def download(path: Any, local: Path) -> Path:
    patiently(path, lambda: path.fs.get_file(path.path, str(local)))
    return local


def publish_file(local: Path, partial: Any, target: Any) -> None:
    patiently(target, lambda: target.fs.put_file(str(local), partial.path))
    patiently(target, lambda: target.fs.cp_file(partial.path, target.path))


def publish_store(partial: Any, target: Any, unfinished: bytes) -> None:
    """There is no renaming of folders, so the store is copied, with its metadata last."""
    fs, root = target.fs, f"{target.path.rstrip('/')}/{_METADATA}"
    names = [name[len(partial.path) :] for name, *_ in listing(partial)]
    old = [name for name, *_ in listing(target) if name != root]
    patiently(target, lambda: fs.pipe_file(root, unfinished))
    if old:
        patiently(target, lambda: fs.rm(old))
    chunks = [name for name in names if not name.endswith(_METADATA)]
    arrays = [name for name in names if name.endswith(_METADATA) and name != f"/{_METADATA}"]
    for batch in filter(None, (chunks, arrays, [f"/{_METADATA}"])):
        ends = [[path.path.rstrip("/") + name for name in batch] for path in (partial, target)]
        patiently(target, lambda: fs.copy(*ends, on_error="raise"))  # noqa: B023

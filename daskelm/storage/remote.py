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
_URL_IN_TEXT = re.compile(r"""(https?://)(?:[^\s/@]*@)?([^\s/?'"]*)[^\s'"]*""")
_PAUSES = (0.5, 2, 8, 20)  # seconds between tries
_ANSWERS = (FileNotFoundError, FileExistsError, ValueError, MemoryError)  # final ones
_METADATA = "zarr.json"
_HTTP_REFUSALS = (401, 403)
_SSH_PROTOCOLS = ("sftp", "ssh")  # which cache no listings, and reject the option for them


def is_url(path: Any) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


def is_http(path: Any) -> bool:
    """Return whether a path is on a web server, which has files but cannot list them."""
    return is_remote(path) and path.protocol in ("http", "https")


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
        path: Any = without_listings_cache(UPath(url))
        _ = path.fs
    except ImportError as error:
        how = "Install it with: pip install 'daskelm[s3]'" if scheme.startswith("s3") else error
        raise InputError(f"{scheme}:// needs a package that is not installed. {how}") from error
    except ValueError as error:
        raise InputError(f"Cannot open {url}: {error}") from error
    return path


def without_listings_cache(path: Any) -> Path:
    """Return the same `UPath` on a file system that sees files as they come and go."""
    from upath import UPath

    if path.protocol in _SSH_PROTOCOLS:
        return path
    return cast(Path, UPath(path, use_listings_cache=False))


def with_retries(path: Path, action: Callable[[], T]) -> T:
    """Do something with a path. If its server fails, try again for half a minute.

    The library's exception is left out of the chain, since it may quote a signed URL.
    """
    if not is_remote(path):
        return action()
    pauses = list(_PAUSES)
    while True:
        try:
            return action()
        except Exception as caught:  # each storage library has exceptions of its own
            error = _underlying(path, caught)
        if final := _final_error(path, error):
            raise final
        if not pauses:
            raise ConnectionError(f"The storage of {path} keeps failing: {redacted(error)}")
        time.sleep(pauses.pop(0))


def redacted(error: BaseException) -> str:
    """Return an error's text with each URL cut down to its host, as a redirect's may be signed."""
    return _URL_IN_TEXT.sub(r"\1\2", str(error)) or type(error).__name__


def _underlying(path: Path, error: BaseException) -> BaseException:
    """Return the real failure, which fsspec's HTTP file system wraps in a FileNotFoundError."""
    if is_http(path) and isinstance(error, FileNotFoundError):
        return error.__cause__ or error
    return error


def _final_error(path: Path, error: BaseException) -> BaseException | None:
    """Return the exception to raise, or None if another try may succeed."""
    status = getattr(error, "status", None)  # of an HTTP response
    if status == 404:
        return FileNotFoundError(f"{path} does not exist.")
    if isinstance(error, PermissionError) or status in _HTTP_REFUSALS:
        return PermissionError(f"Access to {path} was refused: {redacted(error)}")
    if "credentials" in type(error).__name__.lower():
        return PermissionError(f"No credentials were found for {path}.")
    if isinstance(error, _ANSWERS) or getattr(error, "errno", None) in NO_ROOM:
        return error
    if type(error) is RuntimeError:  # a codec's verdict on what was read
        return error
    return None


def zarr_store(path: Any, read_only: bool) -> Any:
    from zarr.storage import FsspecStore, LocalStore

    if not is_remote(path):
        return LocalStore(path, read_only=read_only)
    return FsspecStore.from_url(str(path), dict(path.storage_options), read_only=read_only)


def listing(path: Any) -> list[tuple[str, ...]]:
    """The files at or under a path, each with its size and what marks its last change."""
    import fsspec

    fs, root = (path.fs, path.path) if is_remote(path) else (fsspec.filesystem("file"), str(path))
    found = with_retries(path, lambda: fs.find(root, detail=True))
    marks = ("size", "ETag", "etag", "mtime", "LastModified", "updated")
    return sorted((name, *(str(info.get(k)) for k in marks)) for name, info in found.items())


def download(path: Any, local: Path) -> Path:
    with_retries(path, lambda: path.fs.get_file(path.path, str(local)))
    return local


def publish_file(local: Path, partial: Any, target: Any) -> None:
    with_retries(target, lambda: target.fs.put_file(str(local), partial.path))
    with_retries(target, lambda: target.fs.cp_file(partial.path, target.path))


def publish_store(partial: Any, target: Any, unfinished: bytes) -> None:
    """There is no renaming of folders, so the store is copied, with its metadata last."""
    fs, root = target.fs, f"{target.path.rstrip('/')}/{_METADATA}"
    names = [name[len(partial.path) :] for name, *_ in listing(partial)]
    old = [name for name, *_ in listing(target) if name != root]
    with_retries(target, lambda: fs.pipe_file(root, unfinished))
    if old:
        with_retries(target, lambda: fs.rm(old))
    chunks = [name for name in names if not name.endswith(_METADATA)]
    arrays = [name for name in names if name.endswith(_METADATA) and name != f"/{_METADATA}"]
    for batch in filter(None, (chunks, arrays, [f"/{_METADATA}"])):
        ends = [[path.path.rstrip("/") + name for name in batch] for path in (partial, target)]
        with_retries(target, lambda: fs.copy(*ends, on_error="raise"))  # noqa: B023

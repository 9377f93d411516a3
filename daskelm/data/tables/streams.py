"""A text file's bytes: unpacked, and in UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from daskelm.data.tables.options import MAX_ROW_BYTES
from daskelm.errors import InputError, format_values

BLOCK_BYTES = 2**20  # how much of a file's content is read at a time

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_UNPACKING_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
ZIP_ERRORS = (*_UNPACKING_ERRORS, RuntimeError, NotImplementedError, UnicodeError)
_NOT_A_TABLE = "If it is a spreadsheet, save it as .xlsx or CSV."


class RowTooLong(InputError):
    """A row of a text file is beyond `MAX_ROW_BYTES`."""


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a file that may be compressed with gzip, bzip2, xz, zstd or zip.

    Yield its content, and the file itself, whose position tells how much has been read. They are
    one object if the file is not compressed.
    """
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        magic = file.read(10)
        file.seek(0)
        opened: Any = None
        if magic.startswith(b"\x1f\x8b"):
            opened = gzip.open(file)  # noqa: SIM115
        elif re.match(rb"BZh\d1AY&SY", magic):
            opened = bz2.open(file)  # noqa: SIM115
        elif magic.startswith(b"\xfd7zXZ"):
            opened = lzma.open(file)  # noqa: SIM115
        elif magic.startswith(b"\x28\xb5\x2f\xfd"):
            # pyarrow's own `read` leaks its buffer whenever it raises.
            opened = io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
        elif magic.startswith(b"PK\x03\x04"):
            opened = _open_only_member(file, path)
        content = file if opened is None else stack.enter_context(opened)
        yield content, file


def read_blocks(content: IO[bytes], path: Path) -> Iterator[bytes]:
    """Yield a file's content in blocks, raising an InputError if it cannot be unpacked."""
    try:
        while block := content.read(BLOCK_BYTES):
            yield block
    except _UNPACKING_ERRORS as error:
        raise InputError(f"{path.name} is damaged or cut short: {error}") from error


class Utf8Transcoder:
    """Turns a file's blocks into UTF-8. The first that is not plain ASCII shows its encoding."""

    def __init__(self, path: Path, encoding: str | None, code_page: str = "cp1252") -> None:
        self._path = path
        self._code_page = code_page  # the encoding to assume if it is none of Unicode's
        self.encoding = codecs.lookup(encoding).name if encoding else None

    def __call__(self, source: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the blocks in UTF-8, without a byte-order mark. Refuse what is not text."""
        decoder = None
        try:
            for index, block in enumerate(source):
                if self.encoding or not block.isascii() or b"\0" in block:
                    self.encoding = self.encoding or self._detect_encoding(block)
                    decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                    block = decoder.decode(block).encode()
                if b"\0" in block:
                    raise InputError(
                        f"{self._path.name} is not text: it holds zero bytes. {_NOT_A_TABLE}"
                    )
                yield block if index else block.removeprefix(codecs.BOM_UTF8)
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(error.start - 20, 0) : error.end]!r}"
            raise InputError(
                f"{self._path.name} is not {self.encoding} text{near}. Name its encoding with "
                f"encoding=. {_NOT_A_TABLE}"
            ) from None

    def _detect_encoding(self, block: bytes) -> str:
        import chardet

        guess = chardet.detect(block, max_bytes=len(block), include_encodings=_ENCODINGS)
        name = (guess["encoding"] or "").lower()
        return name if name.startswith("utf") else self._code_page


def cut_at_lines(source: Iterable[bytes], path: Path) -> Iterator[bytes]:
    """Yield the same bytes in blocks that end where lines do. The last gets a line end."""
    rest = b""
    for block in source:
        rest += block
        end = rest.rfind(b"\n") + 1
        if not end:  # A "\r" in the last byte may yet be followed by "\n".
            end = rest.rfind(b"\r", 0, -1) + 1
        if end:
            yield rest[:end]
            rest = rest[end:]
        if len(rest) > MAX_ROW_BYTES:
            raise row_too_long_error(path)
    rest = rest.removesuffix(b"\x1a")  # This is the end-of-file mark of DOS.
    if rest:
        yield rest + b"\n"


def row_too_long_error(path: Path) -> InputError:
    """Return the error for a row beyond `MAX_ROW_BYTES`, which an unclosed quote can cause."""
    return RowTooLong(
        f"{path.name} has a row longer than the limit of {MAX_ROW_BYTES >> 20} MiB, or a quotation "
        "mark that is never closed. If quotation marks are plain text in it, say quoting=False."
    )


class BlockFile(io.RawIOBase):
    """A readable file object whose content comes from an iterable of blocks of bytes."""

    def __init__(self, source: Iterable[bytes]) -> None:
        self._source = iter(source)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer):
            if not self._rest:
                block = next(self._source, None)
                if block is None:
                    break
                self._rest = memoryview(block)
            count = min(len(self._rest), len(buffer) - filled)
            buffer[filled : filled + count] = self._rest[:count]
            self._rest = self._rest[count:]
            filled += count
        return filled


def _open_only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    """Open the one file in a zip archive, refusing an archive that has more or none."""
    try:
        archive = zipfile.ZipFile(file)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) == 1:
            return archive.open(names[0])
    except ZIP_ERRORS as error:
        raise InputError(f"{path.name} cannot be unpacked: {error}") from error
    raise InputError(f"{path.name} holds {format_values(names, 4)}, not one table. {_NOT_A_TABLE}")

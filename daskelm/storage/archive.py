"""Models and checkpoints on disk: a zip of one JSON record and its arrays, sealed with a SHA-256.

The seal is the zip's comment, so it is the file's last bytes, and it covers all that comes before
it. Reading builds only plain values, arrays without objects, and the types that the format lists.
"""

import hashlib
import json
import math
import os
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

import daskelm
from daskelm.errors import DamagedFileError, InputError
from daskelm.storage import remote
from daskelm.storage.codec import Codec
from daskelm.storage.files import is_file
from daskelm.storage.stored_names import stored_name
from daskelm.storage.typecheck import require_types

_DIGEST_LENGTH = 64  # the hexadecimal digits of a SHA-256


@dataclass(frozen=True)
class Format:
    """One kind of file: its name, its version and the types that it may hold."""

    noun: str  # "model" or "checkpoint": it is in messages, the seal and the record's name
    version: int  # that is written, and the newest that can be read
    parts: Mapping[str, Any]  # dataclasses and named tuples; the names are part of the format
    texts: Mapping[str, Any]  # types that have `to_json` and `from_json`
    symmetric: Collection[str] = ()  # fields of which only a triangle is kept

    def write(self, path: Path, record: dict[str, Any]) -> None:
        """Write the record, a dict of values, to a local file, and seal it."""
        with path.open("w+b") as file:
            with zipfile.ZipFile(file, "w") as archive:
                header = {"version": self.version, "written_by": daskelm.__version__}
                codec = _ArchiveCodec(self, archive)
                body = {key: codec.encode(value) for key, value in record.items()}
                archive.writestr(
                    zipfile.ZipInfo(self._record_name), json.dumps(header | body, indent=1)
                )
                archive.comment = self._seal_prefix + b"0" * _DIGEST_LENGTH
            file.write(_digest(file))

    def read(self, path: Path, skipped: Collection[str] = ()) -> dict[str, Any]:
        """Return the record that `write` was given, with None for the parts named in `skipped`."""
        with _open_local_copy(path) as file:
            if not self._looks_like_format(file):
                raise InputError(f"{path} is not a daskelm {self.noun} file.")
            if _digest(file) != file.read():
                raise DamagedFileError(
                    f"The {self.noun} file {path} is damaged: it has been altered or cut short, so "
                    "its checksum does not match. Restore it from a copy, or train again."
                )
            try:
                with zipfile.ZipFile(file) as archive:
                    record = json.load(_open_member(archive, self._record_name))
                    self.require_known(path, record["version"])
                    codec = _ArchiveCodec(self, archive, skipped)
                    return {key: codec.decode(tree) for key, tree in record.items()}
            except InputError:
                raise
            except Exception as error:  # the seal is right, so another program made this file
                raise DamagedFileError(
                    f"{path} is not a valid {self.noun} file: {error!r}"
                ) from error

    def recognises(self, path: Path) -> bool:
        """Return whether the path is a file of this kind, though it may be damaged."""

        def check_file() -> bool:
            with path.open("rb") as file:
                return self._looks_like_format(file)

        return is_file(path) and remote.with_retries(path, check_file)

    def require_known(self, path: Path | str, version: int) -> None:
        """Raise an InputError if a file's version is newer than this format's."""
        if version > self.version:
            raise InputError(
                f"{path} has {self.noun} format {version}, and this daskelm reads up to "
                f"{self.version}. It was written by a newer one: upgrade daskelm."
            )

    @property
    def _record_name(self) -> str:
        return f"{self.noun}.json"

    @property
    def _seal_prefix(self) -> bytes:
        return f"daskelm {self.noun} sha256:".encode()

    def _looks_like_format(self, file: IO[bytes]) -> bool:
        """Return whether the file begins or ends as one of these does. It may still be damaged."""
        start = file.read(64)
        names_first_member = b"elm/0.npy" in start or self._record_name.encode() in start
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(file_size - len(self._seal_prefix) - _DIGEST_LENGTH, 0))
        has_seal = file.read().startswith(self._seal_prefix)
        return has_seal or (start.startswith(b"PK") and names_first_member)


class _ArchiveCodec(Codec):
    """Keeps each array as a member of the zip. It builds no object whose type the format lacks."""

    def __init__(
        self, file_format: Format, archive: zipfile.ZipFile, skipped: Collection[str] = ()
    ):
        super().__init__(file_format.parts, file_format.texts)
        self._format = file_format
        self._archive = archive
        self._skipped = skipped

    def encode_field(self, name: str, value: Any) -> Any:
        if name in self._format.symmetric:
            return _write_triangle(self._archive, value)
        return self.encode(value)

    def encode_other(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            item = value.item()
            if not isinstance(item, np.generic):  # a long double stays one
                return item
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # the units that it drew are in the file
        if isinstance(value, range):
            return self.encode(tuple(value))
        if isinstance(value, list):
            return self.encode(list(value))
        if isinstance(value, Mapping):
            return self.encode(dict(value))
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": self.encode(tuple(value))}
        if isinstance(value, np.ndarray):
            return {"array": _write_array(self._archive, value)}
        raise InputError(
            f"Cannot save {value!r}: a {self._format.noun} file holds only numbers and text, so "
            "that loading it never runs code. Convert such labels to text before training."
        )

    def decode_part(self, name: str, fields: dict[Any, Any]) -> Any:
        if name in self._skipped:
            return None
        part = super().decode_part(name, fields)
        python_names = stored_name(type(part)).attributes
        require_types(part, [python_names[key] for key in fields])
        return part

    def decode_other(self, tag: str, content: Any) -> Any:
        match tag:
            case "bytes":
                return bytes.fromhex(content)
            case "objects":
                return np.fromiter(self.decode(content), object)
            case "array":
                _read_array_header(self._archive, content)  # for its check of the size
                return np.lib.format.read_array(
                    _open_member(self._archive, content), allow_pickle=False
                )
            case "triangle":
                return _read_triangle(self._archive, content)
        raise KeyError(tag)


@contextmanager
def _open_local_copy(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading. A remote one is first downloaded to a temporary folder."""
    if not remote.is_remote(path):
        with path.open("rb") as file:
            yield file
        return
    with (
        tempfile.TemporaryDirectory(prefix="daskelm-") as folder,
        remote.download(path, Path(folder, "file")).open("rb") as file,
    ):
        yield file


def _write_array(archive: zipfile.ZipFile, array: np.ndarray) -> str:
    """Write an array as a new member of the zip, and return the member's name.

    Its order in memory is kept, since the rounding of a product depends on that.
    """
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    with _begin_array(archive, array.dtype, array.shape, fortran) as member:
        member.write(array.ravel("F" if fortran else "C").view(np.uint8).data)
    return archive.namelist()[-1]


def _write_triangle(archive: zipfile.ZipFile, matrix: np.ndarray) -> dict[str, str]:
    """Write a symmetric matrix as the rows of its lower triangle, and return its encoded form."""
    n_values = len(matrix) * (len(matrix) + 1) // 2
    with _begin_array(archive, matrix.dtype, (n_values,)) as member:
        for i, row in enumerate(matrix):
            member.write(row[: i + 1].tobytes())
    return {"triangle": archive.namelist()[-1]}


def _begin_array(
    archive: zipfile.ZipFile, dtype: np.dtype, shape: tuple[int, ...], fortran: bool = False
) -> IO[bytes]:
    """Open a new .npy member of the zip and write its header, for the values to follow."""
    entry = zipfile.ZipInfo(f"elm/{len(archive.namelist())}.npy")
    member = archive.open(entry, "w", force_zip64=True)
    header = {
        "descr": np.lib.format.dtype_to_descr(dtype),
        "fortran_order": fortran,
        "shape": shape,
    }
    np.lib.format.write_array_header_1_0(member, header)
    return member


def _read_triangle(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Return the symmetric matrix that `_write_triangle` wrote."""
    member, dtype, count = _read_array_header(archive, name)
    size = math.isqrt(2 * count)
    matrix = np.empty((size, size))
    for i in range(size):
        row = np.frombuffer(member.read((i + 1) * dtype.itemsize), dtype)
        matrix[i, : i + 1] = matrix[: i + 1, i] = row
    return matrix


def _read_array_header(archive: zipfile.ZipFile, name: str) -> tuple[IO[bytes], np.dtype, int]:
    """Open an array's member, and return it at its first value, with its dtype and its size.

    It checks that the array is as large as it claims, before any memory is set aside for it.
    """
    member = _open_member(archive, name)
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if math.prod(shape) * max(dtype.itemsize, 1) != archive.getinfo(name).file_size - member.tell():
        raise ValueError(f"{name} does not have the size that it states")
    return member, dtype, math.prod(shape)


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open a member of the zip. A compressed one is refused, since `write` makes none."""
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED or entry.file_size != entry.compress_size:
        raise ValueError(f"{name} is compressed")
    return archive.open(entry)


def _digest(file: IO[bytes]) -> bytes:
    """Return the SHA-256 of all but the seal's own digits, and leave the file at the first one."""
    n_bytes_left = max(file.seek(0, os.SEEK_END) - _DIGEST_LENGTH, 0)
    digest = hashlib.sha256()
    file.seek(0)
    while n_bytes_left and (data := file.read(min(n_bytes_left, 2**20))):
        digest.update(data)
        n_bytes_left -= len(data)
    file.seek(file.tell())
    return digest.hexdigest().encode()

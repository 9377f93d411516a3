"""Models and checkpoints on disk: a zip of one JSON record and its arrays, sealed with a SHA-256.

The seal is the zip's comment, so it is the file's last bytes, and it covers all that comes before
it. Reading builds only plain values, arrays without objects, and the types that the format lists.
"""

import hashlib
import json
import math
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
from daskelm.storage.files import is_file
from daskelm.storage.stored_names import stored_name
from daskelm.storage.typecheck import require_types

_DIGEST_LENGTH = 64


@dataclass(frozen=True)
class Format:
    noun: str
    version: int
    parts: Mapping[str, Any]  # dataclasses and named tuples; the names are part of the format
    texts: Mapping[str, Any]  # types that have `to_json` and `from_json`
    symmetric: Collection[str] = ()  # fields of which only a triangle is kept

    def write(self, path: Path, record: dict[str, Any]) -> None:
        with path.open("w+b") as file:
            with zipfile.ZipFile(file, "w") as archive:
                header = {"version": self.version, "written_by": daskelm.__version__}
                body = {key: self._encode(value, archive) for key, value in record.items()}
                archive.writestr(zipfile.ZipInfo(self._record), json.dumps(header | body, indent=1))
                archive.comment = self._seal + b"0" * _DIGEST_LENGTH
            file.write(_digest(file))

    def read(self, path: Path, skipped: Collection[str] = ()) -> dict[str, Any]:
        """The record that `write` was given, with None for the parts that are `skipped`."""
        with _opened(path) as file:
            if not self._resembles(file):
                raise InputError(f"{path} is not a daskelm {self.noun} file.")
            if _digest(file) != file.read():
                raise DamagedFileError(
                    f"The {self.noun} file {path} is damaged: it has been altered or cut short, so "
                    "its checksum does not match. Restore it from a copy, or train again."
                )
            try:
                with zipfile.ZipFile(file) as archive:
                    record = json.load(_member(archive, self._record))
                    self.require_known(path, record["version"])
                    return {k: self._decode(v, archive, skipped) for k, v in record.items()}
            except InputError:
                raise
            except Exception as error:  # the seal is right, so another program made this file
                raise DamagedFileError(
                    f"{path} is not a valid {self.noun} file: {error!r}"
                ) from error

    def recognises(self, path: Path) -> bool:
        def resembles() -> bool:
            with path.open("rb") as file:
                return self._resembles(file)

        return is_file(path) and remote.with_retries(path, resembles)

    def require_known(self, path: Path, version: int) -> None:
        if version > self.version:
            raise InputError(
                f"{path} has {self.noun} format {version}, and this daskelm reads up to "
                f"{self.version}. It was written by a newer one: upgrade daskelm."
            )

    @property
    def _record(self) -> str:
        return f"{self.noun}.json"

    @property
    def _seal(self) -> bytes:
        return f"daskelm {self.noun} sha256:".encode()

    def _resembles(self, file: IO[bytes]) -> bool:
        """Whether the file begins or ends as one of these does. It may still be damaged."""
        start = file.read(64)
        file.seek(max(file.seek(0, 2) - len(self._seal) - _DIGEST_LENGTH, 0))
        begun = b"elm/0.npy" in start or self._record.encode() in start
        return file.read().startswith(self._seal) or (start.startswith(b"PK") and begun)

    def _encode(self, value: Any, archive: zipfile.ZipFile) -> Any:
        def each(items: Any) -> list[Any]:
            return [self._encode(item, archive) for item in items]

        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # the units that it drew are in the file
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (tuple, range):
            return each(value)
        if isinstance(value, list):
            return {"list": each(value)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, Mapping):
            return {"items": each(value.items())}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": each(value)}
        if isinstance(value, np.ndarray):
            return {"array": _write_array(archive, value)}
        for name in (name for name, kind in self.texts.items() if type(value) is kind):
            return {name: value.to_json()}
        for name in (name for name, kind in self.parts.items() if type(value) is kind):
            return {"part": name} | {
                key: (_triangle if key in self.symmetric else self._encode)(field, archive)
                for key, field in stored_name(type(value)).values(value).items()
            }
        raise InputError(
            f"Cannot save {value!r}: a {self.noun} file holds only numbers and text, so that "
            "loading it never runs code. Convert such labels to text before training."
        )

    def _decode(self, value: Any, archive: zipfile.ZipFile, skipped: Collection[str]) -> Any:
        def decoded(inner: Any) -> Any:
            return self._decode(inner, archive, skipped)

        match value:
            case list():
                return tuple(map(decoded, value))
            case {"part": name} if name in skipped:
                return None
            case {"part": name, **parts}:
                attributes = stored_name(self.parts[name]).attributes
                given = {attributes[str(key)]: decoded(field) for key, field in parts.items()}
                part = self.parts[name](**given)
                require_types(part, given)
                return part
            case {"list": items}:
                return list(decoded(items))
            case {"bytes": text}:
                return bytes.fromhex(text)
            case {"items": items}:
                return dict(decoded(items))
            case {"objects": items}:
                return np.fromiter(decoded(items), object)
            case {"array": name}:
                _array_header(archive, name)
                return np.lib.format.read_array(_member(archive, name), allow_pickle=False)
            case {"triangle": name}:
                return _from_triangle(archive, name)
            case dict():
                ((name, text),) = value.items()
                return self.texts[name].from_json(text)
        return value


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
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
    """Its order in memory is kept, since the rounding of a product depends on that."""
    fortran = array.flags.f_contiguous and not array.flags.c_contiguous
    with _new_array(archive, array.dtype, array.shape, fortran) as member:
        member.write(array.ravel("F" if fortran else "C").view(np.uint8).data)
    return archive.namelist()[-1]


def _triangle(matrix: np.ndarray, archive: zipfile.ZipFile) -> dict[str, str]:
    """A symmetric matrix, as the rows of its lower triangle."""
    with _new_array(archive, matrix.dtype, (len(matrix) * (len(matrix) + 1) // 2,)) as member:
        for i, row in enumerate(matrix):
            member.write(row[: i + 1].tobytes())
    return {"triangle": archive.namelist()[-1]}


def _new_array(
    archive: zipfile.ZipFile, dtype: np.dtype, shape: tuple[int, ...], fortran: bool = False
) -> IO[bytes]:
    entry = zipfile.ZipInfo(f"elm/{len(archive.namelist())}.npy")
    member = archive.open(entry, "w", force_zip64=True)
    header = {
        "descr": np.lib.format.dtype_to_descr(dtype),
        "fortran_order": fortran,
        "shape": shape,
    }
    np.lib.format.write_array_header_1_0(member, header)
    return member


def _from_triangle(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    member, dtype, count = _array_header(archive, name)
    size = math.isqrt(2 * count)
    matrix = np.empty((size, size))
    for i in range(size):
        row = np.frombuffer(member.read((i + 1) * dtype.itemsize), dtype)
        matrix[i, : i + 1] = matrix[: i + 1, i] = row
    return matrix


def _array_header(archive: zipfile.ZipFile, name: str) -> tuple[IO[bytes], np.dtype, int]:
    """Check that an array is as large as it claims, before any memory is set aside for it."""
    member = _member(archive, name)
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if math.prod(shape) * max(dtype.itemsize, 1) != archive.getinfo(name).file_size - member.tell():
        raise ValueError(f"{name} does not have the size that it states")
    return member, dtype, math.prod(shape)


def _member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED or entry.file_size != entry.compress_size:
        raise ValueError(f"{name} is compressed")
    return archive.open(entry)


def _digest(file: IO[bytes]) -> bytes:
    """The digest of all but the seal's own digits, at the first of which the file is left."""
    left, digest = max(file.seek(0, 2) - _DIGEST_LENGTH, 0), hashlib.sha256()
    file.seek(0)
    while left and (block := file.read(min(left, 2**20))):
        digest.update(block)
        left -= len(block)
    file.seek(file.tell())
    return digest.hexdigest().encode()

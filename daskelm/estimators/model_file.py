"""The model file: a zip of one JSON record and its arrays, sealed with a SHA-256.

The seal is the zip's comment, so it is the file's last bytes, and it covers all that comes before
it. Reading builds only plain values, arrays without objects, and the few types in `_PARTS`.
"""

import hashlib
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np

import daskelm
from daskelm.data.files import PathLike, existing, written_aside
from daskelm.data.tables.schema import Schema
from daskelm.errors import DamagedFileError, InputError
from daskelm.maths.calibration import Calibration
from daskelm.maths.conformal import Conformal
from daskelm.maths.factor import Factor
from daskelm.maths.hidden import HiddenLayer
from daskelm.maths.kernels import Finite, Named, Precomputed
from daskelm.maths.moments import Moments
from daskelm.maths.nystroem import KernelLayer
from daskelm.maths.propagation import Sites
from daskelm.maths.scaling import Scaler
from daskelm.maths.sketch import Sketch
from daskelm.maths.targets import Classes, LabelCounts, Numbers, Tags
from daskelm.selection.certificate import Certificate
from daskelm.selection.record import Selection, Table

FORMAT_VERSION = 1

_RECORD = "model.json"
_SEAL, _DIGEST_LENGTH = b"daskelm model sha256:", 64

# These names, and those of the types' fields, are part of the format.
_PARTS: dict[str, Any] = {
    "layer": HiddenLayer,
    "kernel_layer": KernelLayer,
    "named_kernel": Named,
    "finite_kernel": Finite,
    "precomputed_kernel": Precomputed,
    "sites": Sites,
    "scaler": Scaler,
    "numbers": Numbers,
    "classes": Classes,
    "tags": Tags,
    "label_counts": LabelCounts,
    "moments": Moments,
    "factor": Factor,
    "calibration": Calibration,
    "selection": Selection,
    "table": Table,
    "sketch": Sketch,
    "conformal": Conformal,
    "certificate": Certificate,
}
_PART_NAMES = {kind: name for name, kind in _PARTS.items()}


def write(path: PathLike, record: dict[str, Any], overwrite: bool) -> None:
    with written_aside(path, overwrite) as partial, partial.open("w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            header = {"version": FORMAT_VERSION, "written_by": daskelm.__version__}
            body = {key: _encode(value, archive) for key, value in record.items()}
            archive.writestr(zipfile.ZipInfo(_RECORD), json.dumps(header | body, indent=1))
            archive.comment = _SEAL + b"0" * _DIGEST_LENGTH
        file.write(_digest(file))


def read(path: PathLike, sums: bool = True) -> dict[str, Any]:
    """The record that `write` was given. Without `sums`, those are left on disk."""
    found = existing(path)
    if not is_model(found):
        raise InputError(f"{path} is not a daskelm model file.")
    with found.open("rb") as file:
        if _digest(file) != file.read():
            raise DamagedFileError(
                f"The model file {path} is damaged: it has been altered or cut short, so its "
                "checksum does not match. Restore it from a copy, or train again."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                record = json.load(_member(archive, _RECORD))
                if record["version"] > FORMAT_VERSION:
                    raise InputError(
                        f"{path} has model format {record['version']}, and this daskelm reads up "
                        f"to {FORMAT_VERSION}. It was written by a newer one: upgrade daskelm."
                    )
                return {key: _decode(value, archive, sums) for key, value in record.items()}
        except InputError:
            raise
        except Exception as error:  # the seal is right, so another program made this file
            raise DamagedFileError(f"{path} is not a valid model file: {error!r}") from error


def is_model(path: Path) -> bool:
    """Whether the file begins or ends as a model file does. It may still be damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
        file.seek(max(file.seek(0, 2) - len(_SEAL) - _DIGEST_LENGTH, 0))
        return file.read().startswith(_SEAL) or (start.startswith(b"PK") and b"elm/0.npy" in start)


def _digest(file: IO[bytes]) -> bytes:
    """The digest of all but the seal's own digits, at the first of which the file is left."""
    left, digest = max(file.seek(0, 2) - _DIGEST_LENGTH, 0), hashlib.sha256()
    file.seek(0)
    while left and (block := file.read(min(left, 2**20))):
        digest.update(block)
        left -= len(block)
    file.seek(file.tell())
    return digest.hexdigest().encode()


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # the units that it drew are in the file
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple | list | range):
        return [_encode(item, archive) for item in value]
    if isinstance(value, Mapping):
        return {"items": [_encode(item, archive) for item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"objects": _encode(tuple(value), archive)}
    if isinstance(value, np.ndarray):
        with _new_array(archive, value.dtype, value.shape) as member:
            member.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {"array": archive.namelist()[-1]}
    if isinstance(value, Schema):
        return {"schema": value.to_json()}
    if type(value) not in _PART_NAMES:
        raise InputError(
            f"Cannot save {value!r}: a model file holds only numbers and text, so that loading it "
            "never runs code. Convert such labels to text before training."
        )
    encoded: dict[str, Any] = {"part": _PART_NAMES[type(value)]}
    for field in fields(value):
        encode = _encode_triangle if field.name == "scatter" else _encode
        encoded[field.name] = encode(getattr(value, field.name), archive)
    return encoded


def _encode_triangle(matrix: np.ndarray, archive: zipfile.ZipFile) -> dict[str, str]:
    """A symmetric matrix, as the rows of its lower triangle."""
    with _new_array(archive, matrix.dtype, (len(matrix) * (len(matrix) + 1) // 2,)) as member:
        for i, row in enumerate(matrix):
            member.write(row[: i + 1].tobytes())
    return {"triangle": archive.namelist()[-1]}


def _new_array(archive: zipfile.ZipFile, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
    entry = zipfile.ZipInfo(f"elm/{len(archive.namelist())}.npy")
    member = archive.open(entry, "w", force_zip64=True)
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    return member


def _decode(value: Any, archive: zipfile.ZipFile, sums: bool) -> Any:
    match value:
        case list():
            return tuple(_decode(item, archive, sums) for item in value)
        case {"items": items}:
            return dict(_decode(items, archive, sums))
        case {"objects": items}:
            return np.fromiter(_decode(items, archive, sums), object)
        case {"array": name}:
            _array_header(archive, name)
            return np.lib.format.read_array(_member(archive, name), allow_pickle=False)
        case {"schema": text}:
            return Schema.from_json(text)
        case {"triangle": name}:
            return _decode_triangle(archive, name)
        case {"part": "moments" | "factor"} if not sums:
            return None
        case {"part": name, **parts}:
            return _PARTS[name](**{str(key): _decode(v, archive, sums) for key, v in parts.items()})
    return value


def _decode_triangle(archive: zipfile.ZipFile, name: str) -> np.ndarray:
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

"""The record by which one of our stores is known to be whole.

zarr reads a lost chunk as zeros, and a chunk copied over another still passes its own checksum.
So the manifest lists the CRC-32C with which each chunk's file ends, and a chunk is read only if
its bytes match. The manifest is written last, and is the completion mark.
"""

import base64
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr

from daskelm.errors import DamagedFileError, InputError
from daskelm.maths.features.scaling import ColumnStats

FORMAT_VERSION = 2
ATTRIBUTE = "daskelm"
CRC_BYTES = 4
UNFINISHED = {ATTRIBUTE: {"version": FORMAT_VERSION, "complete": False}}

_STATISTICS = ("weight", "mean", "squares", "low", "high")


@dataclass(frozen=True)
class Manifest:
    layouts: dict[str, Any]  # of each array, from `layout`
    checksums: dict[str, bytes]  # of each array: its chunks' CRCs, in order
    columns: ColumnStats | None = None  # of X
    schema: str | None = None  # as JSON, if X was made from a table or has named columns
    target_schema: str | None = None  # likewise, if y has named columns

    def attributes(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "complete": True,
            "arrays": {
                name: {**self.layouts[name], "checksums": _text(crcs)}
                for name, crcs in self.checksums.items()
            },
            "schema": self.schema,
            "target_schema": self.target_schema,
        }
        if self.columns:
            table = np.array([getattr(self.columns, name) for name in _STATISTICS], "<f8")
            record["columns"] = {"table": _text(table.tobytes()), "missing": self.columns.n_missing}
        return {ATTRIBUTE: {**record, "sha256": _digest(record)}}

    @classmethod
    def read(cls, group: zarr.Group, path: Path) -> Self | None:
        """None if another tool wrote the store."""
        if ATTRIBUTE not in group.attrs:
            return None
        found = group.attrs[ATTRIBUTE]
        record: dict[str, Any] = dict(found) if isinstance(found, dict) else {}
        if isinstance(version := record.get("version"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{path} has store format {version}, and this daskelm reads up to "
                f"{FORMAT_VERSION}. Upgrade daskelm."
            )
        if record.get("complete") is False:
            raise DamagedFileError(
                f"{path} is incomplete: writing it was interrupted, or is still going on. "
                "Write it again."
            )
        if record.pop("sha256", None) != _digest(record):
            raise DamagedFileError(f"{path} is damaged: its zarr.json has been altered.")

        layouts, columns = record.pop("arrays"), record.pop("columns", None)
        layouts = {name: dict(entry) for name, entry in layouts.items()}
        checksums = {name: base64.b64decode(e.pop("checksums")) for name, e in layouts.items()}
        if columns:
            table = np.frombuffer(base64.b64decode(columns["table"]), "<f8").astype(float)
            fields = dict(zip(_STATISTICS, table.reshape(len(_STATISTICS), -1), strict=True))
            columns = ColumnStats(**fields, n_missing=columns["missing"])
        return cls(layouts, checksums, columns, record.get("schema"), record.get("target_schema"))


def layout(array: zarr.Array) -> dict[str, Any]:
    """What must stay as it is for the chunks to mean the same."""
    dtype = "text" if array.dtype.kind == "T" else array.dtype.name
    return {"shape": list(array.shape), "chunks": list(array.chunks), "dtype": dtype}


def chunk_file(array_path: Path, index: int, ndim: int) -> Path:
    return array_path / ".".join(["c", str(index), *"0" * (ndim - 1)])


def stored_crc(file: Path) -> bytes:
    with file.open("rb") as stream:
        stream.seek(max(stream.seek(0, 2) - CRC_BYTES, 0))
        return stream.read()


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()

"""Decodes a zarr array's values by the CF (Climate and Forecast) conventions, as xarray does."""

import base64
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import zarr

_NAT = np.iinfo(np.int64).min  # the integer that stands for NaT, NumPy's missing time
_DURATION_UNITS = (
    "days",
    "hours",
    "minutes",
    "seconds",
    "milliseconds",
    "microseconds",
    "nanoseconds",
)


@dataclass(frozen=True)
class CFDecoder:
    """Turns stored values into real ones: by their sign, their missing values, and their scale.

    Times stay numbers, in the units in which they are stored, and NaT becomes NaN.
    """

    stored: np.dtype
    unpacked: np.dtype  # in native byte order, and with the sign that `_Unsigned` gives
    missing_values: list[Any]
    scale: Any = None
    offset: Any = None

    @classmethod
    def of(cls, array: zarr.Array) -> Self:
        """Return the decoder that an array's dtype and attributes call for."""
        stored = array.dtype
        if stored.kind == "T":
            return cls(stored, np.dtype(object), [])
        if stored.kind not in "iuf":
            return cls(stored, stored.newbyteorder("="), [])
        attributes: dict[str, Any] = dict(array.attrs)
        unpacked = _with_declared_sign(stored, attributes.get("_Unsigned"))
        return cls(
            stored=stored,
            unpacked=unpacked,
            missing_values=_missing_values(array, unpacked),
            scale=attributes.get("scale_factor"),
            offset=attributes.get("add_offset"),
        )

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the decoded values."""
        return np.dtype(float) if self._is_decoded_to_float else self.unpacked

    @property
    def was_misread(self) -> bool:
        """Whether release 0.1.0 gave these integers the wrong sign or byte order."""
        if self.stored.kind not in "iu" or self.stored.kind == self.unpacked.kind:
            return False
        return not (
            self.unpacked.kind == "u" and self.stored.isnative and self._is_decoded_to_float
        )

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Return stored · scale + offset, with NaN in place of each missing value."""
        unpacked = stored.astype(self.unpacked, copy=False)
        if not self._is_decoded_to_float:
            return unpacked
        values = unpacked.astype(float)
        for missing in self.missing_values:
            values[unpacked == missing] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    @property
    def _is_decoded_to_float(self) -> bool:
        return bool(self.missing_values) or self.scale is not None or self.offset is not None


def _with_declared_sign(stored: np.dtype, unsigned: Any) -> np.dtype:
    """Return a dtype in native byte order, with the sign that the attribute `_Unsigned` gives."""
    if stored.kind == "i" and unsigned == "true":
        return np.dtype(f"u{stored.itemsize}")
    if stored.kind == "u" and unsigned == "false":
        return np.dtype(f"i{stored.itemsize}")
    return stored.newbyteorder("=")


def _missing_values(array: zarr.Array, unpacked: np.dtype) -> list[Any]:
    """Return the unpacked values that stand for NaN. Only _FillValue has the stored sign."""
    attributes: dict[str, Any] = dict(array.attrs)
    values = np.ravel(attributes.get("missing_value", [])).tolist()
    if (fill := _fill_value(array)) is not None:
        changes_sign = unpacked.kind != array.dtype.kind
        values.append(np.array(fill).astype(unpacked).item() if changes_sign else fill)
    units = str(attributes.get("units"))
    if unpacked == np.int64 and (" since " in units or units in _DURATION_UNITS):
        values.append(_NAT)
    return [value for value in values if value == value]  # a NaN needs no replacing


def _fill_value(array: zarr.Array) -> Any:
    """Return _FillValue, or None. In zarr 2, xarray keeps it as the array's own fill value."""
    fill: Any = array.attrs.get("_FillValue")
    if fill is None and array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        return array.metadata.fill_value
    if isinstance(fill, str):  # a float, as eight bytes in base64
        return np.nan if fill == "NaN" else np.frombuffer(base64.b64decode(fill), "<f8").item()
    return fill

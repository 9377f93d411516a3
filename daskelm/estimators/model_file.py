"""The model file: what it may hold, and its version."""

from typing import Any

from daskelm.certificates.certificate import Certificate
from daskelm.data.tables.schema import Schema
from daskelm.errors import InputError
from daskelm.maths.features.kernel_layer import KernelLayer
from daskelm.maths.features.kernels import Finite, Named, Precomputed
from daskelm.maths.features.random_layer import HiddenLayer
from daskelm.maths.features.scaling import Scaler
from daskelm.maths.features.targets import Classes, LabelCounts, Numbers, Tags
from daskelm.maths.linear.moments import Moments
from daskelm.maths.linear.qr import Factor
from daskelm.maths.optimize.ep import Sites
from daskelm.maths.stats.calibration import Calibration
from daskelm.maths.stats.conformal import Conformal
from daskelm.maths.stats.sketch import Sketch
from daskelm.selection.results import Selection, Table
from daskelm.storage.archive import Format
from daskelm.storage.files import Kind, PathLike, existing, is_file, written_aside

FORMAT_VERSION = 2  # format 1 lacks some attributes and fields, which take their defaults

# These names are part of the format, as are those that `stored_as` gives to the types' fields.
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
_FORMAT = Format("model", FORMAT_VERSION, _PARTS, {"schema": Schema}, symmetric=["scatter"])

MODEL = Kind("daskelm model", _FORMAT.recognises)  # one that it recognises may still be damaged


def write(path: PathLike, record: dict[str, Any], overwrite: bool) -> None:
    with written_aside(path, overwrite, MODEL) as partial:
        _FORMAT.write(partial, record)


def read(path: PathLike, sums: bool = True) -> dict[str, Any]:
    """The record that `write` was given. Without `sums`, those are left on disk."""
    if not is_file(found := existing(path)):
        raise InputError(f"{path} is not a daskelm model file.")
    return _FORMAT.read(found, skipped=() if sums else ("moments", "factor"))

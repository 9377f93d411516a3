"""Made-up data for `daskelm demo`."""

import logging
from pathlib import Path

import dask.array as da
import numpy as np

from daskelm.data.stores import write_dataset
from daskelm.storage.files import PathLike

log = logging.getLogger("daskelm")

_STORE_ROWS = {"train.zarr": 300_000, "test.zarr": 50_000}
_N_INPUTS = 12
_LABELS = np.array(["bowl", "saddle", "wave"])


def write_demo_data(folder: PathLike | None, overwrite: bool) -> Path:
    """Write a training and a test store, and return their folder."""
    if folder is None:
        folder = _default_folder(overwrite)
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, n_rows) in enumerate(_STORE_ROWS.items()):
        log.info("Writing %s made-up rows to %s", f"{n_rows:,}", folder / name)
        rng = da.random.default_rng(seed)
        X = rng.standard_normal((n_rows, _N_INPUTS), chunks=(50_000, -1)).astype(np.float32)
        y = X.map_blocks(_highest_surface, drop_axis=1, meta=_LABELS[:0])
        write_dataset(folder / name, X, y, overwrite=overwrite)
    return folder


def _default_folder(overwrite: bool) -> Path:
    """Return daskelm-demo or, if that exists and must stay, the first free daskelm-demo-N."""
    folder = Path("daskelm-demo")
    number = 1
    while not overwrite and folder.exists():
        number += 1
        folder = Path(f"daskelm-demo-{number}")
    return folder


def _highest_surface(X: np.ndarray) -> np.ndarray:
    """Label each row by which of three curved surfaces is highest there. No linear model can."""
    a, b, c, d = X.T[:4]
    return _LABELS[np.argmax([(a**2 + b**2) / 2 - 1, a * c, np.sin(d + b)], axis=0)]

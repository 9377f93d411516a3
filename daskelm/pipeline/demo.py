"""Made-up data for `daskelm demo`."""

import logging
from itertools import count
from pathlib import Path

import dask.array as da
import numpy as np

from daskelm.data.dataset import write_dataset
from daskelm.storage.files import PathLike

log = logging.getLogger("daskelm")

_ROWS = {"train.zarr": 300_000, "test.zarr": 50_000}
_INPUTS = 12
_LABELS = np.array(["bowl", "saddle", "wave"])


def write_demo_data(folder: PathLike | None, overwrite: bool) -> Path:
    """Write a training and a test store, and return their folder."""
    if folder is None:
        names = (Path("daskelm-demo" + f"-{i}" * (i > 1)) for i in count(1))
        folder = next(name for name in names if overwrite or not name.exists())
    where = Path(folder).expanduser()
    where.mkdir(parents=True, exist_ok=True)
    for seed, (name, n_rows) in enumerate(_ROWS.items()):
        log.info("Writing %s made-up rows to %s", f"{n_rows:,}", where / name)
        rng = da.random.default_rng(seed)
        X = rng.standard_normal((n_rows, _INPUTS), chunks=(50_000, -1)).astype(np.float32)
        y = X.map_blocks(_highest_surface, drop_axis=1, meta=_LABELS[:0])
        write_dataset(where / name, X, y, overwrite=overwrite)
    return where


def _highest_surface(X: np.ndarray) -> np.ndarray:
    """Which of three curved surfaces is highest at each point. No linear model can tell."""
    a, b, c, d = X.T[:4]
    return _LABELS[np.argmax([(a**2 + b**2) / 2 - 1, a * c, np.sin(d + b)], axis=0)]

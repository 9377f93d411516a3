"""Each way to train the same ELM from a store.

A contender does its imports and returns the function to time, which reads the store, trains, and
returns a function that predicts. The inputs are standard already, so the peers do no scaling.
"""

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

Predict = Callable[[np.ndarray], np.ndarray]
Train = Callable[[Path, int], Predict]

ALPHA = 1.0


def daskelm() -> Train:
    import daskelm as de

    def train(store: Path, hidden: int) -> Predict:
        data = de.open_dataset(store)
        return de.ELMRegressor(hidden, random_state=0).fit(data.X, data.y).predict

    return train


def daskelm_from_zarr() -> Train:
    """As another tool's store would be read: through zarr, and with a pass for the scaling."""
    import daskelm as de

    def train(store: Path, hidden: int) -> Predict:
        return de.ELMRegressor(hidden, random_state=0).fit(*_arrays(store)).predict

    return train


def hpelm() -> Train:
    from hpelm import HPELM

    def train(store: Path, hidden: int) -> Predict:
        X, _ = _arrays(store)
        with contextlib.redirect_stdout(io.StringIO()):
            model = HPELM(X.shape[1], 1, batch=4096, precision="single", norm=ALPHA)
            model.add_neurons(hidden, "tanh", *_weights(X.shape[1], hidden))
        # HPELM.add_data wants HDF5, so its solver is fed the same batches directly.
        for inputs, targets in _batches(store, 8 * 4096):
            for i in range(0, len(inputs), 4096):
                model.nnet.add_batch(inputs[i : i + 4096], targets[i : i + 4096, None])
        model.nnet.solve()
        return lambda X: model.nnet._predict(X).ravel()

    return train


def scikit_elm() -> Train:
    from skelm import ELMRegressor

    def train(store: Path, hidden: int) -> Predict:
        model = ELMRegressor(alpha=ALPHA, n_neurons=hidden, ufunc="tanh", random_state=0)
        for inputs, targets in _batches(store, 16384):
            model.partial_fit(inputs, targets, compute_output_weights=False)
        model.partial_fit(None, None)
        return model.predict

    return train


def dask_array(blas_threads: int | None) -> Train:
    import dask
    import dask.array as da
    from threadpoolctl import threadpool_limits

    def train(store: Path, hidden: int) -> Predict:
        X, y = _arrays(store)
        W, b = _weights(X.shape[1], hidden)
        H = da.tanh(da.from_zarr(X, chunks=(16384, -1)) @ W + b)
        with threadpool_limits(blas_threads):
            gram, cross = dask.compute(H.T @ H, H.T @ da.from_zarr(y, chunks=16384))
        coef = np.linalg.solve(gram + ALPHA * np.eye(hidden), cross)
        return lambda X: np.tanh(X @ W + b) @ coef

    return train


def scikit_learn() -> Train:
    from sklearn.linear_model import Ridge

    def train(store: Path, hidden: int) -> Predict:
        X, y = (array[:] for array in _arrays(store))
        W, b = _weights(X.shape[1], hidden)
        H = X @ W
        H += b
        model = Ridge(ALPHA, copy_X=False, solver="cholesky").fit(np.tanh(H, out=H), y)
        return lambda X: model.predict(np.tanh(X @ W + b))

    return train


CONTENDERS = {
    "daskelm": daskelm,
    "daskelm, given plain zarr arrays": daskelm_from_zarr,
    "scikit-learn `Ridge`, all in memory": scikit_learn,
    "dask.array `H.T @ H`, one BLAS thread a task": partial(dask_array, 1),
    "dask.array `H.T @ H`, as it comes": partial(dask_array, None),
    "hpelm, float32, batch 4096": hpelm,
    "scikit-elm, `partial_fit`": scikit_elm,
}


def _arrays(store: Path) -> tuple[Any, Any]:
    group = zarr.open_group(store, mode="r")
    return group["X"], group["y"]


def _batches(store: Path, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    X, y = _arrays(store)
    for start in range(0, X.shape[0], rows):
        yield X[start : start + rows], y[start : start + rows]


def _weights(inputs: int, hidden: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((inputs, hidden), dtype=np.float32) / np.float32(inputs**0.5)
    return weights, rng.standard_normal(hidden, dtype=np.float32)

"""Sparse rows with the same entries in few columns and in many, from each kind of source.

A fit and a prediction each run once to warm up, and the times are the best of the later rounds. An
svmlight file is read as text every time, through `pipeline.train` and `pipeline.predict`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import numpy as np
import scipy.sparse
import zarr
from sklearn.datasets import dump_svmlight_file

import daskelm as de
from benchmarks import harness

_KINDS = ("SciPy", "dask", "AnnData", "store", "svmlight")
_ENTRIES = 50
_MODEL = {"n_hidden": 256, "alpha": 1.0, "random_state": 0}


def make_rows(n_rows: int, n_columns: int) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Return rows whose entries are spread evenly over the columns, which no cache can exploit."""
    rng = np.random.default_rng(0)
    band = n_columns // _ENTRIES
    indices = band * np.arange(_ENTRIES) + rng.integers(band, size=(n_rows, _ENTRIES))
    values = rng.integers(1, 10, indices.size).astype(np.float32)
    indptr = _ENTRIES * np.arange(n_rows + 1)
    X = scipy.sparse.csr_matrix((values, indices.ravel(), indptr), shape=(n_rows, n_columns))
    return X, np.tanh(X @ rng.standard_normal(n_columns) / 40)


def write_anndata(path: Path, X: scipy.sparse.csr_matrix, y: np.ndarray) -> None:
    root = zarr.create_group(path)
    group = root.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": X.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(X, name), chunks=(2**18,))
    root.create_array("y", data=y)


def make_jobs(kind: str, folder: Path, n_rows: int, n_columns: int) -> tuple[Callable, Callable]:
    """Return a function that fits a model, and one that predicts with that model."""
    X, y = make_rows(n_rows, n_columns)
    path = folder / f"{kind}-{n_columns}"
    if kind == "svmlight":
        dump_svmlight_file(X, y, str(path))
        return (
            lambda: de.pipeline.train(path, sigma=n_columns**-0.5, **_MODEL),
            lambda model: de.pipeline.predict(model, path, folder / "out.zarr", overwrite=True),
        )
    if kind == "dask":
        X = da.from_array(X, chunks=(20_000, -1), asarray=False)
    elif kind == "AnnData":
        write_anndata(path, X, y)
        X = de.open_dataset(path).X
    elif kind == "store":
        X = de.write_dataset(path, X, y).X
    return lambda: de.ELMRegressor(**_MODEL).fit(X, y), lambda model: np.asarray(model.predict(X))


def measure(kind: str, n_rows: int, widths: list[int], rounds: int) -> np.ndarray:
    """Return the best seconds, by [width, fit or prediction]. The widths take turns."""
    seconds = np.zeros((rounds + 1, len(widths), 2))
    with tempfile.TemporaryDirectory() as folder:
        jobs = [make_jobs(kind, Path(folder), n_rows, width) for width in widths]
        for of_round in seconds:
            for of_width, (fit, predict) in zip(of_round, jobs, strict=True):
                start = time.perf_counter()
                model = fit()
                of_width[0] = time.perf_counter() - start
                predict(model)
                of_width[1] = time.perf_counter() - start - of_width[0]
    return seconds[1:].min(axis=0)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, nargs=2, default=[1000, 50_000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)

    table = []
    for kind in _KINDS:
        sizes = options.rows, options.columns, options.rounds
        narrow, wide = harness.in_new_process(measure, kind, *sizes)
        cells = (f"{a:.2f} / {b:.2f} s ({b / a:.2f}×)" for a, b in zip(narrow, wide, strict=True))
        table.append((kind, *cells))
    print(f"{options.rows:,} rows of {_ENTRIES} entries, in {options.columns} columns")
    print(harness.describe_machine())
    harness.print_table(("source", "training", "prediction"), table)


if __name__ == "__main__":
    main()

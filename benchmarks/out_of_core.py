"""The default fit on a large made-up table, beside XGBoost's external-memory mode.

The table has 20 float32 columns. Its target has smooth terms, steps and interactions, and noise of
standard deviation 1. Both read the same store, and each figure is for a whole process. XGBoost has
no limit on its memory, and stops early on other rows.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import megabytes

_COLUMNS = 20
_CHUNK_ROWS = 2**17
_BATCH_ROWS = 2**19  # that XGBoost takes at a time
_TEST_ROWS = 200_000
_TREES = {"tree_method": "hist", "max_depth": 8, "eta": 0.2}
_PATIENCE = 20


def write_store(path: Path, rows: int, seed: int) -> None:
    import dask.array as da

    import daskelm as de

    rng = da.random.default_rng(seed)
    X = rng.random((rows, _COLUMNS), chunks=(_CHUNK_ROWS, -1), dtype="float32")
    x = X.T
    smooth = 10 * da.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    steps = 4 * (x[5] > 0.7) * (x[6] < 0.4) + 3 * (da.floor(8 * x[7]) % 2) * x[8]
    noise = rng.standard_normal(rows, chunks=_CHUNK_ROWS, dtype="float32")
    de.write_dataset(path, X, (smooth + steps + noise).astype("float32"))


def read(store: Path, rows: slice = slice(None)) -> tuple[Any, Any]:
    import zarr

    arrays = zarr.open_group(store, mode="r")
    return arrays["X"][rows], arrays["y"][rows]


def run_daskelm(train: Path, test: Path, limit: str) -> tuple[float, int, float]:
    """Return the seconds, the peak memory and the test RMSE."""
    model = train.with_suffix(".elm")
    result = harness.run_command("fit", train, model, "--memory-limit", limit)
    return result["wall"], result["peak"], harness.run_command("evaluate", model, test)["rmse"]


def run_xgboost(
    train: Path, n_rows: int, stopping: Path, test: Path, rounds: int
) -> tuple[float, int, float, int]:
    """Return the seconds, the peak memory, the test RMSE and the number of trees."""
    start = time.perf_counter()
    import xgboost

    class Batches(xgboost.DataIter):
        first = 0

        def next(self, input_data: Any) -> bool:
            if self.first >= n_rows:
                return False
            X, y = read(train, slice(self.first, self.first + _BATCH_ROWS))
            input_data(data=X, label=y)
            self.first += _BATCH_ROWS
            return True

        def reset(self) -> None:
            self.first = 0

    matrix = xgboost.ExtMemQuantileDMatrix(Batches(cache_prefix=str(train.with_name("cache"))))
    watched = [(xgboost.QuantileDMatrix(*read(stopping), ref=matrix), "stopping")]
    booster = xgboost.train(
        _TREES, matrix, rounds, evals=watched, early_stopping_rounds=_PATIENCE, verbose_eval=False
    )
    seconds, peak = time.perf_counter() - start, harness.peak_bytes()
    X, y = read(test)
    n_trees = booster.best_iteration + 1
    residuals = booster.inplace_predict(X, iteration_range=(0, n_trees)) - y
    return seconds, peak, float(np.sqrt(np.mean(residuals**2, dtype=float))), n_trees


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--rounds", type=int, default=500, help="XGBoost's most; 0 leaves it out")
    options = parser.parse_args(arguments)

    lines, peaks = [], []
    with tempfile.TemporaryDirectory() as folder:
        stopping, test = Path(folder, "stopping.zarr"), Path(folder, "test.zarr")
        for seed, store in enumerate((stopping, test), start=1):
            harness.in_new_process(write_store, store, min(_TEST_ROWS, options.rows), seed)
        for n_rows in (options.rows // 10, options.rows):
            train = Path(folder, f"{n_rows}.zarr")
            harness.in_new_process(write_store, train, n_rows, 0)
            results = {"daskelm": run_daskelm(train, test, options.memory_limit)}
            peaks.append(results["daskelm"][1])
            if options.rounds:
                job = (train, n_rows, stopping, test, options.rounds)
                *figures, n_trees = harness.in_new_process(run_xgboost, *job)
                results[f"XGBoost, {n_trees} trees"] = tuple(figures)
            for way, (seconds, peak, rmse) in results.items():
                lines.append(
                    (f"{n_rows:,}", way, f"{seconds:.0f} s", megabytes(peak), f"{rmse:.4f}")
                )
                print(*lines[-1], sep="; ", flush=True)
    print(harness.describe_machine())
    harness.print_table(("rows", "way", "time", "peak memory", "test RMSE"), lines)
    print(f"Ten times the rows take {peaks[1] / peaks[0]:.2f} times our memory.")


if __name__ == "__main__":
    main()

"""Small jobs: a fit on 1,000 rows beside plain NumPy, one prediction, and the command's start.

The times are medians. NumPy's version has tanh units, which are quicker than SciPy's erf, and
checks nothing.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import daskelm as de
from benchmarks import harness

_ROWS = 1000
_SIZES = ((100, 1000), (100, 256), (100, 100), (10, 100))  # inputs and units


def with_numpy(X: np.ndarray, y: np.ndarray, hidden: int) -> np.ndarray:
    rng, d = np.random.default_rng(0), X.shape[1]
    W, b = rng.standard_normal((d, hidden)) / d**0.5, rng.standard_normal(hidden)
    H = np.tanh((X - X.mean(axis=0)) / X.std(axis=0) @ W + b)
    H -= H.mean(axis=0)
    return np.linalg.solve(H.T @ H + np.eye(hidden), H.T @ (y - y.mean()))


def with_daskelm(X: np.ndarray, y: np.ndarray, hidden: int) -> de.ELMRegressor:
    return de.ELMRegressor(hidden, random_state=0).fit(X, y)


def milliseconds(job: Callable[[], object], repeats: int) -> float:
    """After a warm-up, and a pause in which the last job's BLAS threads stop spinning."""
    time.sleep(repeats / 100)
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[1:])


def command(*words: object) -> None:
    line = [sys.executable, "-m", "daskelm", *map(str, words)]
    subprocess.run(line, capture_output=True, check=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40)
    repeats = parser.parse_args(arguments).repeats

    X = np.random.default_rng(0).standard_normal((_ROWS, harness.INPUTS))
    y, fits = np.sin(X[:, 0]), []
    for inputs, hidden in _SIZES:
        jobs = (partial(way, X[:, :inputs].copy(), y, hidden) for way in (with_numpy, with_daskelm))
        plain, ours = (milliseconds(job, repeats) for job in jobs)
        fits.append((inputs, hidden, f"{plain:.1f} ms", f"{ours:.1f} ms", f"{ours / plain:.2f}"))

    numbers = pd.DataFrame(X).add_prefix("x")
    mixed = numbers.iloc[:, :10].assign(kind=np.where(y > 0, "up", "down"))
    kinds = {"an array": X, "a frame of 100 numbers": numbers, "a frame with a category": mixed}
    times = {}
    for name, rows in kinds.items():
        predict = partial(with_daskelm(rows, y, 1000).predict, rows[:1])
        times[f"one row of {name}"] = milliseconds(predict, repeats)
    times["daskelm --help"] = milliseconds(partial(command, "--help"), repeats // 8 + 1)
    with tempfile.TemporaryDirectory() as folder:
        store, model = de.write_dataset(Path(folder, "d.zarr"), X, y).path, Path(folder, "m.elm")
        fit = partial(command, "fit", store, model, "--select", "none", "--overwrite")
        if repeats > 1:
            times["daskelm fit, with no search"] = milliseconds(fit, repeats // 8 + 1)
    print(harness.describe_machine())
    harness.print_table(("inputs", "units", "NumPy", "daskelm", "time ratio"), fits)
    harness.print_table(("job", "time"), [(job, f"{ms:,.2f} ms") for job, ms in times.items()])


if __name__ == "__main__":
    main()

"""What a search costs, beside one plain fit and beside scikit-learn's GridSearchCV.

The grid is 8 widths × 12 alphas × 5 folds for each sigma. Each figure is the best of the rounds.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness

SIGMA = harness.INPUTS**-0.5
ALPHAS = np.logspace(-2, 3.5, 12)


def grid(hidden: int, n_sigmas: int) -> dict[str, Any]:
    sigmas = SIGMA * 2.0 ** (np.arange(n_sigmas) / 2 - (n_sigmas - 1) / 4)
    return {"widths": hidden * np.arange(1, 9) // 8, "sigmas": sigmas, "alphas": ALPHAS}


def measure(store: Path, classes: bool, hidden: int, n_sigmas: int) -> tuple[float, int]:
    """The seconds and the peak bytes of a search or, with no sigmas, of one fit."""
    import daskelm as de

    warnings.simplefilter("ignore", de.errors.SelectionWarning)
    if n_sigmas:
        model = (de.ELMClassifierCV if classes else de.ELMRegressorCV)(**grid(hidden, n_sigmas))
    else:
        model = (de.ELMClassifier if classes else de.ELMRegressor)(hidden)
    data = de.open_dataset(store, y="label" if classes else "y")
    warm = min(len(data.X), 4 * hidden)
    model.set_params(random_state=0, precision="float32").fit(data.X[:warm], data.y[:warm])
    start = time.perf_counter()
    model.set_params(precision="auto").fit(data.X, data.y)
    return time.perf_counter() - start, harness.peak_bytes()


def beside_grid_search(store: Path, hidden: int) -> list[tuple[str, float, Any]]:
    """In memory, with the same folds and the same scaled inputs."""
    from sklearn.model_selection import GridSearchCV, KFold

    import daskelm as de

    warnings.simplefilter("ignore", de.errors.SelectionWarning)
    data, axes = de.open_dataset(store), grid(hidden, 1)
    X, y, cv = data.X.compute(), data.y.compute(), KFold(5, shuffle=True, random_state=0)
    ours = de.ELMRegressorCV(**axes, cv=cv, scaling=None, random_state=0).fit(X, y)
    values = {"n_hidden": axes["widths"], "sigma": axes["sigmas"], "alpha": axes["alphas"]}
    one = de.ELMRegressor(scaling=None, precision="float32", random_state=0)
    searches = {"ELMRegressorCV": ours, "GridSearchCV": GridSearchCV(one, values, cv=cv, n_jobs=-1)}
    results = []
    for name, search in searches.items():
        start = time.perf_counter()
        chosen = search.fit(X, y).best_params_
        results.append(
            (name, time.perf_counter() - start, {k: f"{v:.4g}" for k, v in chosen.items()})
        )
    return results


def write_store(path: Path, rows: int) -> None:
    """With an array of two labels beside y."""
    import zarr

    harness.write_store(path, rows)
    group = zarr.open_group(path)
    group.create_array("label", data=(group["y"][:] > 0).astype(np.int8), chunks=(2**16,))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rows-in-memory", type=int, default=50_000, help="0 skips GridSearchCV")
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments)

    cases = [(classes, n_sigmas) for classes in (False, True) for n_sigmas in (0, 1, 5)]
    runs: dict[tuple[bool, int], list[tuple[float, int]]] = {case: [] for case in cases}
    print(f"{options.rows:,} x {harness.INPUTS} rows; {harness.describe_machine()}")
    with tempfile.TemporaryDirectory() as folder:
        store, small = Path(folder, "large.zarr"), Path(folder, "small.zarr")
        harness.in_new_process(write_store, store, options.rows)
        for classes, n_sigmas in cases * options.rounds:
            found = harness.in_new_process(measure, store, classes, options.hidden, n_sigmas)
            runs[classes, n_sigmas].append(found)
        table = []
        for classes, n_sigmas in cases:
            (seconds, peak), plain = min(runs[classes, n_sigmas]), min(runs[classes, 0])[0]
            job = "two classes" if classes else "regression", n_sigmas or "", 480 * n_sigmas or 1
            table.append(
                (*job, f"{seconds:.1f} s", f"{seconds / plain:.2f}", harness.megabytes(peak))
            )
        harness.print_table(("task", "sigmas", "fits", "time", "time ratio", "peak memory"), table)

        if options.rows_in_memory:
            harness.in_new_process(harness.write_store, small, options.rows_in_memory)
            results = beside_grid_search(small, options.hidden)
            table = [(n, f"{s:.2f} s", f"{s / results[0][1]:.0f}", c) for n, s, c in results]
            harness.print_table(("search", "time", "time ratio", "choice"), table)


if __name__ == "__main__":
    main()

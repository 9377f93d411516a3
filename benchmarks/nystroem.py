"""A kernel model with Nyström centres, beside scikit-learn's Nystroem and Ridge.

Both read the same store, and use the Gaussian kernel with the same width, centres and alpha,
on float32 inputs. Each runs in a new process, after a warm-up.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness

SIGMA, ALPHA = 0.1, 0.1


def ours(store: Path, centres: int, kernel: str = "gaussian") -> Any:
    import daskelm as de

    data = de.open_dataset(store)
    model = de.NNKRegressor(SIGMA, alpha=ALPHA, n_centers=centres, kernel=kernel, random_state=0)
    model.set_params(scaling=None).fit(data.X, data.y)
    np.save(store.with_suffix(".npy"), model.centers_.astype(np.float32))  # for the peer
    return model


def ours_with_nnk(store: Path, centres: int) -> Any:
    return ours(store, centres, "nnk")


def theirs(store: Path, centres: int) -> Any:
    import zarr
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    X, y = (zarr.open_array(store / array, mode="r")[:] for array in ("X", "y"))
    features = Nystroem(gamma=SIGMA**2 / 2, n_components=centres, random_state=0)
    features.fit(np.load(store.with_suffix(".npy")))
    return make_pipeline(features, Ridge(ALPHA, copy_X=False).fit(features.transform(X), y))


def measure(train: Callable[..., Any], store: Path, small: Path, centres: int) -> list[float]:
    """Seconds, peak bytes, and R² on the small store, whose rows are others."""
    import zarr

    train(small, centres)
    start = time.perf_counter()
    model = train(store, centres)
    seconds, peak = time.perf_counter() - start, harness.peak_bytes()
    X, y = (zarr.open_array(small / array, mode="r")[-20_000:] for array in ("X", "y"))
    return [seconds, peak, model.score(X, y)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--centres", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as folder:
        store, large, small = (Path(folder, f"{name}.zarr") for name in "abc")
        harness.in_new_process(harness.write_store, store, options.rows)
        harness.in_new_process(harness.write_store, large, 10 * options.rows)
        harness.in_new_process(harness.write_store, small, options.rows // 8, harness.INPUTS, 1)

        def run(train: Callable[..., Any], where: Path = store) -> list[float]:
            return harness.in_new_process(measure, train, where, small, options.centres)

        ways = {"daskelm": ours, "scikit-learn": theirs, "daskelm, NNK": ours_with_nnk}
        rounds = [[run(train) for train in ways.values()] for _ in range(options.rounds)]
        results = dict(zip(ways, map(min, zip(*rounds, strict=True)), strict=True))
        results["daskelm, ten times the rows"] = run(ours, large)

    print(f"{options.rows:,} x {harness.INPUTS} rows, {options.centres:,} centres")
    print(harness.describe_machine())
    fastest = results["daskelm"][0]
    table = [
        (name, f"{seconds:.2f} s", f"{seconds / fastest:.2f}", harness.megabytes(peak), f"{r2:.3f}")
        for name, (seconds, peak, r2) in results.items()
    ]
    harness.print_table(("way", "time", "time ratio", "peak memory", "R² on new rows"), table)


if __name__ == "__main__":
    main()

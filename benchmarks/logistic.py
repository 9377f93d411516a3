"""Binary logistic regression on the hidden layer, beside dask-ml's on the same features.

dask-ml gets those features ready and in memory, in the precision that suits each of its solvers.
Its time is that of the fewest iterations, in steps of a fifth, that come within 1e-5 of our
objective.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.search import write_store

ALPHA = 1.0


def ours(store: Path, hidden: int, cache: str) -> tuple[Any, float, int]:
    import daskelm as de

    data = de.open_dataset(store, y="label")
    model = de.ELMClassifier(hidden, loss="logistic", alpha=ALPHA, cache=cache, random_state=0)
    model.set_params(precision="float32").fit(data.X[:500], data.y[:500])
    start = time.perf_counter()
    model.set_params(precision="auto").fit(data.X, data.y)
    return model, time.perf_counter() - start, harness.peak_bytes()


def objective(model: Any, store: Path, coef: np.ndarray, intercept: float) -> float:
    import dask.array as da

    import daskelm as de

    data = de.open_dataset(store, y="label")
    margins = (2.0 * data.y - 1) * (model.hidden_features(data.X) @ coef.astype(float) + intercept)
    return float(da.logaddexp(0, -margins).sum()) + ALPHA * float(coef @ coef)


def theirs(model: Any, store: Path, solver: str, iterations: int) -> tuple[Any, float, int]:
    from dask_ml.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    import daskelm as de

    warnings.simplefilter("ignore")
    data = de.open_dataset(store, y="label")
    H = model.hidden_features(data.X).astype("f8" if solver == "lbfgs" else "f4").persist()
    y = data.y.rechunk((H.chunks[0],)).persist()
    peer = LogisticRegression(C=1 / (2 * ALPHA), solver=solver, max_iter=iterations, tol=1e-12)
    with threadpool_limits(1):
        start = time.perf_counter()
        peer.fit(H, y)
    return (peer.coef_, peer.intercept_), time.perf_counter() - start, harness.peak_bytes()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument(
        "--solvers", nargs="*", default=["lbfgs:30", "newton:3"], metavar="NAME:FIRST"
    )
    parser.add_argument(
        "--patience", type=float, default=120, help="seconds, for one of their fits"
    )
    options = parser.parse_args(arguments)

    print(f"{options.rows:,} x {harness.INPUTS} rows; {harness.describe_machine()}")
    with tempfile.TemporaryDirectory() as folder:
        store, table = Path(folder, "rows.zarr"), []
        harness.in_new_process(write_store, store, options.rows)
        for cache in ("none", "auto"):
            model, seconds, peak = harness.in_new_process(ours, store, options.hidden, cache)
            table.append(
                [f"daskelm, cache {cache} ({model.cache_})", model.n_iter_, 0, seconds, peak]
            )
        least = objective(model, store, model.coef_[0], model.intercept_[0])
        for solver, first in (entry.split(":") for entry in options.solvers):
            for iterations in np.unique(np.ceil(int(first) * 1.2 ** np.arange(30))).astype(int):
                found, seconds, peak = harness.in_new_process(
                    theirs, model, store, solver, iterations
                )
                excess = objective(model, store, *found) / least - 1
                print(
                    f"{solver}, {iterations} iterations: {excess:.1e} in {seconds:.1f} s",
                    flush=True,
                )
                if excess < 1e-5 or seconds > options.patience:
                    break
            table.append([f"dask-ml, {solver}", iterations, excess, seconds, peak])
    harness.print_table(
        ("way", "iterations", "objective above ours", "time", "time ratio", "peak memory"),
        [
            (
                name,
                n,
                f"{excess:.1g}",
                f"{s:.1f} s",
                f"{s / table[1][3]:.1f}",
                harness.megabytes(peak),
            )
            for name, n, excess, s, peak in table
        ],
    )


if __name__ == "__main__":
    main()

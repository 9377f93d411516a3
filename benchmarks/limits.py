"""Training and prediction beside the bare matrix products of the same shapes, at several widths.

The products are XW and HᵀH for training, and XW and Hβ for prediction, in float32, on a batch that
is in memory already. They run on all cores, with the size of batch that suits them best. The jobs
read a compressed store, and prediction is also timed from memory. Products and jobs take turns, and
a share of their speed is a median over the rounds. The *limit* is the products' operations at the
best rate of one large product, and its share is that of the best round.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import daskelm as de
from benchmarks import harness
from daskelm.maths.features.layer import aligned_buffer

_BATCH_ROWS = (256, 1024, 4096, 8192)
_JOBS = ("training", "prediction", "prediction from memory")


def multiply(n_rows: int, hidden: int, trains: bool, batch_rows: int) -> None:
    """Do the products for this many rows, with one thread of BLAS on each core."""
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

    def on_one_core(_: int) -> None:
        X = np.ones((batch_rows, harness.INPUTS), np.float32)
        W, coef = np.ones((harness.INPUTS, hidden), np.float32), np.ones(hidden, np.float32)
        H = aligned_buffer(batch_rows, hidden, np.float32)[:, :hidden]
        gram = np.empty((hidden, hidden), np.float32)
        for first in range(0, n_rows // n_cores, batch_rows):
            part = H[: n_rows // n_cores - first]
            np.matmul(X[: len(part)], W, out=part)
            if trains:
                np.matmul(part.T, part, out=gram)
            else:
                np.matmul(part, coef)

    with threadpool_limits(1), ThreadPoolExecutor(n_cores) as pool:
        list(pool.map(on_one_core, range(n_cores)))


def seconds(job: Callable[[], object]) -> float:
    time.sleep(0.15)  # in which the last job's BLAS threads stop spinning
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure(store: Path, hidden: int, rounds: int) -> np.ndarray:
    """Return the seconds, by [round, job, products or daskelm]."""
    data = de.open_dataset(store)
    model = de.ELMRegressor(hidden, random_state=0)
    in_memory = data.X.compute()
    jobs = (
        lambda: model.fit(data.X, data.y),
        lambda: model.predict(data.X).compute(),
        lambda: model.predict(in_memory),
    )
    pairs = []
    for name, job in zip(_JOBS, jobs, strict=True):
        job()  # to warm up
        products = partial(multiply, len(data.X), hidden, name == "training")
        ways = [partial(products, batch_rows) for batch_rows in _BATCH_ROWS]
        pairs.append((min(2 * ways, key=seconds), job))
    return np.array([[list(map(seconds, pair)) for pair in pairs] for _ in range(rounds)])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 1024, 2048])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)

    rates, runs = [], {}
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "train.zarr")
        harness.in_new_process(harness.write_store, store, options.rows)
        for hidden in options.hidden:
            rates.append(harness.in_new_process(harness.product_rates, 1e6 * options.rows)[0])
            runs[hidden] = harness.in_new_process(measure, store, hidden, options.rounds)

    table = []
    for i, job in enumerate(_JOBS):
        for hidden, times in runs.items():
            operations = 2 * harness.INPUTS * hidden + (hidden**2 if job == "training" else 0)
            bare, ours = times[:, i].T
            shares = np.median(bare / ours), options.rows * operations / max(rates) / ours.min()
            cells = [f"{np.median(values):.2f} s" for values in (bare, ours)]
            table.append((job, f"{hidden:,}", *cells, *(f"{share:.0%}" for share in shares)))
    print(f"{options.rows:,} x {harness.INPUTS} rows; at best {max(rates) / 1e9:.0f} GFLOP/s")
    print(harness.describe_machine())
    header = ("job", "units", "products", "daskelm", "share of their speed", "share of the limit")
    harness.print_table(header, table)


if __name__ == "__main__":
    main()

"""Conjugate gradients on a wide model, beside the exact solve and the limit of any such solve.

The limit is n (2 d h + h²) operations at the best float32 matrix-product rate of all cores.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness


def fit(store: Path, hidden: int, solver: str) -> dict[str, Any]:
    import daskelm as de

    data = de.open_dataset(store)
    de.ELMRegressor(8, solver=solver, precision="float32").fit(data.X[:999], data.y[:999])
    start = time.perf_counter()
    model = de.ELMRegressor(hidden, solver=solver, random_state=0).fit(data.X, data.y)
    seconds, peak = time.perf_counter() - start, harness.peak_bytes()
    predictions = (model.predict(data.X) / data.y.std()).compute()
    way = f"{model.solver_}, {model.precision_}"
    return {"way": way, "passes": model.n_iter_, "seconds": seconds, "peak": peak, "y": predictions}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--hidden", type=int, default=4096)
    options = parser.parse_args(arguments)

    operations = options.rows * (2 * harness.INPUTS * options.hidden + options.hidden**2)
    rates, runs = [], []
    with tempfile.TemporaryDirectory() as folder:
        harness.in_new_process(harness.write_store, store := Path(folder, "d.zarr"), options.rows)
        for solver in ("gram", "cg"):
            rates.append(harness.in_new_process(harness.product_rates, operations / 20)[0])
            runs.append(harness.in_new_process(fit, store, options.hidden, solver))

    limit = operations / max(rates)
    print(f"{options.rows:,} x {harness.INPUTS} rows, {options.hidden:,} units")
    print(f"{harness.describe_machine()}\nLimit: {limit:.1f} s at {max(rates) / 1e9:.0f} GFLOP/s")
    table = [
        (
            *(run["way"], run["passes"], f"{run['seconds']:.1f} s"),
            *(f"{limit / run['seconds']:.2f}", harness.megabytes(run["peak"])),
            f"{np.abs(run['y'] - runs[0]['y']).max():.1e}",
        )
        for run in runs
    ]
    header = "solver", "passes", "time", "limit / time", "peak memory", "worst row, over y's spread"
    harness.print_table(header, table)


if __name__ == "__main__":
    main()

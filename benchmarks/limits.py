"""Training and prediction as shares of the machine's limit, at several widths.

A limit is the job's operations at the best float32 matrix-product rate of all cores in this run:
n (2 d h + h²) for training, and 2 n d h for prediction. Both read a compressed store. Each round
runs every width in a new process, after a warm-up.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import harness


def measure(store: Path, small: Path, hidden: int) -> tuple[float, float, int]:
    """The seconds to open and train, the seconds to predict, and the peak bytes of training."""
    import daskelm as de

    for path, precision in ((small, "float32"), (store, "auto")):
        start = time.perf_counter()
        data = de.open_dataset(path)
        model = de.ELMRegressor(hidden, precision=precision, random_state=0).fit(data.X, data.y)
        trained, peak = time.perf_counter(), harness.peak_bytes()
        model.predict(data.X).compute()
    return trained - start, time.perf_counter() - trained, peak


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 1024, 2048])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(arguments)

    rates, runs = [], {hidden: [] for hidden in options.hidden}
    with tempfile.TemporaryDirectory() as folder:
        store, small = Path(folder, "train.zarr"), Path(folder, "small.zarr")
        harness.in_new_process(harness.write_store, store, options.rows)
        harness.in_new_process(harness.write_store, small, options.rows // 8)
        for _ in range(options.rounds):
            rates.append(harness.in_new_process(harness.product_rates, 1e6 * options.rows))
            for hidden, found in runs.items():
                found.append(harness.in_new_process(measure, store, small, hidden))

    peak_rate, usual_rate = max(best for best, _ in rates), statistics.median(m for _, m in rates)

    def cells(operations: int, seconds: tuple[float, ...]) -> tuple[str, str]:
        limit, best = options.rows * operations / peak_rate, min(seconds)
        return f"{best:.2f} s", f"{limit / best:.1%} ({limit / statistics.median(seconds):.1%})"

    table = []
    for hidden, found in runs.items():
        training, predicting, peaks = zip(*found, strict=True)
        projection = 2 * harness.INPUTS * hidden
        shares = *cells(projection + hidden**2, training), *cells(projection, predicting)
        table.append((f"{hidden:,}", *shares, harness.megabytes(max(peaks))))
    print(f"{options.rows:,} x {harness.INPUTS} rows")
    print(f"At most {peak_rate / 1e9:.0f} GFLOP/s, and {usual_rate / 1e9:.0f} sustained")
    print(harness.describe_machine())
    share = "share of limit (median)"
    harness.print_table(("units", "training", share, "prediction", share, "peak memory"), table)


if __name__ == "__main__":
    main()

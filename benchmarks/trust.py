"""What stability costs beside one fit, and how tight a certificate is on many rows."""

import argparse
import math
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks import harness
from benchmarks.search import write_store


def measure(store: Path, hidden: int, job: str, workers: int) -> tuple[float, int]:
    """The seconds and the peak bytes."""
    import daskelm as de

    warnings.simplefilter("ignore", de.errors.SelectionWarning)
    data = de.open_dataset(store, y="label")
    X, y, side = data.X, data.y, math.isqrt(len(data.X))
    model = de.ELMClassifier(hidden, precision="float32", random_state=0).fit(X[:2000], y[:2000])
    de.estimate_stability(model, X[:2000], y[:2000])
    model.set_params(precision="auto")
    widths = [hidden >> halvings for halvings in range(5)]
    search = de.ELMClassifierCV(widths, method="hypothesis_stability_bound", random_state=0)
    with de.config(workers=workers):
        start = time.perf_counter()
        if job == "estimate":
            de.estimate_stability(model, X, y, blocks=side, block_size=side)
        else:
            (search if job == "search" else model).fit(X, y)
    return time.perf_counter() - start, harness.peak_bytes()


def certified(store: Path, hidden: int) -> list[str]:
    """The last hundredth of the rows is the test set."""
    import daskelm as de

    data = de.open_dataset(store, y="label")
    n = len(data.X) * 100 // 101
    model = de.ELMClassifier(hidden, random_state=0).fit(data.X[:n], data.y[:n])
    start = time.perf_counter()
    found = de.certify(model, data.X[:n], data.y[:n], "occam")
    seconds, error = time.perf_counter() - start, 1 - model.score(data.X[n:], data.y[n:])
    return [f"{n:,}", f"{error:.2%}", f"{found.bound:.2%}", f"{seconds:.0f} s"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--certified-rows", type=int, default=10_000_000, help="0 skips that")
    parser.add_argument("--certified-hidden", type=int, default=1000)
    options = parser.parse_args(arguments)

    print(f"{options.rows:,} x {harness.INPUTS} rows; {harness.describe_machine()}")
    with tempfile.TemporaryDirectory() as folder:
        store, large = Path(folder, "rows.zarr"), Path(folder, "more.zarr")
        harness.in_new_process(write_store, store, options.rows)
        jobs = [("fit", 2), ("estimate", 2), ("estimate", 1), ("search", 2), ("fit", 2)]
        found = [harness.in_new_process(measure, store, options.hidden, *job) for job in jobs]
        fit = min(found[0], found[-1])[0]
        harness.print_table(
            ("job", "workers", "time", "time ratio", "peak memory"),
            [
                (*job, f"{seconds:.1f} s", f"{seconds / fit:.2f}", harness.megabytes(peak))
                for job, (seconds, peak) in zip(jobs, found, strict=True)
            ],
        )
        if options.certified_rows:
            harness.in_new_process(write_store, large, options.certified_rows * 101 // 100)
            row = harness.in_new_process(certified, large, options.certified_hidden)
            harness.print_table(("rows", "test error", "Occam's bound", "time to certify"), [row])


if __name__ == "__main__":
    main()

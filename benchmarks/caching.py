"""Gradient descent with H stored or made again in each pass, after Figure 1 of Oneto et al.

The first iteration is the time of a fit that stops after one. A later one is the mean of the rest.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks import harness
from benchmarks.search import write_store


def measure(store: Path, hidden: int, cache: str, limit: str, passes: int) -> tuple | None:
    """The cache that was used, the seconds of 1 and of all the passes, and the peak bytes."""
    import daskelm as de

    warnings.simplefilter("ignore", de.errors.ConvergenceWarning)
    data, seconds = de.open_dataset(store, y="label"), []
    model = de.ELMClassifier(hidden, loss="hinge", solver="sgd", precision="float32", cache=cache)
    with de.config(memory_limit=limit):
        try:
            model.set_params(max_iter=3).fit(data.X[:500], data.y[:500])
            for count in (1, passes):
                start = time.perf_counter()
                model.set_params(max_iter=count, tol=0, random_state=0).fit(data.X, data.y)
                seconds.append(time.perf_counter() - start)
        except de.errors.MemoryLimitError:
            return None
    return seconds[1], seconds[0], model.cache_, harness.peak_bytes()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--hidden", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--passes", type=int, default=15)
    parser.add_argument("--memory-limit", default="1.5GB")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments)

    print(f"{options.rows:,} x {harness.INPUTS} rows; {harness.describe_machine()}")
    with tempfile.TemporaryDirectory() as folder:
        store, table = Path(folder, "rows.zarr"), []
        harness.in_new_process(write_store, store, options.rows)
        for hidden in options.hidden:
            runs: dict[str, list[tuple]] = {}
            for cache in ("none", "memory", "disk", "auto") * options.rounds:
                job = store, hidden, cache, options.memory_limit, options.passes
                if found := harness.in_new_process(measure, *job):
                    runs.setdefault(cache, []).append(found)
            best = min(min(found)[0] for cache, found in runs.items() if cache != "auto")
            for cache, found in runs.items():
                total, first, used, peak = min(found)
                later = (total - first) / (options.passes - 1)
                name = f"auto: {used}" if cache == "auto" else cache
                times = (f"{seconds:.3f} s" for seconds in (first, later))
                table.append(
                    (f"{hidden:,}", name, *times, f"{total / best:.2f}", harness.megabytes(peak))
                )
    harness.print_table(
        ("units", "cache", "first", "later", "total over best", "peak memory"), table
    )


if __name__ == "__main__":
    main()

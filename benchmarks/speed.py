"""Training time beside the peers and the machine's limit.

The limit is n (2 d h + h²) operations at the best float32 matrix-product rate of all cores. Each
round measures that rate and then runs every contender in a new process, after a warm-up on a small
store. The table gives the best round of each, and the median.
"""

import argparse
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from benchmarks import harness
from benchmarks.contenders import CONTENDERS

_PEERS = {"hpelm": "hpelm", "scikit-elm": "skelm"}


def measure(name: str, store: Path, small: Path, hidden: int) -> tuple[float, int, float]:
    """Seconds, peak bytes, and R² on the first rows, which shows that the work was done."""
    import zarr

    train = CONTENDERS[name]()
    train(small, hidden)
    start = time.perf_counter()
    predict = train(store, hidden)
    seconds, peak = time.perf_counter() - start, harness.peak_bytes()
    X, y = (zarr.open_array(store / array, mode="r")[:10_000] for array in ("X", "y"))
    return seconds, peak, float(1 - ((predict(X) - y) ** 2).mean() / y.var())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run the contenders whose name has this text")
    options = parser.parse_args(arguments)

    absent = [peer for peer, module in _PEERS.items() if not find_spec(module)]
    names = [n for n in CONTENDERS if options.only in n and not n.startswith(tuple(absent))]
    operations = options.rows * (2 * harness.INPUTS * options.hidden + options.hidden**2)
    rates, runs = [], {name: [] for name in names}
    with tempfile.TemporaryDirectory() as folder:
        store, small = Path(folder, "train.zarr"), Path(folder, "small.zarr")
        harness.in_new_process(harness.write_store, store, options.rows)
        harness.in_new_process(harness.write_store, small, options.rows // 8)
        for _ in range(options.rounds):
            rates.append(harness.in_new_process(harness.product_rates, operations))
            for name in names:
                runs[name].append(
                    harness.in_new_process(measure, name, store, small, options.hidden)
                )

    best_rates, sustained = zip(*rates, strict=True)
    limit = operations / max(best_rates)
    print(f"{options.rows:,} x {harness.INPUTS} rows, {options.hidden:,} units")
    print(harness.describe_machine())
    print(f"Limit: {limit:.2f} s at {max(best_rates) / 1e9:.0f} GFLOP/s")
    print(f"Sustained in each round: {', '.join(f'{r / 1e9:.0f}' for r in sustained)} GFLOP/s")
    shares = [operations / r / run[0] for r, run in zip(sustained, runs[names[0]], strict=True)]
    print(f"{names[0]} against that: {', '.join(f'{share:.0%}' for share in shares)}")
    if absent:
        print(f"Not installed: {', '.join(absent)}")
    fastest_of_first, table = min(runs[names[0]])[0], []
    for name in names:
        seconds, peaks, scores = zip(*runs[name], strict=True)
        best = min(seconds)
        times = f"{best:.2f} s", f"{statistics.median(seconds):.2f} s"
        ratios = f"{limit / best:.0%}", f"{best / fastest_of_first:.2f}"
        table.append((name, *times, *ratios, harness.megabytes(max(peaks)), f"{scores[0]:.3f}"))
    header = ("way", "best", "median", "share of limit", "time ratio", "peak memory", "R²")
    harness.print_table(header, table)


if __name__ == "__main__":
    main()

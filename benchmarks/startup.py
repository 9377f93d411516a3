"""Whole commands on a CSV file of 1,000 rows, beside release 0.1.0.

The first run is that of a fresh copy of each package, with no compiled kernels. The later runs of
the two take turns, and their times are medians.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness

_PINNED = ("--target", "y", "--hidden", 1000, "--sigma", 0.3, "--alpha", 1, "--overwrite")


def write_table(path: Path) -> None:
    """Write ten columns of numbers, a category and a target."""
    X = np.random.default_rng(0).standard_normal((1000, 11))
    table = pd.DataFrame(X[:, :10]).add_prefix("x").assign(kind=np.where(X[:, 10] > 0, "up", "no"))
    table.assign(y=np.sin(X[:, 0]) + (X[:, 10] > 0)).to_csv(path, index=False)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args(arguments).rounds

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        old, new = harness.install_versions(folder).values()
        rows, out = folder / "rows.csv", folder / "out.csv"
        write_table(rows)

        def seconds(package: Path, command: str, model: str = "pinned.elm") -> float:
            words = {
                "fit": (rows, package / model, *_PINNED),
                "predict": (package / model, rows, out, "--overwrite"),
            }
            return harness.run_command(command, *words[command], package=package)["wall"]

        def medians(*jobs: tuple) -> list[float]:
            runs = [[seconds(*job) for job in jobs] for _ in range(rounds)]
            return [statistics.median(times) for times in zip(*runs, strict=True)]

        times = {"the first `fit`": [seconds(package, "fit") for package in (old, new)]}
        for command in ("fit", "predict"):
            times[f"`{command}`"] = medians((old, command), (new, command))
        grown = ("fit", rows, new / "grown.elm", "--target", "y", "--layer", "grown")
        harness.run_command(*grown, package=new)
        seconds(new, "predict", "grown.elm")
        times["`predict`, now with a grown layer"] = medians(
            (old, "predict"), (new, "predict", "grown.elm")
        )
    print(harness.describe_machine())
    table = [(job, f"{a:.2f} s", f"{b:.2f} s", f"{b / a:.2f}") for job, (a, b) in times.items()]
    harness.print_table(("command", "0.1.0", "now", "time ratio"), table)


if __name__ == "__main__":
    main()

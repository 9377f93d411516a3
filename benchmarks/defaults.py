"""Default fits of real tables as whole commands: beside release 0.1.0, and beside `daskelm plan`.

0.1.0 has only the random layer, so its default fit is compared with `--layer random`. Every command
runs after its kernels have been compiled.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness, tables
from benchmarks.tables import TABLES, Table

_COMPARED_ROWS = range(10_000, 50_001)  # of training, in the tables on which 0.1.0 runs


def fit(files: Path, table: Table, package: Path, *options: Any) -> dict[str, Any]:
    """Return the result of the command, with the model's test "error"."""
    model, run = files / "model.elm", harness.run_command
    words = ("fit", files / "train.csv", model, "--overwrite", *_options(table), *options)
    result = run(*words, package=package)
    scores = run("evaluate", model, files / "test.csv", package=package)
    return result | {"error": 1 - scores["accuracy"] if table.classifies else scores["rmse"]}


def _options(table: Table) -> tuple[str, ...]:
    task = "classification" if table.classifies else "regression"
    return "--target", "target", "--task", task, "--seed", "0"


def write_split(folder: Path, table: Table, files: Path) -> int:
    """Write the training and the test rows as CSV files, and return the number of the former."""
    X, y, X_test, y_test = tables.split(folder, table)
    X.assign(target=y).to_csv(files / "train.csv", index=False)
    X_test.assign(target=y_test).to_csv(files / "test.csv", index=False)
    return len(y)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    options = parser.parse_args(arguments)

    searches, plans, speedups, error_ratios = [], [], [], []
    warmed_up = set()
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch)
        release, current = harness.install_versions(files).values()
        for name in options.tables:
            table = TABLES[name]
            n_rows = write_split(options.folder, table, files)
            ways = {"default": (current,), "random": (current, "--layer", "random")}
            if n_rows in _COMPARED_ROWS:
                ways["0.1.0"] = (release,)
            results = {}
            for way, words in ways.items():
                if (way, table.classifies) not in warmed_up:
                    fit(files, table, *words)
                    warmed_up.add((way, table.classifies))
                results[way] = fit(files, table, *words)

            row = [f"`{name}`"]
            for way, more in (("default", ()), ("random", ("--layer", "random"))):
                words = ("plan", files / "train.csv", *_options(table), *more)
                plan = harness.run_command(*words, package=current)
                planned = (plan["if_grown"] if "members" in results[way] else plan)["seconds"]
                taken = results[way]["wall"]
                row.append(f"{planned:.1f} / {taken:.1f} s ({planned / taken:.2f})")
            plans.append(row)
            if old := results.get("0.1.0"):
                new = results["random"]
                speedups.append([old[key] / new[key] for key in ("seconds", "wall")])
                error_ratios.append(new["error"] / old["error"])
                cells = (f"{run['error']:.4g}, {run['seconds']:.1f} s" for run in (old, new))
                gains = (f"{gain:.1f}×" for gain in speedups[-1])
                searches.append((f"`{name}`", f"{n_rows:,}", *cells, *gains))
                print(*searches[-1], sep="; ")
            print(*row, sep="; ", flush=True)

    print(harness.describe_machine())
    header = ("table", "training rows", "0.1.0", "now", "speed", "as whole commands")
    harness.print_table(header, searches)
    if searches:
        speed, whole = np.exp(np.log(speedups).mean(axis=0))
        error = np.exp(np.log(error_ratios).mean())
        print(f"Geometric means: speed {speed:.1f}×, as commands {whole:.1f}×, error {error:.3f}")
    harness.print_table(("table", "default: planned / taken", "random layer"), plans)


if __name__ == "__main__":
    main()

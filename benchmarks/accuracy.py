"""Held-out scores of `daskelm fit` with no option but the target, from raw files."""

import argparse
from pathlib import Path

from benchmarks import harness, tables


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    options, more = parser.parse_known_args(arguments)

    table = []
    for name, train, test, target in tables.split_tables(options.folder):
        model = train.with_name("m.elm")
        fit = harness.run_command("fit", train, model, "--target", target, "--overwrite", *more)
        scores = harness.run_command("evaluate", model, test)
        key = "r2" if "r2" in scores else "accuracy"
        chosen = f"{fit['hidden']:,}", f"{fit['sigma']:.3g}", f"{fit['alpha']:g}"
        cost = f"{fit['wall']:.0f} s", harness.megabytes(fit["peak"])
        table.append((name, key, f"{scores[key]:.4f}", *chosen, *cost))
    print(harness.describe_machine())
    header = ("table", "score", "held out", "units", "sigma", "alpha", "time", "peak memory")
    harness.print_table(header, table)


if __name__ == "__main__":
    main()

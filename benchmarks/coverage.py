"""The coverage of 90% intervals in each fifth of the prediction, and of 90% sets in each class.

A random fifth of a table is the test set, another fifth calibrates, and the rest train the default
fit. The figures are means over the splits, and "least" is the lowest of any fifth or class in any.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import accuracy, harness, tables

NAMES = ["california", "kc_house", "bank_marketing"]


def measure(model: Any, X: pd.DataFrame, y: np.ndarray) -> list[float]:
    """Return the mean size, the mean coverage, and then that of each fifth or class."""
    if hasattr(model, "classes_"):
        sets, truth = model.predict_set(X), y[:, None] == model.classes_
        return [sets.sum(axis=1).mean(), sets[truth].mean(), *np.mean(sets, axis=0, where=truth)]
    lower, upper = model.predict_interval(X).T
    is_covered = (lower <= y) & (y <= upper)
    fifths = np.array_split(is_covered[np.argsort(model.predict(X))], 5)
    return [np.mean(upper - lower), is_covered.mean(), *map(np.mean, fifths)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="the number of random splits")
    options = parser.parse_args(arguments)

    rows = []
    for name in NAMES:
        table = tables.TABLES[name]
        results: dict[str, list[list[float]]] = {"plain": [], "conditional": []}
        for seed in range(options.seeds):
            X, y, X_test, y_test = tables.split(options.folder, table, seed)
            n = len(y_test)
            with warnings.catch_warnings(action="ignore"):
                model, _ = accuracy.fit_daskelm("auto", (X[n:], y[n:]), table.classifies, seed)
                for way, by_seed in results.items():
                    model.calibrate(X[:n], y[:n], conditional=way == "conditional")
                    by_seed.append(measure(model, X_test, y_test.to_numpy()))
        for way, by_seed in results.items():
            size, overall, *parts = np.mean(by_seed, axis=0)
            shares = ", ".join(f"{share:.1%}" for share in parts)
            least = np.min(np.array(by_seed)[:, 2:])
            shown_size = f"{size:,.2f}" if table.classifies else f"{size:,.0f}"
            rows.append((f"`{name}`", way, f"{overall:.1%}", shares, f"{least:.1%}", shown_size))
    header = ("table", "calibration", "coverage", "by fifth or class", "least", "mean size")
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()

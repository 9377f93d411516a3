"""The test score of the model that hypothesis stability chooses on real tables, beside k-fold's.

FOLDER holds the files that `tables.py` names. A random fifth of each table is kept for the test.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import daskelm as de
from benchmarks import harness, tables

METHODS = ("kfold", "hypothesis_stability", "hypothesis_stability_bound")
NAMED_GRID = {"widths": (32, 128, 512), "sigmas": 0.3, "alphas": 10.0 ** np.arange(5, -4, -1)}
SETTINGS: dict[str, dict[str, Any]] = {
    "named": NAMED_GRID,
    "default": {},
    "logistic": {
        "loss": "logistic",
        "widths": (32, 128),
        "sigmas": 0.3,
        "alphas": (1000, 10, 0.1),
        "tol": 1e-4,
    },
}


_LEFT_OUT = ("california", "kc_house", "fremtpl_freq", "flights_1m")
TABLES = {name: table for name, table in tables.TABLES.items() if name not in _LEFT_OUT}


def compare(folder: Path, name: str, setting: str, methods: list[str]) -> list[str]:
    """Return one row of the results: each method's test score, with its width and alpha."""
    table = TABLES[name]
    X, y, X_test, y_test = tables.split(folder, table)
    kind = de.ELMClassifierCV if table.classifies else de.ELMRegressorCV
    cells = [name, f"{len(y):,}"]
    for method in methods:
        search = kind(method=method, missing="impute", random_state=0, **SETTINGS[setting])
        score, chosen = search.fit(X, y).score(X_test, y_test), search.best_params_
        shown = f"{score:.2%}" if table.classifies else f"R² {score:.3f}"
        cells.append(f"{shown} ({chosen['n_hidden']:,}; {chosen['alpha']:g})")
    return cells


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--setting", choices=SETTINGS, default="named")
    parser.add_argument("--tables", nargs="+", choices=TABLES)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", de.errors.DaskelmWarning)

    names = options.tables or list(TABLES)
    if options.setting == "logistic":
        names = [name for name in names if TABLES[name].classifies]
    rows = [compare(options.folder, name, options.setting, options.methods) for name in names]
    harness.print_table(("table", "training rows", *options.methods), rows)


if __name__ == "__main__":
    main()

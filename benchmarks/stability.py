"""The test score of the model that hypothesis stability chooses on real tables, beside k-fold's.

FOLDER holds the files that TABLES names. Each table is shuffled, and a fifth is kept for the test.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import daskelm as de
from benchmarks import harness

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


class Table(NamedTuple):
    file: str
    target: str | int  # a number, if the file has no header
    classifies: bool = True
    separator: str = ","


TABLES = {
    "adult": Table("adult-train.csv.gz", 14),
    "bank_marketing": Table("bank_marketing.csv.gz", "outcome"),
    "credit_default": Table("credit_default.csv.gz", "default.payment.next.month"),
    "electricity": Table("electricity.csv.gz", "class"),
    "letter": Table("letter-recognition.data.gz", 0),
    "skin": Table("Skin_NonSkin.txt.gz", 3, separator="\t"),
    "weather_aus": Table("weather_aus.csv.gz", "RainTomorrow"),
    "bike_hour": Table("bike_hour.csv.gz", "count", classifies=False),
    "cpu_act": Table("cpu_act.csv.gz", "usr", classifies=False),
    "elevators": Table("elevators.csv.gz", "Goal", classifies=False),
    "pol": Table("pol.csv.gz", "foo", classifies=False),
}


def split(folder: Path, table: Table) -> tuple[Any, Any, Any, Any]:
    """Return X and y for training, and then X and y for the test."""
    header = 0 if isinstance(table.target, str) else None
    frame = pd.read_csv(folder / table.file, sep=table.separator, header=header)
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    y = frame.pop(table.target).to_numpy()
    X = frame.rename(columns=str)
    n_test = len(y) // 5
    return X[n_test:], y[n_test:], X[:n_test], y[:n_test]


def compare(folder: Path, name: str, setting: str, methods: list[str]) -> list[str]:
    """Return one row of the results: each method's test score, with its width and alpha."""
    table = TABLES[name]
    X, y, X_test, y_test = split(folder, table)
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

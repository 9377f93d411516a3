"""The default fit with loss="poisson" on real counts, beside LightGBM's Poisson objective.

The score is D², the share of a constant's deviance on the test rows that a model explains. The
constant is the training rows' mean. LightGBM has its defaults, or stops early as in `accuracy`.
"""

import argparse
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance

import daskelm as de
from benchmarks import accuracy, harness, tables

# Each job is a table, and its column of exposures if the target is to be a rate.
JOBS = {
    "claims": ("fremtpl_freq", None),
    "claims a year": ("fremtpl_freq", "Exposure"),
    "bicycles": ("bike_hour", None),
}


def fit_daskelm(X: pd.DataFrame, y: pd.Series, weight: pd.Series, seed: int) -> tuple[Any, float]:
    """Return the model and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.csv")
        X.assign(y=y, weight=weight).to_csv(path, index=False)
        start = time.perf_counter()
        model = de.pipeline.train(
            path, target="y", sample_weight="weight", loss="poisson", random_state=seed
        )
        return model, time.perf_counter() - start


def fit_lightgbm(
    stops_early: bool, X: pd.DataFrame, y: pd.Series, weight: pd.Series, seed: int
) -> tuple[Any, float]:
    """Return the model and the seconds that it took."""
    return accuracy.fit_lightgbm(stops_early, (X, y), False, seed, weight, objective="poisson")


WAYS = {
    "daskelm": fit_daskelm,
    "LightGBM": partial(fit_lightgbm, False),
    "stopped early": partial(fit_lightgbm, True),
}


def measure(way: str, folder: Path, job: str, seed: int) -> tuple[float, float]:
    """Return one way's D² on one job, and its seconds."""
    warnings.simplefilter("ignore")
    name, exposure = JOBS[job]
    X, y, X_test, y_test = tables.split(folder, tables.TABLES[name], seed)
    weight, test_weight = (
        part.pop(exposure) if exposure else pd.Series(1.0, part.index) for part in (X, X_test)
    )
    y, y_test = y / weight, y_test / test_weight
    model, seconds = WAYS[way](X, y, weight, seed)
    deviance = partial(mean_poisson_deviance, y_test, sample_weight=test_weight)
    constant = np.full(len(y_test), np.average(y, weights=weight))
    return 1 - deviance(model.predict(X_test)) / deviance(constant), seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--peers", nargs="*", default=list(WAYS)[1:], choices=list(WAYS)[1:])
    parser.add_argument("--seeds", type=int, default=3, help="the number of random splits")
    options = parser.parse_args(arguments)

    ways = ["daskelm", *options.peers]
    rows = []
    for job in options.jobs:
        for seed in range(options.seeds):
            results = [harness.in_new_process(measure, w, options.folder, job, seed) for w in ways]
            cells = [f"{d2:.4f}, {seconds:.1f} s" for d2, seconds in results]
            ratio = results[0][0] / max(d2 for d2, _ in results[1:] or results)
            rows.append((job, seed, *cells, f"{ratio:.2f}"))
            print(*rows[-1], sep="; ", flush=True)
    print(harness.describe_machine())
    harness.print_table(("job", "seed", *ways, "share of the best peer's D²"), rows)


if __name__ == "__main__":
    main()

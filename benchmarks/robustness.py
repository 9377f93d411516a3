"""The regression losses on California housing: with corrupted targets, and as quantiles."""

import argparse
import warnings
from pathlib import Path

import numpy as np

import daskelm as de
from benchmarks import harness, tables


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hidden", type=int, default=512)
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", de.errors.DataWarning)
    warnings.simplefilter("ignore", de.errors.SelectionWarning)

    for name, train, test, target in tables.split_tables(options.folder):
        if name == "California housing":
            data = de.import_table(train, train.with_name("a.zarr"), target)
            held = de.import_table(test, test.with_name("b.zarr"), like=data.path)
            X, y, new, truth = (a.compute() for a in (data.X, data.y, held.X, held.y))

    def fitted(targets: np.ndarray, **parameters: object) -> de.ELMRegressorCV:
        shared = {"sigmas": X.shape[1] ** -0.5, "method": "holdout", "random_state": 0}
        return de.ELMRegressorCV(options.hidden, **shared | parameters).fit(X, targets)

    draws, shares = np.random.default_rng(0).random(len(y)), (0, 0.01, 0.1)
    spoiled = [np.where(draws < share, 10 * y, y) for share in shares]
    harness.print_table(
        ("R² on clean rows", *(f"{share:.0%} of prices × 10" for share in shares)),
        [
            (loss, *(f"{fitted(each, loss=loss).score(new, truth):.3f}" for each in spoiled))
            for loss in ("squared", "huber", "absolute", "epsilon_insensitive")
        ],
    )
    quantiles = (0.05, 0.25, 0.5, 0.75, 0.95)
    below = [
        np.mean(truth <= fitted(y, loss="quantile", quantile=q).predict(new)) for q in quantiles
    ]
    harness.print_table(
        ("quantile", *map(str, quantiles)), [("covered", *(f"{b:.3f}" for b in below))]
    )


if __name__ == "__main__":
    main()

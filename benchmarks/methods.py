"""What each method of selection chooses from one grid, beside the best in it by test error."""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import daskelm as de
from benchmarks import harness, tables

METHODS = ("kfold", "loo", "hypothesis_stability_bound", "blb", "rademacher", "uniform_stability")


def problems(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Each one's name, X, y and number of training rows, which come first."""
    for name, train, test, target in tables.split_tables(folder):
        if name != "California housing":
            data = de.import_table(train, train.with_name("a.zarr"), target, overwrite=True)
            held = de.import_table(test, test.with_name("b.zarr"), like=data.path, overwrite=True)
            yield (
                name,
                np.r_[data.X.compute(), held.X.compute()],
                np.r_[data.y.compute(), held.y.compute()],
                len(data.X),
            )
    rng = np.random.default_rng(0)
    X = rng.standard_normal((70_000, 10))
    yield (
        "synthetic",
        X,
        np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > rng.normal(0, 0.3, 70_000),
        20_000,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", de.errors.DaskelmWarning)

    header, columns = ["method"], []
    for name, X, y, n in problems(options.folder):
        grid = {"widths": (128, 256, 512, 1024), "sigmas": X.shape[1] ** -0.5, "random_state": 0}
        search = de.ELMClassifierCV(**grid, alphas=10.0 ** np.arange(4, -4, -1))
        scaler = de.RandomHiddenLayer().fit(X[:n]).scaler_
        search.set_params(scaling=scaler, cv=[(np.arange(n), np.arange(n, len(X)))]).fit(X, y)
        cells = [_cell(search, 1 - search.best_score_)]
        for method in options.methods:
            start = time.perf_counter()
            search.set_params(method=method, cv=5).fit(X[:n], y[:n])
            seconds = time.perf_counter() - start
            cells.append(f"{_cell(search, 1 - search.score(X[n:], y[n:]))}, {seconds:.1f} s")
        header.append(name)
        columns.append(cells)
    harness.print_table(
        header, list(zip(("best in the grid", *options.methods), *columns, strict=True))
    )


def _cell(search: de.ELMClassifierCV, error: float) -> str:
    return f"{error:.1%} ({search.best_params_['n_hidden']:,}; {search.best_params_['alpha']:g})"


if __name__ == "__main__":
    main()

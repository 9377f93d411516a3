"""Held-out scores and training times on real tables, beside gradient boosting and SGD.

Every way gets the same inputs, as `import_table` encodes them, in memory. The times leave out the
imports and the parsing. Our searches are the default ones, in 5 folds. The peers search a small
grid on one held-out fifth, which is five times as quick for them.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskelm as de
from benchmarks import harness, tables

_TREES = {"learning_rate": [0.05, 0.2], "max_leaf_nodes": [15, 63]}
_ALPHAS = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2]
_RATES = [1e-4, 1e-3, 1e-2]  # the regressor's default, the last, can diverge


def ways(classes: bool) -> dict[str, Any]:
    task = "Classifier" if classes else "Regressor"
    trees = partial(getattr(ensemble, f"HistGradientBoosting{task}"), random_state=0)
    search = partial(GridSearchCV, cv=ShuffleSplit(1, test_size=0.2, random_state=0))
    linear = getattr(linear_model, f"SGD{task}")(random_state=0, average=True)
    grid = {"alpha": _ALPHAS} | ({} if classes else {"eta0": _RATES})
    sgd = make_pipeline(StandardScaler(), search(linear, grid))
    if not classes:
        sgd = TransformedTargetRegressor(sgd, transformer=StandardScaler())
    return {
        "ELM, searched": getattr(de, f"ELM{task}CV")(random_state=0),
        "ELM, defaults": getattr(de, f"ELM{task}")(random_state=0),
        "NNK, searched": getattr(de, f"NNK{task}CV")(random_state=0),
        "boosting, searched": search(trees(max_iter=500, early_stopping=True), _TREES),
        "boosting, defaults": trees(),
        "SGD, searched": sgd,
    }


def measure(name: str, train: Path, test: Path) -> str:
    warnings.simplefilter("ignore")
    (X, y), (new_X, new_y) = (
        (data.X.compute(), data.y.compute()) for data in map(de.open_dataset, (train, test))
    )
    if classes := y.dtype == object:  # scikit-learn is slow with words
        y, new_y = (np.searchsorted(np.unique(y), labels) for labels in (y, new_y))
    ways(classes)["ELM, defaults"].fit(X[:600], y[:600])  # loads the compiled loops
    model, start = ways(classes)[name], time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    return f"{model.score(new_X, new_y):.3f}, {seconds:.1f} s"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="run the ways whose name has this text")
    options = parser.parse_args(arguments)

    names, columns = [name for name in ways(True) if options.only in name], {}
    for title, train, test, target in tables.split_tables(options.folder):
        stores = train.with_suffix(".zarr"), test.with_suffix(".zarr")
        with warnings.catch_warnings(action="ignore"):
            de.import_table(train, stores[0], target, overwrite=True)
            de.import_table(test, stores[1], like=stores[0], overwrite=True)
        columns[title] = [harness.in_new_process(measure, name, *stores) for name in names]
        print(title, *columns[title], sep="; ", flush=True)
    print(harness.describe_machine())
    harness.print_table(("way", *columns), list(zip(names, *columns.values(), strict=True)))


if __name__ == "__main__":
    main()

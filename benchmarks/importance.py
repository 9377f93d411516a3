"""`pipeline.explain` beside scikit-learn's `permutation_importance`, on the same model and rows.

Each table gets a column of noise. The default fit is explained on 4,000 rows that it has not seen,
with five shuffles of each column. scikit-learn makes twenty, which also show their noise.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.inspection import permutation_importance

import daskelm as de
from benchmarks import harness, tables

NAMES = ["adult", "bank_marketing", "california", "kc_house", "letter"]
_ROWS = 4000


def compare(folder: Path, name: str, scratch: Path) -> list[str]:
    table = tables.TABLES[name]
    X, y, X_test, y_test = tables.split(folder, table)
    rng = np.random.default_rng(0)
    X = X.assign(noise=rng.standard_normal(len(X)))
    X_test, y_test = X_test.assign(noise=rng.standard_normal(len(X_test)))[:_ROWS], y_test[:_ROWS]
    train, test = scratch / "train.parquet", scratch / "test.parquet"
    X.assign(target=y).to_parquet(train, index=False)
    X_test.assign(target=y_test).to_parquet(test, index=False)
    task = "classification" if table.classifies else "regression"
    model = de.pipeline.train(train, target="target", task=task, random_state=0)

    start = time.perf_counter()
    ours = de.pipeline.explain(model, test, rows=_ROWS)
    seconds = time.perf_counter() - start
    theirs = permutation_importance(
        model, X_test, y_test, scoring=ours["scoring"], n_repeats=20, random_state=1
    )

    names = list(ours["importance"])
    positions = [list(X_test).index(name) for name in names]
    differences = np.array(list(ours["importance"].values())) - theirs.importances_mean[positions]
    # The standard deviation of the difference of the means over 5 and over 20 shuffles.
    noise = theirs.importances[positions].std(axis=1, ddof=1) * np.sqrt(1 / 5 + 1 / 20)
    is_used = noise > 0
    return [
        f"`{name}`",
        f"{ours['importance'][names[0]]:.3f}",
        f"{np.abs(differences).max():.4f}",
        f"{np.sqrt(np.mean((differences[is_used] / noise[is_used]) ** 2)):.1f}",
        f"{ours['importance']['noise']:z.4f} ± {ours['standard_error']['noise']:.4f}",
        f"{names.index('noise') + 1} of {len(names)}",
        f"{seconds:.1f} s",
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args(arguments)
    print(harness.describe_machine())
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        rows = [compare(options.folder, name, Path(scratch)) for name in NAMES]
    header = (
        "table",
        "largest",
        "difference",
        "over its noise",
        "noise column",
        "its rank",
        "time",
    )
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()

"""Searches by a ranking: their scores beside those of refits, and their choices on rare events."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import daskelm as de
from benchmarks import harness, tables

REFIT_TABLES = ["credit_default", "skin"]

# Each is a table, and the value of its target above which a row is an event.
RARE = {"a claim on a policy": ("fremtpl_freq", 0), "three hours' delay": ("flights_1m", 180)}
SCORINGS = ["accuracy", None, "roc_auc", "average_precision", "neg_log_loss"]
_RARE_TRAINING_ROWS = 30_000


def compare_with_refits(folder: Path, name: str) -> list[str]:
    """Return the largest difference over a grid between a search's scores and `GridSearchCV`'s."""
    X, y, _, _ = tables.split(folder, tables.TABLES[name])
    X, y = X.to_numpy(float), y.to_numpy() == y.max()
    widths, alphas, cv = [16, 32, 64, 128], [1e-2, 1, 1e2, 1e4, 1e6], StratifiedKFold(3)
    shared = {"precision": "float64", "random_state": 0}
    scaler = de.ELMClassifier(1).fit(X, y).scaler_
    model = de.ELMClassifier(sigma=0.3, scaling=scaler, **shared)
    scorings = ["roc_auc", "average_precision"]
    refits = GridSearchCV(
        model, {"n_hidden": widths, "alpha": alphas}, cv=cv, scoring=scorings, refit=False
    ).fit(X, y)
    cells = [f"`{name}`", f"{len(y) * len(widths) * len(alphas):,}"]
    for scoring in scorings:
        search = de.ELMClassifierCV(widths, sigmas=0.3, alphas=alphas, cv=cv, scoring=scoring)
        scores = search.set_params(**shared).fit(X, y).cv_results_["mean_test_score"]
        cells.append(f"{np.abs(scores - refits.cv_results_[f'mean_test_{scoring}']).max():.0e}")
    return cells


def choose_on_rare_events(folder: Path, job: str, layer: str, seeds: int) -> list[list[str]]:
    """Return, for each scoring, the mean test scores of the default fit's choice, and its time."""
    name, limit = RARE[job]
    results: dict[str | None, list[list[float]]] = {scoring: [] for scoring in SCORINGS}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "train.parquet")
        for seed in range(seeds):
            X, y, X_test, y_test = tables.split(folder, tables.TABLES[name], seed)
            X.assign(event=y > limit)[:_RARE_TRAINING_ROWS].to_parquet(file, index=False)
            truth = y_test > limit
            for scoring, by_seed in results.items():
                start = time.perf_counter()
                model = de.pipeline.train(
                    file, target="event", layer=layer, scoring=scoring, random_state=seed
                )
                seconds = time.perf_counter() - start
                probability = model.predict_proba(X_test)[:, 1]
                scorers = (metrics.roc_auc_score, metrics.average_precision_score, metrics.log_loss)
                by_seed.append([*(score(truth, probability) for score in scorers), seconds])
    rows = []
    for scoring, by_seed in results.items():
        *scores, seconds = np.mean(by_seed, axis=0)
        cells = (f"{score:.4f}" for score in scores)
        rows.append([job, layer, scoring or "the default", *cells, f"{seconds:.1f} s"])
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} {tables.__doc__}")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="the number of random splits")
    parser.add_argument("--layers", nargs="+", default=["random", "grown"])
    options = parser.parse_args(arguments)
    print(harness.describe_machine())

    with warnings.catch_warnings(action="ignore"):
        rows = [compare_with_refits(options.folder, name) for name in REFIT_TABLES]
        harness.print_table(("table", "scores", "ROC AUC", "average precision"), rows)
        rows = [
            row
            for job in RARE
            for layer in options.layers
            for row in choose_on_rare_events(options.folder, job, layer, options.seeds)
        ]
    header = ("event", "layer", "scoring", "ROC AUC", "average precision", "log loss", "time")
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()

"""Sentiment from hashed words and word pairs, beside scikit-learn's `SGDClassifier.partial_fit`.

FOLDER holds the tweets and the review snippets that Hutto and Gilbert had rated for VADER, and Pang
and Lee's reviews. A random quarter of each is the test. Both learners get the same sparse matrix,
and choose their penalty on a fifth of the training rows. The times are of the final fits.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import SGDClassifier

import daskelm as de
from benchmarks import harness

_BATCH_ROWS = 1000
_EPOCHS = 5


def read_texts(folder: Path) -> Iterator[tuple[str, pd.Series, np.ndarray]]:
    """Yield each collection's name, its texts, and whether each is positive."""
    for name, file in (("tweets", "tweets"), ("review snippets", "movieReviewSnippets")):
        path = folder / f"vader_{file}_GroundTruth.txt.gz"
        rated = pd.read_csv(path, sep="\t", names=["number", "rating", "text"], quoting=3)
        yield name, rated["text"], rated["rating"].to_numpy() > 0
    reviews = pd.read_csv(folder / "movie-review-polarity-v2.csv.gz")
    yield "whole reviews", reviews["text"], reviews["label"].to_numpy() == reviews["label"].max()


def fit_sgd(X: Any, y: np.ndarray, alpha: float) -> SGDClassifier:
    model = SGDClassifier(alpha=alpha / len(y), random_state=0)
    for first in [*range(0, len(y), _BATCH_ROWS)] * _EPOCHS:
        rows = slice(first, first + _BATCH_ROWS)
        model.partial_fit(X[rows], y[rows], classes=[False, True])
    return model


def fit_elm(hidden: int, X: Any, y: np.ndarray, alpha: float) -> de.ELMClassifier:
    """Fit to rows that have a length of 1 already, and so are not scaled."""
    settings = {"scaling": None, "sigma": 0.5, "bias_scale": 1, "random_state": 0}
    return de.ELMClassifier(hidden, alpha=alpha * hidden / 8, **settings).fit(X, y)


def measure(fit: Callable[..., Any], X: Any, y: np.ndarray) -> str:
    """Return the test error and the time of the fit whose penalty did best in validation."""
    n_training, n_tuned = len(y) * 3 // 4, len(y) * 3 // 5

    def validation_score(alpha: float) -> float:
        model = fit(X[:n_tuned], y[:n_tuned], alpha)
        return model.score(X[n_tuned:n_training], y[n_tuned:n_training])

    alpha = max((0.03, 0.1, 0.3, 1, 3, 10), key=validation_score)
    start = time.perf_counter()
    model = fit(X[:n_training], y[:n_training], alpha)
    seconds = time.perf_counter() - start
    return f"{1 - model.score(X[n_training:], y[n_training:]):.1%}, {seconds:.2f} s"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--columns", type=int, default=2**16)
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 4096])
    options = parser.parse_args(arguments)

    warnings.simplefilter("ignore")
    hasher = HashingVectorizer(n_features=options.columns, ngram_range=(1, 2), binary=True)
    ways = {f"{hidden:,} units": partial(fit_elm, hidden) for hidden in options.hidden}
    ways["SGD"] = fit_sgd
    table = []
    for name, texts, y in read_texts(options.folder):
        order = np.random.default_rng(0).permutation(len(y))
        X = hasher.transform(texts)[order]
        cells = [measure(fit, X, y[order]) for fit in ways.values()]
        table.append((name, f"{len(y):,}", round(X.nnz / len(y)), *cells))
    print(f"{options.columns:,} columns; {harness.describe_machine()}")
    harness.print_table(("texts", "rows", "entries a row", *ways), table)


if __name__ == "__main__":
    main()

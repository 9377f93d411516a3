"""The sentiment pipeline on three public sets, beside logistic regression and the Hourglass."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import daskelm as de
from parts import sentic, texts
from parts.encoder import Encoder
from parts.running import Results, data_file, on_a_fixed_grid, say

_VADER = (
    "the file of rated texts, without the prefix vader_, in additional_resources/"
    "hutto_ICWSM_2014.tar.gz at github.com/cjhutto/vaderSentiment"
)
_REVIEWS = (
    "Pang and Lee's polarity data set v2.0 (cs.cornell.edu/people/pabo/movie-review-data) as a "
    "table with the columns label, neg or pos, and text"
)
_SETS = {
    "tweets": ("vader_tweets_GroundTruth.txt", _VADER),
    "review snippets": ("vader_movieReviewSnippets_GroundTruth.txt", _VADER),
    "whole reviews": ("movie-review-polarity-v2.csv", _REVIEWS),
}


def train_hourglass(concepts: sentic.Concepts, encoder: Encoder, quick: bool = False) -> Any:
    """A regressor of the four dimensions, and its scores on concepts that it has not seen."""
    say(f"Embedding {len(concepts.names):,} concepts, and learning their Hourglass dimensions")
    X, Y, held = encoder(concepts.names.tolist()), concepts.values, concepts.held_out(0.1, seed=0)
    search = de.ELMRegressorCV([50 if quick else 1024], direct_links=True, random_state=0)
    search.set_params(sigmas=[encoder.size**-0.5], method="holdout")
    with on_a_fixed_grid():
        search.fit(X[~held], Y[~held, :4], groups=concepts.families()[~held])
    found = search.predict(X[held])
    scores = dict(
        zip(sentic.DIMENSIONS, r2_score(Y[held, :4], found, multioutput="raw_values"), strict=True)
    )
    agreement = np.mean((sentic.polarity(found) > 0) == (Y[held, 4] > 0))
    return search.best_estimator_, scores, agreement


def search(quick: bool) -> dict[str, Any]:
    """The inputs go to the output layer too, so a linear model is among the candidates."""
    return {"widths": [30] if quick else [0, 256, 1024], "direct_links": True, "random_state": 0}


def run(data: Path, out: Path, quick: bool, encoder_name: str) -> None:
    sets = {name: _read(data, *source, 150 if quick else None) for name, source in _SETS.items()}
    concepts, encoder = sentic.Concepts.read(data), Encoder(encoder_name)
    results = Results(out, "Sentiment" + " (quick)" * quick)
    model, scores, agreement = train_hourglass(
        concepts.sample(2000 if quick else None), encoder, quick
    )
    results.note(
        f"On held-out concepts, R² is {', '.join(f'{r2:.2f} for {n}' for n, r2 in scores.items())}."
        f" The formula over the predicted dimensions has the right sign for {agreement:.1%}."
    )
    hourglass, rows = texts.Hourglass.of(model, encoder), []
    for name, (written, labels) in sets.items():
        say(f"{name}: {len(written):,} texts")
        firsts = range(0, len(written), texts.CHUNK_ROWS)
        parts = ([c[i : i + texts.CHUNK_ROWS] for c in (written, labels)] for i in firsts)
        store = texts.embed(parts, encoder, out / f"{name.replace(' ', '_')}.zarr")
        rows.append((name, *_compare(store, written, hourglass, quick)))
    header = (
        "texts",
        "held out",
        "commoner label",
        "ELM",
        "its certificate",
        "its units",
        "its time",
    )
    header += "logistic regression", "its time", "Hourglass formula"
    results.table("sentiment", "Error on a held-out quarter, in %:", header, rows)
    say(f"Wrote the table and the stores to {out}")


def _read(data: Path, name: str, origin: str, most: int | None) -> tuple[list[str], list[str]]:
    with data_file(data, name, origin) as path:
        if origin == _VADER:
            parts = texts.chunks(path, ["2", "1"], header=False, quoting=False, separator="tab")
            rows = [r for t, n in parts for r in zip(t, texts.by_sign(n, 0), strict=True) if all(r)]
        else:
            words = {"neg": "negative", "pos": "positive"}
            rows = [
                r for part in texts.chunks(path, ["text", "label"]) for r in zip(*part, strict=True)
            ]
            rows = [(text, words.get(label, label)) for text, label in rows if text]
        if {label for _, label in rows} != {"negative", "positive"} or len(rows) < 40:
            raise ValueError("it needs 40 texts or more, both negative and positive and no others")
    rows = list(dict(rows).items())  # a text that came twice could be on both sides
    chosen = np.random.default_rng(0).permutation(len(rows))[:most]
    return [rows[i][0] for i in chosen], [rows[i][1] for i in chosen]


def _compare(store: de.Dataset, written: list[str], hourglass: Any, quick: bool) -> list[Any]:
    X, y = store.X.compute(), store.y.compute()
    train, test = train_test_split(np.arange(len(y)), test_size=0.25, stratify=y, random_state=0)

    start = time.perf_counter()
    with on_a_fixed_grid():
        elm = de.ELMClassifierCV(**search(quick)).fit(X[train], y[train])
    elm_seconds, certificate = time.perf_counter() - start, de.certify(elm, X[test], y[test])
    start, grid = time.perf_counter(), {"logisticregression__C": np.logspace(-4, 1, 6)}
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    peer = GridSearchCV(peer, grid).fit(X[train], y[train])
    peer_seconds = time.perf_counter() - start
    positive = hourglass([written[i] for i in test])[:, -1] > 0

    def percent(error: float) -> str:
        return f"{100 * error:.1f}"

    return [
        *(len(test), percent(min(np.mean(y[test] == label) for label in elm.classes_))),
        *(percent(certificate.empirical_error), f"at most {percent(certificate.bound)}"),
        *(elm.best_params_["n_hidden"], f"{elm_seconds:.0f} s"),
        *(percent(1 - peer.score(X[test], y[test])), f"{peer_seconds:.0f} s"),
        percent(np.mean(positive != (y[test] == "positive"))),
    ]

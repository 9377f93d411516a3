"""The study of Oneto et al. (2016): five losses and four ways to select an ELM, on SenticNet.

    python pipelines/affective_reasoning.py --data DIR --out affective [--space FILE ...]

For each Hourglass dimension and for polarity, it tells positive concepts from negative ones.
A FILE is a real AffectiveSpace, with a concept and 100 numbers in each row. Without any, two
stand-ins are made from the concepts' names, which needs the extra `text`. docs/studies.md has more.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from parts import encoder, sentic
from parts.running import Results, cells, data_file, guarded, numbers, say, study_parser
from parts.sentic import TARGETS, Concepts
from sklearn.decomposition import PCA
from sklearn.random_projection import GaussianRandomProjection
from threadpoolctl import threadpool_limits

import daskelm as de

LOSSES = ("squared", "absolute", "hinge", "squared_hinge", "logistic")
METHODS = {
    "BLB": "blb",
    "SRC": "rademacher",
    "SUS": "uniform_stability",
    "BLHS": "hypothesis_stability_bound",
}
DIMENSIONS, REFERENCE_SHARE = 100, 0.3
STAND_IN = "These spaces are stand-ins, so the errors cannot be compared with the paper's."


@dataclass(frozen=True)
class Protocol:
    concepts: int | None = None
    training_rows: int = 15_000
    targets: tuple[str, ...] = TARGETS
    widths: tuple[int, ...] = (100, 200, 400)
    alphas: tuple[float, ...] = (10, 100, 1000, 10_000)
    blocks: int | str = "auto"


QUICK = Protocol(6000, 3000, TARGETS[:1], (50, 100), (100, 1000), 4)


class Space(NamedTuple):
    name: str
    concepts: Concepts
    vectors: np.ndarray


class Task(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    reference_X: np.ndarray
    reference_y: np.ndarray
    families: np.ndarray  # of the reference concepts


class Outcome(NamedTuple):
    error: float
    spread: float  # half of a 95% interval
    seconds: float
    n_hidden: int
    alpha: float
    warning: str


def real_space(file: Path, concepts: Concepts) -> Space:
    origin = "an AffectiveSpace from sentic.net/downloads: a concept and 100 numbers in each row"
    with data_file(file.parent, file.name, origin) as path:
        table = cells(path)
        if table.shape[1] != 1 + DIMENSIONS:
            raise ValueError(f"it has {table.shape[1]} columns")
        _, mine, theirs = np.intersect1d(concepts.names, sentic.spelled(table[:, 0]), False, True)
        if len(mine) < 200:
            raise ValueError(f"only {len(mine)} of its concepts are among SenticNet's")
        return Space(file.name, concepts.take(mine), numbers(table[theirs, 1:]))


def stand_ins(concepts: Concepts, name: str) -> list[Space]:
    encode, names, parts = encoder.Encoder(name), concepts.names.tolist(), []
    for first in range(0, len(names), 10_000):
        say(f"Embedding concepts: {first:,} of {len(names):,}")
        parts.append(encode(names[first : first + 10_000]))
    reducers = {"PCA": PCA, "random projection": GaussianRandomProjection}
    return [
        Space(
            f"MiniLM by {way}",
            concepts,
            kind(DIMENSIONS, random_state=0).fit_transform(np.vstack(parts)),
        )
        for way, kind in reducers.items()
    ]


def task_of(space: Space, target: str, protocol: Protocol) -> Task:
    """A value of 0 is neither positive nor negative, so its concept is left out."""
    y = np.sign(space.concepts.values[:, TARGETS.index(target)])
    held = space.concepts.held_out(REFERENCE_SHARE, seed=0)
    training, reference = (np.flatnonzero((y != 0) & side) for side in (~held, held))
    if min(len(set(y[training])), len(set(y[reference]))) < 2:
        raise de.errors.InputError(f"SenticNet's {target} has too few concepts of one sign.")
    training = np.random.default_rng(0).permutation(training)[: protocol.training_rows]
    # One scale for all the coordinates: each its own would make PCA's last as loud as its first.
    X = space.vectors - space.vectors[training].mean(axis=0)
    X, families = X / (X[training].std() or 1), space.concepts.families()[reference]
    return Task(X[training], y[training], X[reference], y[reference], families)


def select(task: Task, loss: str, method: str, protocol: Protocol) -> Outcome:
    """On one core, so that several can be timed at once."""
    search = de.ELMRegressorCV(clip=1) if loss == "absolute" else de.ELMClassifierCV()
    search.set_params(widths=protocol.widths, sigmas=[DIMENSIONS**-0.5], alphas=protocol.alphas)
    search.set_params(scaling=None, random_state=0)
    search.set_params(loss=loss, method=method, blocks=protocol.blocks, tol=1e-3)
    with de.config(workers=1, progress=False), threadpool_limits(1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", de.errors.DaskelmWarning)
            start = time.perf_counter()
            search.fit(task.X, task.y)
            seconds = time.perf_counter() - start
        wrong = (search.predict(task.reference_X) > 0) != (task.reference_y > 0)
    # A family's concepts are right or wrong together, so the interval counts it as one draw.
    spread = 1.96 * np.linalg.norm(np.bincount(task.families, wrong - wrong.mean())) / len(wrong)
    said = [text for w in caught if "edge of the grid" not in (text := str(w.message))]
    chosen = search.best_params_
    return Outcome(
        wrong.mean(), spread, seconds, chosen["n_hidden"], chosen["alpha"], " ".join(said)
    )


def select_all(tasks: dict[tuple[str, str], Task], protocol: Protocol) -> dict[tuple, Outcome]:
    keys, found = [(*key, *way) for key in tasks for way in product(LOSSES, METHODS)], {}
    cores = min(os.cpu_count() or 1, 8)
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        jobs = [(tasks[key[:2]], key[2], METHODS[key[3]], protocol) for key in keys]
        for key, outcome in zip(keys, pool.map(select, *zip(*jobs, strict=True)), strict=True):
            found[key] = outcome
            say(f"{len(found)} of {len(keys)}: {', '.join(key)}: {outcome.error:.1%}")
    return found


def write_tables(results: Results, tasks: dict[tuple[str, str], Task], found: dict) -> None:
    def mean(field: str, *wanted: str) -> float:
        return np.mean([getattr(o, field) for key, o in found.items() if set(wanted) <= set(key)])

    for number, space in enumerate(dict.fromkeys(name for name, _ in tasks), 1):
        rows = [
            (target, loss, *(f"{100 * o.error:.1f} ± {100 * o.spread:.1f}" for o in outcomes))
            for (name, target), loss in product(tasks, LOSSES)
            if name == space and (outcomes := [found[name, target, loss, way] for way in METHODS])
        ]
        rows.append(("all", "all", *(f"{100 * mean('error', space, way):.1f}" for way in METHODS)))
        caption = f"Error in % on the reference set, with its 95% interval, in {space}:"
        results.table(f"errors{number}", caption, ("target", "loss", *METHODS), rows)
    for field, caption, factor in (
        ("error", "Mean error in %", 100),
        ("seconds", "Mean seconds", 1),
    ):
        rows = [
            (loss, *(f"{factor * mean(field, loss, w):.1f}" for w in METHODS)) for loss in LOSSES
        ]
        results.table(f"mean_{field}", f"{caption} of a selection:", ("loss", *METHODS), rows)
    cases = [[found[*key, loss, way].error for way in METHODS] for key in tasks for loss in LOSSES]
    wins = np.sum(np.array(cases) == np.min(cases, axis=1, keepdims=True), axis=0)
    counts = ", ".join(f"{way} {count}" for way, count in zip(METHODS, wins, strict=True))
    results.note(f"Best or equal best, of {len(cases)} cases: {counts}.")
    results.note(f"Selections that gave a warning: {sum(bool(o.warning) for o in found.values())}.")
    header = "space", "target", "loss", "method", *Outcome._fields
    results.csv("selections", header, [(*key, *outcome) for key, outcome in found.items()])


def run(options: argparse.Namespace) -> None:
    protocol, concepts = QUICK if options.quick else Protocol(), Concepts.read(options.data)
    spaces = [real_space(file, concepts) for file in options.space]
    spaces = spaces or stand_ins(concepts.sample(protocol.concepts), options.encoder)
    tasks = {(s.name, t): task_of(s, t, protocol) for s in spaces for t in protocol.targets}

    results = Results(options.out, "Affective analogical reasoning" + " (quick)" * options.quick)
    if not options.space:
        results.note(STAND_IN)
    sizes = [
        (
            *key,
            len(task.y),
            len(task.reference_y),
            f"{np.mean(task.reference_y != np.sign(task.y.sum())):.1%}",
        )
        for key, task in tasks.items()
    ]
    header = "space", "target", "training", "reference", "error of the commoner sign"
    caption = "Concepts whose value is not 0. Near-duplicates are on one side:"
    results.table("data", caption, header, sizes)
    write_tables(results, tasks, select_all(tasks, protocol))
    say(f"Wrote the tables to {options.out}")


def main(arguments: list[str] | None = None) -> None:
    parser = study_parser(__doc__, "affective")
    parser.add_argument("--space", type=Path, action="append", default=[], metavar="FILE")
    parser.add_argument("--encoder", default=encoder.DEFAULT, help="a hub name or a folder")
    guarded(run, parser.parse_args(arguments))


if __name__ == "__main__":
    main()

"""The default fit on dense inputs, such as images and embeddings, beside the random layer.

Each STORE holds classes. It is tested on a random quarter of its rows, which differs with the seed,
or on another store if it is given as TRAIN,TEST. `pipelines/laptop_out_of_core.py` writes the
stores of Fashion-MNIST, and `pipelines/sentiment.py` those of three sets of embedded texts.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import daskelm as de
from benchmarks import harness

LAYERS = ("auto", "random")


def measure(layer: str, stores: list[str], seed: int) -> tuple[float, float]:
    """Return the test error and the seconds of `pipeline.train`."""
    warnings.simplefilter("ignore")
    train, *others = map(de.open_dataset, stores)
    with tempfile.TemporaryDirectory() as folder:
        if others:
            test = others[0]
        else:
            is_tested = np.random.default_rng(seed).random(len(train.X)) < 0.25
            test, kept = train[is_tested], train[~is_tested]
            train = de.write_dataset(Path(folder, "train.zarr"), kept.X, kept.y)
        spread = slice(None, None, max(len(train.X) // 300, 1))  # a store may be sorted by class
        warm_up = de.write_dataset(Path(folder, "few.zarr"), train.X[spread], train.y[spread])
        de.pipeline.train(warm_up.path, task="classification")
        start = time.perf_counter()
        model = de.pipeline.train(train.path, task="classification", layer=layer, random_state=seed)
        seconds = time.perf_counter() - start
        return 1 - model.score(test.X, test.y), seconds


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", metavar="STORE")
    parser.add_argument("--seeds", type=int, default=3, help="over which the figures are averaged")
    options = parser.parse_args(arguments)

    rows = []
    for stores in (text.split(",") for text in options.stores):
        cells = []
        for layer in LAYERS:
            seeds = range(options.seeds)
            runs = [harness.in_new_process(measure, layer, stores, seed) for seed in seeds]
            error, seconds = np.mean(runs, axis=0)
            cells.append(f"{error:.2%}, {seconds:.1f} s")
        rows.append((Path(stores[0]).stem, *cells))
        print(*rows[-1], sep="; ", flush=True)
    print(harness.describe_machine())
    harness.print_table(("store", "default", "random layer"), rows)


if __name__ == "__main__":
    main()

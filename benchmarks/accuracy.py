"""Held-out scores on three public tables, trained from their raw files.

FOLDER holds adult-train.csv.gz, adult-test.csv.gz and letter-recognition.data.gz, from the UCI
Machine Learning Repository, and california-housing.csv.gz, from Aurélien Géron's handson-ml2.
"""

import argparse
import gzip
import random
import tempfile
import warnings
from pathlib import Path

import daskelm as de
from benchmarks import harness


def lines(path: Path) -> list[str]:
    return [line for line in gzip.decompress(path.read_bytes()).decode().splitlines() if line]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hidden", type=int, nargs="+", default=[1000, 2048])
    options = parser.parse_args(arguments)

    adult = [lines(options.folder / f"adult-{part}.csv.gz") for part in ("train", "test")]
    letter = lines(options.folder / "letter-recognition.data.gz")
    header, *houses = lines(options.folder / "california-housing.csv.gz")
    random.Random(0).shuffle(houses)
    cut = len(houses) * 4 // 5
    splits = {
        "Adult": (adult[0], [line.removesuffix(".") for line in adult[1]], -1),
        "Letter": (letter[:16_000], letter[16_000:], 0),
        "California housing": ([header, *houses[:cut]], [header, *houses[cut:]], -2),
    }
    table = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", de.errors.DataWarning)
        train, test = Path(folder, "train.csv"), Path(folder, "test.csv")
        for name, (training, testing, target) in splits.items():
            train.write_text("\n".join(training))
            test.write_text("\n".join(testing))
            models = [
                de.pipeline.train(train, target=target, n_hidden=h, random_state=0)
                for h in options.hidden
            ]
            scores = [de.pipeline.evaluate(model, test) for model in models]
            key = "r2" if "r2" in scores[0] else "accuracy"
            table.append((name, key, *(f"{score[key]:.3f}" for score in scores)))
    harness.print_table(("table", "score", *(f"{h:,} units" for h in options.hidden)), table)


if __name__ == "__main__":
    main()

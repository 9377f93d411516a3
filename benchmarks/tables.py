"""The public tables that the benchmarks score on, each cut into a training and a test file.

FOLDER holds adult-train.csv.gz, adult-test.csv.gz and letter-recognition.data.gz, from the UCI
Machine Learning Repository, and california-housing.csv.gz, from Aurélien Géron's handson-ml2.
"""

import gzip
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path


def split_tables(folder: Path) -> Iterator[tuple[str, Path, Path, int]]:
    """Each table's name, training file, test file and target column."""
    adult = [_lines(folder / f"adult-{part}.csv.gz") for part in ("train", "test")]
    letter = _lines(folder / "letter-recognition.data.gz")
    header, *houses = _lines(folder / "california-housing.csv.gz")
    random.Random(0).shuffle(houses)
    cut = len(houses) * 4 // 5
    splits = {
        "Adult": (adult[0], [line.removesuffix(".") for line in adult[1]], -1),
        "Letter": (letter[:16_000], letter[16_000:], 0),
        "California housing": ([header, *houses[:cut]], [header, *houses[cut:]], -2),
    }
    with tempfile.TemporaryDirectory() as scratch:
        train, test = Path(scratch, "train.csv"), Path(scratch, "test.csv")
        for name, (training, testing, target) in splits.items():
            train.write_text("\n".join(training))
            test.write_text("\n".join(testing))
            yield name, train, test, target


def _lines(path: Path) -> list[str]:
    return [line for line in gzip.decompress(path.read_bytes()).decode().splitlines() if line]

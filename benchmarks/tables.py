"""The public tables that the benchmarks score on, and how each is cut for training and the test.

FOLDER holds the files that TABLES names. Adult, Letter, Skin, the bank's, the credit cards' and
the bicycles' tables are from the UCI Machine Learning Repository. docs/performance.md credits all.
"""

import gzip
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd


class Table(NamedTuple):
    file: str
    target: str | int  # a number, if the file has no header
    classifies: bool = True
    separator: str = ","


TABLES = {
    "adult": Table("adult-train.csv.gz", 14),
    "bank_marketing": Table("bank_marketing.csv.gz", "outcome"),
    "credit_default": Table("credit_default.csv.gz", "default.payment.next.month"),
    "electricity": Table("electricity.csv.gz", "class"),
    "letter": Table("letter-recognition.data.gz", 0),
    "skin": Table("Skin_NonSkin.txt.gz", 3, separator="\t"),
    "weather_aus": Table("weather_aus.csv.gz", "RainTomorrow"),
    "bike_hour": Table("bike_hour.csv.gz", "count", classifies=False),
    "cpu_act": Table("cpu_act.csv.gz", "usr", classifies=False),
    "elevators": Table("elevators.csv.gz", "Goal", classifies=False),
    "pol": Table("pol.csv.gz", "foo", classifies=False),
    "california": Table("california-housing.csv.gz", "median_house_value", classifies=False),
    "kc_house": Table("kc_house.csv.gz", "price", classifies=False),
    "fremtpl_freq": Table("fremtpl_freq.csv.gz", "ClaimNb", classifies=False),
    "flights_1m": Table("flights_1m.csv.gz", "delay", classifies=False),
}


def split(
    folder: Path, table: Table, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
    """Return X and y for training, and then for a random fifth. Text columns are categories."""
    header = 0 if isinstance(table.target, str) else None
    path = folder / table.file
    frame = pd.read_csv(path, sep=table.separator, header=header, skipinitialspace=True)
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    y = frame.pop(table.target)
    X = frame if header == 0 else frame.add_prefix("x")
    X = X.astype({name: "category" for name in X if not pd.api.types.is_numeric_dtype(X[name])})
    n_test = len(y) // 5
    return X[n_test:], y[n_test:], X[:n_test], y[:n_test]


def split_tables(folder: Path) -> Iterator[tuple[str, Path, Path, int]]:
    """Yield the name, the training file, the test file and the target column of three tables.

    Adult and Letter have their usual splits, so this needs adult-test.csv.gz too.
    """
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

"""The six data sets of Parviainen et al., from their original files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from parts.running import cells, data_file, numbers

Data = tuple[np.ndarray, np.ndarray]

_FEWEST_ROWS = 20


def load_all(folder: Path) -> dict[str, Data]:
    return {
        "Arcene": _arcene(folder),
        "US votes": _read(
            folder, "house-votes-84.data", "Congressional Voting Records", 17, _votes
        ),
        "WDBC": _read(folder, "wdbc.data", "Breast Cancer Wisconsin (Diagnostic)", 32, _wdbc),
        "Pima": _read(folder, "pima-indians-diabetes.csv", "Pima Indians Diabetes", 9, _pima),
        "Tic-tac-toe": _read(folder, "tic-tac-toe.data", "Tic-Tac-Toe Endgame", 10, _boards),
        "Internet ads": _read(folder, "ad.data", "Internet Advertisements", None, _ads),
    }


def _origin(title: str) -> str:
    if title.startswith("Pima"):
        return f"the {title} set, as in github.com/jbrownlee/Datasets"
    return f"from the set {title!r} at archive.ics.uci.edu"


def _read(
    folder: Path, name: str, title: str, width: int | None, encode: Callable[[Any], Data]
) -> Data:
    with data_file(folder, name, _origin(title)) as path:
        table = cells(path, header=False)
        if table.shape[1] != (width or max(table.shape[1], 2)):
            raise ValueError(f"it has {table.shape[1]} columns, and not {width or 'several'}")
        X, y = encode(table)
        return X, _signs(y)


def _signs(labels: np.ndarray) -> np.ndarray:
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) != 2 or counts.min() < _FEWEST_ROWS / 2:
        raise ValueError(f"it needs two classes of 10 rows or more, and has {len(classes)} classes")
    return np.where(labels == classes[1], 1, -1)


def _arcene(folder: Path) -> Data:
    parts = []
    for part in ("train", "valid"):
        with data_file(folder, f"arcene_{part}.labels", _origin("Arcene")) as path:
            y = _signs(cells(path, header=False)[:, 0])
        with data_file(folder, f"arcene_{part}.data", _origin("Arcene")) as path:
            X = numbers(cells(path, header=False, separator="whitespace"))
            if len(X) != len(y) or (parts and X.shape[1] != parts[0][0].shape[1]):
                raise ValueError("its shape does not match its labels, or the other part")
        parts.append((X, y))
    return np.vstack([X for X, _ in parts]), np.concatenate([y for _, y in parts])


def _among(table: np.ndarray, *levels: str) -> list[np.ndarray]:
    if not (known := np.isin(table, levels)).all():
        raise ValueError(f"it holds {str(table[~known][0])!r} where one of {levels} belongs")
    return [(table == level).astype(float) for level in levels]


def _votes(table: np.ndarray) -> Data:
    """A vote that was neither for nor against is 0."""
    yes, no, _ = _among(table[:, 1:], "y", "n", "?")
    return yes - no, table[:, 0]


def _wdbc(table: np.ndarray) -> Data:
    return numbers(table[:, 2:]), table[:, 1]


def _pima(table: np.ndarray) -> Data:
    return numbers(table[:, :-1]), table[:, -1]


def _boards(table: np.ndarray) -> Data:
    return np.hstack(_among(table[:, :-1], "x", "o", "b")), table[:, -1]


def _ads(table: np.ndarray) -> Data:
    """The paper has only the rows without a missing value."""
    return _pima(table[~(table == "?").any(axis=1)])

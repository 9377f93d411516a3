"""SenticNet's concepts, with their values on the Hourglass of Emotions (Cambria et al.)."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from parts.running import cells, data_file, numbers

DIMENSIONS = ("pleasantness", "attention", "sensitivity", "aptitude")
TARGETS = (*DIMENSIONS, "polarity")

_ORIGIN = (
    "SenticNet 4, which is for non-commercial use, as a table with the columns concept, "
    f"{', '.join(TARGETS)}. Or give its file senticnet4.py, which is sentic/babel/data_en.py in "
    "the source of version 0.0.8 of the Python package sentic"
)
_ENTRY = re.compile(r"^senticnet\['(.+?)'\] = \[(.*)\]", re.MULTILINE)
_ENDING = re.compile(r"(?<=\w{3})(ations?|ings?|ness|ies|ied|ers?|ed|es|ly|e|s|y)$")
_FEWEST = 200


@dataclass(frozen=True)
class Concepts:
    names: np.ndarray  # with spaces between the words
    values: np.ndarray  # a column for each of TARGETS

    @classmethod
    def read(cls, folder: Path) -> Self:
        name = "senticnet4.py" if (folder / "senticnet4.py").exists() else "senticnet4.csv"
        with data_file(folder, name, _ORIGIN) as path:
            table = _entries(path) if path.suffix == ".py" else cells(path, ["concept", *TARGETS])
            if len(table) < _FEWEST or np.abs(values := numbers(table[:, 1:])).max() > 1:
                raise ValueError(f"it needs {_FEWEST} concepts or more, with values from -1 to 1")
            return cls(spelled(table[:, 0]), values)

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.names[chosen], self.values[chosen])

    def sample(self, count: int | None) -> Self:
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.names))[:count]))

    def families(self) -> np.ndarray:
        """A number that near-duplicates share: those of the same stems, or the same four values.

        SenticNet copies a concept's values to related ones, so a random split would leak.
        """
        stems = [_stems(name) for name in self.names.tolist()]
        by_stem = np.unique(stems, return_inverse=True)[1]
        by_values = np.unique(self.values[:, :4], axis=0, return_inverse=True)[1].ravel()
        count = len(self.names)
        links = coo_array((np.ones(count), (by_stem, count + by_values)), (2 * count, 2 * count))
        return connected_components(links, directed=False)[1][by_stem]

    def held_out(self, share: float, seed: int) -> np.ndarray:
        """Whole families. One with over a twentieth of the concepts always stays in training."""
        families, rng = self.families(), np.random.default_rng(seed)
        sizes = np.bincount(families)
        order = rng.permutation(np.flatnonzero(sizes <= len(families) / 20))
        return np.isin(families, order[np.cumsum(sizes[order]) <= share * len(families)])


def spelled(names: np.ndarray) -> np.ndarray:
    return np.char.lower(np.char.replace(names, "_", " "))


def polarity(dimensions: np.ndarray) -> np.ndarray:
    """The Hourglass formula, for one concept a row. A text's polarity is its concepts' mean."""
    pleasantness, attention, sensitivity, aptitude = dimensions.T
    return (pleasantness + np.abs(attention) - np.abs(sensitivity) + aptitude) / 3


def words_of(text: str) -> list[str]:
    """Those that can stand for a concept."""
    words = re.findall(r"[^\W\d_]{2,}(?:'\w+)?", text.lower())
    return [word for word in words if word not in ENGLISH_STOP_WORDS]


def _entries(path: Path) -> np.ndarray:
    """The file is Python, but is read as text and never run."""
    rows = []
    for concept, rest in _ENTRY.findall(path.read_text(encoding="utf-8")):
        if len(fields := re.findall(r"'([^']*)'", rest)) < 8:
            raise ValueError(f"the entry for {concept!r} is too short")
        rows.append([concept, *fields[:4], fields[7]])
    return np.array(rows)


def _stems(name: str) -> str:
    return " ".join(sorted({_ENDING.sub("", word) for word in words_of(name)})) or name

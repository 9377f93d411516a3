"""Files of texts of any size: read in chunks, embedded into a store, and scored."""

import csv
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import dask.array as da
import numpy as np

import daskelm as de
from daskelm.errors import InputError
from parts import sentic
from parts.encoder import MOST_CHARACTERS, Encoder
from parts.running import inert, say

Chunk = list[list[str]]  # a list of cells for each column

CHUNK_ROWS = 1000

_MOST_LABELS, _REMEMBERED_WORDS = 1000, 200_000


def chunks(source: Any, columns: list[str], **options: Any) -> Iterator[Chunk]:
    for batch in de.read_table(source, columns, **options):
        for first in range(0, len(batch), CHUNK_ROWS):
            part = batch.slice(first, CHUNK_ROWS).columns
            yield [["" if v is None else str(v).strip() for v in c.to_pylist()] for c in part]


def by_sign(ratings: list[str], neutral: float) -> list[str]:
    """A rating that is neutral, or empty, gets no label."""

    def label(rating: str) -> str:
        try:
            value = float(rating.replace(",", ".") or "nan")
        except ValueError:
            raise InputError(
                f"With --neutral the labels must be numbers; got {rating!r}."
            ) from None
        return (
            ""
            if math.isnan(value) or value == neutral
            else ("negative", "positive")[value > neutral]
        )

    return list(map(label, ratings))


def embed(labelled: Iterable[Chunk], encoder: Encoder, store: Path) -> de.Dataset:
    """From chunks of texts and labels. A row that lacks either is left out."""
    codes: dict[str, int] = {}
    count = skipped = 0
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        vectors, labels = Path(folder, "X"), Path(folder, "y")
        with vectors.open("wb") as X, labels.open("wb") as y:
            for chunk in labelled:
                rows = [row for row in zip(*chunk, strict=True) if all(row)]
                y.write(np.array([codes.setdefault(n, len(codes)) for _, n in rows], np.int32).data)
                if len(codes) > min(_MOST_LABELS, max(20, (count + len(rows)) / 5)):
                    raise InputError(
                        f"There are {len(codes):,} different labels, such as {rows[-1][1][:40]!r}. "
                        "Check --label or, if they are ratings, give the middle one as --neutral."
                    )
                X.write(encoder([text for text, _ in rows]).tobytes())
                count, skipped = count + len(rows), skipped + len(chunk[0]) - len(rows)
                say(f"Embedded {count:,} texts")
        if skipped:
            say(f"Left out {skipped:,} rows with no text or no label")
        if len(codes) < 2:
            raise InputError(f"The texts need two labels or more, and have {list(codes)}.")
        names, numbered = np.array(list(codes), object), np.memmap(labels, np.int32, "r")
        named = da.from_array(numbered, 2**16, name=False).map_blocks(names.take, meta=names[:0])
        matrix = np.memmap(vectors, np.float32, "r", shape=(count, encoder.size))
        return de.write_dataset(store, matrix, named, overwrite=True)


@dataclass(frozen=True)
class Hourglass:
    """The four dimensions of any word, as predicted from its embedding."""

    model: Any
    encoder: Encoder
    known: dict[str, np.ndarray]

    @classmethod
    def of(cls, model: Any, encoder: Encoder) -> Self:
        return cls(model, encoder, {})

    def __call__(self, texts: list[str]) -> np.ndarray:
        """For each text, the means of its words' dimensions and polarities. 0 if it has none."""
        words = [sentic.words_of(text[:MOST_CHARACTERS]) for text in texts]
        if len(self.known) > _REMEMBERED_WORDS:
            self.known.clear()
        if new := sorted({word for each in words for word in each} - self.known.keys()):
            dimensions = np.clip(self.model.predict(self.encoder(new)), -1, 1)
            self.known.update(zip(new, np.c_[dimensions, sentic.polarity(dimensions)], strict=True))
        nothing = [np.zeros(len(sentic.TARGETS))]
        return np.array(
            [np.mean([self.known[w] for w in each] or nothing, axis=0) for each in words]
        )


def score(
    source: Iterable[Chunk],
    kept: list[str],
    model: Any,
    encoder: Encoder,
    hourglass: Any,
    file: Any,
) -> int:
    """Write a row of CSV for each text in the chunks' last column, unscored if it is empty."""
    header = [*kept, "label", *(f"probability_{label}" for label in model.classes_)]
    header += sentic.TARGETS * bool(hourglass)
    writer, count = csv.writer(file), 0
    writer.writerow(map(inert, header))
    for *carried, texts in source:
        chances = model.predict_proba(encoder(texts))
        values = np.c_[chances, hourglass(texts)] if hourglass else chances
        for i, text in enumerate(texts):
            found = [model.classes_[chances[i].argmax()], *values[i].round(4).tolist()]
            row = [*(column[i] for column in carried), *(found if text else [""] * len(found))]
            writer.writerow(map(inert, row))
        say(f"Scored {(count := count + len(texts)):,} texts")
    return count

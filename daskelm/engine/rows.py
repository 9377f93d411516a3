"""X, y and weights, however each is chunked, as one stream of aligned tiles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from daskelm.engine.sources import Source, as_source, cut_points
from daskelm.errors import InputError
from daskelm.storage.stored_names import stored_as


@dataclass(frozen=True)
class Batch:
    """The same rows of each array. An array that the pass does not read is None."""

    start: int
    stop: int
    X: Any = None
    y: Any = None
    weight: Any = None
    groups: Any = None
    row_numbers: Any = None  # each row's place in all the data, once it is `with_row_numbers`

    def __len__(self) -> int:
        return self.stop - self.start

    def with_row_numbers(self) -> Self:
        """With numbers that stay with the rows when some are selected."""
        return replace(self, row_numbers=np.arange(self.start, self.stop))

    def select(self, rows: Any) -> Self:
        """Some of the rows, by a mask or a slice. They are numbered from the same start."""
        arrays = {name: a[rows] for name, a in self._arrays().items()}
        return replace(self, stop=self.start + len(next(iter(arrays.values()))), **arrays)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        names = parts[0]._arrays()
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(0, sum(map(len, parts)), **arrays)

    def _arrays(self) -> dict[str, Any]:
        return {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}


@stored_as("Rows", "sources start stop")
@dataclass(frozen=True)
class Rows:
    """A range of rows of arrays that have the same length, by their names in a Tile."""

    sources: dict[str, Source]
    start: int
    stop: int

    @classmethod
    def of(cls, **arrays: Any) -> Self:
        sources = {name: as_source(a) for name, a in arrays.items() if a is not None}
        (lead, n), *others = [(name, source.shape[0]) for name, source in sources.items()]
        for name, count in others:
            if count != n:
                raise InputError(
                    f"{lead} has {n:,} rows but {'sample_weight' if name == 'weight' else name} "
                    f"has {count:,}. They must have one row for each sample."
                )
        return cls(sources, 0, n)

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, name: str) -> Source:
        return self.sources[name]

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def between(self, start: int, stop: int) -> Self:
        return replace(self, start=start, stop=min(stop, self.stop))

    def head(self, count: int) -> Self:
        return self.between(self.start, self.start + count)

    def without(self, *names: str) -> Self:
        return replace(self, sources={k: v for k, v in self.sources.items() if k not in names})

    @property
    def widest(self) -> Source:
        """The source whose chunking matters most."""
        return max(self.sources.values(), key=lambda source: source.row_bytes)


def batches(
    blocks: dict[str, Iterable[np.ndarray]], start: int, stop: int, batch_rows: int
) -> Iterator[Batch]:
    """Cut each array's blocks at the multiples of `batch_rows`."""
    spans = list(pairwise(cut_points(start, stop, batch_rows)))
    streams = {name: _recut(iter(stream), spans) for name, stream in blocks.items()}
    for first, last in spans:
        yield Batch(first, last, **{name: next(stream) for name, stream in streams.items()})


def _recut(blocks: Iterator[np.ndarray], spans: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    rest = np.empty(0)
    for first, last in spans:
        parts, wanted = [], last - first
        while wanted:
            while not len(rest):
                rest = next(blocks)
            parts.append(rest[:wanted])
            rest = rest[wanted:] if wanted < len(rest) else np.empty(0)
            wanted -= len(parts[-1])
        yield parts.pop() if len(parts) == 1 else np.concatenate(parts)

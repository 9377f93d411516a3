"""X, y and weights, however each is chunked, as one stream of aligned batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from daskelm.engine.sources import Source, as_source, cut_points
from daskelm.engine.sparse import SparseBatch, join
from daskelm.errors import InputError
from daskelm.storage.stored_names import stored_as


@dataclass(frozen=True)
class Batch:
    """The same rows of each array, which a leaf works on at once.

    An array that the pass does not read is None.
    """

    start: int  # the number of the first row in all the data
    stop: int
    X: Any = None  # a `SparseBatch`, if its source has `n_entries`
    y: Any = None
    weight: Any = None
    groups: Any = None
    row_numbers: Any = None  # each row's place in all the data, once it is `with_row_numbers`

    def __len__(self) -> int:
        return self.stop - self.start

    def with_row_numbers(self) -> Self:
        """Return the batch with `row_numbers`, which stay with the rows when some are selected."""
        return replace(self, row_numbers=np.arange(self.start, self.stop))

    def select(self, rows: Any) -> Self:
        """Return some of the rows, chosen by a mask or a slice. The batch keeps its `start`."""
        arrays = {name: a[rows] for name, a in self._arrays().items()}
        n_selected = len(next(iter(arrays.values())))
        return replace(self, stop=self.start + n_selected, **arrays)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Return the rows of several batches as one batch, whose `start` is 0."""
        names = parts[0]._arrays()
        arrays = {name: join([getattr(part, name) for part in parts]) for name in names}
        return cls(0, sum(map(len, parts)), **arrays)

    def _arrays(self) -> dict[str, Any]:
        fields = vars(self).items()
        return {name: a for name, a in fields if isinstance(a, np.ndarray | SparseBatch)}


@stored_as("Rows", "sources start stop")
@dataclass(frozen=True)
class Rows:
    """A range of rows of arrays of the same length, which have not been read yet.

    Each source goes by the name of the field of `Batch` that it fills.
    """

    sources: dict[str, Source]
    start: int
    stop: int

    @classmethod
    def of(cls, **arrays: Any) -> Self:
        """Return all the rows of the named arrays, but for any that are None.

        Only the batches of X may be sparse.
        """
        sources = {name: as_source(a) for name, a in arrays.items() if a is not None}
        for name in sources.keys() - {"X"}:
            sources[name] = sources[name].with_dense_batches()
        (first_name, n), *others = [(name, source.shape[0]) for name, source in sources.items()]
        for name, count in others:
            if count != n:
                argument = "sample_weight" if name == "weight" else name
                raise InputError(
                    f"{first_name} has {n:,} rows but {argument} has {count:,}. They must have one "
                    "row for each sample."
                )
        return cls(sources, 0, n)

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, name: str) -> Source:
        return self.sources[name]

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def between(self, start: int, stop: int) -> Self:
        """Return the rows from `start` to `stop`, which are counted in all the data."""
        return replace(self, start=start, stop=min(stop, self.stop))

    def head(self, count: int) -> Self:
        """Return the first `count` rows."""
        return self.between(self.start, self.start + count)

    def without(self, *names: str) -> Self:
        """Return the same rows, of all the arrays but the named ones."""
        return replace(self, sources={k: v for k, v in self.sources.items() if k not in names})

    @property
    def widest(self) -> Source:
        """The source with the most bytes in a row, whose chunks therefore matter most."""
        return max(self.sources.values(), key=lambda source: source.row_bytes)


def cut_into_batches(
    slices: Mapping[str, Iterable[np.ndarray]], start: int, stop: int, batch_rows: int
) -> Iterator[Batch]:
    """Yield the rows from `start` to `stop` in batches that end at multiples of `batch_rows`.

    `slices` gives those rows of each array, by its name, in consecutive slices of any lengths.
    """
    ranges = list(pairwise(cut_points(start, stop, batch_rows)))
    streams = {name: _recut(iter(stream), ranges) for name, stream in slices.items()}
    for first, last in ranges:
        yield Batch(first, last, **{name: next(stream) for name, stream in streams.items()})


def _recut(slices: Iterator[np.ndarray], ranges: list[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Yield an array for each range of rows. It is a copy only if it spans several slices."""
    rest = np.empty(0)  # the rows of the current slice that have not been used yet
    for first, last in ranges:
        parts = []
        n_needed = last - first
        while n_needed:
            while not len(rest):
                rest = next(slices)
            parts.append(rest[:n_needed] if n_needed < len(rest) else rest)
            # An empty view would keep a used slice in memory.
            rest = rest[n_needed:] if n_needed < len(rest) else np.empty(0)
            n_needed -= len(parts[-1])
        yield parts.pop() if len(parts) == 1 else join(parts)

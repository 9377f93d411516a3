"""Little blocks of rows, drawn at random and without overlap, however the rows are sorted."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskelm.engine.machine import Machine
from daskelm.engine.partition import Piles, piled
from daskelm.engine.plan import Cost
from daskelm.engine.rows import Rows, Tile
from daskelm.maths.features.scaling import as_floats
from daskelm.maths.features.targets import Targets
from daskelm.maths.hashing import shuffled
from daskelm.maths.linear.moments import Batch
from daskelm.passes.checks import screen
from daskelm.storage.stored_names import stored_as

T = TypeVar("T")

_BATCH_BYTES, _BATCHES_PER_THREAD = 2**23, 16


@stored_as("Blocks", "count size n_usable n_rows seed")
@dataclass(frozen=True)
class Blocks:
    """Each row draws a ticket, and a block takes a run of tickets."""

    count: int
    size: int  # of a block, on average: rows that are not usable draw tickets too
    n_usable: int
    n_rows: int
    seed: int

    leaf_step = 0

    @property
    def span(self) -> int:
        return self.size * self.n_rows // self.n_usable

    def deal(self, tiles: Iterable[Tile]) -> Iterator[Tile]:
        """As a dealer, with a cell for each block and a last one for the other rows."""
        for tile in tiles:
            yield replace(tile, groups=np.minimum(self._tickets(tile) // self.span, self.count))

    def drawn(self, rows: Rows, targets: Targets, missing: str) -> AbstractContextManager[Piles]:
        """In batches, so that there are few tasks to schedule. It takes one pass."""
        machine, record = Machine.current(), self.record_bytes(rows, targets)
        tasks = _BATCHES_PER_THREAD * machine.threads * machine.processes
        batch = max(min(self.count // tasks, _BATCH_BYTES // (self.size * record)), 1)
        sorter = partial(self._sort, targets, missing, batch)
        size, cost = self.count * self.size * record, Cost(20 * record + 5000, 3 * record)
        return piled(sorter, math.ceil(self.count / batch), size, rows.without("groups"), cost)

    @stored_as("each")
    def each(self, work: Callable[[int, Batch], T], pile: np.ndarray) -> list[T]:
        """The work's result for each block of a batch, which it is given with its number."""
        order = pile["ticket"].argsort()
        numbers, firsts = np.unique(pile["ticket"][order] // self.span, return_index=True)
        return [
            work(number, Batch(*(pile[name][chosen] for name in Batch._fields)))
            for number, chosen in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False)
        ]

    def batch_bytes(self, rows: Rows, targets: Targets) -> int:
        return 3 * max(_BATCH_BYTES, self.size * self.record_bytes(rows, targets))

    @staticmethod
    def record_bytes(rows: Rows, targets: Targets) -> int:
        X = rows["X"]
        return X.shape[1] * as_floats(np.empty(0, X.dtype)).itemsize + 8 * targets.n_columns + 16

    def _tickets(self, tile: Tile) -> np.ndarray:
        return shuffled(np.arange(tile.start, tile.stop), self.n_rows, self.seed)

    @stored_as("_sort")
    def _sort(
        self, targets: Targets, missing: str, batch: int, tile: Tile
    ) -> tuple[np.ndarray, np.ndarray]:
        tile = screen(replace(tile, groups=self._tickets(tile)), missing)[0]
        tile = tile.select(tile.groups < self.count * self.span)
        Y, weight = targets.encode(tile.y, tile.weight)
        fields = {"X": as_floats(tile.X), "Y": Y, "weight": weight, "ticket": tile.groups}
        records = np.empty(len(tile), [(k, v.dtype, v.shape[1:]) for k, v in fields.items()])
        for name, values in fields.items():
            records[name] = values
        records = records[weight > 0]  # a class may have weight 0
        return records, records["ticket"] // (self.span * batch)

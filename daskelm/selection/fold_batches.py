"""Sorts a leaf's rows by cell, into batches that are still large enough to multiply fast."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskelm.engine.plan import Cost
from daskelm.engine.reduce import Tiles
from daskelm.engine.rows import Rows, Tile
from daskelm.maths.features.targets import Targets
from daskelm.maths.linear.moments import Batch
from daskelm.passes.checks import Tally, screen
from daskelm.passes.sampling import Thinning
from daskelm.selection.folds import Folds
from daskelm.storage.stored_names import stored_as


class Dealt(NamedTuple):
    cell: int
    batch: Batch
    sample_weight: np.ndarray  # the batch's weights, without those of the classes


@stored_as("Feed", "targets missing folds thinning")
@dataclass(frozen=True)
class Feed:
    targets: Targets
    missing: str
    folds: Folds
    thinning: Thinning | None = None

    def batches(self, tiles: Tiles, tallies: list[Tally], wanted: np.ndarray) -> Iterator[Dealt]:
        """The rows of the `wanted` cells, in batches of at most `tiles.most`. Adds to `tallies`."""
        waiting: dict[int, list[Tile]] = defaultdict(list)
        for tile in self.folds.deal(tiles):
            usable, tally = screen(tile.numbered(), self.missing, sketch=bool(tallies))
            tallies[:] = [total.merge(tally) for total in tallies]
            if self.thinning:
                usable = self.thinning.apply(usable)
            cells = usable.groups
            for cell in np.flatnonzero(np.bincount(cells, minlength=len(wanted)) * wanted).tolist():
                waiting[cell].append(usable.select(cells == cell))
                if sum(map(len, waiting[cell])) >= tiles.most:
                    full = Tile.joined(waiting.pop(cell))
                    if len(full) > tiles.most:
                        waiting[cell].append(full.select(np.arange(tiles.most, len(full))))
                    yield self._encoded(cell, full.select(slice(tiles.most)))
        while waiting:
            cell, parts = waiting.popitem()
            yield self._encoded(cell, Tile.joined(parts))

    def cost(self, rows: Rows, cost: Cost) -> Cost:
        """A pass's cost, with that of dealing and of the rows that wait."""
        row_bytes = sum(source.row_bytes for source in rows.sources.values()) + 24
        share = float(self.thinning.rates.min()) if self.thinning else 1
        return replace(
            cost,
            flops=share * cost.flops + 5000 + 10 * row_bytes,
            row_bytes=cost.row_bytes + (self.folds.n_cells + 2) * row_bytes,
            leaf_step=self.folds.dealer.leaf_step,
        )

    def _encoded(self, cell: int, tile: Tile) -> Dealt:
        return Dealt(cell, Batch(tile.X, *self.targets.encode(tile.y, tile.weight)), tile.weight)

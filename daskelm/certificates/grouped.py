"""A held-out certificate for rows that come in groups, where the independent unit is the group."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.certify import INDEPENDENT, Audit
from daskelm.engine.reduce import Pass, Tiles, merged
from daskelm.engine.rows import Rows, Tile
from daskelm.engine.running import run
from daskelm.maths.hashing import scrambled, uniform
from daskelm.maths.stats.bounds import kl_inverse
from daskelm.passes.evaluate import compare, usable_rows
from daskelm.selection.fold_assignment import group_keys

_MOST_GROUPS = 2**17  # a random sample of the groups is as valid as them all
_ORDER_SEED, _LOT_SEED = 4, 5
_INDEPENDENT_GROUPS = (
    "The groups are independent, and drawn from the same distribution as new ones."
)


@dataclass(frozen=True)
class GroupErrors:
    """Each group's rows and summed error, and the number of one random row of it."""

    keys: np.ndarray  # scrambled, so that the lowest are a random sample
    rows: np.ndarray
    errors: np.ndarray
    drawn: np.ndarray

    @classmethod
    def of(cls, audit: Audit, rows: Rows) -> "GroupErrors":
        cost = replace(
            audit.subject.predictor.cost, summary_bytes=32 * min(_MOST_GROUPS, len(rows))
        )
        return run(Pass("evaluating groups", partial(cls._of_tiles, audit), cost), rows)

    def merge(self, other: Self) -> Self:
        return self._summed(*(np.r_[a, getattr(other, name)] for name, a in vars(self).items()))

    @classmethod
    def _of_tiles(cls, audit: Audit, tiles: Tiles) -> "GroupErrors":
        def of_tile(tile: Tile) -> GroupErrors:
            keyed = replace(tile.numbered(), groups=scrambled(group_keys(tile), _ORDER_SEED))
            usable = usable_rows(audit.subject.predictor, keyed)[0]
            errors = audit.row_errors(usable)
            return cls._summed(usable.groups, np.ones(len(usable)), errors, usable.numbers)

        return merged(map(of_tile, tiles))

    @classmethod
    def _summed(
        cls, keys: np.ndarray, rows: np.ndarray, errors: np.ndarray, drawn: np.ndarray
    ) -> Self:
        by_lot = uniform(drawn, _LOT_SEED).argsort()
        distinct, first, codes = np.unique(keys[by_lot], return_index=True, return_inverse=True)
        sums = (np.bincount(codes, values[by_lot]) for values in (rows, errors))
        return cls(*(values[:_MOST_GROUPS] for values in (distinct, *sums, drawn[by_lot][first])))


def certify_groups(audit: Audit, rows: Rows) -> tuple[Certificate, GroupErrors]:
    """Bound the mean error of a new group, by kl⁻¹ on the mean errors of whole held-out groups."""
    audit = replace(audit, subject=replace(audit.subject, related=False))
    by_rows = audit.finish(
        compare(audit.subject.predictor, rows.without("groups"), observer=audit.observe)
    )
    groups = GroupErrors.of(audit, rows)
    count, error = len(groups.keys), float(np.mean(groups.errors / groups.rows))
    conditions = [_INDEPENDENT_GROUPS if c == INDEPENDENT else c for c in by_rows.conditions]
    certificate = replace(
        by_rows,
        bound=kl_inverse(error, math.log(audit.compared / audit.delta) / count),
        empirical_error=error,
        rows=int(groups.rows.sum()),
        conditions=tuple(conditions),
        groups=count,
    )
    return certificate, groups

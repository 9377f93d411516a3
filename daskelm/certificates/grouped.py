"""A held-out certificate for rows that come in groups, where the independent unit is the group."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from daskelm.certificates.certificate import Certificate
from daskelm.certificates.certify import INDEPENDENT, Certifier
from daskelm.engine.reduce import Batches, Pass, merge_all
from daskelm.engine.rows import Batch, Rows
from daskelm.engine.running import run_pass
from daskelm.maths.hashing import hash_integers, uniform_from_hash
from daskelm.maths.stats.bounds import kl_inverse
from daskelm.passes.evaluate import evaluate_predictor, rows_with_targets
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
    def of(cls, certifier: Certifier, rows: Rows) -> "GroupErrors":
        cost = replace(
            certifier.subject.predictor.cost, summary_bytes=32 * min(_MOST_GROUPS, len(rows))
        )
        return run_pass(Pass("evaluating groups", partial(cls._of_batches, certifier), cost), rows)

    def merge(self, other: Self) -> Self:
        return self._summed(*(np.r_[a, getattr(other, name)] for name, a in vars(self).items()))

    @classmethod
    def _of_batches(cls, certifier: Certifier, batches: Batches) -> "GroupErrors":
        def of_batch(batch: Batch) -> GroupErrors:
            keyed = replace(
                batch.with_row_numbers(), groups=hash_integers(group_keys(batch), _ORDER_SEED)
            )
            usable = rows_with_targets(certifier.subject.predictor, keyed)[0]
            errors = certifier.row_errors(usable)
            return cls._summed(usable.groups, np.ones(len(usable)), errors, usable.row_numbers)

        return merge_all(map(of_batch, batches))

    @classmethod
    def _summed(
        cls, keys: np.ndarray, rows: np.ndarray, errors: np.ndarray, drawn: np.ndarray
    ) -> Self:
        by_lot = uniform_from_hash(drawn, _LOT_SEED).argsort()
        distinct, first, codes = np.unique(keys[by_lot], return_index=True, return_inverse=True)
        sums = (np.bincount(codes, values[by_lot]) for values in (rows, errors))
        return cls(*(values[:_MOST_GROUPS] for values in (distinct, *sums, drawn[by_lot][first])))


def certify_groups(certifier: Certifier, rows: Rows) -> tuple[Certificate, GroupErrors]:
    """Bound the mean error of a new group, by kl⁻¹ on the mean errors of whole held-out groups."""
    certifier = replace(certifier, subject=replace(certifier.subject, related=False))
    by_rows = certifier.finish(
        evaluate_predictor(
            certifier.subject.predictor, rows.without("groups"), observer=certifier.observe
        )
    )
    groups = GroupErrors.of(certifier, rows)
    count, error = len(groups.keys), float(np.mean(groups.errors / groups.rows))
    conditions = [_INDEPENDENT_GROUPS if c == INDEPENDENT else c for c in by_rows.conditions]
    certificate = replace(
        by_rows,
        bound=kl_inverse(error, math.log(certifier.compared / certifier.delta) / count),
        empirical_error=error,
        rows=int(groups.rows.sum()),
        conditions=tuple(conditions),
        groups=count,
    )
    return certificate, groups

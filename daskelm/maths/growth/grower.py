"""Grows one member of a layer, in rounds. A unit is an earlier unit, its parent, times a gate.

Each round narrows many random candidates down by three tests, each dearer than the last:

1. Draw parents and directions. For each pair, a histogram of the residual places a cut.
2. Offer the best cuts as ramps of three widths, and score each beside its parent alone.
3. Project the best ramps on all the units so far, and keep those that lower the ridge objective
   most, by exact forward selection.

It stops once the error on the held-out rows has not fallen for a while. With n rows and h units it
takes about 1.5 n h² operations, and holds n h bytes and two h × h matrices.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskelm.maths.features.gates import NO_ROW, Gates
from daskelm.maths.growth.cuts import N_SKETCHED, Cuts, find_cuts
from daskelm.maths.growth.forward import GrowingRidge
from daskelm.maths.growth.mixes import N_MIXES, Mixes, draw_mixes
from daskelm.maths.growth.sample import GrowthSample
from daskelm.maths.growth.units import StoredUnits
from daskelm.storage.stored_names import stored_as

# The sizes of a full round. Early rounds are smaller, since they have few parents to build on.
_N_PARENTS = 96
_N_DIRECTIONS = 16  # for each parent
_N_CUTS = 192
N_CANDIDATES = 96
_N_KEPT = 64

_ROOT_SHARE = 0.1  # of the parents, that are the constant
_MIX_SHARE = 0.25  # of the directions
_LEARNED_SHARE = 0.6  # of a direction's chance, that follows its gains so far
_HISTOGRAM_SHARE = 0.25  # of the rows, on which the cuts are placed
_MIN_HISTOGRAM_ROWS = 3000
_REACHES = (0.015, 0.12, 1.0)  # bounds on the two soft ramps' half-widths, as shares of the knots

_MAX_PENALTY = 30.0  # the ridge penalty while growing, in rows
_PENALTY_PER_ROW = 1 / 500

_MIN_GAIN = 5e-4  # the share by which the held-out error must fall to count
_PATIENCE = 1.25  # it goes on to this many times the units that were best, and `_MIN_PATIENCE` more
_MIN_PATIENCE = 96


@stored_as("Round", "parents gates")
class Round(NamedTuple):
    """The units that one round added. Parent 0 is the constant, and parent j is the jth unit."""

    parents: np.ndarray
    gates: Gates


class Grower:
    """The state of one growing member. Iterating over it grows it, and yields each round."""

    def __init__(self, sample: GrowthSample, max_units: int, rng: np.random.Generator) -> None:
        self._sample = sample
        self._max_units = max_units
        self._rng = rng
        self._penalty = min(max(sample.n_training * _PENALTY_PER_ROW, 0.1), _MAX_PENALTY)
        self._residual = sample.Y
        self._varies = np.r_[sample.n_knots > 1, np.ones(N_MIXES, bool)]  # for each direction
        self._usefulness = 1e-9 * self._varies
        self._units = StoredUnits(sample, capacity=1 + max_units + N_CANDIDATES)
        self._ridge = GrowingRidge(1 + max_units, len(sample.Y), sample.n_training, self._penalty)

    def __iter__(self) -> Iterator[Round]:
        least_error, best_size = np.inf, 0
        while self._units.size <= min(self._max_units, _PATIENCE * best_size + _MIN_PATIENCE):
            yield self._add_round()
            self._residual = self._sample.Y - self._units.combine(self._ridge.coef)
            error = self._sample.held_out_error(self._residual)
            if error < least_error * (1 - _MIN_GAIN):
                least_error, best_size = error, self._units.size

    @property
    def residual(self) -> np.ndarray:
        """What the units so far leave of the sample's Y, by [target, row]."""
        return self._residual

    def held_out_residuals(self, penalties: np.ndarray) -> np.ndarray:
        """Return the residuals of ridge at other penalties, by [penalty, target, held-out row]."""
        sample = self._sample
        coef = np.concatenate([self._ridge.coef_at(penalty) for penalty in penalties])
        scores = self._units.combine(coef, first_row=sample.n_training)
        Y = sample.Y[:, sample.n_training :]
        return Y - scores.reshape(len(penalties), *Y.shape)

    def _add_round(self) -> Round:
        """Put new candidates through the three tests, and add the best as units."""
        units, residual = self._units, self._residual
        count = min(_N_KEPT, 3 + units.size // 2, 1 + self._max_units - units.size)
        share = max(count / _N_KEPT, 1 / 6)  # of a full round
        chances = self._chances()
        number_chances = chances[: self._sample.n_numbers] + 1e-12
        mixes = draw_mixes(self._sample, units, residual, number_chances, self._rng)

        parents, directions, cuts = self._best_cuts(mixes, chances, round(share * _N_CUTS))

        gates = self._make_ramps(mixes, directions, cuts)
        parents, directions = parents.repeat(3), directions.repeat(3)
        gains = units.rough_gains(parents, gates, mixes.values, residual, self._penalty)
        best_ramps = np.arange(0, len(gains), 3) + gains.reshape(-1, 3).argmax(axis=1)
        shortlist = best_ramps[_largest(gains[best_ramps], round(share * N_CANDIDATES))]
        parents, directions, gates = (
            parents[shortlist],
            directions[shortlist],
            gates.pick(shortlist),
        )

        products, cross = units.try_candidates(parents, gates, mixes.values, residual)
        chosen, gains = self._ridge.add_best(products, cross, min(count, len(shortlist)))
        np.add.at(self._usefulness, directions[chosen], np.sqrt(gains))
        units.keep(chosen)
        return Round(parents[chosen], gates.pick(chosen).trimmed())

    def _chances(self) -> np.ndarray:
        """Return the chance that each variable, and then each mix, is drawn as a direction."""
        chances = (1 - _LEARNED_SHARE) * self._varies / self._varies.sum()
        chances += _LEARNED_SHARE * self._usefulness / self._usefulness.sum()
        of_variables, of_mixes = chances[:-N_MIXES], chances[-N_MIXES:]
        if of_variables.any():
            mix_share = _MIX_SHARE if self._sample.n_numbers > 1 else 0.0
            of_variables *= (1 - mix_share) / of_variables.sum()
            of_mixes *= mix_share / of_mixes.sum()
        return chances

    def _best_cuts(
        self, mixes: Mixes, chances: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, Cuts]:
        """Draw pairs of a parent and a direction, and return the `count` whose cuts gain most."""
        rng, sample, size = self._rng, self._sample, self._units.size
        n_parents = min(_N_PARENTS, 4 * size)
        parents = rng.integers(size, size=n_parents)
        parents[rng.random(n_parents) < _ROOT_SHARE] = 0
        directions = rng.choice(len(chances), (n_parents, _N_DIRECTIONS), p=chances)

        n_rows = max(int(_HISTOGRAM_SHARE * sample.n_training), _MIN_HISTOGRAM_ROWS)
        n_rows = min(n_rows, sample.n_training)
        start = int(rng.integers(sample.n_training - n_rows + 1))
        residual = self._residual
        if len(residual) > 1:
            residual = rng.standard_normal((N_SKETCHED, len(residual)), np.float32) @ residual
        cuts = find_cuts(
            sample,
            mixes,
            self._units,
            residual,
            parents=parents,
            directions=directions,
            rows=slice(start, start + n_rows),
            penalty=self._penalty,
        )

        parents, directions = parents.repeat(_N_DIRECTIONS), directions.ravel()
        _, distinct = np.unique(parents * len(chances) + directions, return_index=True)
        best = distinct[_largest(cuts.gain[distinct], count)]
        return parents[best], directions[best], Cuts(*(values[best] for values in cuts))

    def _make_ramps(self, mixes: Mixes, directions: np.ndarray, cuts: Cuts) -> Gates:
        """Return three gates for each cut: a step, a narrow ramp and a wide one.

        Each rises or falls at random, from a knot on one side of the cut to a knot on the other.
        """
        sample, rng = self._sample, self._rng
        mix = directions - len(sample.variables)
        is_mix = mix >= 0
        variable = np.where(is_mix, 0, directions)
        is_category = variable >= sample.n_numbers

        knots, n_knots = sample.knots[variable], sample.n_knots[variable]
        knots[is_mix, : mixes.knots.shape[1]] = mixes.knots[mix[is_mix]]
        n_knots[is_mix] = mixes.knots.shape[1]
        is_level = np.arange(knots.shape[1]) < n_knots[is_category, None]
        knots[is_category] = np.sort(np.where(is_level, cuts.level_scores[is_category], np.inf))

        logs = np.log(_REACHES)
        shares = np.exp(rng.uniform(logs[:-1], logs[1:], (len(directions), 2)))
        reach = np.rint(np.pad(shares, ((0, 0), (1, 0))) * n_knots[:, None]).astype(np.int64)
        position = cuts.position[:, None]
        low = np.take_along_axis(knots, np.maximum(position - reach, 0), axis=1)
        high = np.take_along_axis(knots, np.minimum(position + 1 + reach, n_knots[:, None] - 1), 1)
        slope = np.divide(1, high - low, out=np.zeros_like(low), where=high - low > 1e-30)
        rises = rng.random(slope.shape) < 0.5
        max_levels = sample.n_knots[sample.n_numbers :].max(initial=0)
        return Gates(
            variable=variable.repeat(3),
            mix=np.where(is_mix, mix, NO_ROW).repeat(3),
            table=np.where(is_category, np.arange(len(variable)), NO_ROW).repeat(3),
            zero=np.where(rises, low, high).ravel(),
            slope=np.where(rises, slope, -slope).ravel(),
            mixes=mixes.weights,
            tables=np.ascontiguousarray(cuts.level_scores[:, :max_levels]),
        )


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the `count` largest values, from the largest on."""
    return np.argsort(-values, kind="stable")[:count]

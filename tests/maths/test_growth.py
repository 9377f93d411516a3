"""A grown layer's loops, each against a few lines of dense NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskelm as de
from daskelm.maths.features.gates import NO_ROW, Gates
from daskelm.maths.features.variables import Compactor, VariableCoder
from daskelm.maths.growth.cuts import find_cuts
from daskelm.maths.growth.forward import GrowingRidge
from daskelm.maths.growth.grower import Grower
from daskelm.maths.growth.mixes import draw_mixes
from daskelm.maths.growth.sample import BinnedRows, GrowthSample
from daskelm.maths.growth.units import StoredUnits
from tests.helpers import assert_close, regression

seeds = st.integers(0, 2**32 - 1)


def dense_units(parents, gates, variables):
    """Return every unit on every row, of shape (rows, units), from the definition."""
    units = [np.ones(variables.shape[1])]
    for j, parent in enumerate(parents):
        z = variables[gates.variable[j]].astype(float)
        if gates.mix[j] != NO_ROW:
            z = gates.mixes[gates.mix[j]] @ variables[: gates.mixes.shape[1]].astype(float)
        if gates.table[j] != NO_ROW:
            z = gates.tables[gates.table[j], z.astype(int)].astype(float)
        units.append(units[parent] * np.clip(gates.slope[j] * (z - gates.zero[j]), 0, 1))
    return np.array(units[1:]).T


def make_sample(seed, n_rows=400, n_targets=1):
    """Three numbers and a category of five levels, of which the last 50 rows are held out."""
    rng = np.random.default_rng(seed)
    level = rng.integers(5, size=n_rows)
    X = np.c_[rng.standard_normal((n_rows, 3)), np.eye(5)[level]]
    signal = (X[:, 0] > 0.3) * X[:, 1] + level % 2
    Y = signal[:, None] + 0.3 * rng.standard_normal((n_rows, n_targets))
    compactor = Compactor.of(8, ((3, 8),))
    compact = compactor.apply(X)
    binned = BinnedRows.of(VariableCoder.of(compactor, compact), compact)
    weight = rng.uniform(0.2, 3, n_rows)
    return GrowthSample.of_rows(binned, Y, np.arange(n_rows), weight, n_rows - 50)


def test_the_hidden_features_are_products_of_ramps():
    """There are more rows than a strip has, and every kind of gate."""
    X, y = regression(2500)
    shop = np.random.default_rng(0).integers(6, size=len(y))
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {number}" for number in shop])
    model = de.ELMRegressor(60, layer="grown", random_state=0).fit(table, y + shop % 3)

    inputs = model._trained().inputs(table)
    inputs = np.asarray(inputs[:], float)
    expected = []
    for member in model.layer_.members:
        gates = member.gates
        variables = member.coder.apply(member.coder.compactor.apply(inputs))
        expected.append(model.sigma_ * dense_units(member.parents, gates, variables))
        assert len(gates.mixes) and len(gates.tables) and member.parents.any()
    assert_close(model.hidden_features(table), np.hstack(expected), 1e-6 * model.sigma_)


def test_variables_are_standardised_clipped_and_flagged():
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(5, 9, 1000), np.ones(1000), np.eye(3)[rng.integers(3, size=1000)]]
    X[::10, 0] = np.nan
    compactor = Compactor.of(5, ((2, 5),))
    coder = VariableCoder.of(compactor, compactor.apply(X))

    number, flag, level = coder.apply(compactor.apply(X))  # the constant column gives none
    assert_close(number, np.nan_to_num((X[:, 0] - np.nanmean(X[:, 0])) / np.nanstd(X[:, 0])), 0.01)
    assert_close(flag, np.isnan(X[:, 0]), 0)
    assert_close(level, 1 + X[:, 2:].argmax(axis=1), 0)

    wild = coder.apply(compactor.apply(np.array([[1e300, 7, 0, 0, 0], [-1e300, 7, 0, 0, 0]])))
    assert_close(wild, [[number.max(), number.min()], [0, 0], [0, 0]], 0)


@given(seeds)
def test_a_bin_is_the_nearest_knot(seed):
    sample = make_sample(seed)
    for j in range(sample.n_numbers):
        distances = abs(sample.variables[j][:, None] - sample.knots[j, : sample.n_knots[j]])
        chosen = np.take_along_axis(distances, sample.bins[j][:, None].astype(int), axis=1)
        assert_close(chosen[:, 0], distances.min(axis=1), 1e-6)


@given(seeds, st.sampled_from([1, 3]))
def test_a_cut_is_the_best_of_all_cuts(seed, n_targets):
    sample, penalty = make_sample(seed, n_targets=n_targets), 2.0
    rng, rows = np.random.default_rng(seed), slice(20, 300)
    units = StoredUnits(sample, capacity=2)
    units.bytes[1] = rng.choice([0, 51, 255], sample.n_rows)
    units.size = 2
    mixes = draw_mixes(sample, units, sample.Y, np.ones(3), rng)
    directions = np.array([[0, 1, 2, 3, 4, 30]])  # the numbers, the category and two mixes
    arguments = {"parents": np.array([1]), "directions": directions, "penalty": penalty}
    cuts = find_cuts(sample, mixes, units, sample.Y, rows=rows, **arguments)

    parent, weight = units.bytes[1, rows] / 255, sample.weight[rows]

    def explained(side):
        unit = parent * side
        return np.sum((sample.Y[:, rows] @ (weight * unit)) ** 2) / (weight @ unit**2 + penalty)

    for pair, bins in enumerate(np.r_[sample.bins[:, rows], mixes.bins[:, rows]][directions[0]]):
        if pair == 3:  # a category's levels are cut in the order of their scores
            bins = cuts.level_scores[pair, :6].argsort().argsort()[bins]
        gains = [explained(bins <= cut) + explained(bins > cut) for cut in range(bins.max())]
        assert_close(gains[cuts.position[pair]], max(gains), 1e-3)
        assert_close(cuts.gain[pair], max(gains) - explained(1), 1e-3)


@given(seeds, st.integers(1, 3))
def test_forward_selection_is_that_of_refitting_ridge_for_every_candidate(seed, n_targets):
    rng, penalty = np.random.default_rng(seed), 0.7
    Y = rng.standard_normal((60, n_targets))
    Y -= Y.mean(axis=0)

    def fit(H, penalty=penalty):
        penalties = np.diag(penalty * (np.arange(H.shape[1]) > 0))
        coef = np.linalg.solve(H.T @ H + penalties, H.T @ Y)
        return coef, np.sum((Y - H @ coef) ** 2) + np.trace(coef.T @ penalties @ coef)

    H, ridge = np.ones((60, 1)), GrowingRidge(10, n_targets, weight=60, penalty=penalty)
    for _ in range(3):
        C = rng.random((60, 8))
        chosen, gains = ridge.add_best(np.c_[H, C].T @ C, C.T @ (Y - H @ ridge.coef.T), count=3)
        free = list(range(8))
        for candidate, gain in zip(chosen, gains, strict=True):
            objectives = {j: fit(np.c_[H, C[:, j]])[1] for j in free}
            assert candidate == min(objectives, key=objectives.get)
            assert_close(gain, fit(H)[1] - objectives[candidate])
            H = np.c_[H, C[:, candidate]]
            free.remove(candidate)
    assert_close(ridge.coef.T, fit(H)[0])
    assert_close(ridge.coef_at(25).T, fit(H, 25)[0])


@pytest.mark.parametrize("n_targets", [1, 4])
def test_a_member_was_judged_on_the_units_that_it_returns(n_targets):
    """Its units are held in bytes while it grows, which moves a residual by a few thousandths."""
    sample = make_sample(0, n_rows=3000, n_targets=n_targets)
    grower = Grower(sample, 40, np.random.default_rng(0))
    rounds = list(grower)
    parents = np.concatenate([added.parents for added in rounds])
    gates = Gates.join([added.gates for added in rounds])
    H = np.c_[np.ones(sample.n_rows), dense_units(parents, gates, sample.variables)]

    n, weight = sample.n_training, sample.weight[: sample.n_training, None]
    gram = H[:n].T @ (weight * H[:n]) + np.diag(np.r_[0, np.full(40, 3.0)])
    coef = np.linalg.solve(gram, H[:n].T @ (weight * sample.Y.T[:n]))
    expected = sample.Y.T[n:] - H[n:] @ coef
    assert_close(grower.held_out_residuals(np.array([3.0]))[0].T, expected, 0.02)
    assert expected.std() < 0.45  # the noise is 0.3, and the targets' standard deviation 0.85

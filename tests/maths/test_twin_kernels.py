"""A kernel's form in NumPy gives the same bits as its compiled one."""

from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskelm.maths import hashing, jit
from daskelm.maths.features import activations, scaling
from daskelm.maths.linear import moments
from daskelm.maths.stats import sketch

seeds = st.integers(0, 2**32 - 1)
sizes = st.sampled_from([1, 2, 7, 130, 300])
dtypes = st.sampled_from([np.float32, np.float64])


def assert_same_bits(kernel, *arguments):
    """Compare both forms' results, and what they leave in their arguments."""
    outcomes = []
    for form in (kernel.in_numpy, kernel.compiled):
        copies = deepcopy(arguments)
        with np.errstate(all="ignore"):
            result = form(*copies)
        outcomes.append([*(result if isinstance(result, tuple) else [result]), *copies])
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_equal(ours, theirs)
        assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None)


def awkward_columns(rng, n_rows, n_columns, dtype):
    """Return columns of any scale and offset, with missing values, and some that are constant."""
    scales = 10.0 ** rng.integers(-12, 20, n_columns) * (rng.random(n_columns) > 0.1)
    X = rng.standard_normal((n_rows, n_columns)) * scales + 10.0 ** rng.integers(-3, 9, n_columns)
    is_missing = rng.random(X.shape) < rng.choice([0, 0.2, 1], n_columns)
    return np.where(is_missing, rng.choice([np.nan, np.inf, -np.inf], X.shape), X).astype(dtype)


@pytest.mark.parametrize("name", activations.ACTIVATIONS)
@given(seeds, sizes, sizes)
def test_activations(name, seed, n_rows, n_units):
    rng = np.random.default_rng(seed)
    buffer = rng.standard_normal((n_rows, n_units + 2)) * 10.0 ** rng.integers(-6, 4, (n_rows, 1))
    bias, shift = rng.standard_normal((2, n_units))
    kernel, constants = activations._choose_kernel(name, buffer.dtype)
    assert_same_bits(kernel, buffer, 0.7, bias, shift, rng.random(n_rows), *constants)


@given(seeds, st.just(0) | sizes, sizes, dtypes)
def test_column_statistics(seed, n_rows, n_columns, dtype):
    rng = np.random.default_rng(seed)
    X = awkward_columns(rng, n_rows, n_columns, dtype)
    assert_same_bits(scaling._sum_columns, X, rng.random(n_rows))


@given(seeds, sizes, sizes, dtypes, dtypes)
def test_scaling(seed, n_rows, n_columns, dtype, out_dtype):
    rng = np.random.default_rng(seed)
    X = awkward_columns(rng, n_rows, n_columns, dtype)
    out = np.zeros((n_rows, n_columns + 1), out_dtype)
    assert_same_bits(scaling._scale, X, *rng.standard_normal((3, n_columns)), out)


@given(seeds, sizes, dtypes)
def test_accumulating_moments(seed, size, dtype):
    rng = np.random.default_rng(seed)
    total = rng.standard_normal((size, size))
    product = rng.standard_normal((size + 1, size + 1)).astype(dtype)
    excess, mean_change = rng.standard_normal((2, size))
    assert_same_bits(moments._accumulate, total, product, 0.3, excess, 1.7, mean_change)


@given(seeds, sizes, sizes)
def test_hashing(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    factors = rng.integers(2**64, size=n_columns, dtype=np.uint64)
    words = rng.integers(2**32, size=(n_rows, n_columns), dtype=np.uint32)
    assert_same_bits(hashing._hash_integers, factors, np.uint64(seed))
    assert_same_bits(sketch._combine_words, words, factors)


@pytest.mark.parametrize(("cost", "calls_in_numpy"), [(1, 2), (2, 1), (3, 0)])
def test_numpy_stands_in_only_until_the_work_repays_compiling(cost, calls_in_numpy, monkeypatch):
    monkeypatch.setattr(jit, "_is_loaded", False)
    monkeypatch.setattr(jit, "_numpy_work", jit._MAX_NUMPY_WORK - 25)
    kernel = jit.twin_of(lambda values: "NumPy", cost=cost)(lambda values: "compiled")
    forms = [kernel(np.ones(n)) for n in (10, 10, 10, 1)]
    assert forms == ["NumPy"] * calls_in_numpy + ["compiled"] * (4 - calls_in_numpy)


def test_column_statistics_count_as_more_work_than_their_values(monkeypatch):
    monkeypatch.setattr(jit, "_is_loaded", False)
    monkeypatch.setattr(jit, "_numpy_work", 0)
    scaling.ColumnStats.of(np.ones((20, 10)))
    assert jit._numpy_work == 4 * 200

"""The losses, their derivatives and the lasso, on plain arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskelm.maths.linear.lasso import lasso
from daskelm.maths.optimize import losses
from daskelm.maths.optimize.derivatives import FeatureStrip, compute_derivatives
from daskelm.maths.optimize.objective import DerivativeRequest, HessianSampling, Objective
from daskelm.maths.optimize.outliers import FencedLoss, OutlierFences
from tests.helpers import assert_close


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(2, 80), st.floats(-5, 0.3))
def test_the_lasso_meets_the_conditions_for_a_minimum(seed, size, n, power):
    rng = np.random.default_rng(seed)
    H = np.tanh(rng.standard_normal((n, 2)) @ rng.standard_normal((2, size)))
    A, c = H.T @ H, H.T @ rng.standard_normal(n)
    strength = np.abs(c).max() * 10**power
    beta = lasso(A, c, strength, rng.standard_normal(size) * (rng.random(size) < 0.2))
    pull = (c - A @ beta) / strength
    assert np.abs(pull).max() < 1.01
    assert_close(pull[beta != 0], np.sign(beta[beta != 0]), 0.01)


@pytest.mark.parametrize("name", ["softmax", *losses.LOSSES])
@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.8]))
def test_gradients_and_hessians_equal_differences(name, seed, smoothing):
    rng, k = np.random.default_rng(seed), 3 if name == "softmax" else 1
    loss = (
        losses.SoftmaxLoss()
        if k > 1
        else losses.LOSSES[name].with_parameters(epsilon=0.4, quantile=0.8)
    )
    H, Y = rng.standard_normal((40, 6)), 2 * np.eye(3)[rng.integers(0, 3, 40)] - 1
    if name == "poisson":  # Its targets are counts, and its scores their logarithms.
        H, Y = H / 4, Y + 1
    strip = FeatureStrip(H, Y, rng.random(40), rng.integers(0, 2, 40), np.arange(40))
    objective = Objective(loss, np.array([4, 0, 2]), slice(0, k), np.array([1, 2]))
    coef, move = rng.standard_normal((4, k)), np.zeros((4, k))
    move[:, 0] = 1e-6 * rng.standard_normal(4)
    queries = [
        DerivativeRequest(objective, coef + i * move, smoothing, HessianSampling(k, np.inf))
        for i in (-1, 0, 1)
    ]
    queries.append(
        DerivativeRequest(objective, coef + 1, smoothing, None, np.ones((4, k)), np.zeros(1))
    )
    low, middle, high, stepped = compute_derivatives(queries, [strip], 6, "float64")
    assert_close((high.value - low.value) / 2, np.vdot(middle.gradient, move), 1e-11)
    bend = (high.gradient - low.gradient)[:, 0] / 2
    assert_close(bend, middle.hessians[0] @ move[:, 0], 1e-6 if name == "huber" else 1e-10)
    assert stepped.line_values == pytest.approx([middle.value])


@pytest.mark.parametrize("name", [name for name, loss in losses.LOSSES.items() if loss.is_robust])
def test_fences_change_a_loss_by_a_constant(name):
    loss, Y = (
        losses.LOSSES[name].with_parameters(epsilon=0.3, quantile=0.8),
        np.array([[-1e8], [-9.0], [0.5], [7.0], [1e8]]),
    )
    fenced = FencedLoss(loss, OutlierFences(np.zeros(1), np.ones(1), np.ones(1)))
    scores = np.array([-2e8, -20, 0, 3, 5e7, 2e8])[:, None, None] * np.ones_like(Y)
    left_out = loss.value(scores, Y, 0.1) - fenced.value(scores, Y, 0.1)
    np.testing.assert_allclose(left_out, left_out[[0] * 6], atol=1e-6)
    assert_close(fenced.slope(scores, Y, 0.1), loss.slope(scores, Y, 0.1))

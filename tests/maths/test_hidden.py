import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import erf, expit

from daskelm.maths.features.activations import ACTIVATIONS, activate
from daskelm.maths.features.layer import LayerShape
from daskelm.maths.features.random_layer import RandomLayer
from daskelm.maths.features.scaling import Scaler
from tests.helpers import assert_close

EXACT = {
    "erf": erf,
    "tanh": np.tanh,
    "sigmoid": expit,
    "relu": lambda z: np.maximum(z, 0),
    "cos": np.cos,
    "rbf": lambda z: np.exp(np.minimum(z, 0)),
}


def draw(d=4, h=30, direct_links=False, **changes):
    settings = {"activation": "erf", "distribution": "normal", "sigma": 0.7, "bias_scale": 2}
    shape = LayerShape(d, h, direct_links)
    return RandomLayer.draw(shape, Scaler.identity(d), **settings | {"seed": 1} | changes)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_kernels_match_the_exact_functions(name, dtype, tolerance):
    far = np.geomspace(1e-12, 300 if name == "cos" else 1e30, 500)
    z = np.concatenate([np.linspace(-45, 45, 400_001), far, -far]).astype(dtype)
    batch, zeros = z[None].copy(), np.zeros_like(z)
    activate(name, batch, 1, zeros, zeros, np.ones(1, dtype))
    assert_close(batch[0], EXACT[name](z.astype(float)), tolerance)
    assert name == "relu" or np.abs(batch).max() <= 1


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_features_follow_the_formula(name):
    rng = np.random.default_rng(0)
    layer, X = draw(activation=name, direct_links=True), rng.standard_normal((50, 4))
    W = layer.weights.astype(float)
    if name == "rbf":
        H = np.exp(-(0.7**2) * cdist(X, W, "sqeuclidean") / 2)
    else:
        H = EXACT[name](0.7 * X @ W.T + layer.bias)
    H = np.hstack([H, X])
    assert_close(layer.features(X, float), H, 1e-12)
    assert_close(layer.features(X, np.float32), H, 3e-6)

    shift, root, out = rng.random(34), rng.random(50), np.full((50, 40), 9.0)
    layer.activate_centred(layer.project(X, out), out, shift, root)
    assert_close(out[:, :34], (H - shift) * root[:, None], 1e-12)
    assert (out[:, 34:] == 9).all()


@pytest.mark.parametrize("name", ["erf", "cos", "rbf"])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_a_narrow_layer_is_a_prefix_of_a_wide_one(name, distribution):
    narrow, wide = (draw(d=3, h=h, activation=name, distribution=distribution) for h in (7, 200))
    np.testing.assert_array_equal(narrow.weights, wide.weights[:7])
    np.testing.assert_array_equal(narrow.bias, wide.bias[:7])


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_weights_and_biases_have_the_stated_standard_deviation(distribution):
    layer = draw(h=50_000, distribution=distribution)
    assert layer.weights.mean() == pytest.approx(0, abs=0.01)
    assert layer.weights.std() == pytest.approx(1, rel=0.01)
    assert layer.bias.std() == pytest.approx(1.4, rel=0.02)
    assert (np.abs(layer.weights).max() < 1.74) == (distribution == "uniform")


def test_cosine_units_give_the_gaussian_kernel():
    X = np.random.default_rng(0).standard_normal((6, 4)) / 2
    H = draw(h=100_000, activation="cos").features(X, float)
    assert_close(2 * H @ H.T / 100_000, np.exp(-(0.7**2) * cdist(X, X, "sqeuclidean") / 2), 0.015)

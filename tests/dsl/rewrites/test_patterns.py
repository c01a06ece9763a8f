"""Spelled-out layers become the single layer, and look-alikes do not."""

import math

import numpy as np
import pytest
import reference
from support import check, network, normal

import netkiln as nk
from netkiln.dsl.rewrites import simplify

WEIGHTS = normal(4, 5, 3, 3)
RING = [(0, 0), (0, 0), (1, 2), (0, 4)]


class NumPy:
    """The functions that the spellings use, so that each spelling is its own oracle."""

    sigmoid, conv = staticmethod(reference.sigmoid), staticmethod(reference.conv)
    erf, clip, tanh, sqrt, reciprocal, pad = np.vectorize(math.erf), np.clip, np.tanh, np.sqrt, np.reciprocal, np.pad
    reduce_mean, gather = np.mean, np.take

    def softplus(x):
        return np.logaddexp(x, 0)

    def hard_sigmoid(x, slope, offset):
        return np.clip(x * slope + offset, 0, 1)

    def max_pool(x, size):
        return reference.max_pool(x, (size, size), size)

    def average_pool(x, size, padding=0):
        return reference.average_pool(x, (size, size), size, padding)


def layer_norm(m, x, first=-1, second=-1):
    centred = x - m.reduce_mean(x, first, keepdims=True)
    return centred / m.sqrt(m.reduce_mean(centred**2, second, keepdims=True) + 1e-3)


def layer_norm_subtracting_twice(m, x):
    mean = m.reduce_mean(x, 1, keepdims=True)
    return (1 / m.sqrt(1e-3 + m.reduce_mean((x - mean) ** 2, 1, keepdims=True))) * (x - mean)


MERGED = [
    ("hard_swish", lambda m, x: x * m.clip(x + 3, 0, 6) / 6),
    ("hard_swish", lambda m, x: m.clip(3 + x, 0, 6) * 0.1666667 * x),
    ("hard_swish", lambda m, x: m.hard_sigmoid(x, 0.2, 0.5) * x),
    ("silu", lambda m, x: m.sigmoid(x) * x),
    ("mish", lambda m, x: x * m.tanh(m.softplus(x))),
    ("gelu", lambda m, x: x * (m.erf(x / 1.41421) + 1) * 0.5),
    ("gelu", lambda m, x: (0.5 * x) * (1 + m.erf(x * 0.70710678))),
    ("gelu_tanh", lambda m, x: 0.5 * x * (1 + m.tanh(0.79788456 * (x + 0.044715 * x**3)))),
    ("gelu_tanh", lambda m, x: x * 0.5 * (1 + m.tanh(x * 0.79788456 * (1 + 0.044715 * x * x)))),
    ("standardize", layer_norm),
    ("standardize", layer_norm_subtracting_twice),
    ("standardize", lambda m, x: x * m.reciprocal(m.sqrt(m.reduce_mean(x * x, -1, keepdims=True) + 1e-3))),
    ("square", lambda m, x: x**2),
    ("conv", lambda m, x: m.conv(m.pad(x, RING), WEIGHTS)),
    ("average_pool", lambda m, x: m.average_pool(m.pad(x, RING), 3, padding=1)),
    ("slice", lambda m, x: m.gather(x, [1, 3], 1)),
    ("slice", lambda m, x: m.gather(x, [-1], 3)),
]
KEPT = [
    ("clip", lambda m, x: x * m.clip(x + 3, 0, 5) / 6),
    ("clip", lambda m, x: x * m.clip(x + 3, -1, 6) / 6),
    ("clip", lambda m, x: x * m.clip(x + normal(5, 1, 1), 0, 6) / 6),
    ("sigmoid", lambda m, x: x * m.sigmoid(x * 1.702)),
    ("sigmoid", lambda m, x: x * m.sigmoid(x[:, ::-1])),
    ("sigmoid", lambda m, x: x * (gate := m.sigmoid(x)) + gate),
    ("erf", lambda m, x: x * (m.erf(x / 1.4) + 1) * 0.5),
    ("erf", lambda m, x: x * (m.erf(x / 1.41421) + 1) * np.full((1,) * 5, 0.5)),
    ("tanh", lambda m, x: 0.5 * x * (1 + m.tanh(0.79788456 * (x - 0.044715 * x**3)))),
    ("subtract", lambda m, x: layer_norm(m, x, 1, -1)),
    ("power", lambda m, x: (x * x + 1) ** 1.5),
    ("power", lambda m, x: x ** np.arange(1.0, 6).reshape(5, 1, 1)),
    ("pad", lambda m, x: m.max_pool(m.pad(-x * x, RING), 3)),
    ("pad", lambda m, x: m.conv(m.pad(x, RING, "edge"), WEIGHTS)),
    ("pad", lambda m, x: m.conv(m.pad(x[:, 1:], [(0, 0), (1, 0), (1, 1), (1, 1)]), WEIGHTS)),
    ("gather", lambda m, x: m.gather(x, [0, 1, 3], 1)),
    ("gather", lambda m, x: m.gather(x, [2, 2], 1)),
]
X = normal(2, 5, 6, 11) * 2


def kinds(function):
    net, _ = network(function, X)
    simplify(net)
    return [tensor.layer.kind for tensor in net.layers()]


@pytest.mark.parametrize(("kind", "spelling"), MERGED)
def test_a_spelling_becomes_one_layer(kind, spelling):
    assert kinds(lambda x: spelling(nk, x)) == [kind]


@pytest.mark.parametrize(("kind", "spelling"), KEPT)
def test_a_look_alike_stays(kind, spelling):
    assert kind in kinds(lambda x: spelling(nk, x))


def test_a_pad_stays_unless_it_is_private_and_zero():
    assert "pad" in kinds(lambda x: nk.conv(nk.pad(x, RING, value=1), WEIGHTS))
    assert "pad" in kinds(lambda x: [padded := nk.pad(x, RING), nk.conv(padded, WEIGHTS)])


@pytest.mark.parametrize("table", [MERGED, KEPT])
def test_results_are_unchanged(table):
    check(lambda x: [f(nk, x) for _, f in table], lambda x: [f(NumPy, x) for _, f in table], X)


def test_small_powers():
    def powers(x):
        return [x**exponent for exponent in (1, 2, 3, 4, 0.5, -0.5, -0.75, -1, -2)]

    assert "power" not in kinds(powers)
    check(powers, powers, np.abs(X) + 0.1)

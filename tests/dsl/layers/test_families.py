"""Activations, arithmetic, views, concatenation, reductions and softmax against NumPy."""

import math

import numpy as np
import pytest
import reference
from support import check, normal

import netkiln as nk

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x < 0, x * 0.01, x),
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "sigmoid": reference.sigmoid,
    "tanh": np.tanh,
    "silu": lambda x: x * reference.sigmoid(x),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("scale", [0.001, 3, 1000])
def test_activations(scale):
    check(
        lambda x: [getattr(nk, name)(x) for name in ACTIVATIONS],
        lambda x: [function(x) for function in ACTIVATIONS.values()],
        normal(3, 101) * scale,
    )


@pytest.mark.parametrize("shapes", [((1, 256, 64, 64), (256, 1, 1)), ((5, 1, 3), (7, 1)), ((), (4,)), ((), ())])
def test_arithmetic_broadcasts_in_both_orders(shapes):
    def both(a, b):
        return [a - b, b - a, a * b + 2, 3 / (b * b + 1) - a, -a]

    check(both, both, *(np.asarray(normal(*shape, seed=i)) for i, shape in enumerate(shapes)))


def test_arrays_on_the_left_become_constants():
    scale = normal(3, 1)
    check(lambda x: scale * x - scale, lambda x: scale * x - scale, normal(2, 3, 5))


def test_views():
    def views(module):
        return lambda x: [
            module.reshape(x, (6, -1)),
            module.transpose(x, (2, 0, 3, 1)),
            module.reshape(module.transpose(x * 2, (0, 2, 3, 1)), (2, -1, 2)),
            x[1, ::-1, ..., None, 2:5],
            x[:, 1:, ::2] + 1,
            module.broadcast_to(x[:, :1], (4, 2, 3, 5, 18)),
            x,
        ]

    check(views(nk), views(np), normal(2, 6, 5, 18))


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_concat_of_layers_inputs_constants_and_repeats(axis):
    weights, constant, after = normal(13, 13, 1, 1), normal(2, 13, 4, 5), normal(5, 65 if axis == 1 else 13, 3, 3)

    def layers(x):
        y = nk.conv(x, weights)
        joined = nk.concat([y, x, nk.concat([constant, y, y * 2], axis)], axis)
        return [nk.conv(joined, after), nk.concat([y, y], axis)]

    def expected(x):
        y = reference.conv(x, weights)
        return [reference.conv(np.concatenate([y, x, constant, y, y * 2], axis), after), np.concatenate([y, y], axis)]

    check(layers, expected, normal(2, 13, 4, 5, seed=1))


@pytest.mark.parametrize("axes", [None, 0, 1, -1, (2, 3), (0, 2), ()])
def test_reductions(axes):
    names = ["sum", "mean", "max", "min"]
    check(
        lambda x: [getattr(nk, f"reduce_{name}")(x, axes) for name in names],
        lambda x: [getattr(np, name)(x, axes) for name in names],
        normal(2, 19, 3, 37),
    )


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 1000), -1), ((300, 2), 1), ((2, 21, 5, 9), 1), ((7,), 0), ((1, 1), 1)]
)
def test_softmax(shape, axis):
    check(
        lambda x: [nk.softmax(x, axis), nk.softmax(x * 1000, axis), nk.log_softmax(x, axis)],
        lambda x: [reference.softmax(x, axis), reference.softmax(x * 1000, axis), np.log(reference.softmax(x, axis))],
        normal(*shape),
    )


def test_softmax_under_an_infinite_mask():
    mask = np.triu(np.full((20, 20), -np.inf, "float32"), 1)
    check(lambda x: nk.softmax(x @ x + mask), lambda x: reference.softmax(x @ x + mask), normal(20, 20))


@pytest.mark.parametrize("shapes", [((2, 1, 9, 5), (3, 5, 21)), ((5,), (2, 5, 3)), ((4, 5), (5,)), ((5,), (5,))])
def test_matmul(shapes):
    check(nk.matmul, np.matmul, *(normal(*shape, seed=i) for i, shape in enumerate(shapes)))


def test_batch_norm_and_global_pools():
    scale, bias, mean, variance = normal(4, 12, 1, 1) ** 2

    def layers(x):
        y = nk.batch_norm(x, *(values.ravel() for values in (scale, bias, mean, variance)), epsilon=0.01)
        return [y, nk.global_average_pool(y), nk.global_max_pool(y)]

    def expected(x):
        y = (x - mean) / np.sqrt(variance + 0.01) * scale + bias
        return [y, y.mean((2, 3), keepdims=True), y.max((2, 3), keepdims=True)]

    check(layers, expected, normal(2, 12, 5, 7))


def test_activations_take_integers_as_the_numbers_that_they_are():
    def layers(x):
        return nk.leaky_relu(x, 0.25), nk.hard_sigmoid(x), nk.softsign(x), nk.sigmoid(x)

    def expected(x):
        return np.maximum(x, x / 4), (x / 6 + 0.5).clip(0, 1), x / (1 + abs(x)), reference.sigmoid(x)

    check(layers, expected, np.arange(-9, 9, dtype="int32"))

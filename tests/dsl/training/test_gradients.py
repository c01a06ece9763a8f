"""Each layer's gradient, against central differences of NumPy in float64."""

import math
from dataclasses import dataclass

import halide as hl
import numpy as np
import pytest
import reference
from support import assert_matches, normal, run

import netkiln as nk
from netkiln.dsl.layers.reduce import Variance
from netkiln.dsl.training import products
from netkiln.dsl.training.backward import gradients

erf = np.vectorize(math.erf)


def check_gradients(cases, channels_last=True):
    """`cases` maps names to a function of tensors, the same in NumPy, and the inputs' shapes. All share one build."""
    net, inputs, expected = nk.Network("gradients"), {}, {}

    def given(name, array):
        inputs[name] = array
        x = net.input(name, array.shape)
        return nk.max_pool(x, 1) if channels_last and x.rank > 2 else x

    for name, (function, oracle, *shapes) in cases.items():
        arrays = [normal(*shape, seed=position) for position, shape in enumerate(shapes)]
        sources = [given(f"{name} {position}", array) for position, array in enumerate(arrays)]
        y = function(*sources)
        found = gradients(y, given(f"{name} dy", dy := normal(*y.shape, seed=9)), sources)
        for position, wanted in enumerate(reference.differences(oracle, arrays, dy)):
            net.output(port := f"{name}, input {position}", found[sources[position]])
            expected[port] = wanted
    for port, actual in run(net, inputs).items():
        assert_matches(actual, expected[port], port)


def conv_case(image, weights, stride=1, pads=0, dilation=1, groups=1):
    return (
        lambda *x: nk.conv(*x, stride=stride, padding=pads, dilation=dilation, groups=groups),
        lambda *x: reference.conv(*x, stride, pads, dilation, groups),
        *(image, weights, weights[:1]),
    )


def test_convolutions():
    check_gradients(
        {
            "padded": conv_case((2, 9, 4, 5), (17, 9, 3, 3), pads=1),
            "strided": conv_case((2, 8, 6, 7), (5, 8, 3, 3), stride=2, pads=[(0, 1), (1, 1)]),
            "strided, with rows unread": conv_case((1, 3, 9, 7), (4, 3, 2, 2), stride=(3, 2), dilation=(1, 2)),
            "dilated": conv_case((2, 4, 6, 7), (6, 4, 3, 2), pads=[(2, 2), (1, 0)], dilation=2),
            "grouped": conv_case((2, 6, 5, 6), (9, 2, 3, 3), stride=(1, 2), pads=1, groups=3),
            "depthwise": conv_case((2, 19, 4, 5), (19, 1, 3, 3), stride=2, pads=1, groups=19),
            "depthwise, doubling": conv_case((1, 3, 5, 4), (6, 1, 3, 3), stride=2, pads=1, groups=3),
            "pointwise, strided": conv_case((2, 5, 4, 5), (12, 5, 1, 1), stride=2),
            "padded past the kernel": conv_case((3, 8, 6), (4, 8, 2), pads=[(3, 2)]),
        }
    )


def test_sums_over_pixels_in_blocks_of_images_or_rows(monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_BYTES", 0)
    monkeypatch.setattr(products, "_DEPTHWISE_BLOCK_BYTES", 0)
    cases = {
        "images": conv_case((6, 8, 3, 4), (2, 8, 3, 3), pads=1),
        "rows": conv_case((2, 2, 12, 9), (2, 2, 3, 3), pads=1),
        "depthwise": conv_case((2, 4, 12, 9), (4, 1, 3, 3), stride=2, pads=1, groups=4),
    }
    check_gradients(cases)


def test_layers_that_read_the_callers_own_memory():
    cases = {
        "conv": conv_case((2, 3, 5, 4), (5, 3, 3, 3), pads=1),
        "depthwise": conv_case((2, 3, 5, 4), (3, 1, 3, 3), pads=1, groups=3),
        "max_pool": (lambda x: nk.max_pool(x, 2), lambda x: reference.max_pool(x, (2, 2), 2), (2, 3, 5, 4)),
    }
    check_gradients(cases, channels_last=False)


def test_pools():
    def pool(name, kernel, stride, pads, shape=(2, 5, 7, 6), **options):
        return (
            lambda x: getattr(nk, name)(x, kernel, stride=stride, padding=pads, **options),
            lambda x: getattr(reference, name)(x, kernel, stride, pads, **options),
            shape,
        )

    check_gradients(
        {
            "max": pool("max_pool", (2, 2), 2, 0),
            "max, overlapping": pool("max_pool", (3, 3), 2, 1, (1, 18, 5, 6)),
            "max, dilated": pool("max_pool", (2, 3), (3, 1), 0, dilation=2),
            "average, padded": pool("average_pool", (3, 2), (2, 1), 1),
            "average, counting padding": pool("average_pool", (2, 2), 3, 1, count_padding=True),
            "global average": (nk.global_average_pool, lambda x: x.mean((2, 3), keepdims=True), (2, 5, 3, 4)),
            "global max": (nk.global_max_pool, lambda x: x.max((2, 3), keepdims=True), (2, 5, 3, 4)),
        }
    )


def test_the_variance_that_long_normalisations_are_split_into():
    check_gradients({"variance": (Variance((2,)), lambda x: x.var(2, keepdims=True), (2, 3, 37))})


def test_products():
    check_gradients(
        {
            "dense on images": (nk.dense, lambda x, w, b: x.reshape(3, -1) @ w.T + b, (3, 5, 2, 3), (7, 30), (7,)),
            "dense on rows": (lambda *x: nk.dense(*x, axis=-1), lambda x, w, b: x @ w.T + b, (2, 3, 5), (18, 5), (18,)),
            "matmul": (nk.matmul, np.matmul, (2, 1, 3, 4), (3, 4, 5)),
            "matmul by one matrix": (nk.matmul, np.matmul, (2, 3, 4), (4, 5)),
        }
    )


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.where(x < 0, x / 100, x),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "sigmoid": reference.sigmoid,
    "tanh": np.tanh,
    "silu": lambda x: x * reference.sigmoid(x),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "erf": erf,
    **{name: getattr(np, name) for name in ("abs", "exp", "square", "sin")},
}


def test_elementwise_layers():
    cases = {
        name: (lambda x, name=name: getattr(nk, name)(x * 3), lambda x, oracle=oracle: oracle(x * 3), (3, 37))
        for name, oracle in ACTIVATIONS.items()
    }
    pair = ((2, 5, 3, 4), (5, 1, 1))
    cases |= {name: (getattr(nk, name), getattr(np, name), *pair) for name in ("subtract", "multiply", "maximum")}
    cases["prelu"] = (nk.prelu, lambda x, slope: np.where(x < 0, x * slope, x), *pair)
    cases["quotient"] = (lambda a, b: a / nk.sqrt(b * b + 1), lambda a, b: a / np.sqrt(b * b + 1), *pair)
    cases["where"] = (lambda a, b: nk.where(nk.less(a, 0), a, b), lambda a, b: np.where(a < 0, a, b), *pair)
    check_gradients(cases)


def test_layers_that_move_and_gather_values():
    picks, widths = np.array([3, 0, 3, 1]), [(1, 0), (2, 1)]
    check_gradients(
        {
            "concat": (lambda a, b: nk.concat([a, b, a]), lambda a, b: np.hstack([a, b, a]), (2, 3, 4), (2, 5, 4)),
            "views": (
                lambda x: nk.reshape(nk.transpose(x[1:, ::-2, :3], (2, 0, 1)), (2, -1)),
                lambda x: x[1:, ::-2, :3].transpose(2, 0, 1).reshape(2, -1),
                (3, 5, 4),
            ),
            "zeros": (lambda x: nk.pad(x, widths), lambda x: np.pad(x, widths), (3, 4)),
            "mirror": (lambda x: nk.pad(x, widths, "reflect"), lambda x: np.pad(x, widths, "reflect"), (3, 4)),
            "gather": (lambda x: nk.gather(x, picks), lambda x: x[picks], (5, 3)),
            "resize": (
                lambda x: nk.resize(x, (4, 6), mode="nearest"),
                lambda x: x.repeat(2, 2).repeat(2, 3),
                (1, 3, 2, 3),
            ),
            "depth_to_space": (
                lambda x: nk.depth_to_space(x, 2),
                lambda x: x.reshape(2, 2, 2, 2, 3).transpose(2, 3, 0, 4, 1).reshape(1, 2, 4, 6),
                (1, 8, 2, 3),
            ),
            "softmax": (nk.softmax, reference.softmax, (3, 7)),
            "log_softmax": (lambda x: nk.log_softmax(x, 1), lambda x: np.log(reference.softmax(x, 1)), (2, 5, 3)),
            "layer_norm": (
                nk.layer_norm,
                lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),
                (3, 9),
            ),
            "rms_norm": (nk.rms_norm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5), (3, 9)),
            "lp_normalize": (nk.lp_normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True), (3, 9)),
            "total": (nk.reduce_sum, np.sum, (3, 4)),
        }
    )


@dataclass(frozen=True)
class Blur(nk.Layer):
    """Weighs each value and the next two of its row, with the last repeated."""

    def define(self, at, x, taps):
        *rest, column = at
        r = hl.RDom([(0, 3)])
        return hl.sum(x[*rest, column + r.x] * hl.sin(taps[r.x]))


def blur(x, taps):
    padded = np.pad(x, [(0, 0), (0, 2)], "edge")
    return sum(padded[:, k : k + x.shape[1]] * np.sin(taps[k]) for k in range(3))


@nk.elementwise
def squared_relu(x):
    return hl.max(x, 0) * x


@nk.elementwise
def quantised(x):
    return hl.round(x * 4) / 4


@nk.gradient_of(quantised)
def straight_through(y, dy, position):
    return dy


def test_a_users_layers_are_derived_or_declared():
    weights = normal(5, 5, 3, 3)
    check_gradients(
        {
            "derived": (Blur(), blur, (4, 9), (3,)),
            "fused": (
                lambda x: nk.conv(squared_relu(x), weights),
                lambda x: reference.conv(np.maximum(x, 0) * x, weights),
                (1, 5, 4, 4),
            ),
            "declared": (lambda x: quantised(x * x), np.square, (4, 9)),
        }
    )


def test_kinks_and_ties_go_as_in_pytorch():
    net = nk.Network("kinks")
    x = net.input("x", (1, 1, 2, 2))
    slopes = {"relu": 0, "relu6": 0, "leaky_relu": 0.01, "abs": 0, "softplus": 0.5, "gelu": 0.5, "elu": 1}
    ys = {name: getattr(nk, name)(x) for name in slopes} | {"max_pool": nk.max_pool(x, 2)}
    for name, y in ys.items():
        net.output(f"{name} slope", gradients(y, net.constant(np.ones(y.shape, "float32")), [x])[x])
    found = run(net, {"x": np.zeros(x.shape, "float32")})
    for name, slope in (slopes | {"max_pool": [[1, 0], [0, 0]]}).items():
        assert_matches(found[f"{name} slope"], np.broadcast_to(slope, x.shape), name)


class RunningMax(nk.Layer):
    def define(self, at, x):
        r, peaks = hl.RDom([(0, 3)]), hl.Func()
        peaks[at] = x[at]
        peaks[at] = hl.max(peaks[at], x[at[0], at[1] - r.x])
        return peaks


@pytest.mark.parametrize(
    "layer",
    [nk.floor, RunningMax(), nk.argmax, lambda x, name: nk.cast(nk.cast(x, "float16"), "float32", name=name)],
    ids=["floor", "own", "argmax", "float16"],
)
def test_a_layer_without_a_gradient_is_refused_by_name(layer):
    net = nk.Network("blocked")
    x = nk.dense(net.input("x", (2, 3)), normal(4, 3))
    blocked = nk.argmax(x, keepdims=True, name="culprit") if layer is nk.argmax else layer(x, name="culprit")
    net.output("y", nk.cast(blocked, "float32"))
    with pytest.raises(nk.NetkilnError, match=r"'culprit' is on the trained path but has no gradient"):
        nk.compile(net, memory="train", loss="mse")


class Interleave(nk.Layer):
    def define(self, at, x):
        row, column = at
        squares = hl.Func()
        squares[at] = x[at] * x[at]
        return squares[column % 2 * 2 + row // 2, column // 2]


def test_a_gradient_that_halide_derives_wrongly_is_refused():
    net = nk.Network("interleaved")
    net.output("y", Interleave()(nk.dense(net.input("x", (4, 3)), normal(4, 3))))
    with pytest.raises(nk.NetkilnError, match=r"interleave 'y' .* disagrees with finite differences"):
        nk.compile(net, memory="train", loss="mse")

"""Maths, logic, padding, gathers and rearrangements against NumPy, at the edges that ONNX's cases leave out."""

import math
import re

import numpy as np
import pytest
from support import check, network, normal, run

import netkiln as nk
from netkiln.schedules.plan import plan_network
from netkiln.targets.catalog import find_target


def test_transcendentals_are_accurate_over_their_range():
    x = np.linspace(-87, 88.7, 4001, dtype="float32")
    net, inputs = network(lambda x: [nk.exp(x), nk.log(nk.abs(x) + 1e-30), nk.elu(x / 4096), nk.gelu(x / 8)], x)
    exp, log, elu, gelu = run(net, inputs).values()
    x = x.astype("float64")
    np.testing.assert_allclose(exp, np.exp(x), rtol=2e-5)
    np.testing.assert_allclose(log, np.log(abs(x) + 1e-30), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(elu, np.where(x < 0, np.expm1(x / 4096), x / 4096), rtol=1e-5)
    np.testing.assert_allclose(gelu, x / 16 * np.vectorize(math.erfc)(-x / 8 / math.sqrt(2)), rtol=1e-6, atol=2e-6)


def test_angles_are_accurate_at_every_magnitude():
    x = np.random.default_rng(0).integers(0x7F800000, size=20_000, dtype="uint32").view("float32")
    x = np.concatenate([x, -x, np.arange(-50, 50, dtype="float32") * np.float32(np.pi / 4)])
    y, unit = x[::-1].copy(), np.linspace(-1, 1, 4001, dtype="float32")

    def results(m, x, y, unit):
        return [m.sin(x), m.cos(x), m.atan(x), m.atan2(y, x), m.asin(unit), m.acos(unit)]

    x[abs(x) < 1e-37], y[abs(y) < 1e-37] = 0, 0  # kernels flush subnormal numbers
    actual = run(*network(lambda *tensors: results(nk, *tensors), x, y, unit))
    expected = results(np, *(array.astype("float64") for array in (x, y, unit)))
    for (name, ours), theirs in zip(actual.items(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-7, err_msg=name)


def test_transcendentals_make_no_scalar_calls():
    def calls(function):
        plan = plan_network(network(function, normal(64))[0], find_target("host"))
        code = plan.groups[0].kernel(plan.target).compile("kernel").code
        return set(re.findall(rb"(exp|log|tanh|erf|pow|sinh?|cos|asin|atan2?)f\0", code))

    assert calls(nk.sinh) == {b"sinh"}
    assert not calls(lambda x: nk.gelu(nk.erf(nk.tanh(nk.exp(nk.log(x)))) ** 1.7))


def test_infinities():
    x = np.tile(np.float32([[-np.inf] * 3, [0, -np.inf, 1], [np.inf, 2, 1000]]), 7)

    def results(m, x):
        return [
            m.exp(x),
            m.tanh(x),
            m.less(x, 0),
            m.equal(x, -np.inf),
            m.where(m.greater(x, 0), -np.inf, x),
            m.argmax(x, 1),
        ]

    with np.errstate(over="ignore"):
        check(
            lambda x: [*results(nk, x), nk.reduce_max(x, 1), nk.log(nk.clip(x, 0, 5))],
            lambda x: [*results(np, x), x.max(1), np.where(x > 0, np.log(np.clip(x, 1e-9, 5)), -np.inf)],
            x,
        )


def test_nan_is_equal_to_nothing():
    x = np.float32([1, np.nan, 0] * 7)
    check(
        lambda x: [nk.equal(x, x), nk.not_equal(x, x), nk.is_nan(x), nk.cast(x, bool), nk.less_equal(x, 1)],
        lambda x: [x == x, x != x, np.isnan(x), x.astype(bool), x <= 1],
        x,
    )


def test_integer_powers_and_shifts():
    base, exponent = np.arange(-3, 4)[:, None], np.arange(20)
    check(
        lambda a, b: [a**b, nk.shift_left(a, b * 4), nk.shift_right(a * 1000, b * 4), nk.remainder(b, a * 2 + 1)],
        lambda a, b: [a**b, a << b * 4, a * 1000 >> b * 4, b % (a * 2 + 1)],
        base,
        exponent,
    )


def test_padding_wider_than_the_tensor():
    modes, widths = ["constant", "edge", "reflect", "symmetric", "wrap"], [(2, 1), (7, 0), (3, 13)]
    check(*(lambda x, m=m: [m.pad(x, widths, mode) for mode in modes] for m in (nk, np)), normal(1, 3, 5))


def test_run_time_indices_stay_in_bounds():
    indices = np.array([0, -1, 4, 5, -6, 2**40, -(2**62), 2, 3])
    check(lambda x, i: nk.gather(x, i), lambda x, i: x[np.clip(i, -5, 4)], normal(5, 9), indices)


@pytest.mark.parametrize("order", ["blocks", "channels"])
def test_space_to_depth_undoes_depth_to_space(order):
    def there_and_back(x):
        return nk.space_to_depth(nk.depth_to_space(x, (2, 3), order=order), (2, 3), order=order)

    check(there_and_back, lambda x: x, normal(2, 18, 3, 5))


def test_shuffle_and_split():
    check(
        lambda x: [nk.channel_shuffle(x, 3), *nk.split(x, [5, 7]), *nk.split(x, 2, axis=0)],
        lambda x: [x[:, np.arange(12).reshape(3, 4).T.ravel()], x[:, :5], x[:, 5:], x[:1], x[1:]],
        normal(2, 12, 3, 5),
    )


def test_float16_is_only_a_storage_format():
    x = (normal(3, 40) * 300).astype("float16")
    net, inputs = network(
        lambda x: [nk.rms_norm(x), nk.resize(x, 80, axes=[1], mode="linear"), nk.cast(x, "float32")], x
    )
    normalized, resized, widened = run(net, inputs).values()
    assert (normalized.dtype, resized.dtype, widened.dtype) == (np.float16, np.float16, np.float32)
    np.testing.assert_allclose(normalized, widened / np.sqrt((widened**2).mean(1, keepdims=True)), rtol=1e-3)
    np.testing.assert_allclose(resized[:, 1], widened[:, :2] @ [0.75, 0.25], rtol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nk.pad(x, [1, 1]), "pairs"),
        (lambda x: nk.pad(x, [(1, 1)], "mirror"), "'mirror'"),
        (lambda x: nk.resize(x), "size or a scale"),
        (lambda x: nk.resize(x, (2, 3, 4)), "does not fit"),
        (lambda x: nk.resize(x, scale=0.01), "cannot be resized"),
        (lambda x: nk.conv_transpose(x, normal(4, 6, 3, 3)), "does not fit"),
        (lambda x: nk.conv_transpose(x, normal(6, 4, 3, 3), normal(6)), "bias"),
        (lambda x: nk.depth_to_space(x, 2), "do not divide"),
        (lambda x: nk.space_to_depth(x, 2), "does not divide"),
        (lambda x: nk.split(x, 4), "cannot be split"),
        (lambda x: nk.group_norm(x, 4), "do not divide"),
        (lambda x: nk.instance_norm(x, normal(5)), "per channel"),
        (lambda x: nk.gather(x, [0.5]), "integers"),
        (lambda x: nk.where(x, x, 0), "not defined"),
        (lambda x: nk.cast(x, "complex64"), "element type"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nk.ShapeError, match=message):
        call(nk.Network("test").input("x", (1, 6, 4, 5)))


def test_floats_cannot_be_shifted():
    with pytest.raises(nk.ShapeError, match="only integers"):
        network(lambda x: nk.shift_left(x, x), normal(3))


def test_armv7_turns_64_bit_elements(tmp_path):
    net, _ = network(nk.transpose, np.zeros((20, 24), "int64"))
    assert (nk.compile(net, "armv7-linux", tmp_path) / "libtest.so").exists()

"""Convolution and pooling in the configurations that other engines got wrong."""

import numpy as np
import pytest
import reference
from support import assert_matches, between_guard_pages, check, network, normal, run

import netkiln as nk


def test_paddings():
    weights = normal(5, 3, 3, 4)
    cases = [
        ({"padding": "same", "dilation": 2}, {"pads": [(2, 2), (3, 3)], "dilation": 2}),
        ({"padding": "same", "stride": 2}, {"pads": [(0, 1), (1, 2)], "stride": 2}),
        ({"padding": "same_lower", "stride": 2}, {"pads": [(1, 0), (2, 1)], "stride": 2}),
        ({"padding": "valid"}, {}),
        ({"padding": (0, 0, 1, 1), "stride": 2}, {"pads": [(0, 1), (0, 1)], "stride": 2}),
        ({"padding": (1, 2, 0, 3)}, {"pads": [(1, 0), (2, 3)]}),
        ({"padding": (4, 5)}, {"pads": [(4, 4), (5, 5)]}),
    ]
    check(
        lambda x: [nk.conv(x, weights, **given) for given, _ in cases],
        lambda x: [reference.conv(x, weights, **explicit) for _, explicit in cases],
        normal(1, 3, 22, 27),
    )


def test_true_convolution_flips_the_kernel():
    taps = normal(4)
    check(
        lambda x: nk.conv(x, taps[None, None], padding=3, flip=True),
        lambda x: np.convolve(x[0, 0], taps)[None, None],
        normal(1, 1, 9),
    )


def test_depthwise_with_dilation_and_a_multiplier():
    weights = normal(8, 1, 3, 3)
    check(
        lambda x: [nk.depthwise_conv(x, w, dilation=2, padding=2) for w in (weights, weights[:4])],
        lambda x: [reference.conv(x, w, dilation=2, pads=2, groups=4) for w in (weights, weights[:4])],
        normal(1, 4, 5, 5),
    )


def test_weights_may_be_inputs():
    check(
        lambda x, w, b: [nk.conv(x, w, b, padding=1), nk.dense(x[:, :, :3, :3], nk.flatten(w), b)],
        lambda x, w, b: [reference.conv(x, w, b, pads=1), x[:, :, :3, :3].reshape(1, -1) @ w.reshape(21, -1).T + b],
        normal(1, 5, 6, 7),
        normal(21, 5, 3, 3),
        normal(21),
    )


def test_ceil_mode():
    check(
        lambda x: [
            nk.average_pool(x, 2, ceil_mode=True, count_padding=True),
            nk.average_pool(x, 2, padding=1, ceil_mode=True),
            nk.max_pool(-x, 2, padding=1, ceil_mode=True),
        ],
        lambda _: [np.array([[row]]) for row in ([1.5, 3.5, 5], [1, 2.5, 4.5], [-1.0, -2, -4])],
        np.arange(1, 6, dtype="float32").reshape(1, 1, 5),
    )


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 1), (7, 2), (3, 2)])
def test_layers_deep_enough_for_winograd(kernel, stride):
    weights = normal(64, 48, kernel, kernel)
    check(
        lambda x: nk.conv(nk.max_pool(x, 1), weights, padding=kernel // 2, stride=stride),
        lambda x: reference.conv(x, weights, pads=kernel // 2, stride=stride),
        normal(1, 48, 29, 34) + 3,
    )


def test_windows_that_run_along_the_long_rows_of_an_input():
    image, few, own = normal(2, 3, 9, 203), normal(2, 3, 3, 3), normal(3, 1, 5, 3)
    cases = [
        (lambda x: nk.conv(x, few, padding=1), reference.conv(image, few, pads=1)),
        (lambda x: nk.conv(x, few, padding=1, stride=2), reference.conv(image, few, pads=1, stride=2)),
        (lambda x: nk.conv(x, normal(7, 3, 1, 1)), reference.conv(image, normal(7, 3, 1, 1))),
        (lambda x: nk.depthwise_conv(x, own, padding=2), reference.conv(image, own, pads=2, groups=3)),
        (lambda x: nk.max_pool(x, 3, stride=2, padding=1), reference.max_pool(image, (3, 3), 2, 1)),
        (lambda x: nk.average_pool(x, 3, stride=1, padding=1), reference.average_pool(image, (3, 3), 1, 1)),
    ]
    net, _ = network(lambda x: [layer(x) for layer, _ in cases], image)
    for at_end in (False, True):
        outputs = run(net, {"x0": between_guard_pages(image, at_end)})
        for (name, actual), (_, expected) in zip(outputs.items(), cases, strict=True):
            assert_matches(actual, expected, name)

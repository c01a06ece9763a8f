"""Each family of layers on each GPU target, against NumPy. NETKILN_TEST_TARGET puts all the layer tests on one."""

import halide as hl
import numpy as np
import reference
from support import check, normal

import netkiln as nk


def test_windows_and_products(gpu):
    stem, wide, taps, narrow = (
        normal(24, 3, 5, 5) / 8,
        normal(30, 24, 3, 3) / 14,
        normal(24, 1, 3, 3),
        normal(7, 24, 1, 1),
    )
    grouped, head, bias = normal(8, 12, 1, 3), normal(11, 24 * 3 * 3), normal(24)

    def layers(x):
        x = nk.conv(x, stem, bias, stride=2, padding=2, activation="relu")
        separable = nk.conv(nk.depthwise_conv(x, taps, bias, padding=1, activation="relu6"), narrow)
        return [
            nk.concat([separable, nk.conv(x, wide, padding=2, dilation=2), x]) * 2,
            nk.conv(x, grouped, groups=2, padding=(0, 2, 0, 0)),
            nk.dense(nk.max_pool(x, 3, padding=(0, 1)), head),
            nk.average_pool(x, 3, stride=2, padding=1),
            x[0] @ nk.transpose(x[1], (0, 2, 1)),
        ]

    def expected(x):
        x = np.maximum(reference.conv(x, stem, bias, stride=2, pads=2), 0)
        separable = reference.conv(reference.conv(x, taps, bias, pads=1, groups=24).clip(0, 6), narrow)
        return [
            np.concatenate([separable, reference.conv(x, wide, pads=2, dilation=2), x], 1) * 2,
            reference.conv(x, grouped, groups=2, pads=[(0, 0), (2, 0)]),
            reference.max_pool(x, (3, 3), 3, [(0, 0), (1, 1)]).reshape(2, -1) @ head.T,
            reference.average_pool(x, (3, 3), 2, 1),
            x[0] @ x[1].transpose(0, 2, 1),
        ]

    check(layers, expected, normal(2, 3, 19, 14), target=gpu)


def test_folds_and_other_types(gpu):
    def layers(x, places):
        folds = [nk.softmax(x * 300), nk.layer_norm(x, axes=(0, 1)), nk.reduce_max(x), nk.argmax(x, 1)]
        return [*folds, nk.gather(x, places, axis=1), nk.concat([nk.less(x[0, 0], 0), nk.less(x[1, 1], 0)], axis=0)]

    def expected(x, places):
        normalized = (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5)
        folds = [reference.softmax(x * 300), normalized, x.max(), x.argmax(1)]
        return [*folds, x[:, places], np.concatenate([x[0, 0] < 0, x[1, 1] < 0])]

    check(layers, expected, normal(3, 21, 131), np.int32([4, -1, 0]), target=gpu)


def test_a_users_layer_with_several_steps(gpu):
    class RunningTotal(nk.Layer):
        def define(self, at, x):
            row, _ = at
            later, totals = hl.RDom([(1, x.shape[1] - 1)]).x, hl.Func()
            totals[at] = x[at]
            totals[row, later] += totals[row, later - 1]
            return totals

    check(lambda x: RunningTotal()(x) * 2, lambda x: x.cumsum(1) * 2, normal(150, 9), target=gpu)


def test_small_maps_with_their_channels_first(gpu):
    """Vectors with gaps of a few elements would become wider ones, of sizes that no shading language has."""
    weights, taps = normal(16, 2, 3, 3), normal(32, 1, 3)

    def layers(wide, narrow, line):
        pooled, strided = nk.max_pool(wide, (2, 3), stride=3, padding=(0, 0, 0, 2)), nk.conv(narrow, weights, stride=3)
        return pooled, strided, nk.reduce_sum(nk.concat([nk.depthwise_conv(line, taps, padding=1), line]), 1)

    def expected(wide, narrow, line):
        pooled, strided = (
            reference.max_pool(wide, (2, 3), 3, [(0, 0), (0, 2)]),
            reference.conv(narrow, weights, stride=3),
        )
        return pooled, strided, (reference.conv(line, taps, pads=1, groups=32) + line).sum(1)

    check(layers, expected, normal(2, 24, 8, 12), normal(12, 2, 3, 12), normal(1, 32, 5), target=gpu)


def test_formulas_with_constants_or_doubles_inside(gpu):
    x = normal(5, 8) * 9
    check(lambda x: [nk.atan(x), nk.fmod(x, 1.5)], lambda x: [np.arctan(x), np.fmod(x, 1.5)], x, target=gpu)

"""A small network with one layer of each heavy kind, and its results by NumPy."""

import numpy as np
import reference
from support import assert_matches, network, normal

import netkiln as nk

IMAGE = normal(1, 3, 20, 18)
STEM, WIDE, TAPS = normal(24, 3, 3, 3) / 4, normal(24, 24, 3, 3) / 12, normal(24, 1, 3, 3) / 3
MIX, HEAD = normal(88, 48, 1, 1) / 7, normal(10, 88) / 9


def layers(x):
    x = nk.conv(x, STEM, padding=1, activation="relu", name="stem")
    y = nk.depthwise_conv(nk.conv(x, WIDE, padding=1, activation="silu"), TAPS, padding=1) + x
    logits = nk.dense(nk.global_average_pool(nk.conv(nk.max_pool(nk.concat([x, y]), 2), MIX, activation="relu")), HEAD)
    return logits, nk.softmax(logits)


def small_network(image=IMAGE):
    return network(layers, image)[0]


def expected(image=IMAGE):
    x = np.maximum(reference.conv(image, STEM, pads=1), 0)
    y = reference.conv(x, WIDE, pads=1)
    y = reference.conv(y * reference.sigmoid(y), TAPS, pads=1, groups=24) + x
    mixed = np.maximum(reference.conv(reference.max_pool(np.concatenate([x, y], 1), (2, 2), 2), MIX), 0)
    logits = mixed.mean((2, 3)) @ HEAD.T
    return {"stem": x, "y0": logits, "y1": reference.softmax(logits)}


def assert_right(model, image=IMAGE):
    outputs, wanted = model.run({"x0": image}), expected(image)
    assert list(outputs) == ["y0", "y1"]
    for name, actual in outputs.items():
        assert_matches(actual, wanted[name], name)

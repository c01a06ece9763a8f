"""Folding arithmetic into weights, and the cases in which that would be wrong."""

import numpy as np
import pytest
import reference
from support import check, network, normal

import netkiln as nk
from netkiln.dsl.rewrites import simplify

IMAGE, WEIGHTS, PER_CHANNEL = normal(1, 4, 4, 4), normal(4, 2, 3, 3), normal(4, 1, 1)


def reference_conv(x, weights, padding=0, groups=2):
    return reference.conv(x, weights, pads=padding, groups=groups)


def dsl_conv(x, weights, padding=0, groups=2):
    return nk.conv(x, weights, padding=padding, groups=groups)


CASES = {
    "after": (lambda conv, x: (3 - conv(x, WEIGHTS, 1) * PER_CHANNEL) / 7 + PER_CHANNEL, 1),
    "before": (lambda conv, x: conv(x * PER_CHANNEL + 2, WEIGHTS), 1),
    "scale before padding": (lambda conv, x: conv(x * PER_CHANNEL, WEIGHTS, 1), 1),
    "shift before padding": (lambda conv, x: conv(x + 2, WEIGHTS, 1), 2),
    "not per channel": (lambda conv, x: conv(x, WEIGHTS, 1) * PER_CHANNEL.ravel(), 2),
    "broadcasts up": (lambda conv, x: conv(x, WEIGHTS, 1) * normal(2, 1, 1, 1), 2),
    "divisor": (lambda conv, x: 1 / (conv(x, WEIGHTS) + 100), 2),
    "infinite": (lambda conv, x: conv(x, WEIGHTS) + np.where(PER_CHANNEL > 0, 0, -np.inf), 2),
    "second reader": (lambda conv, x: (y := conv(x, WEIGHTS)) * PER_CHANNEL * y, 3),
    "also an output": (lambda conv, x: [y := conv(x, WEIGHTS), y * PER_CHANNEL], 2),
    "shared weights": (lambda conv, x: conv(conv(x, WEIGHTS, 1) * PER_CHANNEL, WEIGHTS), 3),
}


@pytest.mark.parametrize("name", CASES)
def test_folding(name):
    function, layers_left = CASES[name]
    net, _ = network(lambda x: function(dsl_conv, x), IMAGE)
    simplify(net)
    assert len(net.layers()) == layers_left
    check(lambda x: function(dsl_conv, x), lambda x: function(reference_conv, x), IMAGE)


def test_constants_fold_and_the_users_network_is_untouched(tmp_path):
    net = nk.Network("folded")
    weights = nk.relu(net.constant(WEIGHTS) * 2)
    net.output("y", nk.conv(net.input("x", IMAGE.shape), weights, groups=2) * 3)
    model = nk.load(nk.compile(net, out=tmp_path))
    assert [step.layers for step in model.manifest.steps] == [["conv"]]
    assert [tensor.layer.kind for tensor in net.layers()] == ["conv", "multiply"]
    np.testing.assert_allclose(model(IMAGE), reference_conv(IMAGE, np.maximum(WEIGHTS, 0) * 6), atol=1e-4)

"""What shares a kernel, and what needs none."""

import numpy as np
import reference
from support import assert_matches, between_guard_pages, check, network, normal, run

import netkiln as nk
from netkiln.schedules.plan import plan_network
from netkiln.targets.catalog import find_target

IMAGE, WEIGHTS = normal(1, 16, 6, 7), normal(16, 16, 1, 1)


def stages(function):
    plan = plan_network(network(function, IMAGE)[0], find_target("host"))
    return ["+".join(node.layer.kind for node in stage.spec.nodes) for group in plan.groups for stage in group.stages]


def test_bias_activation_and_residual_join_the_producer():
    def layers(x):
        y = nk.conv(x, WEIGHTS) + normal(16, 1, 1)
        return nk.relu(y * nk.softplus(y) + x)

    assert stages(layers) == ["conv+softplus+multiply+add+relu"]


def test_a_tensor_that_others_read_is_stored():
    def layers(module, conv):
        def function(x):
            y = conv(x, WEIGHTS)
            return [y, module.maximum(y, 0) + conv(y, WEIGHTS)]

        return function

    assert stages(layers(nk, nk.conv)) == ["conv", "conv+maximum+add"]
    check(layers(nk, nk.conv), layers(np, reference.conv), IMAGE)


def test_layers_write_straight_into_a_concat():
    def layers(x):
        return nk.conv(nk.concat([nk.conv(x, WEIGHTS[:5], activation="relu"), nk.conv(x, WEIGHTS[5:])]), WEIGHTS)

    assert stages(layers) == ["conv+relu", "conv", "conv"]


def test_heads_write_straight_into_an_output():
    def layers(x):
        heads = [nk.reshape(nk.transpose(nk.conv(x, WEIGHTS[:n]), (0, 2, 3, 1)), (1, -1, 4)) for n in (8, 12)]
        return nk.concat([nk.sigmoid(head) for head in heads])

    assert stages(layers) == ["conv+sigmoid", "conv+sigmoid"]


def test_a_long_elementwise_chain_is_divided():
    def repeated(function):
        def layers(x):
            for _ in range(40):
                x = function(x) + x * 0.1
            return x

        return layers

    check(repeated(nk.tanh), repeated(np.tanh), IMAGE)


def test_growing_concatenations_share_their_memory():
    def layers(module, conv):
        def function(x):
            parts = [conv(x, WEIGHTS)]
            for count in range(1, 5):
                parts.append(conv(module(parts, 1), normal(16, 16 * count, 1, 1)))
            return conv(module(parts, 1), normal(3, 80, 1, 1))

        return function

    assert stages(layers(nk.concat, nk.conv)) == ["conv"] * 6
    check(layers(nk.concat, nk.conv), layers(np.concatenate, reference.conv), IMAGE)


def test_a_shuffle_between_convolutions_is_one_copy():
    def layers(module, conv):
        def function(x):
            pairs = module.reshape(conv(x, normal(58, 16, 1, 1)), (1, 2, 29, 6, 7))
            shuffled = module.reshape(module.transpose(pairs, (0, 2, 1, 3, 4)), (1, 58, 6, 7))
            return conv(shuffled[:, 29:], normal(5, 29, 1, 1))

        return function

    assert stages(layers(nk, nk.conv)) == ["conv", "reshape", "conv"]
    check(layers(nk, nk.conv), layers(np, reference.conv), IMAGE)


def test_transposes_of_ragged_squares():
    def layers(module):
        return lambda x: [module.transpose(x, order) for order in ((0, 2, 1), (2, 1, 0), (1, 2, 0))]

    check(layers(nk), layers(np), normal(9, 70, 21))


def test_a_scale_chained_to_a_convolution_stays_within_the_callers_buffer():
    image, weights = normal(1, 9, 11, 21), normal(8, 21, 1, 1)
    net, _ = network(lambda x: nk.conv(nk.tanh(nk.transpose(x, (0, 3, 1, 2))), weights), image)
    assert [len(group.stages) for group in plan_network(net, find_target("host")).groups] == [2]
    actual = run(net, {"x0": between_guard_pages(image)})["y0"]
    assert_matches(actual, reference.conv(np.tanh(image.transpose(0, 3, 1, 2)), weights))


def test_a_residual_in_another_layout_is_turned_once():
    weights = normal(42, 42) / 6

    def layers(module, conv, dense):
        def function(x):
            x = module.reshape(conv(x, WEIGHTS), (1, 16, 42))
            for _ in range(2):
                x = x + dense(x)
            return module.tanh(x)

        return function

    ours = layers(nk, nk.conv, lambda x: nk.dense(x, weights, axis=-1))
    assert stages(ours) == ["conv", "identity", "dense+add", "dense+add+tanh"]
    check(ours, layers(np, reference.conv, lambda x: x @ weights.T), IMAGE)

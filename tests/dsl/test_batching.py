"""A network for several items gives each the result that it has alone."""

import graphs
import numpy as np
import pytest
from support import assert_matches, network, normal, run

import netkiln as nk
from netkiln.dsl.batching import batched


def check_items(net, items):
    """Each item is an input, and the outputs that it must give."""
    many = batched(net, len(items))
    ((name, port),) = many.inputs.items()
    outputs = run(many, {name: np.reshape([x for x, _ in items], port.shape)})
    for actual, *wanted in zip(outputs.values(), *(results for _, results in items), strict=True):
        assert_matches(actual.ravel(), np.ravel(wanted))


def test_items_stay_apart_in_layers_that_mix_their_first_axis():
    table, token = normal(9, 6), normal(1, 6)

    def layers(m, x, rows, join):
        y = join([token, rows(table, m.argmax(x, 0)), x[::-1] @ normal(5, 6)], 0)
        return [m.transpose(y) @ y * normal(2, 1, 6), m.pad(y, [(1, 0), (0, 2)])[0], x - x[1]]

    def expected(x):
        return layers(np, x, lambda table, at: table[at], np.concatenate)

    net, _ = network(lambda x: layers(nk, x, lambda table, at: nk.gather(table, at, 0), nk.concat), normal(4, 5))
    check_items(net, [(x, expected(x)) for x in normal(3, 4, 5)])


@pytest.mark.parametrize("seed", range(6))
def test_random_graph(seed):
    rng = np.random.default_rng(seed)
    while True:
        net, image, expected = graphs.random_graph(rng, graphs.LAYERS, graphs.configurations.image_shape)
        if batched(net, 3):
            break
    others = [(x, list(run(net, {"x": x}).values())) for x in normal(2, *image.shape)]
    check_items(net, [others[0], (image, expected), others[1]])


def test_weights_that_come_with_each_item_are_refused():
    assert batched(network(nk.dense, normal(1, 4), normal(1, 4))[0], 2) is None

"""Convolutions that are restated as others, and ones just outside those rules."""

import pytest
import reference
from support import check, network, normal

import netkiln as nk
from netkiln.dsl.rewrites import simplify


@pytest.mark.parametrize(
    ("image", "weights", "options", "is_rewritten"),
    [
        ((2, 6, 7, 9), (18, 1, 3, 3), {"groups": 6, "stride": 2}, True),
        ((1, 15, 7, 9), (60, 5, 3, 1), {"groups": 3}, True),
        ((1, 15, 7, 9), (48, 5, 3, 1), {"groups": 3}, False),
        ((2, 32, 24, 26), (40, 32, 3, 3), {"dilation": 2, "padding": 2}, True),
        ((1, 32, 25, 37), (32, 32, 3, 3), {"dilation": (2, 3), "padding": (2, 3)}, True),
        ((1, 32, 25, 26), (32, 32, 3, 3), {"dilation": 2, "padding": 1}, False),
        ((1, 32, 25, 26), (32, 32, 3, 3), {"dilation": 2, "padding": 2, "stride": 2}, False),
        ((2, 32, 70), (40, 32, 5), {"padding": 2, "stride": 2}, True),
        ((1, 32, 101), (32, 32, 3), {"dilation": 4, "padding": 4}, True),
        ((1, 32, 101), (32, 32, 3), {"dilation": 4}, True),
        ((1, 32, 101), (32, 32, 3), {"dilation": 4, "padding": 3}, False),
        ((1, 32, 101), (32, 32, 3), {"dilation": 2, "stride": 2}, False),
    ],
)
def test_restated_convolutions(image, weights, options, is_rewritten):
    image, weights, bias = normal(*image), normal(*weights), normal(weights[0])
    explicit = {key: value for key, value in options.items() if key != "padding"}
    padding = options.get("padding", 0)
    pads = [(side, side) for side in padding] if isinstance(padding, tuple) else padding
    net, _ = network(lambda x: nk.conv(x, weights, bias, **options), image)
    simplify(net)
    assert (len(net.layers()) > 1) == is_rewritten
    check(
        lambda x: nk.conv(x, weights, bias, **options),
        lambda x: reference.conv(x, weights, bias, pads=pads, **explicit),
        image,
    )


def test_a_layer_with_directives_keeps_its_axes():
    image, weights, ranks = normal(1, 32, 50), normal(32, 32, 3), set()
    check(
        lambda x: nk.conv(x, weights, activation="relu", name="mine"),
        lambda x: reference.conv(x, weights).clip(0),
        image,
        schedule={"mine": lambda output, steps, at, lanes: ranks.add(len(at))},
    )
    assert ranks == {3}

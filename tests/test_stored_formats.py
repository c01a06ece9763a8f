"""Files in tests/stored were written at format version 1. Every later release must open them."""

from pathlib import Path

import numpy as np
import reference
from support import assert_matches, network, run

import netkiln as nk

STORED = Path(__file__).with_name("stored")


def wave(*shape):
    """Values that no random generator's version can change."""
    return np.sin(np.arange(np.prod(shape)) ** 2 / 7).reshape(shape).astype("float32")


IMAGE, STEM, TAPS, HEAD = wave(1, 3, 12, 12), wave(8, 3, 3, 3) / 4, wave(8, 1, 3, 3) / 3, wave(5, 8)


def layers(x):
    x = nk.conv(x, STEM, padding=1, activation="relu", name="stem")
    x = nk.add(nk.depthwise_conv(x, TAPS, padding=1), x, name="block")
    return nk.dense(nk.global_average_pool(nk.max_pool(x, 2, name="pool")), HEAD)


def expected():
    x = np.maximum(reference.conv(IMAGE, STEM, pads=1), 0)
    return reference.max_pool(reference.conv(x, TAPS, pads=1, groups=8) + x, (2, 2), 2).mean((2, 3)) @ HEAD.T


def test_a_stored_schedule():
    assert_matches(run(*network(layers, IMAGE), schedule=STORED / "schedule.json")["y0"], expected())


def test_a_stored_quantised_network():
    """Rounding to 8 bits costs about one part in a hundred."""
    actual = run(nk.read(STORED / "network.nkq"), {"x0": IMAGE})["y0"]
    np.testing.assert_allclose(actual, expected(), atol=0.02 * abs(expected()).max())

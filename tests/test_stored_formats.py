"""Files in tests/stored were written at format version 1. Every later release must open them."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import reference
from support import assert_matches, network, run

import netkiln as nk
from netkiln.dsl.layers.elementwise import ElementwiseFunction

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


def every_layer():
    """Each class of layer and each formula that a .nkq file can name."""
    net = nk.Network("all")
    x, bits = net.input("x", (1, 8, 2, 2)), net.input("bits", (4,), "int64")
    boxes, scores = net.input("boxes", (1, 5, 4)), net.input("scores", (1, 5, 3))
    results = [
        *(nk.conv(x, TAPS, padding=1, groups=8), nk.dense(x, HEAD[:, :2], axis=3), x @ x, nk.concat([x, x])),
        *(nk.max_pool(x, 2), nk.average_pool(x, 2), nk.pad(x, [(1, 1)], "reflect"), nk.depth_to_space(x, 2)),
        *(nk.resize(x, (3, 3), mode="linear"), nk.resize(x, scale=2), nk.gather(x, bits), nk.cast(x, "int8")),
        *(x[..., ::-1], nk.flatten(x), nk.transpose(x), nk.broadcast_to(x, (2, 8, 2, 2)), nk.top_k(bits, 2)[0]),
        *(nk.softmax(x), nk.layer_norm(x), nk.lp_normalize(x), nk.reduce_sum(x), nk.argmax(x), nk.where(x < 0, x, x)),
        *(nk.dequantize_linear(nk.quantize_linear(x, 0.5), 0.5), nk.multiply_add(x, x, x), nk.box_corners(boxes)),
        *(
            nk.detect(nk.decode_boxes(boxes, boxes), scores),
            nk.non_max_suppression(boxes, nk.transpose(scores, (0, 2, 1)), 2),
        ),
        *(nk.detect_yolo([x], [[(1, 1)]], [8], convention=convention) for convention in ("darknet", "ncnn")),
        nk.batch_norm(x, *[x[0, :, 0, 0]] * 4),
    ]
    for function in (member for member in vars(nk.dsl).values() if isinstance(member, ElementwiseFunction)):
        for operands in ([x, x], [x], [bits, bits], [bits]):
            with suppress(nk.NetkilnError, TypeError):
                if len(operands) == 1 or function.formula.__defaults__ is None:
                    results.append(function(*operands))
                    break
    for number, tensor in enumerate(results):
        net.output(f"y{number}", tensor)
    return net


def test_every_layer_that_was_stored_opens():
    """A file names a layer by its module and class, so renaming one needs a migration."""
    stored = {tensor.layer for tensor in nk.read(STORED / "every_layer.nkq").layers()}
    assert len(stored) > 100
    assert stored <= {tensor.layer for tensor in every_layer().layers()}

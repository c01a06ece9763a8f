import numpy as np
import pytest
import reference
from support import assert_matches, network, normal, run

import netkiln as nk

WEIGHTS, MEAN, SCALE = normal(16, 3, 3, 3), np.array([104, 117, 123]), np.array([0.01, 0.02, 0.03])


def pixels(channels, height=40, width=38):
    return np.random.default_rng(0).integers(0, 256, (1, height, width, channels), dtype="uint8")


def stem(x):
    return nk.conv(x, WEIGHTS, stride=2, padding=1, activation="relu")


@pytest.mark.parametrize(
    ("order", "bgr", "shape", "to_planes"),
    [
        ("rgb", False, (1, 3, 40, 38), lambda x: x),
        ("rgba", True, (1, 3, 40, 38), lambda x: x),
        ("abgr", True, (3, 40, 38), lambda x: nk.reshape(x, (1, 3, 40, 38))),
        ("argb", True, (1, 40, 38, 3), lambda x: nk.transpose(x, (0, 3, 1, 2))),
    ],
)
def test_pixels_fuse_into_the_first_convolution(tmp_path, order, bgr, shape, to_planes):
    net, _ = network(lambda x: stem(to_planes(x)), normal(*shape))
    model = nk.load(nk.compile(nk.with_pixels(net, order, mean=MEAN, scale=SCALE, bgr=bgr), out=tmp_path))
    image = pixels(len(order))
    planes = ((image[..., [order.index(c) for c in ("bgr" if bgr else "rgb")]] - MEAN) * SCALE).transpose(0, 3, 1, 2)
    assert_matches(model.run({"x0": image})["y0"], np.maximum(reference.conv(planes, WEIGHTS, stride=2, pads=1), 0))
    assert {"cast", "conv"} <= set(model.manifest.steps[0].layers)
    assert net.inputs["x0"].dtype == "float32"


def test_grey_pixels_beside_another_input():
    image, offset = pixels(1, 5, 7), normal(7)
    net = nk.with_pixels(network(nk.add, offset, normal(1, 1, 5, 7))[0], "grey", scale=1 / 255)
    assert list(net.inputs) == ["x0", "x1"]
    assert_matches(run(net, {"x0": offset, "x1": image})["y0"], image.reshape(1, 1, 5, 7) / 255 + offset)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(1, 3, 8, 8)], {"order": "yuv"}, "rgb, bgr"),
        ([(1, 3, 8, 8)], {"mean": [1, 2]}, "mean has 2 values"),
        ([(1, 3, 8, 8)], {"name": "photo"}, "named 'photo'"),
        ([(1, 10)], {}, "input of 3 channels"),
        ([(1, 3, 8, 8), (1, 3, 8, 8)], {}, "one float32 input"),
    ],
)
def test_refusals(shapes, options, message):
    with pytest.raises(nk.NetkilnError, match=message):
        nk.with_pixels(network(lambda *xs: xs, *(normal(*shape) for shape in shapes))[0], **options)

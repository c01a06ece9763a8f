import numpy as np
import pytest
from support import assert_matches, run

import netkiln as nk

FEATURES, IMAGE = np.zeros((1, 1, 3, 5), "float32"), np.zeros((1, 3, 90, 140), "float32")


def priors(*sizes, cells=FEATURES.shape, image=IMAGE.shape, **options):
    net = nk.Network("priors")
    return nk.prior_boxes(net.input("features", cells), net.input("image", image), *sizes, **options)


def as_caffe(boxes_and_variances):
    return np.stack([tensor.value.ravel() for tensor in boxes_and_variances])


# Recorded from paddle.vision.ops.prior_box of Paddle 3.3.1: the last cell of the call in the test below.
SQUARE, LARGE = (0.757083, 0.5975, 0.909583, 0.9025), (0.726387, 0.536107, 0.94028, 0.963893)
WIDE, TALL = (0.7255, 0.642166, 0.941167, 0.857834), (0.779416, 0.534332, 0.88725, 0.965668)
STEPPED = [
    (0.10375, 0.1475, 0.25625, 0.4525),
    (0.072166, 0.192166, 0.287834, 0.407834),
    (0.126083, 0.084332, 0.233917, 0.515668),
    (0.073054, 0.086107, 0.286946, 0.513893),
]


@pytest.mark.parametrize(
    ("options", "last_cell"),
    [
        ({}, [SQUARE, WIDE, TALL, LARGE]),
        ({"convention": "paddle_min_max"}, [SQUARE, LARGE, WIDE, TALL]),
        ({"steps": (0, 16)}, [SQUARE, WIDE, TALL, LARGE]),
        ({"steps": (24, 16), "offset": 0.25, "clip": True}, STEPPED),
    ],
)
def test_matches_paddle(options, last_cell):
    boxes, variances = priors([30.5], [60], [2, 1, 0.5], cells=(2, 3), image=(100, 200), flip=True, **options)
    assert boxes.shape == variances.shape == (2, 3, 4, 4)
    np.testing.assert_allclose(boxes.value[1, 2], last_cell, atol=1e-6)
    np.testing.assert_allclose(variances.value[1, 2], [(0.1, 0.1, 0.2, 0.2)] * 4)


@pytest.mark.parametrize(
    ("sizes", "options", "text"),
    [
        (([32, 64, 128], [], []), {}, ""),
        (([32, 64, 128], [], [2]), {"flip": True, "clip": True}, ""),
        (([10.5, 30], [21, 60], [1, 2, 2, 3]), {"flip": True, "steps": (16, 8)}, "step_h: 16 step_w: 8"),
        (([30], [60], [2, 0.5]), {"offset": 0.25, "variances": [0.3]}, "offset: 0.25"),
    ],
)
def test_matches_opencv(opencv_layer, sizes, options, text):
    options = {"flip": False, "clip": False, "variances": [0.1, 0.15, 0.2, 0.3]} | options
    fields = zip(("min_size", "max_size", "aspect_ratio", "variance"), (*sizes, options["variances"]), strict=True)
    text += "".join(f" {field}: {value}" for field, values in fields for value in values)
    text += f" flip: {options['flip']} clip: {options['clip']}".lower()
    expected = opencv_layer("PriorBox", f"prior_box_param {{ {text} }}", FEATURES, IMAGE)
    assert_matches(as_caffe(priors(*sizes, convention="caffe", **options)), expected[0])


def test_explicit_sizes_and_several_offsets_match_opencv(opencv_layer):
    text = "width: 10 height: 20 width: 40 height: 30 offset_h: 0.25 offset_w: 0.5 offset_h: 0.75 offset_w: 0"
    expected = opencv_layer("PriorBox", f"prior_box_param {{ {text} variance: 0.1 clip: false }}", FEATURES, IMAGE)
    features = nk.Network("grid").input("features", FEATURES.shape)
    boxes = nk.anchor_grid(features, (90, 140), [(20, 10), (30, 40)], offsets=[(0.25, 0.5), (0.75, 0)])
    assert_matches(boxes.value.ravel(), expected[0, 0])


@pytest.mark.parametrize(
    ("sizes", "options", "text"),
    [
        (([30, 40.5], [60, 70], [1, 2, 2]), {"flip": True, "offset": 0}, "0=30.0,40.5 1=60.0,70.0 2=1.0,2.0,2.0"),
        (([30], [], [3]), {"clip": True, "steps": (0, 8)}, "0=30.0, 2=3.0, 7=0 8=1 11=8.0 13=0.5"),
    ],
)
def test_matches_ncnn(ncnn_layer, sizes, options, text):
    expected = ncnn_layer("PriorBox", f"{text} 9=-233 10=-233", FEATURES[0], IMAGE[0])
    assert_matches(as_caffe(priors(*sizes, convention="ncnn", **options)), expected)


def test_priors_are_folded_into_the_weights():
    boxes, _ = priors([30], [60], [2], flip=True, convention="caffe")
    boxes.network.output("boxes", boxes)
    assert boxes.network.layers() == []
    cell = run(boxes.network, {"features": FEATURES, "image": IMAGE})["boxes"][1, 2]
    sizes = (cell[:, 2:] - cell[:, :2]) * (140, 90)
    np.testing.assert_allclose(sizes, [(30, 30), (42.43, 42.43), (42.43, 21.21), (21.21, 42.43)], atol=0.01)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        (([],), {}, "needs a min size"),
        (([30, 40], [60]), {}, "pair up"),
        (([30], [], [0]), {}, "positive"),
        (([30],), {"variances": [0.1, 0.2]}, "one variance or four"),
        (([30],), {"steps": -1}, "positive"),
        (([30],), {"steps": (1, 2, 3)}, "a height and a width"),
        (([30],), {"convention": "mxnet"}, "not one of paddle"),
    ],
)
def test_refusals(sizes, options, message):
    with pytest.raises(nk.ShapeError, match=message):
        priors(*sizes, **options)

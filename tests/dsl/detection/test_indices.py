import numpy as np
import pytest
from support import network, run

import netkiln as nk


@pytest.mark.parametrize(
    ("count", "most", "thresholds", "centered", "target"),
    [
        (300, 20, (0.3, 0.2), False, "host"),
        (300, 2**63 - 1, (0.5,), True, "host"),
        (1, 3, (0.0, 0.1), False, "host"),
        (50, 4, (0.3, 0.6), False, "opencl"),
    ],
)
def test_matches_onnxruntime(onnxruntime_node, scene, count, most, thresholds, centered, target):
    boxes, scores = scene(2, count, 3)
    boxes[:, ::3] = boxes[:, ::3][..., [0, 1, 2, 3] if centered else [2, 1, 0, 3]]
    scores = np.round(scores.transpose(0, 2, 1).copy(), 1) - np.float32(0.1)  # ties, also with the threshold
    arrays = [boxes, scores, *(np.float32([value]) for value in thresholds)]
    net, inputs = network(lambda b, s, *limits: nk.non_max_suppression(b, s, most, *limits, centered=centered), *arrays)
    rows = run(net, inputs, target=target)["y0"]
    (expected,) = onnxruntime_node("NonMaxSuppression", [*arrays[:2], [most], *arrays[2:]], center_point_box=centered)
    assert rows.shape == (2 * 3 * min(most, count), 3)
    np.testing.assert_array_equal(rows[: len(expected)], expected, strict=True)
    assert (rows[len(expected) :] == -1).all()


def test_an_overlap_equal_to_the_threshold_is_kept():
    net = nk.Network("edge")
    boxes, scores = net.constant([[[0, 0, 2, 2], [0, 0, 2, 1]]], "float32"), net.constant([[[0.9, 0.8]]], "float32")
    assert nk.non_max_suppression(boxes, scores, 2, 0.5).value[:, 2].tolist() == [0, 1]
    assert nk.non_max_suppression(boxes, scores, 2, 0.49999).value[:, 2].tolist() == [0, -1]

"""An edited .nkq file is refused wherever its kernels would leave their tensors, since they have no checks."""

import json

import pytest
from support import network, normal

import netkiln as nk
from netkiln.dsl.archive import write_archive


def detections(x):
    return nk.detect(nk.reshape(x, (1, -1, 4)), nk.reshape(x, (1, -1, 4))[..., :2], top_k=2)


@pytest.mark.parametrize(
    ("layer", "old", "new"),
    [
        (lambda x: nk.max_pool(x, 3, stride=1, padding=1), '"before": 1, "after": 1', '"before": -1, "after": 3'),
        (
            lambda x: nk.conv(x, normal(2, 4, 1, 1)),
            '"taps": 1, "stride": 1, "dilation": 1, "before": 0',
            '"taps": 3, "stride": 1, "dilation": 1, "before": 2',
        ),
        (lambda x: x[:, 1:3], '"range": [1, 3, 1]', '"range": [-3, 3, 1]'),
        (lambda x: x[:, 2:], '"range": [2, 4, 1]', '"range": [2, 9, 1]'),
        (lambda x: nk.transpose(x, (0, 1, 3, 2)), "[0, 1, 3, 2]", "[0, 1, -1, 2]"),
        (lambda x: nk.depth_to_space(x, 2), '"range": [0, 12, 1]', '"range": [5, 17, 1]'),
        (nk.softmax, '"axes": [3]', '"axes": [-1]'),
        (nk.softmax, '"axes": [3]', '"axes": [3.0]'),
        (lambda x: nk.pad(x, [(1, 1)]), '"constant"}', '"mirror"}'),
        (nk.relu, "activations.relu", "activations.sigmoid"),
        (nk.relu, "layers.elementwise.Elementwise", "training.adjoint.ElementwiseAdjoint"),
        (detections, '"capacity": 2, "classes": 2', '"capacity": 2, "classes": 1'),
        (detections, '"background": 0', '"background": 7'),
    ],
)
def test_an_edit_that_keeps_every_shape_is_refused(tmp_path, layer, old, new):
    write_archive(network(layer, normal(1, 4, 6, 6))[0], path := tmp_path / "edited.nkq")
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    graph = header["__metadata__"]["graph"]
    assert old in graph
    header["__metadata__"]["graph"] = graph.replace(old, new)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    with pytest.raises(nk.ModelFileError, match="damaged"):
        nk.read(path)

"""Whole networks on GPU targets, against their oracles. NETKILN_TEST_FULL_SIZE adds the slow combinations."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from gpus import IS_FULL, only_at_full_size
from model_files import assert_same_detections, run_litert, run_opencv
from onnx import helper, numpy_helper
from support import assert_matches, models, normal, run

import netkiln as nk


class Classifier:
    """An ONNX graph with random weights."""

    def __init__(self):
        self.nodes, self.weights, self.channels = [], [], {"image": 3}

    def node(self, operator, source, *others, channels=None, **attributes):
        names = [other if isinstance(other, str) else self._constant(other) for other in others]
        self.nodes.append(helper.make_node(operator, [source, *names], [name := f"t{len(self.nodes)}"], **attributes))
        self.channels[name] = channels or self.channels[source]
        return name

    def _constant(self, values):
        self.weights.append(numpy_helper.from_array(np.float32(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, channels, size, stride=1, group=1):
        weights = normal(channels, self.channels[x] // group, size, size, seed=len(self.nodes))
        shape = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": group}
        return self.node("Conv", x, weights / weights[0].size ** 0.5, normal(channels) / 8, channels=channels, **shape)

    def save(self, features, size, path):
        pooled = self.node("Flatten", self.node("GlobalAveragePool", features))
        logits = self.node("Gemm", pooled, normal(1000, self.channels[pooled]) / 8, transB=1)
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, size, size))
        graph = helper.make_graph(
            self.nodes, "net", [image], [helper.make_empty_tensor_value_info(logits)], self.weights
        )
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), path)


def resnet18(g):
    x = g.node("Relu", g.conv("image", 64, 7, 2))
    x = g.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // g.channels[x]
        y = g.conv(g.node("Relu", g.conv(x, channels, 3, stride)), channels, 3)
        x = g.node("Relu", g.node("Add", y, x if stride == 1 else g.conv(x, channels, 1, stride)))
    return x


def mobilenet_v2(g):
    x = g.node("Clip", g.conv("image", 32, 3, 2), 0, 6)
    for channels, repeats, stride in [
        (16, 1, 1),
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ]:
        for repeat in range(repeats):
            y = x if channels == 16 else g.node("Clip", g.conv(x, 6 * g.channels[x], 1), 0, 6)
            y = g.node("Clip", g.conv(y, g.channels[y], 3, 1 if repeat else stride, g.channels[y]), 0, 6)
            x = g.node("Add", g.conv(y, channels, 1), x) if repeat else g.conv(y, channels, 1)
    return g.node("Clip", g.conv(x, 1280, 1), 0, 6)


def classify(architecture, size, path, **options):
    graph, inputs = Classifier(), {"image": normal(1, 3, size, size)}
    graph.save(architecture(graph), size, path)
    (actual,) = run(nk.read(path), inputs, **options).values()
    return actual, onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize("architecture", [resnet18, mobilenet_v2])
def test_classifiers(gpu, architecture, tmp_path):
    only_at_full_size(gpu == "opencl-desktop")
    assert_matches(*classify(architecture, 224 if IS_FULL else 64, tmp_path / "net.onnx", target=gpu))


def test_quantised_layers_are_exact(gpu):
    only_at_full_size(gpu != "metal-emulated")
    path = next((models() / "tflite_tiny_kws").glob("*model.tflite"))
    net = nk.read(path)
    inputs = {name: np.int8(normal(*port.shape) * 20 + 83) for name, port in net.inputs.items()}
    (actual,), (expected,) = run(net, inputs, target=gpu).values(), run_litert(path, inputs).values()
    assert_matches(actual, expected)


def test_a_whole_ssd(gpu):
    only_at_full_size(gpu == "opencl-desktop")
    path = models() / "caffe_yufacedetect" / "yufacedetectnet-open-v1.prototxt"
    net = nk.read(path)
    height, width = net.inputs["data"].shape[2:]
    photo = cv2.resize(cv2.imread(str(models() / "inputs_photos" / "astronaut.png")), (width, height))
    inputs = {"data": np.float32(photo.transpose(2, 0, 1)[None] - (np.float32([104, 117, 123])[:, None, None]))}
    (actual,) = run(net, inputs, target=gpu).values()
    (expected,) = run_opencv(path, inputs, ["detection_out"])
    assert expected[0, 0, 0, 2] > 0.9
    rows = expected.reshape(-1, 7)
    assert_same_detections(actual[0], rows[rows[:, 2] > 0, 1:])
    on_cpu = [group.stages[0].spec.anchor.kind for group in nk.inspect(net, gpu).plan.groups if not group.schedule.gpu]
    assert on_cpu == ["suppress", "detections"]

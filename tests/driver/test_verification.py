from functools import wraps
from importlib import import_module

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from model_files import TfliteFile
from support import models, normal

import netkiln as nk
from netkiln.dsl.importers.onnx import OPERATORS
from netkiln.schedules import plan


def test_a_right_model_passes_with_what_is_behind_its_softmax_compared_too(command, classifier):
    status, printed, _ = command("verify", classifier)
    assert status == 0 and "matches onnxruntime" in printed
    assert [line.split()[0] for line in printed.splitlines() if line.endswith(" ok")] == ["scores", "pooled"]


def test_a_graph_can_be_cut_and_given_another_size(classifier):
    result = nk.verify(classifier, outputs=["conv2"], shapes={"image": (2, 3, 5, 7)})
    assert result and list(result.distances) == ["conv2"]


def test_the_first_wrong_layer_is_named(command, classifier, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", lambda x: nk.leaky_relu(x, 0.1))
    status, printed, _ = command("verify", classifier)
    assert status == 1 and "The first layer that differs is 'relu1' (leaky_relu)" in printed


def test_a_fault_that_softmax_hides_is_found(classifier, monkeypatch):
    monkeypatch.setitem(OPERATORS, "GlobalAveragePool", lambda x: nk.global_average_pool(x) + 1)
    result = nk.verify(classifier)
    assert not result and result.distances["scores"] < 1e-5
    assert (result.fault.name, result.fault.layers) == ("pooled", ["reduce_mean", "add"])


def test_a_fault_that_comes_only_with_rewrites_names_its_group(classifier, monkeypatch):
    def faulty_rewrite(net, *_):
        net.replace(net["relu2"], nk.relu(net["conv2"] * 2))

    monkeypatch.setattr(plan, "simplify", faulty_rewrite)
    fault = nk.verify(classifier).fault
    assert (fault.name, fault.only_when_fused) == ("relu2", True)


@pytest.mark.parametrize(
    ("file", "shapes", "engine"),
    [
        ("caffe_wechat_qr_sr/sr.prototxt", {"data": (1, 1, 24, 20)}, "opencv"),
        ("ncnn_squeezenet/squeezenet_v1.1.param", {"data": (3, 35, 35)}, "ncnn"),
        ("tflite_tiny_vww/vww_96_float.tflite", None, "litert"),
    ],
)
def test_each_format_meets_its_own_engine(file, shapes, engine):
    result = nk.verify(models() / file, shapes=shapes)
    assert result and result.engine == engine
    assert len(result.distances) == (1 if engine == "opencv" else 2)


def test_detections_are_compared_with_the_tensors_behind_them():
    photo = nk.read_photo(models() / "inputs_photos/astronaut.png", (1, 3, 96, 128), mean=(104, 117, 123), bgr=True)
    file = models() / "caffe_yufacedetect/yufacedetectnet-open-v1.prototxt"
    result = nk.verify(file, shapes={"data": photo.shape}, inputs={"data": photo})
    assert result and set(result.distances) == {"detection_out", "mbox_loc", "mbox_conf"}


@pytest.mark.parametrize(
    ("file", "shapes", "kind", "cut", "first"),
    [
        ("caffe_wechat_qr_sr/sr.prototxt", {"data": (1, 1, 24, 20)}, "caffe", "db2/concat", "db1/concat"),
        ("ncnn_squeezenet/squeezenet_v1.1.param", {"data": (3, 35, 35)}, "ncnn", "pool3", "fire2/concat"),
    ],
)
def test_a_fault_is_placed_in_other_formats_too(file, shapes, kind, cut, first, monkeypatch):
    table = import_module(f"netkiln.dsl.importers.{kind}").OPERATORS
    translation = table["Concat"]
    monkeypatch.setitem(table, "Concat", wraps(translation)(lambda *parts, **at: translation(*parts[::-1], **at)))
    result = nk.verify(models() / file, shapes=shapes, outputs=[cut])
    assert (result.fault.name, result.fault.layers) == (first, ["concat"])


def test_tflites_four_detection_outputs_are_compared_as_one_table(tmp_path):
    options = {"num_classes": 2, "max_detections": 8, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}
    options |= {"nms_score_threshold": 0.5, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    file, anchors = TfliteFile(), np.abs(normal(12, 4)) + np.float32(0.1)
    operands = [file.input(normal(1, 12, 4)), file.input(np.tanh(normal(1, 12, 3))), file.constant(anchors)]
    file.apply("TFLite_Detection_PostProcess", operands, flexbuffers.Dumps(options), dtypes=["float32"] * 4)
    result = nk.verify(file.write(tmp_path / "detector.tflite"), inputs=file.inputs)
    assert result and len(result.distances) == 1


def test_a_restated_convolution_is_not_blamed_for_a_later_fault(tmp_path, monkeypatch):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 32, 60] x) => (float[1, 32, 56] y) {
            sums = Conv<dilations = [2]>(x, w)  signal = Relu(sums)
            mean = ReduceMean<axes = [1]>(signal)  y = Add(mean, signal)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(32, 32, 3) / 10, "w"))
    onnx.save(model, path := tmp_path / "signal.onnx")
    simplify = plan.simplify

    def faulty_rewrite(net, *options):
        net.replace(net["y"], net["mean"] - net["signal"])
        simplify(net, *options)

    monkeypatch.setattr(plan, "simplify", faulty_rewrite)
    assert nk.verify(path).fault.name == "y"

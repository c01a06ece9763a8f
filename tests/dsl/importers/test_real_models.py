"""Trained ncnn, Caffe and TFLite models, compiled, against their own engines and their published results."""

import cv2
import numpy as np
import pytest
from model_files import assert_same_detections, run_litert, run_ncnn, run_opencv
from support import assert_matches, models, run

import netkiln as nk

SSD_INPUTS = ["mbox_loc", "mbox_conf_flatten", "mbox_priorbox"]
IMAGENET_MEAN = np.float32([104, 117, 123])


def photo(name, width, height, channels):
    """Height, width, channels: "bgr", "rgb" or "grey"."""
    image = cv2.imread(str(models() / "inputs_photos" / name), cv2.IMREAD_GRAYSCALE if channels == "grey" else 1)
    pixels = np.atleast_3d(cv2.resize(image, (width, height))).astype("float32")
    return np.ascontiguousarray(pixels[..., ::-1]) if channels == "rgb" else pixels


def compare(file, pixels, inner=(), detections=None):
    """Checks the outputs, and the `inner` tensors too. Returns netkiln's outputs, and the engine's."""
    path, planes = models() / file, np.ascontiguousarray(pixels.transpose(2, 0, 1))
    array = {".param": planes, ".prototxt": planes[None], ".tflite": pixels[None]}[path.suffix]
    net = nk.read(path, {"input" if "ultraface" in file else "data": array.shape} if path.suffix == ".param" else None)
    for name in inner:
        net.output(name, net[name])
    inputs = dict.fromkeys(net.inputs, array)
    actual = run(net, inputs)
    if path.suffix == ".tflite":
        expected = run_litert(path, inputs)
    elif path.suffix == ".param":
        expected = run_ncnn(path, inputs, actual)
    else:
        expected = dict(zip(actual, run_opencv(path, inputs, list(actual)), strict=True))
    for name in expected.keys() - {detections}:
        assert_matches(actual[name], expected[name], name)
    return actual, expected


@pytest.mark.parametrize(
    "file",
    ["ncnn_ultraface_rfb/RFB-320.param", "ncnn_ultraface_slim/slim_320.param", "caffe_ultraface_rfb/RFB-320.prototxt"],
)
def test_ultraface(file):
    actual, _ = compare(file, (photo("astronaut.png", 320, 240, "rgb") - 127) / 128)
    faces = actual["scores"].reshape(4420, 2)[:, 1]
    assert faces.argmax() == 3737
    assert faces.max() > 0.999


@pytest.mark.parametrize("file", ["ncnn_wechat_qr_detect/detect.param", "caffe_wechat_qr_detect/detect.prototxt"])
def test_qr_detector(file):
    actual, _ = compare(file, photo("qr_on_coffee.png", 384, 384, "grey") / 255, SSD_INPUTS, "detection_output")
    best, second = actual["detection_output"][0, :2]
    tied = np.array([(1, 1, 0.421, 0.192, 0.739, 0.519), (1, 1, 0.427, 0.184, 0.748, 0.521)])  # OpenCV's and ncnn's
    assert np.abs(best - tied).max(1).min() < 1e-3
    assert second[0] == -1


def test_qr_super_resolution():
    actual, _ = compare("caffe_wechat_qr_sr/sr.prototxt", photo("qr_on_coffee.png", 224, 224, "grey") / 255)
    assert actual["fc"].shape == (1, 1, 447, 447)


def test_yu_face_detector():
    pixels = photo("astronaut.png", 320, 240, "bgr") - IMAGENET_MEAN
    actual, expected = compare(
        "caffe_yufacedetect/yufacedetectnet-open-v1.prototxt", pixels, SSD_INPUTS, "detection_out"
    )
    rows = expected["detection_out"].reshape(-1, 7)
    assert_same_detections(actual["detection_out"][0], rows[rows[:, 2] > 0, 1:])
    assert actual["detection_out"][0, 0] == pytest.approx([1, 0.9999, 0.353, 0.098, 0.532, 0.344], abs=1e-3)


def test_squeezenet():
    pixels = photo("chelsea.png", 227, 227, "bgr") - IMAGENET_MEAN
    actual, _ = compare("ncnn_squeezenet/squeezenet_v1.1.param", pixels, ["pool10"])
    assert np.argsort(-actual["prob"])[:3].tolist() == [285, 282, 281]
    assert actual["prob"][[285, 282, 281]] == pytest.approx([0.453, 0.290, 0.211], abs=1e-3)


def test_yolo_fastest():
    pixels = photo("astronaut.png", 320, 320, "rgb") / 255
    actual, expected = compare("ncnn_yolo_fastest/yolo-fastest-1.1.param", pixels, ["120_854", "129_922"], "output")
    assert_same_detections(actual["output"][0], expected["output"])
    assert actual["output"][0, 0] == pytest.approx([1, 0.936, 0.085, 0.081, 0.779, 0.994], abs=1e-3)


def test_blazeface():
    pixels = (photo("astronaut.png", 128, 128, "rgb") - 127.5) / 127.5
    actual, _ = compare("tflite_blazeface/face_detection_short_range.tflite", pixels)
    assert actual["classificators"].argmax() == 143
    assert actual["classificators"].max() == pytest.approx(2.457, abs=1e-3)


@pytest.mark.parametrize(("name", "scores"), [("astronaut.png", (0.517, 0.483)), ("coffee.png", (0.936, 0.064))])
def test_visual_wake_words(name, scores):
    actual, _ = compare("tflite_tiny_vww/vww_96_float.tflite", photo(name, 96, 96, "rgb") / 255)
    assert actual["Identity"][0] == pytest.approx(scores, abs=1e-3)

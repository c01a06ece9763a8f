"""Trained int8 models: their published results, and each of their layers against the source engine's."""

import cv2
import numpy as np
import pytest
from model_files import run_litert, run_ncnn
from support import assert_matches, models, run, thorough

import netkiln as nk
from netkiln.dsl.layers.views import View
from netkiln.engines import OnnxRuntime, job_for

KWS, VWW = "tflite_tiny_kws/kws_ref_model.tflite", "tflite_tiny_vww/vww_96_int8.tflite"
ULTRAFACE, YUNET = "derived_ncnn_slim_int8/slim_320_int8.param", "derived_onnx_yunet_qdq/yunet_n_320_320_qdq.onnx"


def photo(name, width, height):
    """Height, width, then blue, green and red."""
    return cv2.resize(cv2.imread(str(models() / "inputs_photos" / name)), (width, height)).astype("float32")


def opened(file, name="astronaut.png"):
    """The network, and its input."""
    net = nk.read(models() / file, {"input": (3, 240, 320)} if file == ULTRAFACE else None)
    array = {
        KWS: lambda: np.full((1, 49, 10, 1), 83, "int8"),
        VWW: lambda: (photo(name, 96, 96)[None, ..., ::-1] - 128).astype("int8"),
        ULTRAFACE: lambda: (photo(name, 320, 240).transpose(2, 0, 1)[::-1] - 127) / 128,
        YUNET: lambda: photo(name, 320, 320).transpose(2, 0, 1)[None],
    }[file]()
    return net, dict.fromkeys(net.inputs, np.ascontiguousarray(array))


def test_keyword_spotting():
    assert run(*opened(KWS))["Identity"].argmax() == 11


@pytest.mark.parametrize(("name", "scores"), [("astronaut.png", [4, -4]), ("coffee.png", [105, -105])])
def test_visual_wake_words(name, scores):
    (actual,) = run(*opened(VWW, name)).values()
    assert actual.tolist() == [scores]


def test_ultraface():
    faces = run(*opened(ULTRAFACE))["scores"][:, 1]
    assert faces.argmax() == 3737
    assert faces.max() == pytest.approx(0.9999955, abs=2e-6)


def test_yunet():
    outputs = run(*opened(YUNET))
    scores = np.sqrt(outputs["cls_16"] * outputs["obj_16"]).ravel()
    assert scores.argmax() in (68, 87)
    assert scores[[68, 87]] == pytest.approx([0.934] * 2, abs=0.004)  # one step of the outputs


@thorough
@pytest.mark.parametrize("file", [KWS, VWW, ULTRAFACE, YUNET])
@pytest.mark.parametrize("target", ["x86-64-sse41", "x86-64-avx2", "arm64-linux+dotprod", "arm64-linux"])
def test_models_are_the_same_on_every_target(file, target):
    net, inputs = opened(file)
    if file == ULTRAFACE:  # it ends in a float softmax
        net = net.copy({"logits": net["scores"].inputs[0].inputs[0], "boxes": net["boxes"]})
    expected = run(net, inputs, threads=1)
    for name, actual in run(net, inputs, target=target).items():
        np.testing.assert_array_equal(actual, expected[name], name)


@pytest.mark.parametrize("file", [KWS, *(pytest.param(file, marks=thorough) for file in (VWW, ULTRAFACE, YUNET))])
def test_each_layer_on_the_engine_s_own_inputs(file):
    """A tie that rounds the other way would grow from layer to layer, so each starts from the engine's tensors."""
    (net, inputs), path = opened(file), models() / file
    if file == KWS:
        inputs = {name: np.random.default_rng(0).integers(60, 110, x.shape, "int8") for name, x in inputs.items()}
    named = [name for name, tensor in net.names.items() if tensor.layer and not tensor.is_constant]
    if file == ULTRAFACE:
        lines = [line.split() for line in path.read_text().splitlines()]
        expected = run_ncnn(path, inputs, [line[5] for line in lines if line[0].startswith("Convolution")])
    elif file == YUNET:
        expected = OnnxRuntime.trace(job_for(path, inputs, [name for name in named if net[name].dtype == "int8"]))
    else:
        expected = run_litert(path, inputs, trace=True)
    results, wanted = {}, {}
    for name in [name for name in named if name in expected]:
        tensor, values = net[name], expected[name].astype(net[name].dtype)
        while isinstance(tensor.layer, View):
            tensor, values = tensor.inputs[0], tensor.layer.inverse(tensor.inputs[0].type).view(values)
        if tensor.layer and tensor not in results.values():
            results[name], wanted[name] = tensor, values
            given, inputs[f"{name}:given"] = net.input(f"{name}:given", tensor.shape, tensor.dtype), values
            for reader in tensor.readers:
                net.rewire(reader, [given if source is tensor else source for source in reader.inputs])
    assert len(results) > 10
    for name, actual in run(net.copy(results), inputs).items():
        if actual.dtype.kind == "f":
            assert_matches(actual, wanted[name], name)
        else:
            np.testing.assert_allclose(actual.astype(int), wanted[name], rtol=0, atol=1, err_msg=name)

"""Quantised operators of each format, within one step of the format's own reference kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from model_files import TfliteFile, run_litert, run_ncnn, tagged, write_ncnn
from onnx import helper, numpy_helper
from onnxruntime import quantization
from support import assert_matches, normal, run

import netkiln as nk


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def assert_within_a_step(actual, expected, label=""):
    assert len(np.unique(expected)) > min(8, expected.size // 4), f"{label} is saturated, so it shows nothing"
    np.testing.assert_allclose(actual.astype(int), expected.astype(int), rtol=0, atol=1, err_msg=label)


class QuantizedTflite(TfliteFile):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.middle, self.results = dtype, 128 if dtype == "uint8" else 0, []

    def scaled(self, index, scale, zero, axis=0):
        parameters = self.graph.tensors[index].quantization = schema.QuantizationParametersT()
        parameters.scale, parameters.quantizedDimension = np.atleast_1d(scale).tolist(), axis
        parameters.zeroPoint = [zero] * len(parameters.scale)
        return index

    def parameters(self, shape, axis):
        """Files of int8 have a scale for each output, and those of uint8 one scale and any zero point."""
        scale, zero = (0.004, 117) if self.middle else (np.linspace(0.002, 0.004, shape[axis]), 0)
        weights = integers(self.dtype, *shape).clip(-127)
        bias = integers("int16", shape[axis]).astype("int32") // 4
        return self.scaled(self.constant(weights), scale, zero, axis), self.scaled(self.constant(bias), scale * 0.05, 0)

    def result(self, kind, inputs, options, scale, zero, **fields):
        index = self.apply(kind, inputs, options, (self.dtype,), **fields)
        self.graph.tensors[index].name = kind
        self.graph.outputs = self.results = [*self.results, self.scaled(index, scale, zero + self.middle)]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_tflite_operators(dtype, tmp_path):
    file = QuantizedTflite(dtype)
    x = file.scaled(file.input(integers(dtype, 1, 7, 6, 8)), 0.05, file.middle - 9)
    other = file.scaled(file.input(integers(dtype, 1, 7, 6, 8)[:, ::-1].copy()), 0.03, file.middle + 20)
    steps, window = {"strideH": 2, "strideW": 1}, {"filterHeight": 2, "filterWidth": 3}
    file.result(
        "CONV_2D", [x, *file.parameters((5, 3, 3, 8), 0)], "Conv2D", 0.05, -99, **steps, fusedActivationFunction=3
    )
    file.result(
        "DEPTHWISE_CONV_2D",
        [x, *file.parameters((1, 3, 3, 8), 3)],
        "DepthwiseConv2D",
        0.05,
        3,
        **steps,
        depthMultiplier=1,
    )
    file.result("FULLY_CONNECTED", [x, *file.parameters((20, 336), 0)], "FullyConnected", 0.3, 0)
    file.result("ADD", [x, other], "Add", 0.06, -128, fusedActivationFunction=1)
    file.result("MUL", [x, other], "Mul", 0.2, 4)
    file.result("AVERAGE_POOL_2D", [x], "Pool2D", 0.05, -9, **steps, **window)
    file.result("MAX_POOL_2D", [x], "Pool2D", 0.05, -9, **steps, **window)
    file.result("MEAN", [x, file.constant([1, 2])], "Reducer", 0.02, 0)
    file.result("PAD", [x, file.constant([[0, 0], [1, 2], [0, 1], [0, 0]])], "Pad", 0.05, -9)
    file.result("CONCATENATION", [x, x], "Concatenation", 0.05, -9, axis=3)
    file.result("RESIZE_BILINEAR", [x, file.constant([10, 9])], "ResizeBilinear", 0.05, -9, halfPixelCenters=True)
    file.result("SOFTMAX", [x], "Softmax", 1 / 256, -128, beta=1.0)
    file.result("LOGISTIC", [x], None, 1 / 256, -128)
    file.result("QUANTIZE", [x], None, 0.08, 11)
    path = file.write(tmp_path / "model.tflite")
    expected = run_litert(path, file.inputs, trace=True)
    for name, actual in run(nk.read(path), file.inputs).items():
        assert actual.dtype == dtype
        assert_within_a_step(actual, expected[name], name)


def int8_tagged(values):
    return bytes.fromhex("384b0d00") + values.tobytes() + bytes(-values.size % 4)


def floats(*parts):
    return np.concatenate([np.ravel(part) for part in parts]).astype("float32").tobytes()


#: Multiples of an eighth, so that with a scale of 20 a quarter of them are ties.
IMAGE = np.rint(normal(8, 6, 7) * 24) / 8
WEIGHT_SCALES = np.linspace(300, 500, 8)


def test_ncnn_layers(tmp_path):
    dense, depthwise, bias = integers("int8", 8 * 8 * 9).clip(-127), integers("int8", 8 * 9).clip(-127), normal(8)
    layers = {
        "term2": ("Convolution", "0=8 1=3 4=1 5=1 6=576 8=2 9=1", int8_tagged(dense) + floats(bias, WEIGHT_SCALES, 20)),
        "term102": ("Convolution", "0=8 1=3 3=2 6=576 8=102", int8_tagged(dense) + floats(WEIGHT_SCALES, 20, 15)),
        "at_load": ("Convolution", "0=8 1=1 6=64 8=2", tagged(normal(64) / 8) + floats(0, WEIGHT_SCALES[1:], 20)),
        "term1": (
            "ConvolutionDepthWise",
            "0=8 1=3 4=1 6=72 7=8 8=1",
            int8_tagged(depthwise) + floats(WEIGHT_SCALES, 20),
        ),
        "term101": (
            "ConvolutionDepthWise",
            "0=8 1=3 5=1 6=72 7=8 8=101 9=1",
            int8_tagged(depthwise) + floats(bias, WEIGHT_SCALES, 20, 30),
        ),
        "one_scale": ("ConvolutionDepthWise", "0=8 1=3 6=72 7=8 8=2", int8_tagged(depthwise) + floats(400, 20)),
        "connected": (
            "InnerProduct",
            "0=8 1=1 2=2688 8=2",
            int8_tagged(integers("int8", 2688).clip(-127)) + floats(bias, WEIGHT_SCALES, 20),
        ),
    }
    lines = ["Input x 0 1 x 0=7 1=6 2=8", f"Split split 1 {len(layers)} x {' '.join(f'x_{name}' for name in layers)}"]
    lines += [f"{kind} {name} 1 1 x_{name} {name} {ids}" for name, (kind, ids, _) in layers.items()]
    path = write_ncnn(tmp_path / "model.param", lines, b"".join(weights for *_, weights in layers.values()))
    expected = run_ncnn(path, {"x": IMAGE}, layers)
    for name, actual in run(nk.read(path), {"x": IMAGE}).items():
        assert (actual.dtype == "int8") == name.startswith("term10")
        (assert_within_a_step if actual.dtype == "int8" else assert_matches)(actual, expected[name], name)


def test_ncnn_layout_of_2018(tmp_path):
    """Today's ncnn cannot read it, so each channel runs there as a model of its own."""
    weights, scales = integers("int8", 8, 9).clip(-127), np.linspace(10, 40, 8)

    def model(name, count, stored):
        layer = f"ConvolutionDepthWise y 1 1 x y 0={count} 1=3 4=1 6={9 * count} 7={count} 8=1"
        return write_ncnn(tmp_path / f"{name}.param", [f"Input x 0 1 x 0=7 1=6 2={count}", layer], stored)

    channels = [model(c, 1, int8_tagged(weights[c]) + floats(WEIGHT_SCALES[c], scales[c])) for c in range(8)]
    expected = [run_ncnn(path, {"x": IMAGE[c : c + 1]}, ["y"])["y"] for c, path in enumerate(channels)]
    old = model("old", 8, int8_tagged(weights) + floats(WEIGHT_SCALES, scales))
    assert_matches(run(nk.read(old), {"x": IMAGE})["y"], np.concatenate(expected))
    with pytest.raises(nk.ModelFileError, match="bytes more than"):
        nk.read(model("neither", 8, int8_tagged(weights) + floats(WEIGHT_SCALES, scales[:5])))
    with pytest.raises(nk.ModelFileError, match="positive and finite, not 0"):
        nk.read(model("zero", 8, int8_tagged(weights) + floats(WEIGHT_SCALES, 0)))


def test_ncnn_calibration_table(tmp_path):
    stored, lines = tagged(normal(64) / 8) + normal(8).tobytes(), ["Input x 0 1 x 0=7 1=6 2=8"]
    layer = "Convolution conv 1 1 x y 0=8 1=1 5=1 6=64"
    plain = write_ncnn(tmp_path / "plain.param", [*lines, layer], stored)
    int8 = write_ncnn(tmp_path / "small.param", [*lines, f"{layer} 8=2"], stored + floats(WEIGHT_SCALES, 20))
    table = tmp_path / "scales.TABLE"
    table.write_text(f"conv_param_0 {' '.join(map(str, WEIGHT_SCALES))} \r\nconv 20.000000 \r\n", "utf-8-sig")
    assert_matches(run(nk.quantize(plain, table), {"x": IMAGE})["y"], run_ncnn(int8, {"x": IMAGE}, ["y"])["y"])
    for text, message in (
        ("a 1", "names no layer"),
        ("conv_param_0 1\nconv 1", "do not fit"),
        ("a b", "is not a calib"),
    ):
        table.write_text(text)
        with pytest.raises(nk.ModelFileError, match=message):
            nk.read(plain, table=table)
    table.write_text("conv_param_0 1\nconv 1")
    with pytest.raises(nk.ModelFileError):  # its weights would be a second input, which it lacks
        nk.read(write_ncnn(tmp_path / "bare.param", [*lines, f"{layer} 19=1"], b""), table=table)


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_onnx_runtime_s_quantiser(form, activations, tmp_path):
    """Each layer reads the input, so none inherits a rounding. Weights of 7 bits keep the oracle exact on AVX2."""
    weights = {"w": normal(6, 8, 3, 3), "b": normal(6), "d": normal(8, 1, 3, 3), "m": normal(7, 5), "g": normal(9, 336)}
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["conv"], pads=[1, 0, 1, 2]),
        helper.make_node("Conv", ["x", "d"], ["depthwise"], group=8, strides=[2, 2]),
        helper.make_node("MatMul", ["x", "m"], ["matmul"]),
        helper.make_node("Gemm", ["rows", "g"], ["gemm"], transB=1),
        *(helper.make_node(kind, ["x", "y"], [kind]) for kind in ("Add", "Mul")),
        helper.make_node("Concat", ["x", "y"], ["concat"], axis=1),
        helper.make_node("AveragePool", ["x"], ["pool"], kernel_shape=[3, 2]),
        *(helper.make_node(kind, ["x"], [kind]) for kind in ("GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax")),
    ]
    inputs = {"x": normal(1, 8, 6, 7), "y": normal(1, 8, 6, 7, seed=1) * 2, "rows": normal(2, 336)}
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in inputs.items()]
    ends = [helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None) for node in nodes]
    graph = helper.make_graph(
        nodes, "g", ports, ends, [numpy_helper.from_array(w, name) for name, w in weights.items()]
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "f.onnx")

    class Samples(quantization.CalibrationDataReader):
        get_next = [None, inputs].pop

    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    path = tmp_path / "small.onnx"
    quantization.quantize_static(tmp_path / "f.onnx", path, Samples(), per_channel=True, reduce_range=True, **kinds)
    model = onnx.load(path)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    steps = {
        node.output[0]: constants[node.input[1]] for node in model.graph.node if node.op_type == "DequantizeLinear"
    }
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(path, options).run(None, inputs)
    for (name, actual), wanted in zip(run(nk.read(path), inputs).items(), expected, strict=True):
        assert_within_a_step(np.rint(actual / steps[name]), np.rint(wanted / steps[name]), name)

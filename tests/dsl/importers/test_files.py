"""Whole ncnn, Caffe and TFLite files: their forms, cuts and added operators, and what is said of bad ones."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from model_files import (
    TfliteFile,
    interpret,
    run_litert,
    run_ncnn,
    run_opencv,
    tagged,
    write_caffe,
    write_ncnn,
)
from support import assert_matches, normal

import netkiln as nk
from netkiln.dsl.layers.views import View
from netkiln.dsl.rewrites import simplify

IMAGE, FILTERS, BIAS = normal(3, 5, 6), normal(3, 3, 1, 1), normal(3)
CONVOLVED = np.einsum("oi,ihw->ohw", FILTERS[..., 0, 0], IMAGE) + BIAS[:, None, None]

NCNN_START = ["Input in 0 1 data 0=6 1=5 2=3", "Convolution conv 1 1 data conv 0=3 1=1 5=1 6=9"]
NCNN_WEIGHTS = tagged(FILTERS) + BIAS.tobytes()
CAFFE_INPUT = 'input: "data" input_dim: 1 input_dim: 3 input_dim: 5 input_dim: 6\n'
CAFFE_CONV = """layer {
  name: "conv"  # a comment
  type: "Convolution" bottom: "data" top: "conv" param { lr_mult: 1 }
  convolution_param: { num_output: 3, kernel_size: 1 }
}
"""
CAFFE_BLOBS = {"conv": [FILTERS, BIAS]}


def ncnn_model(folder, *lines, weights=NCNN_WEIGHTS):
    return write_ncnn(folder / "model.param", [*NCNN_START, *lines], weights)


def caffe_model(folder, more="", blobs=CAFFE_BLOBS):
    return write_caffe(folder / "model.prototxt", CAFFE_INPUT + CAFFE_CONV + more, blobs)


def tflite_start():
    file = TfliteFile()
    operands = [
        file.input(IMAGE.transpose(1, 2, 0)[None].copy()),
        *map(file.constant, (FILTERS.reshape(3, 1, 1, 3), BIAS)),
    ]
    conv = file.apply("CONV_2D", operands, "Conv2D", strideH=1, strideW=1)
    file.graph.tensors[conv].name = "conv"
    return file, conv


def tflite_model(folder):
    return tflite_start()[0].write(folder / "model.tflite")


def result(path, **options):
    """The only output for IMAGE, as channels, height and width."""
    net = nk.read(path, **options)
    is_nhwc = path.suffix.lower() == ".tflite"
    ((name, port),) = net.inputs.items()
    (y,) = interpret(net, {name: (IMAGE.transpose(1, 2, 0) if is_nhwc else IMAGE).reshape(port.shape)}).values()
    return y[0].transpose(2, 0, 1) if is_nhwc else y.reshape(y.shape[-3:])


def with_unknown_operators(folder, suffix):
    """The convolution, then Twice with the attribute 2, then Odd twice."""
    if suffix == "param":
        return ncnn_model(folder, "Twice a 1 1 conv a 0=2", "Odd b 1 1 a b", "Odd c 1 1 b c")
    steps = [("Twice", "conv", "a"), ("Odd", "a", "b"), ("Odd", "b", "c")]
    if suffix == "prototxt":
        text = "".join(f'layer {{ name: "{y}" type: "{kind}" bottom: "{x}" top: "{y}" }}' for kind, x, y in steps)
        return caffe_model(folder, text.replace('top: "a"', 'top: "a" twice_param { p0: 2 }'))
    file, last = tflite_start()
    for kind, _, name in steps:
        last = file.apply(kind, [last], flexbuffers.Dumps({"p0": 2}) if kind == "Twice" else None)
        file.graph.tensors[last].name = name
    return file.write(folder / "model.tflite")


each_format = pytest.mark.parametrize("suffix", ["param", "prototxt", "tflite"])
each_model = pytest.mark.parametrize("write", [ncnn_model, caffe_model, tflite_model])


@each_format
def test_unsupported_operators_are_listed_together(tmp_path, suffix):
    with pytest.raises(nk.ModelFileError, match=r"(?s)Twice: 'a'\n  Odd: 'b', 'c'\n.*operators=.*outputs=.*'conv'"):
        nk.read(with_unknown_operators(tmp_path, suffix))


@each_format
def test_a_cut_leaves_unsupported_operators_out(tmp_path, suffix):
    assert_matches(result(with_unknown_operators(tmp_path, suffix), outputs=["conv"]), CONVOLVED)


@each_format
def test_a_user_translates_operators(tmp_path, suffix):
    operators = {"Twice": lambda x, *, p0: x * p0, "Odd": lambda x: x - 1}
    assert_matches(result(with_unknown_operators(tmp_path, suffix), operators=operators), 2 * CONVOLVED - 2)


@each_model
def test_shapes_override_the_file(tmp_path, write):
    path = write(tmp_path)
    ((name, port),) = nk.read(path).inputs.items()
    shape = tuple(9 if extent == 6 else extent for extent in port.shape)
    assert nk.read(path, {name: shape})["conv"].shape == shape


@each_model
def test_wrong_names_and_shapes_are_refused(tmp_path, write):
    path = write(tmp_path)
    ((name, port),) = nk.read(path).inputs.items()
    with pytest.raises(nk.ModelFileError, match="no tensor named 'conv1'; did you mean 'conv'"):
        nk.read(path, outputs=["conv1"])
    with pytest.raises(nk.ModelFileError, match="no input named 'image'"):
        nk.read(path, {"image": port.shape})
    for shapes in (port.shape, {name: "1x3x5x6"}):
        with pytest.raises(nk.ModelFileError, match="sizes by input name"):
            nk.read(path, shapes)
    with pytest.raises(nk.ModelFileError, match=r"wrong number of axes|no batch axis"):
        nk.read(path, {name: (1, *port.shape)})


@each_model
def test_every_truncation_is_refused(tmp_path, write):
    path = write(tmp_path)
    weights = max(tmp_path.iterdir(), key=lambda file: file.suffix in (".bin", ".caffemodel"))
    whole = weights.read_bytes()
    for size in range(len(whole) - 3):  # a flatbuffer may end in padding
        weights.write_bytes(whole[:size])
        with pytest.raises(nk.ModelFileError, match=r"truncated|is empty|not a TFLite model"):
            nk.read(path)


@pytest.mark.parametrize("write", [ncnn_model, caffe_model])
def test_truncated_text_is_refused(tmp_path, write):
    path = write(tmp_path)
    text = path.read_text()
    for end in ("Convolution", "conv"):
        path.write_text(text[: text.rindex(end)])
        with pytest.raises(nk.ModelFileError, match="truncated"):
            nk.read(path)


@each_model
def test_git_lfs_pointers_and_missing_files_are_named(tmp_path, write):
    path = write(tmp_path)
    for file in sorted(tmp_path.iterdir()):  # the weights come first
        file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
        with pytest.raises(nk.ModelFileError, match=f"{file.name} is a Git LFS pointer"):
            nk.read(path)
        file.unlink()
        with pytest.raises(nk.ModelFileError, match=f"{file.name} does not exist"):
            nk.read(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: ncnn_model(folder, weights=NCNN_WEIGHTS + bytes(8)),
        lambda folder: caffe_model(folder, blobs={"other": [FILTERS, BIAS]}),
        lambda folder: caffe_model(folder, blobs={"conv": [normal(9, 1, 1, 1), BIAS]}),
        lambda folder: caffe_model(folder, blobs={"conv": [FILTERS]}),
    ],
)
def test_weights_of_another_model_are_refused(tmp_path, write):
    with pytest.raises(nk.ModelFileError, match="of another model"):
        nk.read(write(tmp_path))


def test_a_missing_input_size_is_asked_for(tmp_path):
    file, _ = tflite_start()
    file.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    for path in (
        write_ncnn(tmp_path / "a.param", ["Input in 0 1 data", NCNN_START[1]], NCNN_WEIGHTS),
        write_ncnn(tmp_path / "b.param", ["Input in 0 1 data 0=-1 1=-1 2=3", NCNN_START[1]], NCNN_WEIGHTS),
        write_caffe(tmp_path / "c.prototxt", 'input: "data"' + CAFFE_CONV, CAFFE_BLOBS),
        file.write(tmp_path / "d.tflite"),
    ):
        with pytest.raises(nk.ModelFileError, match=r"does not fix its size.*shapes="):
            nk.read(path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ReLU a 1 1 conv a 7=1", "ReLU with attribute 7: 'a'"),
        ("Softmax a 1 1 conv a 0=1", "Softmax 'a': .* old converter"),
        ("Reshape a 1 1 conv a 0=-1 3=1", "permute is not supported"),
        ("Pooling a 1 1 conv a 1=2 5=7", "pad_mode 7 is not supported"),
        ("Pooling a 1 1 conv a 1=2.0", "parameter 1 must be an integer"),
        ("Pooling a 1 1 conv a 1=2,2", "parameter 1 must be a number"),
        ("Eltwise a 2 1 conv conv a -23301=3,1.0", "declares 3 items but holds 1"),
        ("ReLU a 1 1 nowhere a", "reads 'nowhere'"),
        ("Concat a 2 1 conv data a 0=3", "axis 3 is outside"),
    ],
)
def test_bad_ncnn_layers_are_refused(tmp_path, line, message):
    with pytest.raises(nk.ModelFileError, match=message):
        nk.read(ncnn_model(tmp_path, line))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('type: "ReLU" relu_param { ceiling: 6 }', "ReLU with attribute ceiling: 'a'"),
        ('type: "Softmax" concat_param { axis: 2 }', "Softmax with attribute concat_param"),
        ('type: "Pooling" pooling_param { pool: STOCHASTIC kernel_size: 2 }', "'STOCHASTIC' is not supported"),
        ('type: "Pooling" top: "mask" pooling_param { kernel_size: 2 }', "only 1 of its outputs"),
        ('type: "Softmax" softmax_param { axis: "last" }', "Softmax 'a'"),
        ('type: "Reshape" reshape_param { shape: 3 }', "shape must be a message"),
    ],
)
def test_bad_caffe_layers_are_refused(tmp_path, fields, message):
    with pytest.raises(nk.ModelFileError, match=message):
        nk.read(caffe_model(tmp_path, f'layer {{ name: "a" bottom: "conv" top: "a" {fields} }}'))


def test_a_tflite_option_that_is_not_honoured_is_refused(tmp_path):
    file, conv = tflite_start()
    file.apply("FULLY_CONNECTED", [conv, file.constant(normal(2, 3))], "FullyConnected", weightsFormat=1)
    with pytest.raises(nk.ModelFileError, match="FULLY_CONNECTED with attribute weights_format"):
        nk.read(file.write(tmp_path / "model.tflite"))


@pytest.mark.parametrize("write", [ncnn_model, caffe_model])
def test_text_as_windows_saves_it(tmp_path, write):
    path = write(tmp_path)
    path.write_bytes(path.read_text().replace(" ", "\t").replace("\n", " \r\n\r\n").encode("utf-8-sig"))
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"modèle 1{file.suffix.upper()}")
    assert_matches(result(tmp_path / f"modèle 1{path.suffix.upper()}"), CONVOLVED)


@pytest.mark.parametrize(
    "stored",
    [
        (0x0002C056).to_bytes(4, "little") + FILTERS.tobytes(),
        (0x01306B47).to_bytes(4, "little") + FILTERS.astype("float16").tobytes() + bytes(2),
        (1).to_bytes(4, "little") + normal(256).tobytes() + bytes([0, 255, 7, 7, 128, 3, 2, 1, 200, 0, 0, 0]),
    ],
    ids=["float32", "float16", "code book"],
)
def test_ncnn_weight_encodings(tmp_path, stored):
    path = ncnn_model(tmp_path, weights=stored + BIAS.tobytes())
    assert_matches(result(path), run_ncnn(path, {"data": IMAGE}, ["conv"])["conv"])


def test_an_unknown_ncnn_layer_with_weights(tmp_path):
    path = ncnn_model(tmp_path, "LSTM a 1 1 conv a 0=4", weights=NCNN_WEIGHTS + bytes(64))
    assert_matches(result(path, outputs=["conv"]), CONVOLVED)
    with pytest.raises(nk.ModelFileError, match="or of LSTM, which netkiln cannot read"):
        nk.read(path, operators={"LSTM": lambda x, **_: x})


def test_caffe_v1(tmp_path):
    text = CAFFE_INPUT + CAFFE_CONV.replace('"Convolution"', "CONVOLUTION").replace(
        "param { lr_mult: 1 }", "blobs_lr: 1"
    )
    text += 'layer { name: "relu" type: RELU bottom: "conv" top: "conv" }'
    text += 'layer { name: "fc" type: INNER_PRODUCT bottom: "conv" top: "fc" inner_product_param { num_output: 2 } }'
    blobs = CAFFE_BLOBS | {"fc": [normal(2, 90), normal(2)]}
    path, inputs = (
        write_caffe(tmp_path / "v1.prototxt", text.replace("layer ", "layers "), blobs, v1=True),
        {"data": IMAGE[None]},
    )
    assert_matches(interpret(nk.read(path), inputs)["fc"], run_opencv(path, inputs, ["fc"])[0])


def test_caffe_in_place_layers_and_phases(tmp_path):
    path = caffe_model(
        tmp_path,
        """layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" include { phase: TEST } }
        layer { name: "noise" type: "Noise" bottom: "conv" top: "conv" include { phase: TRAIN } }
        layer { name: "loss" type: "Loss" bottom: "conv" top: "loss" exclude { phase: TEST } }""",
    )
    assert list(nk.read(path).outputs) == ["conv"]
    assert_matches(result(path), np.maximum(CONVOLVED, 0))
    assert_matches(result(path, outputs=["conv:conv"]), CONVOLVED)


def test_an_unsupported_tflite_type_may_lie_past_a_cut(tmp_path):
    file, conv = tflite_start()
    file.apply("CAST", [conv], dtypes=["complex64"])
    path = file.write(tmp_path / "model.tflite")
    assert_matches(result(path, outputs=["conv"]), CONVOLVED)
    with pytest.raises(nk.ModelFileError, match="element type complex64"):
        nk.read(path)


def test_tflite_tensors_without_names(tmp_path):
    file, _ = tflite_start()
    for tensor in file.graph.tensors:
        tensor.name = "same" if tensor.buffer else None
    assert_matches(result(file.write(tmp_path / "model.tflite")), CONVOLVED)


def views_between_layers(path):
    net = nk.read(path).copy()
    simplify(net)
    views = [tensor for tensor in net.layers() if isinstance(tensor.layer, View)]
    return [view for view in views if view.inputs[0].layer and view not in net.outputs.values()]


def test_no_view_keeps_ncnn_layers_from_fusing(tmp_path):
    lines = [
        "Split split 1 2 conv a b",
        "Pooling pool 1 1 a c 1=3 3=1",
        "BinaryOp add 2 1 b c d",
        "Concat cat 2 1 d c e",
    ]
    assert not views_between_layers(ncnn_model(tmp_path, *lines))


def test_nhwc_layers_meet_without_transposes(tmp_path):
    file, conv = tflite_start()
    mean = file.apply("MEAN", [conv, file.constant([1, 2])], "Reducer", keepDims=True)
    gated = file.apply("MUL", [file.apply("LOGISTIC", [mean]), conv], "Mul")
    padded = file.apply("PAD", [gated, file.constant([[0, 0], [0, 0], [0, 0], [0, 2]])])
    joined = file.apply("CONCATENATION", [padded, conv], "Concatenation", axis=3)
    file.apply("PRELU", [joined, file.constant(normal(1, 1, 8))])
    path = file.write(tmp_path / "model.tflite")
    assert not views_between_layers(path)
    for name, expected in run_litert(path, file.inputs).items():
        assert_matches(interpret(nk.read(path), file.inputs)[name], expected)

"""Each Caffe layer against OpenCV, or against its definition where OpenCV lacks or bends it."""

import numpy as np
import pytest
from model_files import assert_same_detections, interpret, run_opencv, write_caffe
from support import assert_matches, normal

import netkiln as nk
from netkiln.dsl.importers.caffe import OPERATORS

IMAGE = (2, 4, 7, 9)
PRIORS = "min_size: 20 min_size: 33.5 max_size: 30 max_size: 50 aspect_ratio: 2 aspect_ratio: 1"
VARIANCES = "variance: [0.1, 0.15, 0.2, 0.25]"


def case(kind, fields="", inputs=(IMAGE,), blobs=(), outputs=1, expected=None):
    return pytest.param(kind, fields, inputs, blobs, outputs, expected, id=f"{kind} {fields}")


def ranked(x, axis):
    return np.argsort(-x, axis).take([0, 1], axis)


CASES = [
    *[case(kind) for kind in ("AbsVal", "BNLL", "ReLU", "ReLU6", "Sigmoid", "TanH", "Dropout", "Softmax", "Flatten")],
    case("ReLU", "relu_param { negative_slope: 0.1 }"),
    case("ELU", "elu_param { alpha: 0.5 }"),
    case("Power", "power_param { power: 2 scale: 0.5 shift: -1 }"),
    case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    case("Log", "log_param { base: 10 shift: 9 }", expected=lambda x: np.log10(x + 9)),
    case("Swish", "swish_param { beta: 2 }", expected=lambda x: x / (1 + np.exp(-2 * x))),
    case("Clip", "clip_param { min: -1 max: 0.5 }", expected=lambda x: x.clip(-1, 0.5)),
    case("Threshold", "threshold_param { threshold: 1 }", expected=lambda x: x > 1),
    case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }"),
    case("Softmax", "softmax_param { axis: -1 }"),
    case("Eltwise", "eltwise_param { coeff: 2 coeff: -1 coeff: 0.5 }", [IMAGE] * 3),
    *[case("Eltwise", f"eltwise_param {{ operation: {name} }}", [IMAGE] * 2) for name in ("PROD", "MAX", 0)],
    case("Axpy", "", [(2, 4, 1, 1), IMAGE, IMAGE], expected=lambda a, x, y: a * x + y),
    case("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"),
    case("LRN", "lrn_param { local_size: 1 k: 2 }", expected=lambda x: x / (2 + x * x) ** 0.75),
    case("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"),
    case("MVN"),
    case("MVN", "mvn_param { normalize_variance: false across_channels: true }"),
    case(
        "Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }", expected=lambda x: 2 * abs(x).sum((2, 3))
    ),
    case("Reduction", "reduction_param { operation: MEAN axis: -1 }", expected=lambda x: x.mean(-1)),
    case("ArgMax", "argmax_param { axis: 1 top_k: 2 }", expected=lambda x: ranked(x, 1)),
    case("ArgMax", "argmax_param { top_k: 2 }", expected=lambda x: ranked(x.reshape(2, 1, -1, 1), 2)),
    case(
        "ArgMax",
        "argmax_param { out_max_val: true }",
        [(2, 5)],
        expected=lambda x: np.stack([x.argmax(1), x.max(1)], 1)[..., None],
    ),
    case(
        "Convolution",
        "convolution_param { num_output: 3 kernel_size: 3 pad: 2 dilation: 2 }",
        blobs=[(3, 4, 3, 3), (3,)],
    ),
    case(
        "Convolution",
        "convolution_param { num_output: 6 kernel_h: 1 kernel_w: 3 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1 group: 2 "
        'bias_term: false engine: CAFFE weight_filler { type: "xavier" } }',
        blobs=[(6, 2, 1, 3)],
    ),
    case(
        "Convolution",
        "convolution_param { num_output: 2 kernel_size: [1, 2, 3] }",
        [(1, 2, 3, 4, 5)],
        [(2, 2, 1, 2, 3), (2,)],
    ),
    *[
        case(
            kind,
            "convolution_param { num_output: 4 kernel_size: 1 bias_term: false }",
            blobs=[(4, 1, 1, 1)],
            expected=lambda x, weights: x * weights[:, 0],
        )
        for kind in ("ConvolutionDepthwise", "DepthwiseConvolution")
    ],
    case(
        "Deconvolution",
        "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }",
        blobs=[(4, 3, 4, 4), (6,)],
    ),
    *[
        case("Pooling", f"pooling_param {{ pool: {pool} {window} }}")
        for pool in ("MAX", "AVE")
        for window in (
            "kernel_size: 2 stride: 2",
            "kernel_size: 2 stride: 2 pad: 1",
            "kernel_h: 4 kernel_w: 3 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 1",
            "kernel_size: 2 stride: 2 ceil_mode: false",
            "global_pooling: true",
        )
    ],
    case(
        "Pooling", "pooling_param { kernel_size: 1 stride: 5 round_mode: FLOOR }", expected=lambda x: x[..., ::5, ::5]
    ),
    case("InnerProduct", "inner_product_param { num_output: 5 }", blobs=[(5, 252), (5,)]),
    case("InnerProduct", "inner_product_param { num_output: 5 axis: 2 bias_term: false }", blobs=[(5, 63)]),
    case(
        "InnerProduct",
        "inner_product_param { num_output: 5 axis: -1 transpose: true }",
        blobs=[(9, 5), (5,)],
        expected=lambda x, weights, bias: x @ weights + bias,
    ),
    case("BatchNorm", "batch_norm_param { eps: 0.01 }", blobs=[(4,), (4,), (1,)]),
    case("BatchNorm", "batch_norm_param { use_global_stats: false }", [(1, 4, 7, 9)], [(4,), (4,), (1,)]),
    case("Scale", "scale_param { bias_term: true }", blobs=[(4,), (4,)]),
    case("Scale", "scale_param { axis: 2 num_axes: -1 }", blobs=[(7, 9)]),
    case("Scale", "scale_param { axis: 0 }", [IMAGE, (2, 4)]),
    case("Bias", blobs=[(4,)], expected=lambda x, bias: x + bias[:, None, None]),
    case("Bias", "bias_param { axis: 2 }", [IMAGE, (7,)], expected=lambda x, bias: x + bias[:, None]),
    case("PReLU", blobs=[(4,)]),
    case("PReLU", "prelu_param { channel_shared: true }", blobs=[(1,)]),
    case("Normalize", "norm_param { across_spatial: false channel_shared: false }", blobs=[(4,)]),
    case("Normalize", "norm_param { across_spatial: true }", blobs=[(1,)]),
    case("Split", outputs=2),
    case("Concat", "", [IMAGE, (2, 1, 7, 9)]),
    case("Concat", "concat_param { concat_dim: 0 }", [IMAGE, IMAGE], expected=lambda *parts: np.concatenate(parts)),
    case("Slice", outputs=2),
    case("Slice", "slice_param { axis: -1 slice_point: 2 slice_point: 3 }", outputs=3),
    case("Crop", "crop_param { offset: 1 }", [IMAGE, (2, 1, 4, 5)]),
    case("Crop", "crop_param { axis: 1 offset: [1, 0, 2] }", [IMAGE, (2, 2, 4, 5)]),
    case("Flatten", "flatten_param { axis: 1 end_axis: -2 }"),
    case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 3 } }"),
    case("Reshape", "reshape_param { shape { dim: 2 dim: -1 } axis: 1 num_axes: 2 }"),
    case("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
    case("Permute", "permute_param { order: 2 }", expected=lambda x: x.transpose(2, 0, 1, 3)),
    case("Tile", "tile_param { axis: 2 tiles: 3 }", expected=lambda x: np.tile(x, (3, 1))),
    case("ShuffleChannel", "shuffle_channel_param { group: 2 }", expected=lambda x: x[:, [0, 2, 1, 3]]),
    case("Upsample", "upsample_param { scale: 2 }", expected=lambda x: x.repeat(2, 2).repeat(2, 3)),
    *[
        case("PriorBox", f"prior_box_param {{ {fields} }}", [IMAGE, (2, 3, 70, 100)])
        for fields in (
            f"{PRIORS} clip: false {VARIANCES}",
            f"{PRIORS} flip: false clip: true step_h: 8 step_w: 9 offset: 0.3 variance: 0.2",
            f"width: [10, 20] height: [30, 15] step: 8 clip: false {VARIANCES}",
        )
    ],
]


def write_layer(folder, kind, fields, arrays, blobs=(), outputs=1):
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    text = "".join(f'input: "{name}" input_shape {{ dim: {list(x.shape)} }}\n' for name, x in inputs.items())
    ports = [*(f'bottom: "{name}"' for name in inputs), *(f'top: "top{i}"' for i in range(outputs))]
    text += f'layer {{ name: "layer" type: "{kind}" {" ".join(ports)} {fields} }}\n'
    for i in range(outputs):  # OpenCV makes only the outputs that are read
        text += f'layer {{ name: "y{i}" type: "Dropout" bottom: "top{i}" top: "y{i}" }}\n'
    return write_caffe(folder / "layer.prototxt", text, {"layer": blobs}), inputs


@pytest.mark.parametrize(("kind", "fields", "shapes", "blob_shapes", "outputs", "reference"), CASES)
def test_layer(tmp_path, kind, fields, shapes, blob_shapes, outputs, reference):
    arrays = [2 * normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    blobs = [np.abs(normal(*shape, seed=i)) + np.float32(0.1) for i, shape in enumerate(blob_shapes)]
    path, inputs = write_layer(tmp_path, kind, fields, arrays, blobs, outputs)
    expected = (
        [reference(*arrays, *blobs)] if reference else run_opencv(path, inputs, [f"y{i}" for i in range(outputs)])
    )
    for actual, wanted in zip(interpret(nk.read(path), inputs).values(), expected, strict=True):
        assert_matches(actual, wanted)


@pytest.mark.parametrize(
    "fields",
    [
        "code_type: CENTER_SIZE share_location: true background_label_id: 0 keep_top_k: 12",
        "code_type: CORNER share_location: true background_label_id: 3 keep_top_k: -1",
        "code_type: CENTER_SIZE share_location: false background_label_id: 2 keep_top_k: 50 clip: true",
        "code_type: CORNER share_location: true background_label_id: 0 keep_top_k: 50 variance_encoded_in_target: true",
    ],
)
def test_detection_output(tmp_path, fields):
    random = np.random.default_rng(0)
    corners = 0.7 * random.random((60, 2), "float32")
    priors = np.stack([np.hstack([corners, corners + 0.3]).ravel(), np.tile(np.float32([0.1, 0.15, 0.2, 0.25]), 60)])
    arrays = [
        normal(1, 240 if "location: true" in fields else 720) / 3,
        random.random((1, 180), "float32"),
        priors[None],
    ]
    fields += " num_classes: 3 confidence_threshold: 0.4 nms_param { nms_threshold: 0.3 top_k: 15 }"
    path, inputs = write_layer(tmp_path, "DetectionOutput", f"detection_output_param {{ {fields} }}", arrays)
    (actual,) = interpret(nk.read(path), inputs)["y0"]
    # OpenCV cannot take "no limit", nor variances that it does not need.
    arrays[2] = arrays[2][:, :1] if "variance_encoded" in fields else arrays[2]
    fields = fields.replace("keep_top_k: -1", "keep_top_k: 200")
    path, inputs = write_layer(tmp_path, "DetectionOutput", f"detection_output_param {{ {fields} }}", arrays)
    rows = run_opencv(path, inputs, ["y0"])[0].reshape(-1, 7)
    assert_same_detections(actual, rows[rows[:, 2] > 0, 1:])


def test_every_layer_has_a_case():
    assert OPERATORS.keys() - {parameters.values[0] for parameters in CASES} == {"DetectionOutput"}

"""Each TFLite operator against LiteRT."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from model_files import TfliteFile, assert_same_detections, interpret, run_litert, schema
from support import assert_matches, normal

import netkiln as nk
from netkiln.dsl.importers.tflite import OPERATORS


class Input:
    """Marks an operand that is an input of the model. Other operands are constants, and None is absent."""

    def __init__(self, array):
        self.array = array


def x(*shape, seed=1):
    return Input(normal(*shape, seed=seed))


def case(kind, *operands, options=None, **fields):
    return pytest.param(kind, operands, options, fields, id=kind)


IMAGE, OTHER, MATRIX = x(2, 5, 7, 4), x(2, 5, 7, 4, seed=2), x(3, 4)
POSITIVE, FLAGS = Input(np.abs(IMAGE.array) + 0.5), Input(IMAGE.array > 0)
INTEGERS, DIVISORS = Input(np.int32([-7, 7, -6, 5, 0])), np.int32([2, -2, 3, 1, 4])
BOOL, INT32 = {"dtypes": ["bool"]}, {"dtypes": ["int32"]}
STRIDES, VALID = {"strideH": 2, "strideW": 3}, {"padding": 1}
STRIDES_3D = {"options": "Conv3D", "strideD": 1, "strideH": 2, "strideW": 1}

CASES = [
    *[case(kind, IMAGE) for kind in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG")],
    *[case(kind, IMAGE) for kind in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "TANH")],
    *[case(kind, POSITIVE) for kind in ("LOG", "RSQRT", "SQRT", "SQUARE", "LOG_SOFTMAX", "ZEROS_LIKE")],
    *[
        case(kind, IMAGE, normal(7, 1))
        for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")
    ],
    *[case(kind, INTEGERS, DIVISORS, **INT32) for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")],
    case("RIGHT_SHIFT", INTEGERS, np.abs(DIVISORS), **INT32),
    *[case(kind, INTEGERS, [-7, 8, -7, 5, 1], **BOOL) for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL")],
    *[case(kind, IMAGE, normal(4), **BOOL) for kind in ("GREATER", "GREATER_EQUAL")],
    *[case(kind, FLAGS, normal(7, 4) > 0, **BOOL) for kind in ("LOGICAL_AND", "LOGICAL_OR")],
    case("LOGICAL_NOT", FLAGS, **BOOL),
    case("ATAN2", IMAGE, OTHER),
    case("POW", POSITIVE, OTHER),
    case("PRELU", IMAGE, normal(1, 1, 4)),
    case("ADD", IMAGE, x(4), options="Add", fusedActivationFunction=1),
    case("SUB", np.float32(2), IMAGE, options="Sub", fusedActivationFunction=2),
    case("MUL", x(2, 1, 1, 4), IMAGE, options="Mul", fusedActivationFunction=3),
    case("DIV", MATRIX, normal(3, 1), options="Div"),
    case("ADD_N", IMAGE, OTHER, POSITIVE),
    case("LEAKY_RELU", IMAGE, options="LeakyRelu", alpha=0.2),
    *[case("GELU", IMAGE, options="Gelu", approximate=approximate) for approximate in (False, True)],
    case("SELECT", Input(np.array([True, False])), IMAGE, OTHER),
    case("SELECT_V2", FLAGS, normal(4), OTHER),
    case("CAST", IMAGE, **INT32),
    case("DEQUANTIZE", Input(IMAGE.array.astype("float16"))),
    *[case("SOFTMAX", operand, options="Softmax", beta=0.5) for operand in (IMAGE, MATRIX)],
    case("L2_NORMALIZATION", IMAGE, options="L2Norm"),
    *[case(kind, IMAGE, [1, -2, 1], options="Reducer") for kind in ("MEAN", "SUM", "REDUCE_MAX")],
    *[case(kind, IMAGE, 3, options="Reducer", keepDims=True) for kind in ("REDUCE_MIN", "REDUCE_PROD")],
    *[case(kind, FLAGS, [0], options="Reducer", **BOOL) for kind in ("REDUCE_ALL", "REDUCE_ANY")],
    case("ARG_MAX", IMAGE, 3, options="ArgMax", outputType=4, dtypes=["int64"]),
    case("ARG_MIN", IMAGE, [1], options="ArgMin", outputType=2, **INT32),
    case("TOPK_V2", MATRIX, 2, dtypes=["float32", "int32"]),
    case("FULLY_CONNECTED", IMAGE, normal(3, 140), normal(3), options="FullyConnected", fusedActivationFunction=1),
    case("FULLY_CONNECTED", IMAGE, normal(3, 4), None, options="FullyConnected"),
    case("FULLY_CONNECTED", IMAGE, MATRIX, None, options="FullyConnected", keepNumDims=True),
    case("BATCH_MATMUL", IMAGE, x(5, 3, 4), options="BatchMatMul", adjY=True),
    case("BATCH_MATMUL", IMAGE, normal(7, 2), options="BatchMatMul", adjX=True),
    case("CONV_2D", IMAGE, normal(3, 2, 3, 4), normal(3), options="Conv2D", fusedActivationFunction=3, **STRIDES),
    case("CONV_2D", IMAGE, normal(6, 2, 2, 2), normal(6), options="Conv2D", **STRIDES, **VALID),
    case("CONV_2D", IMAGE, x(3, 2, 3, 4), normal(3), options="Conv2D", strideH=1, strideW=1, dilationWFactor=2),
    case(
        "DEPTHWISE_CONV_2D",
        IMAGE,
        normal(1, 3, 2, 8),
        normal(8),
        options="DepthwiseConv2D",
        depthMultiplier=2,
        **STRIDES,
    ),
    case("CONV_3D", x(1, 3, 5, 4, 2), normal(2, 3, 2, 2, 3), normal(3), dilationDFactor=2, **STRIDES_3D),
    case("CONV_3D_TRANSPOSE", [1, 3, 6, 4, 3], normal(2, 3, 2, 3, 2), x(1, 3, 3, 4, 2), normal(3), **STRIDES_3D),
    case("TRANSPOSE_CONV", [2, 10, 19, 3], normal(3, 3, 4, 4), IMAGE, normal(3), options="TransposeConv", **STRIDES),
    case("TRANSPOSE_CONV", [2, 12, 20, 3], normal(3, 3, 2, 4), IMAGE, options="TransposeConv", **STRIDES, **VALID),
    *[
        case(kind, IMAGE, options="Pool2D", filterHeight=2, filterWidth=3, padding=padding, **STRIDES)
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
        for padding in (0, 1)
    ],
    *[
        case(kind, x(1, 14, 3, 2), size, options=options, **mode)
        for kind, options in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for size in ([46, 6], [3, 1])
    ],
    case(
        "LOCAL_RESPONSE_NORMALIZATION",
        IMAGE,
        options="LocalResponseNormalization",
        radius=1,
        bias=2,
        alpha=0.3,
        beta=0.6,
    ),
    case("DEPTH_TO_SPACE", x(1, 2, 3, 8), options="DepthToSpace", blockSize=2),
    case("SPACE_TO_DEPTH", x(1, 4, 6, 3), options="SpaceToDepth", blockSize=2),
    case("RESHAPE", IMAGE, [2, -1, 14]),
    case("RESHAPE", IMAGE, options="Reshape", newShape=[-1, 4]),
    *[case("SQUEEZE", x(1, 3, 1), options="Squeeze", squeezeDims=axes) for axes in (None, [-1])],
    case("EXPAND_DIMS", MATRIX, -1),
    case("TRANSPOSE", IMAGE, [2, 0, 3, 1]),
    *[case("CONCATENATION", IMAGE, OTHER, options="Concatenation", axis=axis) for axis in (-1, 1)],
    case("PACK", MATRIX, normal(3, 4), options="Pack", valuesCount=2, axis=-1),
    case("UNPACK", MATRIX, options="Unpack", num=4, axis=1, dtypes=["float32"] * 4),
    case("SPLIT", 3, IMAGE, options="Split", numSplits=2, dtypes=["float32"] * 2),
    case("SPLIT_V", IMAGE, [2, -1, 1], 2, options="SplitV", numSplits=3, dtypes=["float32"] * 3),
    case("SLICE", IMAGE, [0, 1, 2, 1], [1, -1, 3, 2]),
    case(
        "STRIDED_SLICE",
        IMAGE,
        [0, 4, 1, 2],
        [0, 0, -1, 9],
        [1, -2, 2, 1],
        options="StridedSlice",
        beginMask=8,
        endMask=3,
    ),
    case("STRIDED_SLICE", IMAGE, [1, -2], [2, -1], [1, 1], options="StridedSlice", shrinkAxisMask=2),
    case("STRIDED_SLICE", IMAGE, [0, 0, 1], [0, 0, 3], [1] * 3, options="StridedSlice", ellipsisMask=1, newAxisMask=2),
    case("STRIDED_SLICE", MATRIX, [1, 1], [2, 2], [1, 1], options="StridedSlice", offset=True),
    case("REVERSE_V2", IMAGE, [2]),
    case("GATHER", IMAGE, [[4, 0], [1, 1]], options="Gather", axis=1),
    case("GATHER", IMAGE, Input(np.int32([[4, 0, 6], [1, 1, 2]])), options="Gather", axis=2, batchDims=1),
    case("PAD", IMAGE, [[0, 0], [1, 2], [0, 1], [0, 3]]),
    case("PADV2", MATRIX, [[1, 0], [1, 2]], np.float32(1.5)),
    *[case("MIRROR_PAD", IMAGE, [[0, 0], [1, 2], [3, 0], [0, 0]], options="MirrorPad", mode=mode) for mode in (0, 1)],
    case("TILE", MATRIX, [2, 3]),
    case("BROADCAST_TO", x(3, 1), [2, 3, 4]),
    case("BROADCAST_ARGS", [3, 1], [2, 1, 4], **INT32),
    case("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[0, 1], [1, 1]]),
    case("BATCH_TO_SPACE_ND", x(12, 2, 3, 2), [2, 3], [[0, 1], [2, 0]]),
    case("SHAPE", IMAGE, options="Shape", outType=2, **INT32),
    case("RANK", IMAGE, **INT32),
    case("FILL", [2, 3], np.float32(1.5)),
    case("RANGE", 7, 0, -2, **INT32),
]


def single(kind, operands, options=None, **fields):
    file = TfliteFile()
    numbers = [-1 if x is None else file.input(x.array) if isinstance(x, Input) else file.constant(x) for x in operands]
    file.apply(kind, numbers, options, **fields)
    return file


def check(file, folder, xnnpack=False):
    path = file.write(folder / "model.tflite")
    actual, expected = interpret(nk.read(path), file.inputs), run_litert(path, file.inputs, xnnpack)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype
        assert_matches(actual[name], array, name)


@pytest.mark.parametrize(("kind", "operands", "options", "fields"), CASES)
def test_operator(tmp_path, kind, operands, options, fields):
    check(single(kind, operands, options, **fields), tmp_path)


@pytest.mark.parametrize(("padding", "taps", "size"), [(1, 2, (8, 12)), (1, 4, (8, 12)), (2, 3, (9, 13))])
def test_mediapipe_transposed_convolution(tmp_path, padding, taps, size):
    operands = [x(1, 4, 6, 4), normal(3, taps, taps, 4), normal(3)]
    file = single("Convolution2DTransposeBias", operands, struct.pack("<3i", padding, 2, 2), shape=(1, *size, 3))
    check(file, tmp_path, xnnpack=True)


def test_sparse_weights_in_blocks(tmp_path):
    def level(size=0, segments=None, indices=None):
        metadata = schema.DimensionMetadataT()
        metadata.denseSize = size
        if segments:
            metadata.format = schema.DimensionType.SPARSE_CSR
            metadata.arraySegmentsType = metadata.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
            metadata.arraySegments, metadata.arrayIndices = schema.Uint8VectorT(), schema.Uint8VectorT()
            metadata.arraySegments.values, metadata.arrayIndices.values = segments, indices
        return metadata

    file = single("DENSIFY", [normal(18)], shape=(4, 9))
    stored, sparsity = file.graph.tensors[0], schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
    sparsity.dimMetadata = [level(2), level(segments=[0, 2, 3], indices=[0, 2, 1]), level(2), level(3)]
    stored.shape, stored.sparsity = [4, 9], sparsity
    file.apply("ADD", [1, file.input(normal(4, 9))], "Add")
    check(file, tmp_path)


@pytest.mark.parametrize("use_regular_nms", [False, True])
@pytest.mark.parametrize("backgrounds", [0, 1])
def test_detection_post_process(tmp_path, use_regular_nms, backgrounds):
    random = np.random.default_rng(0)
    anchors = np.hstack([random.random((40, 2)), 0.3 + 0.2 * random.random((40, 2))]).astype("float32")
    options = {"num_classes": 3, "max_detections": 50, "max_classes_per_detection": 1, "detections_per_class": 9}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3, "use_regular_nms": use_regular_nms}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    operands = [x(1, 40, 4), Input(random.random((1, 40, 3 + backgrounds), "float32")), anchors]
    file = single("TFLite_Detection_PostProcess", operands, flexbuffers.Dumps(options), dtypes=["float32"] * 4)
    path = file.write(tmp_path / "model.tflite")

    (actual,) = interpret(nk.read(path), file.inputs).values()
    (boxes,), (labels,), (scores,), (count,) = run_litert(path, file.inputs).values()
    assert actual.shape == (1, 50, 6)
    assert_same_detections(actual[0], np.column_stack([labels, scores, boxes[:, [1, 0, 3, 2]]])[: int(count)])


def test_every_operator_has_a_case():
    tested = {parameters.id for parameters in CASES}
    elsewhere = {"Convolution2DTransposeBias", "DENSIFY", "QUANTIZE", "TFLite_Detection_PostProcess"}
    assert OPERATORS.keys() - tested == elsewhere


def test_shape_arithmetic_folds_away(tmp_path):
    file = TfliteFile()
    image = file.input(IMAGE.array)
    shape = file.apply("SHAPE", [image], "Shape", outType=2, **INT32)
    bounds = [file.constant([value]) for value in (1, 2, 1)]
    rows = file.apply("STRIDED_SLICE", [shape, *bounds], "StridedSlice", shrinkAxisMask=1, **INT32)
    twice = file.apply("MUL", [rows, file.constant(2)], "Mul", **INT32)
    file.apply("RESHAPE", [image, file.apply("PACK", [twice, file.constant(-1)], "Pack", valuesCount=2, **INT32)])
    check(file, tmp_path)
    assert len(nk.read(tmp_path / "model.tflite").layers()) == 1

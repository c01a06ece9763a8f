"""Each ncnn layer, alone in a file, against ncnn."""

import re

import numpy as np
import pytest
from model_files import assert_same_detections, interpret, run_ncnn, tagged, write_ncnn
from support import assert_matches, normal

import netkiln as nk
from netkiln.dsl.importers.ncnn import OPERATORS

IMAGE, VOLUME, MATRIX, VECTOR = (4, 7, 9), (4, 3, 5, 6), (4, 9), (4,)
PRIORS = "PriorBox 0=20.0,33.5 1=30.0,50.0 2=2.0,1.0,3.0"

#: A layer with its parameters, then its inputs' shapes. After `|` come its arrays: t for tagged and r for raw.
CASES = [
    *[(name, IMAGE) for name in ("AbsVal", "BNLL", "Erf", "Mish", "Sigmoid", "Softplus", "Swish", "TanH", "Noop")],
    *[(name, IMAGE) for name in ("ReLU", "ELU", "SELU", "GELU", "HardSigmoid", "HardSwish", "Flatten", "Dropout")],
    ("ReLU 0=0.2", MATRIX),
    ("ReLU 0=2", MATRIX),
    ("CELU 0=1.5", IMAGE),
    ("GELU 0=1", VOLUME),
    ("GLU 0=-2", (4, 6, 5)),
    ("Clip 0=-0.5", IMAGE),
    ("Dropout 0=0.7", VECTOR),
    ("HardSwish 0=0.3 1=0.4", IMAGE),
    ("Shrink 0=0.1 1=0.4", IMAGE),
    ("Threshold 0=0.3", IMAGE),
    ("Power 0=2.0 1=0.5 2=-1.0", IMAGE),
    ("Exp 0=2.0 1=0.5 2=-1.0", IMAGE),
    ("Log 0=10.0 1=0.5 2=4.0", IMAGE),
    *[("PReLU 0=4 | r4", shape) for shape in (IMAGE, MATRIX, VECTOR)],
    ("PReLU 0=1 | r1", IMAGE),
    *[(f"BinaryOp 0={kind}", MATRIX, MATRIX) for kind in range(19) if kind not in (6, 9)],
    ("BinaryOp 0=7 1=1 2=3.0", IMAGE),
    ("BinaryOp 0=9 1=1 2=3.0", IMAGE),
    *[("BinaryOp 0=1", IMAGE, other) for other in ((4,), (9,), (1,), (4, 7), (1, 7, 1))],
    ("BinaryOp 0=1", (4,), (4, 4)),
    ("BinaryOp 0=1", (4, 3, 5), VOLUME),
    ("Eltwise 0=0", IMAGE, IMAGE),
    ("Eltwise 0=1 -23301=3,0.5,1.0,-2.0", IMAGE, IMAGE, IMAGE),
    ("Eltwise 0=2", VECTOR, VECTOR),
    *[(f"Reduction 0={kind} 1=0 2=0.5 -23303=2,0,-1 5=1", (2, 3, 4)) for kind in range(11) if kind != 9],
    ("Reduction 0=3", IMAGE),
    ("Reduction 0=4 1=0 -23303=1,1 4=1 5=1", VOLUME),
    *[(f"Softmax 0={axis} 1=1", IMAGE) for axis in (0, 1, -1)],
    *[("BatchNorm 0=4 1=1e-3 | r4 r4 r4 r4", shape) for shape in (IMAGE, MATRIX, VECTOR)],
    ("Scale 0=4 1=1 | r4 r4", IMAGE),
    ("Scale 0=-233", IMAGE, VECTOR),
    ("Bias 0=4 | r4", IMAGE),
    ("InstanceNorm 0=4 | r4 r4", IMAGE),
    ("InstanceNorm 0=4 1=0.1 2=0", IMAGE),
    ("GroupNorm 0=2 1=4 | r4 r4", IMAGE),
    ("GroupNorm 0=2 1=4 3=0", MATRIX),
    ("LayerNorm 0=9 | r9 r9", IMAGE),
    ("LayerNorm 0=63 | r63 r63", IMAGE),
    ("LayerNorm 0=30 2=0", VOLUME),
    ("RMSNorm 0=9 | r9", MATRIX),
    ("Normalize 3=4 | r4", IMAGE),
    ("Normalize 0=1 1=1 2=20.0 3=1 9=1 | r1", IMAGE),
    ("Normalize 0=1 2=60.0 3=4 4=0 9=2 | r4", IMAGE),
    ("LRN 1=3 2=0.5 4=2.0", IMAGE),
    ("LRN 0=1 1=3 2=0.5 4=2.0", IMAGE),
    ("MVN", IMAGE),
    ("MVN 0=1 1=1 2=0.1", IMAGE),
    ("Convolution 0=5 1=3 11=2 2=2 12=1 3=2 13=1 4=1 14=0 15=3 16=2 5=1 6=120 9=1 | t120 r5", IMAGE),
    ("Convolution 0=5 1=2 3=2 4=-233 6=80 9=2 10=0.1, | t80", IMAGE),
    ("Convolution 0=5 1=2 3=2 4=-234 6=80 18=1.5 9=3 -23310=2,-1.0,2.0 | t80", IMAGE),
    ("Convolution 0=5 1=1 5=1 6=20 9=4 | t20 r5", VECTOR),
    ("Convolution 5=1 4=1 19=1", IMAGE, (5, 4, 3, 2), (5,)),
    ("ConvolutionDepthWise 0=6 1=3 4=1 6=108 7=2 9=5 | t108", IMAGE),
    ("ConvolutionDepthWise 0=4 1=3 5=1 6=36 7=4 9=6 10=0.2,0.5 | t36 r4", IMAGE),
    ("Convolution1D 0=5 1=3 2=2 3=2 4=1 15=2 5=1 6=60 | t60 r5", MATRIX),
    ("ConvolutionDepthWise1D 0=4 1=3 4=-233 6=12 7=4 | t12", MATRIX),
    ("Convolution3D 0=2 1=3 11=2 21=1 23=2 4=1 24=0 17=2 6=48 | t48", VOLUME),
    ("ConvolutionDepthWise3D 0=4 1=2 6=32 7=4 | t32", VOLUME),
    ("Deconvolution 0=3 1=3 11=2 3=2 4=1 14=0 18=1 19=0 5=1 6=72 9=1 | t72 r3", IMAGE),
    ("Deconvolution 0=3 1=3 3=2 4=-233 20=18 21=14 6=108 | t108", IMAGE),
    ("Deconvolution 0=3 1=3 2=2 3=2 4=-234 20=18 21=14 6=108 | t108", IMAGE),
    ("Deconvolution 3=2 28=1", IMAGE, (4, 3, 2, 2)),
    ("DeconvolutionDepthWise 0=6 1=2 3=2 5=1 6=48 7=2 | t48 r6", IMAGE),
    ("Deconvolution1D 0=3 1=3 3=2 4=1 18=1 6=36 | t36", MATRIX),
    ("DeconvolutionDepthWise1D 0=4 1=3 3=3 6=12 7=4 | t12", MATRIX),
    ("Deconvolution3D 0=2 1=2 3=2 23=1 18=1 19=0 20=0 6=64 | t64", VOLUME),
    ("DeconvolutionDepthWise3D 0=4 1=2 6=32 7=4 | t32", VOLUME),
    *[(f"Pooling 0={kind} 1=3 11=2 2=2 3=1 13=0 14=0 15=1 5={mode}", (4, 7, 9)) for kind in (0, 1) for mode in (0, 1)],
    *[(f"Pooling 0={kind} 1=2 2=2 5={mode}", IMAGE) for kind in (0, 1) for mode in (0, 2, 3)],
    ("Pooling 0=1 1=3 2=2 3=1 6=1", (4, 8, 6)),
    ("Pooling 0=1 4=1", IMAGE),
    ("Pooling 0=0 7=1 8=3 18=-233", IMAGE),
    ("Pooling 0=1 7=1 8=2 18=3", IMAGE),
    ("Pooling1D 0=1 1=3 2=2 3=1 14=0", MATRIX),
    ("Pooling3D 1=2 21=3 2=2 22=1 5=1", VOLUME),
    ("Interp 0=1 1=2.0 2=3.0", IMAGE),
    ("Interp 0=1 1=1.7 2=0.6", IMAGE),
    ("Interp 0=1 3=46 4=74", (1, 14, 2)),
    *[(f"Interp 0={kind} 3=10 4=6 6={corners}", IMAGE) for kind in (2, 3) for corners in (0, 1)],
    ("Interp 0=2 1=1.5 2=1.05", IMAGE),
    ("Interp 0=1 1=1.1 2=1.1", IMAGE),
    ("Interp 0=2 5=1", IMAGE, (1, 5, 12)),
    ('Interp 0=2 9="*(1w,2),+(0h,1)"', IMAGE, (1, 5, 6)),
    ("Interp 0=2 1=1.0 2=2.0", MATRIX),
    ("Interp 0=1 3=2 4=3", VECTOR),
    ("InnerProduct 0=5 1=1 2=1260 9=1 | t1260 r5", IMAGE),
    ("InnerProduct 0=5 2=45 | t45", MATRIX),
    ("InnerProduct 0=5 2=180 | t180", MATRIX),
    ("Gemm 3=1 5=1 6=1 8=5 9=9 10=4 | t45 t5", MATRIX),
    ("Gemm 0=0.5 1=2.0 2=1 4=1 6=1 7=3 8=9 9=4 10=1 11=1 | t12 t3", MATRIX),
    ("Gemm 5=1 6=1 8=5 9=9 10=-1 14=1 | t45", (4, 1, 9)),
    ("Gemm 1=0.5", MATRIX, (9, 5), (4,)),
    ("MatMul", IMAGE, (9, 5)),
    ("MatMul 0=1", IMAGE, (4, 5, 9)),
    ("MatMul", (7,), IMAGE),
    ("MatMul", MATRIX, (9,)),
    ("MatMul", VECTOR, VECTOR),
    ("SDPA", IMAGE, (4, 5, 9), (4, 5, 3)),
    ("SDPA 5=1 6=0.2", IMAGE, (2, 5, 9), (2, 5, 3), (7, 5)),
    ("MultiHeadAttention 0=8 1=2 2=64 | t64 r8 t64 r8 t64 r8 t64 r8", (5, 8)),
    ("MultiHeadAttention 0=8 1=2 2=48 3=3 4=3 5=1 | t48 r8 t24 r8 t24 r8 t48 r6", (5, 6), (7, 3), (5, 7)),
    ("MemoryData 0=3 1=2 2=4 | r24",),
    ("MemoryData 0=3 1=2 11=2 2=4 21=0 | t48",),
    ("Concat 0=-2", IMAGE, (4, 2, 9)),
    ("Reshape 0=0 1=-1", IMAGE),
    ("Reshape 0=3 1=3 11=-1 2=0", IMAGE),
    ('Reshape 6="-1,*(0h,2),//(+(1w,1),2)"', IMAGE, VECTOR),
    ('Reshape 12=0 13=0 6="-1,7,//(4,0n),0n"', IMAGE),
    ("Squeeze -23303=2,0,-1", (1, 5, 1, 3)),
    ("Squeeze 0=1 1=1", (3, 1, 1)),
    ("ExpandDims -23303=2,0,-1", MATRIX),
    *[(f"Permute 0={order}", IMAGE) for order in range(6)],
    *[(f"Permute 0={order}", VOLUME) for order in range(24)],
    ("Permute 0=1", MATRIX),
    ("Tile 0=1 1=2", IMAGE),
    ("Tile -23302=3,2,1,3", MATRIX),
    ("Tile -23302=1,2", IMAGE),
    ("Flip -23300=2,0,-1", IMAGE),
    *[(f"ShuffleChannel 0=2 1={reverse}", (6, 2, 3)) for reverse in (0, 1)],
    *[(f"PixelShuffle 0=2 1={mode}", (8, 2, 3)) for mode in (0, 1)],
    *[(f"Reorg 0=2 1={mode}", IMAGE) for mode in (0, 1)],
    *[(f"Padding 0=1 1=2 2=3 3=0 4={kind} 5=1.5", IMAGE) for kind in range(3)],
    *[("Padding 0=1 2=2 7=1 8=2", shape) for shape in (IMAGE, VOLUME)],
    ("Padding 2=1 3=2", VECTOR),
    ("Padding 0=1 3=2 6=4 | r4", IMAGE),
    ("Crop 0=1 1=2 2=1 3=4 4=-233 5=9 7=1", IMAGE),
    ("Crop 0=1 13=1 3=2 4=2 14=2 5=-233", VOLUME),
    ("Crop -23309=2,1,-3 -23310=2,2147483647,-1 -23311=2,0,-1", IMAGE),
    ("Crop -23309=2,-233,2 -23310=2,3,-233", MATRIX),
    ('Crop 19="1" 20="-(1w,1)" 21="2"', IMAGE, (6,)),
    ("Crop 0=2 1=1 2=1", IMAGE, (2, 3, 4)),
    ("Crop 0=2 1=1", IMAGE, (3, 4)),
    (f"{PRIORS} 9=-233 10=-233", IMAGE, (3, 70, 100)),
    (f"{PRIORS} 3=0.3 7=0 8=1 9=90 10=80 11=8.0 12=9.0 13=0.5", IMAGE),
    (f"{PRIORS} 9=-233 10=-233 13=0.5 14=1 15=1", IMAGE, (3, 72, 100)),
    ("PriorBox 0=0.2,0.3 2=1.0,2.0,0.5 9=-233 10=-233 13=0.5", IMAGE),
]


def compare(folder, description, arrays, outputs=1):
    """What netkiln and ncnn make of one layer."""
    layer, _, stored = description.partition("|")
    kind, _, parameters = layer.partition(" ")
    weights = b""
    for seed, (form, size) in enumerate(re.findall(r"([tr])(\d+)", stored)):
        values = normal(int(size), seed=seed)
        weights += tagged(values) if form == "t" else (np.abs(values) + np.float32(0.1)).tobytes()
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    names = [f"y{i}" for i in range(outputs)]
    lines = [f"Input {name} 0 1 {name}" for name in inputs]
    lines.append(f"{kind} layer {len(inputs)} {outputs} {' '.join([*inputs, *names])} {parameters}")
    path = write_ncnn(folder / "layer.param", lines, weights)
    net = nk.read(path, {name: array.shape for name, array in inputs.items()})
    return zip(interpret(net, inputs).values(), run_ncnn(path, inputs, names).values(), strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(tmp_path, case):
    description, *shapes = case
    for actual, expected in compare(tmp_path, description, [normal(*shape, seed=i) for i, shape in enumerate(shapes)]):
        assert_matches(actual, expected)


@pytest.mark.parametrize(
    "description", [*(f"UnaryOp 0={kind}" for kind in range(28)), "Reduction 0=9", "BinaryOp 1=1 2=1.5 0=6"]
)
def test_function_with_a_domain(tmp_path, description):
    kind = int(description.rpartition("=")[2])
    low, high = (-0.9, 0.9) if kind in (12, 13, 26) else (1.1, 4) if kind in (5, 6, 8, 9, 17, 25, 27) else (-4, 4)
    for actual, expected in compare(tmp_path, description, [np.linspace(low, high, 18, dtype="float32")]):
        assert_matches(actual, expected)


@pytest.mark.parametrize("description", ["Split", "Slice 0=2,-233,-233 1=1", "Slice 2=2,-3 1=-1"])
def test_layer_with_several_outputs(tmp_path, description):
    for actual, expected in compare(tmp_path, description, [normal(*IMAGE)], outputs=3):
        assert_matches(actual, expected)


@pytest.mark.parametrize("is_mxnet", [False, True])
def test_detection_output(tmp_path, is_mxnet):
    corners = np.random.default_rng(0).random((60, 2), "float32")
    priors = np.stack([np.hstack([corners, corners + 0.3]).ravel(), np.tile(np.float32([0.1, 0.15, 0.2, 0.25]), 60)])
    powers = np.exp(2 * normal(60, 3))
    scores = powers / powers.sum(1, keepdims=True)
    arrays = (
        [normal(240), scores.T.copy(), priors[0].reshape(60, 4)] if is_mxnet else [normal(240), scores.ravel(), priors]
    )
    description = f"DetectionOutput 0={-233 if is_mxnet else 3} 1=0.3 2=15 3=30 4=0.3 5=0.3"
    for actual, expected in compare(tmp_path, description, arrays):
        assert actual.shape == (1, 30, 6)
        assert_same_detections(actual[0], expected)


@pytest.mark.parametrize("mask", ["5=1.0,2.0,0.0,1.0", "-23305=4,1065353216,1073741824,0,1065353216"])
def test_yolov3_detection_output(tmp_path, mask):
    description = f"Yolov3DetectionOutput 0=3 1=2 2=0.4 4=9.0,14.0,23.0,27.0,37.0,58.0 {mask} 6=32.0,16.0"
    for actual, expected in compare(tmp_path, description, [normal(16, 3, 4), normal(16, 6, 8)]):
        assert_same_detections(actual[0], expected)


def test_every_layer_has_a_case():
    tested = {case[0].split()[0] for case in CASES}
    assert OPERATORS.keys() - tested == {"UnaryOp", "Split", "Slice", "DetectionOutput", "Yolov3DetectionOutput"}

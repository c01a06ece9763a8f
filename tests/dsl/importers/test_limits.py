"""Files that declare far more than they hold, and files that fuzzing found."""

import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import onnx
import onnx.parser
import pytest
from model_files import TfliteFile, schema, write_caffe, write_ncnn
from support import normal

import netkiln as nk

HUGE = 2**31 - 1


def ncnn(line, weights=b""):
    return lambda folder: write_ncnn(folder / "m.param", ["Input in 0 1 x 0=9 1=7 2=4", line], weights)


def onnx_text(body, constants="", functions=""):
    def write(folder):
        head = f'<ir_version: 8, opset_import: ["": 18, "f": 1]> g (float[1, 1, 4, 4] x) => (float[] y) {constants}'
        onnx.save(onnx.parser.parse_model(f"{head} {{ {body} }} {functions}"), folder / "m.onnx")
        return folder / "m.onnx"

    return write


def doubling(levels):
    head = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    calls = [f"{head} F{n} (a) => (c) {{ b = f.F{n + 1}(a) c = f.F{n + 1}(b) }}" for n in range(levels)]
    return " ".join([*calls, f"{head} F{levels} (a) => (b) {{ b = Relu(a) }}"])


def tflite(kind, *constants, shape=(1, 4, 4, 2), options=None):
    def write(folder):
        file = TfliteFile()
        inputs = [file.input(normal(1))] if shape else []
        for index in inputs:
            file.graph.tensors[index].shape = list(shape)
        file.apply(kind, [*inputs, *map(file.constant, constants)], options)
        return file.write(folder / "m.tflite")

    return write


def sparse(shape, dense_size):
    def write(folder):
        file, level, sparsity = TfliteFile(), schema.DimensionMetadataT(), schema.SparsityParametersT()
        file.apply("DENSIFY", [file.constant(normal(4))])
        level.denseSize, sparsity.traversalOrder, sparsity.dimMetadata = dense_size, [0], [level]
        file.graph.tensors[0].shape, file.graph.tensors[0].sparsity = shape, sparsity
        return file.write(folder / "m.tflite")

    return write


def detector_with_no_outputs(folder):
    file = TfliteFile()
    file.apply("TFLite_Detection_PostProcess", [file.input(normal(4))])
    file.graph.operators[0].outputs = []
    return file.write(folder / "m.tflite")


def vast_split(folder):
    file = TfliteFile()
    file.apply("SPLIT", [file.constant(0), file.input(normal(4))], "Split", numSplits=HUGE)
    return file.write(folder / "m.tflite")


CUBE = "<int64[3] a = {2000, 1, 1}, int64[2] b = {2000, 1}, int64[1] c = {2000}>"
CASES = {
    "ncnn weights": (ncnn(f"Convolution c 1 1 x y 0=3 1=1 6={HUGE}", bytes(8)), "truncated"),
    "ncnn resize": (ncnn(f"Interp i 1 1 x y 0=1 3={HUGE} 4=2"), "limit"),
    "ncnn scale that overflows": (ncnn("Interp i 1 1 x y 0=1 1=3e38 2=1.0"), "would resize|limit"),
    "ncnn adaptive pool": (ncnn(f"Pooling p 1 1 x y 7=1 8={HUGE}"), "limit"),
    "ncnn size as text": (ncnn("Gemm g 1 1 x y 5=1 8=many 9=9", bytes(8)), "must be a number"),
    "ncnn nested expression": (ncnn(f'Reshape r 1 1 x y 6="{"neg(" * 2000}1{")" * 2000}"'), "recursion"),
    "caffe input": (
        lambda folder: write_caffe(
            folder / "m.prototxt",
            f'input: "x" input_shape {{ dim: {HUGE} }} layer {{ type: "ReLU" bottom: "x" top: "y" }}',
        ),
        "limit",
    ),
    "onnx functions that double": (onnx_text("y = f.F0(x)", functions=doubling(40)), "limit"),
    "onnx function that calls itself": (
        onnx_text("y = f.F0(x)", functions=doubling(1).replace("f.F1", "f.F0")),
        "cannot be inlined",
    ),
    "onnx broadcast while folding": (
        onnx_text("p = ConstantOfShape(a) q = ConstantOfShape(b) r = ConstantOfShape(c) y = Max(p, q, r)", CUBE),
        "limit",
    ),
    "onnx rank": (
        onnx_text("s = ConstantOfShape<value = int64[1] {1}>(n) y = Reshape(x, s)", "<int64[1] n = {100000000}>"),
        "a few integers",
    ),
    "onnx indices": (
        onnx_text("i = ConstantOfShape<value = int64[1] {0}>(n) y = GatherND(x, i)", f"<int64[2] n = {{{HUGE}, 1}}>"),
        "limit",
    ),
    "onnx scale that overflows": (onnx_text('y = Resize(x, "", s)', "<float[4] s = {1, 1, 3e38, 1}>"), "resized"),
    "onnx axis while folding": (onnx_text(f"s = Shape(x) y = Concat<axis = {HUGE}>(s, s)"), "outside"),
    "onnx absent operand": (onnx_text('y = Min("")'), "Min"),
    "tflite range": (tflite("RANGE", 0, HUGE, 1, shape=None), "limit"),
    "tflite resize": (tflite("RESIZE_NEAREST_NEIGHBOR", [HUGE, 2]), "limit"),
    "tflite unpack": (tflite("UNPACK", shape=(10**8, 1), options="Unpack"), "has 1 outputs"),
    "tflite detector with no outputs": (detector_with_no_outputs, "has no outputs"),
    "tflite split": (vast_split, "has 1 outputs"),
    "tflite sparse shape": (sparse([HUGE], 4), "limit"),
    "tflite sparse level": (sparse([4], HUGE), "more than is stored"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("write", "cause"), CASES.values(), ids=CASES)
def test_it_is_refused_before_anything_large_is_made(tmp_path, write, cause):
    path = write(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(nk.ModelFileError) as refusal:
            nk.read(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert re.search(cause, str(refusal.value).removeprefix(str(path)))


def test_mutated_models_are_read_or_refused(tmp_path):
    command = [sys.executable, Path(__file__).parents[2] / "fuzzing.py", "--slice", "3000"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for suffix in ("onnx", "param", "bin", "prototxt", "caffemodel", "tflite", "nkq"):
        assert f"{suffix} read" in result.stdout and f"{suffix} refused" in result.stdout

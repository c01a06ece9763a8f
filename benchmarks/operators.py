"""Times each family of operators alone against ONNX Runtime, on one thread, and prints its speed over that.

    python benchmarks/operators.py [FAMILY ...]

Each is a model of one operator, so it also pays for any change of layout between the caller's arrays and its own.
"""

import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from turns import TOLERANCE, medians

import netkiln as nk
from netkiln.agreement import distance
from netkiln.engines.base import Job
from netkiln.engines.onnx_runtime import OnnxRuntime

SIZES = {
    "tiny": (1, 4, 8, 8),
    "odd": (1, 21, 61, 45),
    "deep": (1, 512, 7, 7),
    "usual": (1, 64, 56, 56),
    "batch": (64, 24, 14, 14),
    "square": (1, 32, 256, 256),
    "photo": (1, 3, 1080, 1920),
}
RANDOM = np.random.default_rng(0)


def weights(*shape: int) -> np.ndarray:
    return (RANDOM.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))).astype("float32")


def ints(*values: int) -> np.ndarray:
    return np.array(values, "int64")


def floats(*values: float) -> np.ndarray:
    return np.array(values, "float32")


#: Each takes the input's shape, and gives ONNX text from `x`, and `z` of the same shape, to `y`; then its constants.
FAMILIES: dict[str, Callable[[int, int, int, int], tuple]] = {
    "conv 1x1": lambda n, c, h, w: ("y = Conv(x, a)", weights(2 * c, c, 1, 1)),
    "conv 3x3": lambda n, c, h, w: ("y = Conv<pads=[1,1,1,1]>(x, a)", weights(c, c, 3, 3)),
    "conv 5x5, stride 2": lambda n, c, h, w: ("y = Conv<pads=[2,2,2,2], strides=[2,2]>(x, a)", weights(c, c, 5, 5)),
    "conv, dilated": lambda n, c, h, w: ("y = Conv<pads=[2,2,2,2], dilations=[2,2]>(x, a)", weights(c, c, 3, 3)),
    "conv, one output": lambda n, c, h, w: ("y = Conv<pads=[1,1,1,1]>(x, a)", weights(1, c, 3, 3)),
    "conv, 1-D": lambda n, c, h, w: ("r = Reshape(x, a) y = Conv<pads=[2,2]>(r, b)", ints(n, c, -1), weights(c, c, 5)),
    "depthwise": lambda n, c, h, w: (f"y = Conv<pads=[1,1,1,1], group={c}>(x, a)", weights(c, 1, 3, 3)),
    "conv transpose": lambda n, c, h, w: (
        "y = ConvTranspose<pads=[1,1,1,1], strides=[2,2]>(x, a)",
        weights(c, c // 2, 4, 4),
    ),
    "dense": lambda n, c, h, w: ("y = MatMul(x, a)", weights(w, w)),
    "matmul": lambda n, c, h, w: ("t = Transpose<perm=[0,1,3,2]>(z) y = MatMul(x, t)",),
    "max pool 3x3": lambda *_: ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",),
    "max pool 2x2": lambda *_: ("y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)",),
    "average pool": lambda *_: ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",),
    "global pool": lambda *_: ("y = GlobalAveragePool(x)",),
    "relu": lambda *_: ("y = Relu(x)",),
    "sigmoid": lambda *_: ("y = Sigmoid(x)",),
    "tanh": lambda *_: ("y = Tanh(x)",),
    "gelu": lambda *_: ("y = Gelu(x)",),
    "exp": lambda *_: ("y = Exp(x)",),
    "log": lambda *_: ("y = Log(x)",),
    "erf": lambda *_: ("y = Erf(x)",),
    "sine": lambda *_: ("y = Sin(x)",),
    "tangent": lambda *_: ("r = Sigmoid(x) y = Tan(r)",),
    "arctangent": lambda *_: ("y = Atan(x)",),
    "arcsine": lambda *_: ("r = Sigmoid(x) y = Asin(r)",),
    "sinh": lambda *_: ("y = Sinh(x)",),
    "asinh": lambda *_: ("y = Asinh(x)",),
    "power": lambda *_: ("y = Pow(x, z)",),
    "round": lambda *_: ("y = Round(x)",),
    "add": lambda *_: ("y = Add(x, z)",),
    "prelu": lambda n, c, h, w: ("y = PRelu(x, a)", weights(c, 1, 1)),
    "compare": lambda *_: ("y = Less(x, z)",),
    "select": lambda *_: ("m = Less(x, z) y = Where(m, x, z)",),
    "cast": lambda *_: ("y = Cast<to=10>(x)",),
    "quantise": lambda *_: ("y = QuantizeLinear(x, a)", np.float32(0.02)),
    "batch norm": lambda n, c, h, w: ("y = BatchNormalization(x, a, a, a, a)", abs(weights(c))),
    "instance norm": lambda n, c, h, w: ("y = InstanceNormalization(x, a, a)", weights(c)),
    "layer norm": lambda n, c, h, w: ("y = LayerNormalization(x, a, a)", weights(w)),
    "LRN": lambda *_: ("y = LRN<size=5>(x)",),
    "softmax, rows": lambda *_: ("y = Softmax(x)",),
    "softmax, channels": lambda *_: ("y = Softmax<axis=1>(x)",),
    "sum, rows": lambda *_: ("y = ReduceSum(x, a)", ints(3)),
    "sum, channels": lambda *_: ("y = ReduceSum(x, a)", ints(1)),
    "max, all": lambda *_: ("y = ReduceMax(x)",),
    "argmax, rows": lambda *_: ("y = ArgMax<axis=3>(x)",),
    "argmax, channels": lambda *_: ("y = ArgMax<axis=1>(x)",),
    "top-k": lambda *_: ("r = Flatten(x) y, i = TopK(r, a)", ints(5)),
    "cumulative sum": lambda *_: ("y = CumSum(x, a)", np.int64(3)),
    "transpose, matrices": lambda *_: ("y = Transpose<perm=[0,1,3,2]>(x)",),
    "transpose, to NHWC": lambda *_: ("y = Transpose<perm=[0,2,3,1]>(x)",),
    "concat": lambda *_: ("y = Concat<axis=1>(x, z)",),
    "slice": lambda *_: ("y = Slice(x, a, b, c, d)", ints(1, 1), ints(9999, 9999), ints(2, 3), ints(2, 2)),
    "gather, channels": lambda n, c, h, w: ("y = Gather<axis=1>(x, a)", RANDOM.permutation(c)),
    "gather, columns": lambda n, c, h, w: ("y = Gather<axis=3>(x, a)", RANDOM.permutation(w)),
    "tile": lambda *_: ("y = Tile(x, a)", ints(1, 1, 2, 2)),
    "pad, zeros": lambda *_: ("y = Pad(x, a)", ints(0, 0, 1, 1, 0, 0, 1, 1)),
    "pad, reflected": lambda *_: ('y = Pad<mode="reflect">(x, a)', ints(0, 0, 2, 2, 0, 0, 2, 2)),
    "resize, nearest": lambda *_: ("y = Resize(x, , a)", floats(1, 1, 2, 2)),
    "resize, linear": lambda *_: ('y = Resize<mode="linear">(x, , a)', floats(1, 1, 2, 2)),
    "resize, shrinking": lambda n, c, h, w: (
        'y = Resize<mode="linear">(x, , , a)',
        ints(n, c, h * 2 // 5, w * 2 // 5),
    ),
    "resize, cubic": lambda *_: ('y = Resize<mode="cubic">(x, , a)', floats(1, 1, 2, 2)),
    "depth to space": lambda *_: ('r = Concat<axis=1>(x, z, x, z) y = DepthToSpace<blocksize=2, mode="CRD">(r)',),
}


def write_model(path: Path, shape: tuple[int, ...], text: str, *constants: np.ndarray) -> dict[str, np.ndarray]:
    """Returns inputs for it."""
    names = ["x", "z"] if "z)" in text else ["x"]
    ports = ", ".join(f"float{list(shape)} {name}" for name in names)
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g ({ports}) => (y) {{ {text} }}')
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, map(np.asarray, constants), "abcd"))
    onnx.save(model, path)
    return {name: RANDOM.uniform(0.1, 4, shape).astype("float32") for name in names}


def leads(family: str, folder: Path) -> Iterator[float]:
    for shape in SIZES.values():
        inputs = write_model(path := folder / "operator.onnx", shape, *FAMILIES[family](*shape))
        ours, theirs = nk.load(nk.compile(nk.read(path), out=folder), threads=1), OnnxRuntime(Job(path, inputs, ["y"]))
        if (gap := distance(ours.run(inputs)["y"], theirs.run()[0])) > TOLERANCE:
            sys.exit(f"{family} at {shape} differs from ONNX Runtime by {gap:.1e}")
        mine, other = medians([partial(ours.run, inputs), theirs.run], seconds=0.12)
        yield other / mine


if __name__ == "__main__":
    print("| family |", *(f"{name} |" for name in SIZES), "\n|---|" + "--:|" * len(SIZES))
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for family in sys.argv[1:] or FAMILIES:
            table.append(list(leads(family, Path(scratch))))
            print(f"| {family} |", *(f"{lead:.2f} |" for lead in table[-1]), flush=True)
    for name, summary in (("geometric mean", statistics.geometric_mean), ("least", min)):
        print(f"| **{name}** |", *(f"**{summary(column):.2f}** |" for column in zip(*table, strict=True)))

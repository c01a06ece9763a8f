"""Means, sums, interpolation and softmax of dequantised tensors, in forms that no order of addition can change."""

import math
from dataclasses import dataclass, replace

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Index, Source
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.reduce import AlongAxes, Reduce
from netkiln.dsl.layers.resize import Resample
from netkiln.dsl.layers.softmax import Softmax
from netkiln.dsl.layers.window import Span
from netkiln.dsl.quantization.scaled import as_scaled, dequantized, exact_type
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, TensorType


@dataclass(frozen=True)
class IntegerSoftmax(AlongAxes):
    """Softmax of bytes. `powers[d]` is the exponential, in fixed point, of a value `d` steps below the largest."""

    def infer(self, x: TensorType, powers: TensorType) -> TensorType:
        return TensorType(x.shape)

    def define(self, at: Coordinates, x: Source, powers: Source) -> Definition:
        def power(index: Index) -> hl.Expr:
            return powers[hl.u8(peak[row]) - hl.u8(x[index])]

        row, peak = self.kept(at), self.fold("max", at, x)
        total = self.fold("sum", at, x, power)
        return Definition(hl.strict_float(hl.f32(power(at)) / hl.f32(total[row])), (peak, total))


@dataclass(frozen=True)
class StrictResample(Resample):
    strict_float = True


def mean_of_integers(tensor: Tensor) -> Tensor | None:
    layer = tensor.layer
    is_sum = isinstance(layer, Reduce) and layer.statistic in ("mean", "sum")
    if not (is_sum or isinstance(layer, AveragePool)) or not (x := as_scaled(tensor.inputs[0])) or x.scale.size > 1:
        return None
    if isinstance(layer, Reduce):
        count, extents = layer.count(x.integers.type), x.integers.shape[2:]
        dtype = exact_type(count * x.levels.reach, True)
        if layer.statistic == "sum" or layer.axes != tuple(range(2, tensor.rank)) or dtype != FLOAT32:
            total = Reduce(layer.axes, "sum")(x.centred(dtype))
            return dequantized(total, x.scale / count if layer.statistic == "mean" else x.scale)
        layer = AveragePool(tuple(map(Span, extents)), tuple(map(range, extents)))
    assert isinstance(layer, AveragePool)
    if exact_type(math.prod(span.taps for span in layer.window) * x.levels.reach, False).itemsize > 4:
        return None
    return dequantized(replace(layer, zero=x.levels.zero)(x.integers), x.scale)


def softmax_of_integers(tensor: Tensor) -> Tensor | None:
    layer = tensor.layer
    if not isinstance(layer, Softmax) or layer.logarithm or not (x := as_scaled(tensor.inputs[0])):
        return None
    if x.scale.size > 1 or x.levels.dtype.itemsize > 1:
        return None
    count = layer.count(tensor.type)
    # Each power is off by up to a half, so the sum is too by half the count, which must stay far below `one`.
    dtype = np.int32 if count <= 64 else np.int64
    one = 2 ** min(int(np.iinfo(dtype).bits) - 2 - (count - 1).bit_length(), 40)
    powers = np.rint(one * np.exp(-np.arange(256) * x.scale.astype(np.float64))).astype(dtype)
    return IntegerSoftmax(layer.axes)(x.integers, powers)


def resample_strictly(tensor: Tensor) -> Tensor | None:
    layer, source = tensor.layer, tensor.inputs[0]
    if type(layer) is not Resample or not (as_scaled(source) or isinstance(source.layer, StrictResample)):
        return None
    return StrictResample(layer.axis)(*tensor.inputs)


RULES = (mean_of_integers, softmax_of_integers, resample_strictly)

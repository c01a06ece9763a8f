"""Gradients of the layers that move values about, or gather them along axes."""

from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.logic import equal
from netkiln.dsl.layers.maths import exp, rsqrt, square
from netkiln.dsl.layers.normalization import Standardize
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.reduce import Reduce, Variance, reduce_sum
from netkiln.dsl.layers.softmax import Softmax
from netkiln.dsl.layers.views import Broadcast, Reshape, Slice, Transpose, broadcast_to
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.rules import gradient_of
from netkiln.dsl.types import Shape, TensorType


@dataclass(frozen=True)
class Spread(Layer):
    """Puts its input at the positions `ranges` of a larger tensor of zeros."""

    ranges: tuple[range, ...]
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.shape, x.dtype)

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        index, is_filled = list(at), hl.cast(hl.Bool(), 1)
        for axis, filled in enumerate(self.ranges):
            if filled != range(self.shape[axis]):
                distance = at[axis] - filled.start if filled.step > 0 else filled.start - at[axis]
                index[axis] = hl.clamp(distance // abs(filled.step), 0, len(filled) - 1)
                is_filled &= index[axis] * abs(filled.step) == distance
        return hl.select(is_filled, x[index], 0)


gradient_of(Broadcast)(lambda y, dy, _: dy)


@gradient_of(Reshape, Transpose)
def _renumbering(y: Tensor, dy: Tensor, position: int) -> Tensor:
    assert isinstance(y.layer, Reshape | Transpose)
    return y.layer.inverse(y.inputs[0].type)(dy)


@gradient_of(Slice)
def _slice(y: Tensor, dy: Tensor, position: int) -> Tensor:
    assert isinstance(y.layer, Slice)
    return Spread(y.layer.ranges, y.inputs[0].shape)(dy)


@gradient_of(Concat)
def _concat(y: Tensor, dy: Tensor, position: int) -> Tensor:
    assert isinstance(y.layer, Concat)
    axis = y.layer.axis
    start = sum(part.shape[axis] for part in y.inputs[:position])
    return dy[*[slice(None)] * axis, start : start + y.inputs[position].shape[axis]]


@gradient_of(Pad)
def _pad(y: Tensor, dy: Tensor, position: int) -> Tensor | None:
    assert isinstance(y.layer, Pad)
    if position or y.layer.mode != "constant":
        return None
    return dy[tuple(slice(before, -after or None) for before, after in y.layer.widths)]


@gradient_of(Reduce)
def _reduce(y: Tensor, dy: Tensor, position: int) -> Tensor | None:
    layer, (x,) = y.layer, y.inputs
    assert isinstance(layer, Reduce)
    if layer.statistic in ("max", "min"):  # equal extremes share the gradient
        is_extreme = cast(equal(x, y), x.dtype)
        return is_extreme * (dy / reduce_sum(is_extreme, layer.axes, keepdims=True))
    if layer.statistic == "prod":
        return None
    return broadcast_to(dy * (1 / layer.count(x.type)) if layer.statistic == "mean" else dy, x.shape)


@gradient_of(Variance)
def _variance(y: Tensor, dy: Tensor, position: int) -> Tensor:
    layer, (x,) = y.layer, y.inputs
    assert isinstance(layer, Variance)
    return (x - Reduce(layer.axes, "mean")(x)) * (dy * (2 / layer.count(x.type)))


@gradient_of(Softmax)
def _softmax(y: Tensor, dy: Tensor, position: int) -> Tensor:
    assert isinstance(y.layer, Softmax)
    if y.layer.logarithm:
        return dy - exp(y) * reduce_sum(dy, y.layer.axes, keepdims=True)
    return y * (dy - reduce_sum(dy * y, y.layer.axes, keepdims=True))


@gradient_of(Standardize)
def _standardize(y: Tensor, dy: Tensor, position: int) -> Tensor:
    layer, (x,) = y.layer, y.inputs
    assert isinstance(layer, Standardize)
    mean = Reduce(layer.axes, "mean")
    deviation, change = (x - mean(x), dy - mean(dy)) if layer.is_centred else (x, dy)
    return (change - y * mean(dy * y)) * rsqrt(mean(square(deviation)) + layer.epsilon)

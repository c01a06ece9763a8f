"""Normalisation by statistics of the input itself. Scales and biases are elementwise layers that fuse into it."""

from dataclasses import dataclass
from functools import reduce

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Index, Source
from netkiln.dsl.layers.arithmetic import add, multiply, multiply_add, power
from netkiln.dsl.layers.maths import square
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.reduce import AlongAxes, Axes, resolve_axes
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.layers.weighted import shape_of
from netkiln.dsl.network import explained, named
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType, literal
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class _Normalization(AlongAxes):
    epsilon: float

    def infer(self, x: TensorType) -> TensorType:
        return self.of_floats(x)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 5 * x.size


@dataclass(frozen=True)
class Standardize(_Normalization):
    """(x - mean) / sqrt(variance + epsilon). Unless `is_centred`, the mean is taken as zero."""

    is_centred: bool = True

    def define(self, at: Coordinates, x: Source) -> Definition:
        row, share = self.kept(at), literal(1 / self.count(x), x.dtype)
        sums = [self.fold("sum", at, x)] if self.is_centred else []

        def deviation(index: Index) -> hl.Expr:
            return x[index] - sums[0][row] * share if sums else x[index]

        squares = self.fold("sum", at, x, lambda index: deviation(index) * deviation(index))
        factor = hl.Func("factor")
        factor[row] = 1 / hl.sqrt(squares[row] * share + literal(self.epsilon, x.dtype))
        return Definition(deviation(at) * factor[row], (*sums, squares, factor))


@dataclass(frozen=True)
class LpNormalize(_Normalization):
    p: int

    def define(self, at: Coordinates, x: Source) -> Definition:
        row = self.kept(at)
        total = self.fold("sum", at, x, lambda index: hl.abs(x[index]) if self.p == 1 else x[index] * x[index])
        padded = total[row] + literal(self.epsilon, x.dtype)
        norm = hl.select(padded == 0, 1, padded if self.p == 1 else hl.sqrt(padded))
        return Definition(x[at] * (1 / norm), (total,))


def _scaled(x: Tensor, scale: "Operand | None", bias: "Operand | None", name: str | None) -> Tensor:
    if scale is not None:
        y = multiply(x, scale) if bias is None else multiply_add(x, scale, bias)
    else:
        y = x if bias is None else add(x, bias)
    if y.shape != x.shape:
        raise ShapeError(f"the scale and bias must broadcast to the input {x.shape}, but they make it {y.shape}")
    return named(y, name)


def layer_norm(
    x: Tensor,
    scale: "Operand | None" = None,
    bias: "Operand | None" = None,
    *,
    axes: Axes = -1,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) along `axes`, then times `scale` plus `bias`, which broadcast."""
    with explained("layer_norm", name):
        return _scaled(Standardize(resolve_axes(x, axes), float(epsilon))(x), scale, bias, name)


def rms_norm(
    x: Tensor, scale: "Operand | None" = None, *, axes: Axes = -1, epsilon: float = 1e-5, name: str | None = None
) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) along `axes`, then times `scale`, which broadcasts."""
    with explained("rms_norm", name):
        return _scaled(Standardize(resolve_axes(x, axes), float(epsilon), is_centred=False)(x), scale, None, name)


def group_norm(
    x: Tensor,
    groups: int,
    scale: "Operand | None" = None,
    bias: "Operand | None" = None,
    *,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """`layer_norm` over each of `groups` runs of an image's channels, with one scale and bias per channel."""
    with explained("group_norm", name):
        if x.rank < 2 or groups < 1 or x.shape[1] % groups:
            raise ShapeError(f"the channels of {x.shape} do not divide into {groups} groups")
        is_per_channel = groups == x.shape[1] and x.rank > 2
        runs = x if is_per_channel else reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
        y = layer_norm(runs, axes=range(2, runs.rank), epsilon=epsilon)
        scale, bias = (None if values is None else per_channel(values, x) for values in (scale, bias))
        return _scaled(reshape(y, x.shape), scale, bias, name)


def instance_norm(
    x: Tensor,
    scale: "Operand | None" = None,
    bias: "Operand | None" = None,
    *,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """`group_norm` with each channel a group."""
    with explained("instance_norm", name):
        return group_norm(x, x.shape[x.type.axis(1)], scale, bias, epsilon=epsilon, name=name)


def per_channel(values: Operand, image: Tensor) -> Operand:
    """One value for each channel, shaped to broadcast against `image`."""
    if shape_of(values) != image.shape[1:2]:
        raise ShapeError(f"input {image.shape} needs one value per channel, not {shape_of(values)}")
    shape = (-1, *[1] * (image.rank - 2))
    return reshape(values, shape) if isinstance(values, Tensor) else np.reshape(values, shape)


def lp_normalize(x: Tensor, axes: Axes = -1, *, p: int = 2, epsilon: float = 0.0, name: str | None = None) -> Tensor:
    """x / (sum(|x| ** p) + epsilon) ** (1 / p) along `axes`, for p of 1 or 2. All zeros stay zeros."""
    with explained("lp_normalize", name):
        if p not in (1, 2):
            raise ShapeError(f"p must be 1 or 2, not {p}")
        return LpNormalize(resolve_axes(x, axes), float(epsilon), int(p))(x, name=name)


def lrn(
    x: Tensor, size: int, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, name: str | None = None
) -> Tensor:
    """Local response normalisation: x / (bias + alpha * the mean square of `size` neighbouring channels) ** beta."""
    with explained("lrn", name):
        channels = x.shape[x.type.axis(1)]
        if size < 1:
            raise ShapeError(f"size must be positive, not {size}")
        before, after = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
        squares = pad(square(x), [(before, after), *[(0, 0)] * (x.rank - 2)])
        total = reduce(add, (squares[:, start : start + channels] for start in range(before + after + 1)))
        return multiply(x, power(multiply_add(total, alpha / size, float(bias)), -float(beta)), name=name)

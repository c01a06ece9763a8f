"""Convolution in any number of dimensions, with groups."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.activations import Activation, activated
from netkiln.dsl.layers.weighted import check_weights, no_bias, shape_of, term
from netkiln.dsl.layers.window import Padding, PerAxis, Window, output_extents, tap_domain, taps_inside, window
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError

#: Such a sum leaves room in 32 bits for the factors that Winograd's algorithm multiplies it by.
SMALL_SUM = 2**25


@dataclass(frozen=True)
class Conv(Layer):
    window: Window
    groups: int = 1
    #: For integers: whether inputs are within 255 of 0 and the products add up to less than SMALL_SUM in magnitude.
    has_small_sums: bool = False

    def infer(self, image: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        if weights.shape[2:] != tuple(span.taps for span in self.window):
            raise ShapeError(f"weights {weights.shape} do not fit the window {self.window}")
        if self.groups < 1 or weights.shape[0] % self.groups:
            raise ShapeError(f"the outputs of weights {weights.shape} do not divide into {self.groups} groups")
        if weights.shape[1] * self.groups != image.shape[1]:
            raise ShapeError(
                f"input {image.shape} has {image.shape[1]} channels, but weights {weights.shape}"
                f"{f' in {self.groups} groups' if self.groups > 1 else ''} take {weights.shape[1] * self.groups}"
            )
        check_weights(image, weights, bias)
        return TensorType((image.shape[0], weights.shape[0], *output_extents(self.window, image.shape)), bias.dtype)

    def operations(self, output: TensorType, image: TensorType, weights: TensorType, bias: TensorType) -> int:
        return 2 * output.size * weights.size // weights.shape[0]

    def define(self, at: Coordinates, image: Source, weights: Source, bias: Source) -> Definition:
        n, o, *position = at
        outputs, depth = weights.shape[0] // self.groups, weights.shape[1]
        domain, (*taps, i) = tap_domain(self.window, depth)
        channel = o // outputs * depth + i if self.groups > 1 else i
        pixel = taps_inside(self.window, image.shape, position, taps, domain)

        sums = hl.Func("sums")
        sums[at] = bias[o]
        sums[at] += term(image[n, channel, *pixel], weights[o, i, *taps], bias)
        return Definition(sums[at], (sums,))


def conv(
    x: Tensor,
    weights: Operand,
    bias: "Operand | None" = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: Activation = None,
    flip: bool = False,
    name: str | None = None,
) -> Tensor:
    """Slides `weights` (out, in / groups, *kernel) over `x` (batch, in, *spatial).

    `padding` is one number, one per axis, all the starts then all the ends (top, left, bottom, right), a
    (before, after) pair per axis, or "same", "same_lower" or "valid". The result is a correlation, as in every
    framework; `flip=True` turns the kernel round for a true convolution.
    """
    with explained("conv", name):
        shape = shape_of(weights)
        if len(shape) != x.rank:
            raise ShapeError(f"input {x.shape} needs weights with {x.rank} axes, not {shape}")
        layer = Conv(window(x.shape, shape[2:], stride, dilation, padding), groups)
        if flip:
            weights = weights if isinstance(weights, Tensor) else np.asarray(weights)
            weights = weights[:, :, *[slice(None, None, -1)] * (x.rank - 2)]
        offsets = no_bias(shape[:1], x.dtype) if bias is None else bias
        return activated(lambda name: layer(x, weights, offsets, name=name), activation, name)


def depthwise_conv(
    x: Tensor,
    weights: Operand,
    bias: "Operand | None" = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    activation: Activation = None,
    name: str | None = None,
) -> Tensor:
    """`conv` with one group per input channel: `weights` is (channels * multiplier, 1, *kernel)."""
    groups = x.shape[1] if x.rank > 1 else 1
    return conv(
        x,
        weights,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        activation=activation,
        name=name,
    )

"""What schedules know of each family of layers."""

import math
from collections.abc import Sequence

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.gather import Gather
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import Pool
from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.dsl.layers.resize import Resample
from netkiln.dsl.layers.window import Span
from netkiln.dsl.layers.winograd import WinogradConv
from netkiln.dsl.types import TensorType
from netkiln.schedules.padding import Branchless

#: The position of the weights among the inputs of a layer that has them.
WEIGHTS = 1
_MOST_ROW_TAPS, _MOST_ROW_DEPTH, _LONG_ROW_VECTORS = 25, 32, 6


def has_weights(layer: Layer | None) -> bool:
    return isinstance(layer, Conv | WinogradConv | Dense)


def channel_axis(layer: Layer | None, output: TensorType) -> int | None:
    """The output axis that the layer must be vectorised along, if any."""
    if isinstance(layer, Conv | WinogradConv | Pool):
        return 1
    return output.rank - 1 if isinstance(layer, Dense | Matmul) else None


def is_channelwise(layer: Layer | None, inputs: Sequence[TensorType], output: TensorType) -> bool:
    """Whether it is a window in which each output channel reads only the same input channel."""
    if isinstance(layer, Conv):
        return layer.groups > 1 and layer.groups == inputs[0].shape[1] == output.shape[1]
    return isinstance(layer, Pool)


def vector_reads(layer: Layer | None, inputs: Sequence[TensorType], output: TensorType) -> dict[int, int]:
    """The inputs that are read a vector at a time, and along which axis of each."""
    reads = {0: 1} if is_channelwise(layer, inputs, output) else {}
    if has_weights(layer):
        reads |= {WEIGHTS: 0, WEIGHTS + 1: 0}
    return {1: inputs[1].rank - 1} if isinstance(layer, Matmul) else reads


def is_pointwise(layer: Layer | None) -> bool:
    """Whether it is a 1x1 convolution that is just a matrix product."""
    return isinstance(layer, Conv) and layer.groups == 1 and set(layer.window) == {Span(1)}


def suits_rows(layer: Conv | Pool, image: TensorType, output: TensorType, lanes: int, stays_planar: bool) -> bool:
    """Whether a window over planes does better with vectors along their rows than across them."""
    row = math.prod(output.shape[2:]) if is_pointwise(layer) else output.shape[-1]
    is_small = math.prod(span.taps for span in layer.window) <= _MOST_ROW_TAPS and layer.window[-1].stride <= 2
    if not is_small or row < _LONG_ROW_VECTORS * lanes:  # the vectors at a row's ends are gathered
        return False
    if is_channelwise(layer, [image], output):
        return True
    is_shallow = isinstance(layer, Conv) and layer.groups == 1 and image.shape[1] <= _MOST_ROW_DEPTH
    return is_shallow and (output.shape[1] <= lanes // 4 or (is_pointwise(layer) and stays_planar))


def is_deep_window(layer: Layer | None, inputs: Sequence[TensorType]) -> bool:
    """Whether it is a convolution that gains more from Winograd's algorithm than a change of layout costs."""
    if not isinstance(layer, Conv) or layer.groups > 1 or len(layer.window) != 2 or min(inputs[WEIGHTS].shape[:2]) < 16:
        return False
    return layer.window[0].taps > layer.window[0].stride and all(span.dilation == 1 for span in layer.window)


def alike_axes(layer: Layer, inputs: Sequence[TensorType], output: TensorType) -> list[set[int]]:
    """Sets of axes within which it makes no difference to the layer which axis a position is counted along."""
    every = set(range(output.rank))
    match layer:
        case Elementwise():
            return [every]
        case AlongAxes(axes=axes) if layer.is_builtin:
            return [set(axes), every - set(axes)]
        case Gather(axis=axis) | Resample(axis=axis) if inputs[0].rank == output.rank:
            return [every - {axis}]
        case Pad(widths=widths):
            return [{axis for axis in every if not any(widths[axis])}]
        case Branchless(layer=window) if is_pointwise(window):
            return [every - {0, 1}]
    return []

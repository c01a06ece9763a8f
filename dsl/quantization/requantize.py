"""Shortens the way from one layer's sums to the next layer's integers."""

import math
from dataclasses import replace

import numpy as np

from netkiln.dsl.layers.activations import clip, leaky_relu, relu, relu6
from netkiln.dsl.layers.arithmetic import add, multiply, subtract
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.quantize import Dequantize, Quantize, add_bias
from netkiln.dsl.quantization.scaled import dequantized
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array

#: How many layers back a scale may be carried, to be merged with others.
_MOST_DEPTH = 4


def absorb_clip(tensor: Tensor) -> Tensor | None:
    """Rounding holds its result within bounds anyway, so a ReLU or a clip before it only moves them."""
    layer = tensor.layer
    if not isinstance(layer, Quantize) or len(tensor.inputs) < 2 or tensor.inputs[1].type.size > 1:
        return None
    x, scale = tensor.inputs
    if not (bounds := _bounds(x)):
        return None
    with np.errstate(over="ignore"):
        steps = np.array(bounds, FLOAT32) * scale.value if layer.is_inverse else np.array(bounds, FLOAT32) / scale.value
    if (np.isfinite(steps) & (np.modf(np.abs(steps))[0] == 0.5)).any():  # a tie is left to the layer's own rule
        return None
    low, high = np.clip(np.rint(steps) + layer.levels.zero, layer.levels.low, layer.levels.high).astype(int).tolist()
    return layer.with_levels(replace(layer.levels, low=low, high=high))(x.inputs[0], scale)


def _bounds(x: Tensor) -> tuple[float, float] | None:
    if clip.made(x):
        assert isinstance(x.layer, Elementwise)
        (_, low), (_, high) = x.layer.attributes
        return low, high
    return (0, math.inf) if relu.made(x) else (0, 6) if relu6.made(x) else None


def absorb_scale(tensor: Tensor) -> Tensor | None:
    """Merges the division by the output's scale into the scales of the inputs."""
    layer = tensor.layer
    if not isinstance(layer, Quantize) or len(tensor.inputs) < 2:
        return None
    x, scale = tensor.inputs[0], tensor.inputs[1].value
    if not _can_rescale(x, _MOST_DEPTH):
        return None
    return layer(_rescaled(x, scale, layer.is_inverse))


def _linear_inputs(x: Tensor) -> int:
    """How many of a layer's first inputs must be scaled to scale its result."""
    if add.made(x) or add_bias.made(x) or subtract.made(x):
        return 2
    return int(multiply.made(x) or relu.made(x) or leaky_relu.made(x))


def _can_rescale(x: Tensor, depth: int) -> bool:
    if x.is_constant or isinstance(x.layer, Dequantize):
        return x.dtype == FLOAT32 and (x.is_constant or is_private(x) or x.inputs[0].dtype.itemsize <= 2)
    count = _linear_inputs(x) if depth and is_private(x) else 0
    return count > 0 and all(_can_rescale(source, depth - 1) for source in x.inputs[:count])


def _rescaled(x: Tensor, scale: Array, is_inverse: bool) -> Tensor:
    def changed(values: Array) -> Array:
        with np.errstate(over="ignore"):  # a finite stand-in saturates all the same, and keeps 0 at 0
            return np.asarray(np.nan_to_num(values * scale if is_inverse else values / scale))

    if x.is_constant:
        return x.network.constant(changed(x.value))
    if isinstance(x.layer, Dequantize) and np.broadcast_shapes(x.shape, scale.shape) == x.shape:
        return dequantized(x.inputs[0], changed(x.inputs[1].value), x.layer.zero)
    if not (count := _linear_inputs(x)):
        return x * changed(np.ones((), FLOAT32))
    assert x.layer
    return x.layer(*(_rescaled(source, scale, is_inverse) for source in x.inputs[:count]), *x.inputs[count:])


def unshare_dequantize(tensor: Tensor) -> Tensor | None:
    """Each reader converts for itself, so that the integers are what is stored."""
    shared = [
        source
        for source in tensor.inputs
        if isinstance(source.layer, Dequantize) and source.inputs[0].dtype.itemsize <= 2 and len(source.readers) > 1
    ]
    if not isinstance(tensor.layer, Elementwise) or not (shared := [x for x in shared if not x.is_constant]):
        return None
    return tensor.layer(*(x.layer(*x.inputs) if x in shared and x.layer else x for x in tensor.inputs))


RULES = (unshare_dequantize, absorb_clip, absorb_scale)

"""Shortens the way from one layer's sums to the next layer's integers."""

import math
from dataclasses import replace

import numpy as np

from netkiln.dsl.layers.activations import clip, leaky_relu, relu, relu6
from netkiln.dsl.layers.arithmetic import add, multiply, subtract
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.quantize import Dequantize, Levels, Quantize, Recode
from netkiln.dsl.quantization.moves import picked_inputs
from netkiln.dsl.quantization.scaled import dequantized
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array, DType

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
    if (np.isfinite(steps) & (np.modf(abs(steps))[0] == 0.5)).any():  # a tie is left to the layer's own rule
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
    if add.made(x) or subtract.made(x):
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


def store_for_readers(tensor: Tensor, dtype: DType) -> Tensor | None:
    """Rounds straight into the form that products read, if any does. Other readers convert back as they load."""
    recodes = [reader.layer for reader in tensor.readers if isinstance(reader.layer, Recode)]
    wanted = next((layer for layer in recodes if layer.dtype == dtype != tensor.dtype), None)
    if not wanted or not _is_movable(tensor) or is_private(tensor):
        return None
    moved, back = _recoded(tensor, wanted), Recode.to(tensor.dtype, -wanted.offset)
    return back(moved)


def _is_movable(x: Tensor) -> bool:
    """Whether `x` is a rounding, or picks from roundings that nothing else reads."""
    parts = x.inputs[: picked_inputs(x)]
    if x.is_constant or isinstance(x.layer, Quantize):
        return True
    return bool(parts) and all(part.is_constant or (is_private(part) and _is_movable(part)) for part in parts)


def _recoded(x: Tensor, recode: Recode) -> Tensor:
    if x.is_constant:
        return x.network.constant((x.value.astype(np.int32) + recode.offset).astype(recode.dtype))
    if isinstance(x.layer, Quantize):
        return x.layer.with_levels(x.layer.levels.moved(recode.dtype, recode.offset))(*x.inputs)
    assert x.layer
    count = picked_inputs(x)
    return x.layer(*(_recoded(part, recode) for part in x.inputs[:count]), *x.inputs[count:])


def absorb_recode(tensor: Tensor) -> Tensor | None:
    layer, x = tensor.layer, tensor.inputs[0]
    if isinstance(layer, Recode):
        if (x.dtype, 0) == (layer.dtype, layer.offset):
            return x
        if isinstance(x.layer, Recode):
            return Recode.to(layer.dtype, layer.offset + x.layer.offset)(x.inputs[0])
        # What is picked stays narrow, and widens only on its way out.
        is_cheaper = isinstance(x.layer, Quantize) or layer.dtype.itemsize <= 2
        if is_private(x) and _is_movable(x) and is_cheaper:
            return _recoded(x, layer)
        return next((other for other in x.readers if other is not tensor and other.layer == layer), None)
    if not isinstance(x.layer, Recode) or x.inputs[0].dtype.kind == "f":
        return None
    if isinstance(layer, Dequantize):
        return Dequantize.around(layer.zero - x.layer.offset)(x.inputs[0], tensor.inputs[1])
    if isinstance(layer, AveragePool) and x.dtype.kind != "f":
        return replace(layer, zero=layer.zero - x.layer.offset)(x.inputs[0])
    return None


def skip_narrowing(tensor: Tensor) -> Tensor | None:
    """Integers that are made only to be dequantised can stay in float registers."""
    layer, x = tensor.layer, tensor.inputs[0]
    if not isinstance(layer, Dequantize) or not isinstance(x.layer, Quantize) or x.dtype.kind == "f":
        return None
    if not is_private(x) or not is_private(tensor) or not _fuses_into_reader(tensor):
        return None
    rounded = x.layer.with_levels(x.layer.levels.moved(FLOAT32, -layer.zero))(*x.inputs)
    return Dequantize.around(0)(rounded, tensor.inputs[1])


def _fuses_into_reader(x: Tensor) -> bool:
    """Of two layers that meet in an elementwise one, the later shares its kernel and the earlier is stored."""
    (reader,) = x.readers
    rivals = [other for other in reader.inputs if isinstance(other.layer, Dequantize) and not other.is_constant]
    fresh = [other for other in rivals if isinstance(other.inputs[0].layer, Quantize) and is_private(other.inputs[0])]
    return isinstance(reader.layer, Elementwise) and fresh[-1] is x


def pad_before_converting(tensor: Tensor) -> Tensor | None:
    """An input that is padded and then converted needs only one kernel."""
    layer, x = tensor.layer, tensor.inputs[0]
    if not isinstance(layer, Pad) or not is_private(x) or not tensor.inputs[1].is_constant:
        return None
    if not isinstance(x.layer, Quantize | Recode) or isinstance((source := x.inputs[0]).layer, Elementwise):
        return None
    value = int(tensor.inputs[1].value.item())
    if isinstance(x.layer, Recode) and source.dtype.kind != "f":
        levels = Levels.of(source.dtype)
        filler, fits = value - x.layer.offset, levels.low <= value - x.layer.offset <= levels.high
    else:
        is_uniform = all(scale.type.size == 1 for scale in x.inputs[1:])
        levels = x.layer.levels if isinstance(x.layer, Quantize) else None
        filler, fits = 0, bool(levels and is_uniform and levels.low <= value == levels.zero <= levels.high)
    return x.layer(layer(source, np.array(filler, source.dtype)), *x.inputs[1:]) if fits else None


ROUNDING_RULES = (unshare_dequantize, absorb_clip, absorb_scale)
STORAGE_RULES = (absorb_recode, skip_narrowing, pad_before_converting)

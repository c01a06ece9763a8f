"""Moves conversions past the layers that only pick or copy elements, so that those work on integers."""

import numpy as np

from netkiln.dsl.layers.concat import Concat
from netkiln.dsl.layers.gather import Gather, GatherElements
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import MaxPool
from netkiln.dsl.layers.quantize import Dequantize, Levels, Quantize
from netkiln.dsl.layers.rearrange import DepthToSpace
from netkiln.dsl.layers.reduce import Reduce
from netkiln.dsl.layers.resize import Repeat
from netkiln.dsl.layers.views import View
from netkiln.dsl.quantization.scaled import as_scaled
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor


def picked_inputs(tensor: Tensor) -> int:
    """How many of a layer's first inputs its every element is picked from, by position or by order."""
    layer = tensor.layer
    if isinstance(layer, Concat):
        return len(tensor.inputs)
    if isinstance(layer, Reduce):
        return int(layer.statistic in ("max", "min"))
    if isinstance(layer, Pad):
        return 2
    return int(isinstance(layer, View | MaxPool | Repeat | Gather | GatherElements | DepthToSpace))


def sink_dequantize(tensor: Tensor) -> Tensor | None:
    """pick(dequantize(q)) is dequantize(pick(q))."""
    if not (count := picked_inputs(tensor)) or not (x := as_scaled(first := tensor.inputs[0])) or x.scale.size > 1:
        return None
    parts = []
    for source in tensor.inputs[:count]:
        if source.layer == first.layer and _has_scale_of(source, first) and source.inputs[0].dtype == x.levels.dtype:
            parts.append(source.inputs[0])
        elif source.is_constant and not source.value.any():
            parts.append(tensor.network.constant(np.full(source.shape, x.levels.zero, x.levels.dtype)))
        else:
            return None
    assert tensor.layer
    assert first.layer
    return first.layer(tensor.layer(*parts, *tensor.inputs[count:]), first.inputs[1])


def hoist_quantize(tensor: Tensor) -> Tensor | None:
    """quantize(pick(x)) is pick(quantize(x)), which brings the rounding to a producer that it can fuse into."""
    if not isinstance(tensor.layer, Quantize) or tensor.inputs[1].type.size > 1:
        return None
    picked, scale = tensor.inputs
    if not (count := picked_inputs(picked)) or not is_private(picked):
        return None
    if count == 1 and not (is_private(picked.inputs[0]) and picked.inputs[0].layer):
        return None
    assert picked.layer
    return picked.layer(*(tensor.layer(part, scale) for part in picked.inputs[:count]), *picked.inputs[count:])


def drop_round_trip(tensor: Tensor) -> Tensor | None:
    """quantize(dequantize(q)) is q, where both have one scale and zero point."""
    if not isinstance(tensor.layer, Quantize) or not isinstance((real := tensor.inputs[0]).layer, Dequantize):
        return None
    is_same = tensor.layer.levels == Levels.of(tensor.dtype, real.layer.zero) and real.inputs[0].dtype == tensor.dtype
    return real.inputs[0] if is_same and not tensor.layer.is_inverse and _has_scale_of(tensor, real) else None


def merge_conversions(tensor: Tensor) -> Tensor | None:
    """Files often convert a tensor once for each of its readers."""
    if not isinstance(tensor.layer, Quantize | Dequantize):
        return None
    twins = (other for other in tensor.inputs[0].readers if other is not tensor and other.layer == tensor.layer)
    return next((other for other in twins if _has_scale_of(other, tensor)), None)


def _has_scale_of(conversion: Tensor, other: Tensor) -> bool:
    return np.array_equal(conversion.inputs[1].value, other.inputs[1].value)


RULES = (sink_dequantize, drop_round_trip, merge_conversions, hoist_quantize)

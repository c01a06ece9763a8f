"""Chooses the type that each quantised tensor is stored in. No rule here changes a value."""

from dataclasses import replace

import numpy as np

from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.quantize import Dequantize, Levels, Quantize, Recode
from netkiln.dsl.quantization.moves import picked_inputs
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, DType


def store_for_readers(tensor: Tensor, dtype: DType) -> Tensor | None:
    """Rounds straight into the form that products read, if any does. Other readers convert back as they load."""
    recodes = [reader.layer for reader in tensor.readers if isinstance(reader.layer, Recode)]
    wanted = next((layer for layer in recodes if layer.dtype == dtype != tensor.dtype), None)
    if not wanted or not _is_movable(tensor) or is_private(tensor):
        return None
    return Recode.to(tensor.dtype, -wanted.offset)(_recoded(tensor, wanted))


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


RULES = (absorb_recode, skip_narrowing, pad_before_converting)

"""Chooses the type that each quantised tensor is stored in. No rule here changes a value."""

from dataclasses import replace
from functools import partial

import numpy as np

from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.quantize import Dequantize, Levels, Quantize, Recode
from netkiln.dsl.quantization.moves import picked_inputs
from netkiln.dsl.rewrites import Rule
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, DType


def store_for_readers(tensor: Tensor, dtype: DType) -> Tensor | None:
    """Rounds straight into the form that products read, if any does. Other readers convert back as they load."""
    recodes = [reader.layer for reader in tensor.readers if isinstance(reader.layer, Recode)]
    wanted = next((layer for layer in recodes if layer.dtype == dtype != tensor.dtype), None)
    if not wanted or not _is_movable(tensor):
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


def sink_recode(tensor: Tensor, dtype: DType) -> Tensor | None:
    """What is picked from integers in the form that products read stays in that form."""
    x = tensor.inputs[0]
    if picked_inputs(tensor) != 1 or not isinstance(x.layer, Recode) or x.inputs[0].dtype != dtype:
        return None
    assert tensor.layer
    return x.layer(tensor.layer(x.inputs[0], *tensor.inputs[1:]))


def merge_recodes(tensor: Tensor) -> Tensor | None:
    """Merges a change of form into a reader that subtracts a zero point, or changes the form again."""
    layer, x = tensor.layer, tensor.inputs[0]
    if isinstance(layer, Recode) and (x.dtype, 0) == (layer.dtype, layer.offset):
        return x
    if not isinstance(x.layer, Recode):
        twins = (other for other in x.readers if other is not tensor and other.layer == layer)
        return next(twins, None) if isinstance(layer, Recode) else None
    if isinstance(layer, Recode):
        return Recode.to(layer.dtype, layer.offset + x.layer.offset)(x.inputs[0])
    if isinstance(layer, Dequantize):
        return Dequantize.around(layer.zero - x.layer.offset)(x.inputs[0], tensor.inputs[1])
    if isinstance(layer, AveragePool) and layer.zero is not None:
        return replace(layer, zero=layer.zero - x.layer.offset)(x.inputs[0])
    return None


def round_into_form(tensor: Tensor) -> Tensor | None:
    """A rounding with one reader gives just the form that it wants. What is picked stays narrow until then."""
    layer, x = tensor.layer, tensor.inputs[0]
    if not isinstance(layer, Recode) or not is_private(x) or not _is_movable(x):
        return None
    return _recoded(x, layer) if isinstance(x.layer, Quantize) or layer.dtype.itemsize <= 2 else None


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
    filler = _before_conversion(int(tensor.inputs[1].value.item()), x)
    return None if filler is None else x.layer(layer(source, np.array(filler, source.dtype)), *x.inputs[1:])


def _before_conversion(value: int, converted: Tensor) -> int | None:
    """A number that the conversion turns into `value`."""
    layer, (source, *scales) = converted.layer, converted.inputs
    if isinstance(layer, Recode):
        held = Levels.of(source.dtype)
        return value - layer.offset if held.low <= value - layer.offset <= held.high else None
    assert isinstance(layer, Quantize)
    is_zero = layer.levels.low <= value == layer.levels.zero <= layer.levels.high
    return 0 if is_zero and all(scale.type.size == 1 for scale in scales) else None


def phases(dtype: DType) -> list[tuple[Rule, ...]]:
    """For a target whose products read `dtype`."""
    return [
        (partial(store_for_readers, dtype=dtype), partial(sink_recode, dtype=dtype), merge_recodes),
        (round_into_form, skip_narrowing, pad_before_converting),
    ]

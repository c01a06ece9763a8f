"""Products of bytes that were widened to int32 first, as dynamic quantisation has them. Dot products can do those too.

The zero point is known only at run time, so it comes out afterwards: sum((x - zero) * w) = sum(x * w) - zero * sum(w).
"""

from dataclasses import replace

import numpy as np

from netkiln.dsl.layers.arithmetic import subtract
from netkiln.dsl.layers.cast import Cast, cast
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.quantize import Levels
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.layers.window import unpadded
from netkiln.dsl.quantization.products import Arithmetic, Parameters, convolved, multiplied
from netkiln.dsl.quantization.scaled import Scaled
from netkiln.dsl.tensor import Tensor


def is_product(tensor: Tensor) -> bool:
    return isinstance(tensor.layer, Conv | Matmul) and tensor.dtype == np.int32


def narrow_product(tensor: Tensor, arithmetic: Arithmetic) -> Tensor | None:
    layer = tensor.layer
    if not is_product(tensor) or tensor.inputs[0].dtype != np.int32:
        return None
    wide, weights, *bias = tensor.inputs
    x, *zero = map(_bytes_behind, wide.inputs if subtract.made(wide) else [wide])
    if x is None or x.shape != wide.shape or any(z is None or z.type.size > 1 or z.dtype != x.dtype for z in zero):
        return None
    if not all(part.is_constant for part in (weights, *bias)) or (isinstance(layer, Matmul) and weights.rank > 2):
        return None
    values = (weights.value if bias else weights.value.T).astype(np.int64)
    if abs(values).max() >= 2**15:
        return None
    one, offset = np.ones(()), next((reshape(z, ()) for z in zero if z), None)
    found = Parameters(values, bias[0].value.astype(np.int64) if bias else np.zeros(len(values), np.int64), one, one)
    if isinstance(layer, Conv):
        if offset and any(map(any, widths := [(span.before, span.after) for span in layer.window])):
            x = pad(x, widths, value=offset)
            layer = replace(layer, window=unpadded(layer.window))
        sums = convolved(layer, Scaled(x, Levels.of(x.dtype), one), found, arithmetic)
    else:
        sums = multiplied(Scaled(x, Levels.of(x.dtype), one), found, arithmetic)
    totals = values.sum(tuple(range(1, values.ndim))).reshape(-1, *[1] * (values.ndim - 2)).astype(np.int32)
    return cast(sums, np.int32) - cast(offset, np.int32) * totals if offset else cast(sums, np.int32)


def _bytes_behind(wide: Tensor) -> Tensor | None:
    narrow = wide.inputs[0] if isinstance(wide.layer, Cast) else wide
    return narrow if narrow.dtype in (np.uint8, np.int8) else None

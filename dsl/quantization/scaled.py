"""Finds the integers behind a float tensor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netkiln.dsl.layers.pool import MaxPool
from netkiln.dsl.layers.quantize import Dequantize, Levels, Quantize, Recode
from netkiln.dsl.layers.views import View
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array, DType


class Scaled(NamedTuple):
    """(integers - levels.zero) * scale."""

    integers: Tensor
    levels: Levels
    scale: Array

    def recoded(self, dtype: DTypeLike, offset: int) -> "Scaled":
        if (self.levels.dtype, 0) == (dtype, offset):
            return self
        return Scaled(Recode.to(dtype, offset)(self.integers), self.levels.moved(dtype, offset), self.scale)

    def centred(self, dtype: DTypeLike) -> Tensor:
        """The integers less their zero point, in a type that is wide enough."""
        return self.recoded(dtype, -self.levels.zero).integers


def as_scaled(tensor: Tensor) -> Scaled | None:
    """The 8-bit or 16-bit integers that `tensor` dequantises."""
    if not isinstance(tensor.layer, Dequantize) or (integers := tensor.inputs[0]).dtype.itemsize > 2:
        return None
    source = integers
    while isinstance(source.layer, View | MaxPool):
        source = source.inputs[0]
    whole = source.layer.levels if isinstance(source.layer, Quantize) else Levels.of(integers.dtype)
    levels = Levels(integers.dtype, tensor.layer.zero, whole.low, whole.high)
    return Scaled(integers, levels, tensor.inputs[1].value)


def constant_integers(tensor: Tensor) -> tuple[Array, Array] | None:
    """A dequantised constant, or a view of one, as its integers less their zero point and a scale for each."""
    if isinstance(tensor.layer, View) and (inner := constant_integers(tensor.inputs[0])):
        return tensor.layer.view(inner[0]), tensor.layer.view(inner[1])
    if not tensor.is_constant or not isinstance(tensor.layer, Dequantize):
        return None
    integers, scale = tensor.inputs
    return integers.value.astype(np.int64) - tensor.layer.zero, np.broadcast_to(scale.value, tensor.shape)


def dequantized(integers: Tensor, scale: ArrayLike, zero: int = 0) -> Tensor:
    return Dequantize.around(zero)(integers, integers.network.constant(np.asarray(scale, FLOAT32)))


def exact_type(largest: float, allows_float: bool) -> DType:
    """The quickest type that adds up integers without error, if no sum is larger in magnitude than `largest`."""
    return FLOAT32 if allows_float and largest <= 2**24 else np.dtype("int32" if largest < 2**31 else "int64")

"""Tests for the values that a step must refuse. They look at bits, since kernels assume that no float is NaN."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Index, Source
from netkiln.dsl.layers.reduce import AlongAxes
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType

_INFINITY_BITS, _SIGN_BIT = 0x7F800000, 31


@dataclass(frozen=True)
class AnyReaches(AlongAxes):
    """1 if the 32 bits of any element, as an unsigned number, are `limit` or more."""

    limit: int
    ignores_sign: bool

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.collapsed(x), np.dtype("int32"))

    def define(self, at: Coordinates, x: Source) -> Definition:
        def bits(index: Index) -> hl.Expr:
            value = hl.reinterpret(hl.UInt(32), x[index])
            return value & (2**_SIGN_BIT - 1) if self.ignores_sign else value

        largest = self.fold("max", at, x, bits)
        return Definition(largest[self.kept(at)] >= self.limit, (largest,))


def any_outside(x: Tensor, limit: int = _INFINITY_BITS, ignores_sign: bool = False) -> Tensor:
    """Whether any integer is not from 0 to `limit` - 1; by default, whether any float is negative or not finite."""
    x = x if x.rank else x[None]
    return AnyReaches(tuple(range(x.rank)), limit, ignores_sign)(x)


def any_non_finite(x: Tensor) -> Tensor:
    return any_outside(x, ignores_sign=True)

"""Picking elements by their positions."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.network import explained, network_of
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class _Picking(Layer):
    axis: int

    def check(self, x: TensorType, indices: TensorType) -> None:
        x.check_axes(self.axis)
        if indices.dtype.kind not in "iu":
            raise ShapeError(f"the indices must be integers, not {indices}")

    def operations(self, output: TensorType, x: TensorType, indices: TensorType) -> int:
        return 0

    def position(self, index: hl.Expr, x: Source) -> hl.Expr:
        extent = x.shape[self.axis]
        # Clamping first keeps what follows from overflowing, whatever the type and value of the index.
        index = hl.i32(hl.clamp(index if index.type() == hl.Int(32) else hl.i64(index), -extent, extent - 1))
        return hl.clamp(hl.select(index < 0, index + extent, index), 0, extent - 1)


@dataclass(frozen=True)
class Gather(_Picking):
    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self.check(x, indices)
        return TensorType((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def define(self, at: Coordinates, x: Source, indices: Source) -> hl.Expr:
        end = self.axis + indices.type.rank
        return x[*at[: self.axis], self.position(indices[at[self.axis : end]], x), *at[end:]]


@dataclass(frozen=True)
class GatherElements(_Picking):
    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self.check(x, indices)
        if indices.rank != x.rank or np.delete(np.greater(indices.shape, x.shape), self.axis).any():
            raise ShapeError(f"indices {indices.shape} must fit within {x.shape}, except along axis {self.axis}")
        return TensorType(indices.shape, x.dtype)

    def define(self, at: Coordinates, x: Source, indices: Source) -> hl.Expr:
        return x[*at[: self.axis], self.position(indices[at], x), *at[self.axis + 1 :]]


def _pick(kind: type[_Picking], x: Operand, indices: Operand, axis: int, name: str | None) -> Tensor:
    x, indices = map(network_of([x, indices]).tensor, (x, indices))
    with explained("gather", name):
        layer, extent = kind(x.type.axis(axis)), x.shape[axis]
        layer.check(x.type, indices.type)
        if indices.is_constant and not -extent <= int(indices.value.min()) <= int(indices.value.max()) < extent:
            raise ShapeError(f"the indices reach outside axis {axis} of {x.shape}")
        return layer(x, indices, name=name)


def gather(x: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> Tensor:
    """NumPy's `take`. Negative indices count from the end; one outside the axis at run time takes the nearest end."""
    return _pick(Gather, x, indices, axis, name)


def gather_elements(x: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> Tensor:
    """NumPy's `take_along_axis`, with indices treated as in `gather`."""
    return _pick(GatherElements, x, indices, axis, name)

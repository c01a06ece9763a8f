"""Concatenation. On a CPU it runs no code: each producer writes into its own range of the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.network import explained, network_of
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class Concat(Layer):
    axis: int

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        def with_extent(part: TensorType, extent: int) -> TensorType:
            return TensorType((*part.shape[: self.axis], extent, *part.shape[self.axis + 1 :]), part.dtype)

        first.check_axes(self.axis)
        for part in rest:
            if part.rank != first.rank or with_extent(part, 1) != with_extent(first, 1):
                raise ShapeError(f"{first} and {part} must be alike except along axis {self.axis}")
        return with_extent(first, sum(part.shape[self.axis] for part in (first, *rest)))

    def operations(self, output: TensorType, *parts: TensorType) -> int:
        return 0

    def define(self, at: Coordinates, *parts: Source) -> hl.Expr:
        def joined(parts: Sequence[Source], position: hl.Expr) -> hl.Expr:
            if len(parts) == 1:
                inside = hl.clamp(position, 0, parts[0].shape[self.axis] - 1)
                return parts[0][*at[: self.axis], inside, *at[self.axis + 1 :]]
            half = len(parts) // 2
            split = sum(part.shape[self.axis] for part in parts[:half])
            return hl.select(position < split, joined(parts[:half], position), joined(parts[half:], position - split))

        return joined(parts, at[self.axis])


def concat(parts: Sequence[Operand], axis: int = 1, *, name: str | None = None) -> Tensor:
    """Joins tensors along `axis`, the channels by default."""
    network_of(parts)
    first = next(part for part in parts if isinstance(part, Tensor))
    with explained("concat", name):
        return Concat(first.type.axis(axis))(*parts, name=name)

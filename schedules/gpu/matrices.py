"""Convolutions, dense layers and matrix products, all seen as one batch of matrix products.

Numbering the pixels of a map from 0, rather than by row and column, lets tiles fit a 7x7 map as well as any other.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Index, Source
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.views import ravel, unravel
from netkiln.dsl.types import literal
from netkiln.schedules.padding import padded
from netkiln.schedules.spec import StageSpec


@dataclass(frozen=True)
class Matrices(ABC):
    """result[batch, row, column] is the sum of left * right over `taps` by `depth` terms, plus any bias."""

    spec: StageSpec
    batches: int
    rows: int
    columns: int
    taps: int
    depth: int
    #: The axis of the first input that the depth runs along.
    depth_axis: int

    @abstractmethod
    def left(self, source: Source, batch: hl.Expr, row: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr: ...

    @abstractmethod
    def right(self, source: Source, batch: hl.Expr, column: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr: ...

    @abstractmethod
    def place(self, batch: hl.Expr, row: hl.Expr, column: hl.Expr) -> Index:
        """The layer's own coordinates of an element of the result."""

    @property
    def column_axis(self) -> int:
        """The axis of the layer's result that the columns run along."""
        assert self.spec.channel_axis is not None
        return self.spec.channel_axis

    @property
    def is_packed(self) -> bool:
        """Whether the right matrix is stored in panels, padded to the width of a block."""
        return self.spec.packs_weights and self.batches == 1


class _OfConv(Matrices):
    def left(self, source: Source, batch: hl.Expr, row: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        window = self.spec.window
        n, _, *pixel = self.place(batch, row, hl.i32(0))
        taps = unravel(tap, tuple(span.taps for span in window))
        at = [span.position(*pair) + span.before for span, *pair in zip(window, pixel, taps, strict=True)]
        return padded(source, window, literal(0, source.dtype))[n, batch * self.depth + i, *at]

    def right(self, source: Source, batch: hl.Expr, column: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        return source[batch * self.columns + column, i, *unravel(tap, source.shape[2:])]

    def place(self, batch: hl.Expr, row: hl.Expr, column: hl.Expr) -> Index:
        n, *pixel = unravel(row, (self.spec.shape[0], *self.spec.shape[2:]))
        return [n, batch * self.columns + column, *pixel]


class _OfDense(Matrices):
    def _feature(self, tap: hl.Expr, i: hl.Expr) -> Index:
        first, shape = len(self.spec.shape) - 1, self.spec.operands[0].type.shape
        feature = list(unravel(tap, (*shape[first : self.depth_axis], *shape[self.depth_axis + 1 :])))
        feature.insert(self.depth_axis - first, i)
        return feature

    def left(self, source: Source, batch: hl.Expr, row: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        return source[*unravel(row, self.spec.shape[:-1]), *self._feature(tap, i)]

    def right(self, source: Source, batch: hl.Expr, column: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        return source[
            column, ravel(self._feature(tap, i), self.spec.operands[0].type.shape[len(self.spec.shape) - 1 :])
        ]

    def place(self, batch: hl.Expr, row: hl.Expr, column: hl.Expr) -> Index:
        return [*unravel(row, self.spec.shape[:-1]), column]


class _OfMatmul(Matrices):
    def left(self, source: Source, batch: hl.Expr, row: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        return source.broadcast(self.place(batch, row, i))

    def right(self, source: Source, batch: hl.Expr, column: hl.Expr, tap: hl.Expr, i: hl.Expr) -> hl.Expr:
        return source.broadcast(self.place(batch, i, column))

    def place(self, batch: hl.Expr, row: hl.Expr, column: hl.Expr) -> Index:
        return [*unravel(batch, self.spec.shape[:-2]), row, column]


def as_matrices(spec: StageSpec) -> Matrices | None:
    """None if the stage's anchor is no such layer."""
    layer, shape, size = spec.anchor, spec.shape, spec.output.type.size
    if type(layer) not in (Conv, Dense, Matmul) or spec.is_channelwise:
        return None
    x, weights = (operand.type.shape for operand in spec.operands[:2])
    if isinstance(layer, Conv):
        columns = shape[1] // layer.groups
        return _OfConv(spec, layer.groups, size // shape[1], columns, math.prod(weights[2:]), weights[1], 1)
    if isinstance(layer, Dense):
        axis = next((axis for axis in spec.operands[0].layout.order if axis >= layer.axis), layer.axis)
        return _OfDense(spec, 1, size // shape[-1], shape[-1], weights[1] // x[axis], x[axis], axis)
    return _OfMatmul(spec, math.prod(shape[:-2]), shape[-2], shape[-1], 1, x[-1], len(x) - 1)

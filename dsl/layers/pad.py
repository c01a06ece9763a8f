"""Padding with a constant, or with the tensor's own values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


def _edge(position: hl.Expr, extent: int) -> hl.Expr:
    return hl.clamp(hl.likely(position), 0, extent - 1)


def _mirrored(position: hl.Expr, extent: int, repeats_edge: bool) -> hl.Expr:
    turn = 2 * extent - 2 + repeats_edge
    phase = position % max(turn + repeats_edge, 1)
    return _outside(position, extent, hl.min(phase, turn - phase))


def _outside(position: hl.Expr, extent: int, substitute: hl.Expr) -> hl.Expr:
    """`likely` gives the inside a loop of its own, and the clamp only tells Halide the bounds."""
    is_inside = (position >= 0) & (position < extent)
    return hl.select(is_inside, _edge(position, extent), hl.clamp(substitute, 0, extent - 1))


#: For each mode, the position within an extent that a position anywhere reads.
_POSITIONS: dict[str, Callable[[hl.Expr, int], hl.Expr]] = {
    "constant": _edge,
    "edge": _edge,
    "reflect": lambda position, extent: _mirrored(position, extent, False),
    "symmetric": lambda position, extent: _mirrored(position, extent, True),
    "wrap": lambda position, extent: _outside(position, extent, position % extent),
}


@dataclass(frozen=True)
class Pad(Layer):
    #: What is added before and after, along each axis.
    widths: tuple[tuple[int, int], ...]
    mode: str

    def infer(self, x: TensorType, value: TensorType) -> TensorType:
        if value.size != 1 or value.dtype != x.dtype:
            raise ShapeError(f"the value must be one {x.dtype}, not {value}")
        if np.min(self.widths) < 0:
            raise ShapeError(f"widths {self.widths} are negative")
        return TensorType(tuple(n + sum(width) for n, width in zip(x.shape, self.widths, strict=True)), x.dtype)

    def operations(self, output: TensorType, x: TensorType, value: TensorType) -> int:
        return 0

    def define(self, at: Coordinates, x: Source, value: Source) -> hl.Expr:
        padded = [axis for axis, width in enumerate(self.widths) if any(width)]
        positions = [at[axis] - before for axis, (before, _) in enumerate(self.widths)]
        inside = _POSITIONS[self.mode]
        result = x[[inside(p, x.shape[axis]) if axis in padded else p for axis, p in enumerate(positions)]]
        fill = value[[0] * value.type.rank]
        for axis in padded if self.mode == "constant" else ():
            position, extent = positions[axis], x.shape[axis]
            if x.run[1] > 1 and axis != x.run[0] and not result.type().is_bool():
                result = _unless_negative(position | (extent - 1 - position), result, fill)
            else:
                result = hl.select((position >= 0) & (position < extent), hl.likely(result), fill)
        return result


def _unless_negative(test: hl.Expr, value: hl.Expr, otherwise: hl.Expr) -> hl.Expr:
    """A select for a whole vector. AVX-512 would make it a masked load, which reads memory at half the speed."""
    word = hl.Int(value.type().bits())
    mask, own, other = hl.cast(word, test >> 31), hl.reinterpret(word, value), hl.reinterpret(word, otherwise)
    return hl.reinterpret(value.type(), own ^ ((own ^ other) & mask))


def pad(
    x: Tensor,
    widths: Sequence[Sequence[int]],
    mode: str = "constant",
    value: Operand = 0,
    *,
    name: str | None = None,
) -> Tensor:
    """Extends the last `len(widths)` axes, each by a (before, after) pair. A negative width crops first.

    `mode` is "constant" (fills with `value`), "edge", "reflect", "symmetric" or "wrap", as in NumPy.
    """
    with explained("pad", name):
        given = np.asarray(widths)
        if given.dtype.kind not in "iu" or given.shape[1:] != (2,) or len(given) > x.rank:
            raise ShapeError(f"input {x.shape} needs up to {x.rank} (before, after) pairs of integers, not {widths}")
        if mode not in _POSITIONS:
            raise ShapeError(f"mode {mode!r} is not one of {', '.join(_POSITIONS)}")
        pairs = [[0, 0]] * (x.rank - len(given)) + given.tolist()
        if (given < 0).any():
            x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
        if (given <= 0).all():
            return reshape(x, x.shape, name=name)
        layer = Pad(tuple((max(before, 0), max(after, 0)) for before, after in pairs), mode)
        return layer(x, value if isinstance(value, Tensor) else np.asarray(value).astype(x.dtype), name=name)

"""Layers that only renumber their input's elements. They cost nothing wherever strides can express them."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Index, Layer, Source
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, Shape, TensorType
from netkiln.errors import ShapeError


class View(Layer):
    """A layer that NumPy can do to an array. That gives its shape rule and its strides."""

    @abstractmethod
    def view(self, array: Array, copy: bool | None = None) -> Array:
        """With `copy=False`, raises ValueError if no strides over the same memory give the result."""

    def inverse(self, x: TensorType) -> "View | None":
        """The view that gives the input back, if this one keeps each element exactly once."""
        return None

    def is_explicit(self, x: TensorType) -> bool:
        """NumPy also counts from the end and clips, where a definition takes its attributes as they are."""
        return True

    def infer(self, x: TensorType) -> TensorType:
        with suppress(ValueError, IndexError):
            if self.is_explicit(x):
                return TensorType(self.view(outline(x.shape)).shape, x.dtype)
        raise ShapeError(f"shape {x.shape} does not fit {self}")

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 0


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def view(self, array: Array, copy: bool | None = None) -> Array:
        return np.reshape(array, self.shape, copy=copy)

    def is_explicit(self, x: TensorType) -> bool:
        return min(self.shape, default=0) >= 0

    def inverse(self, x: TensorType) -> View:
        return Reshape(x.shape)

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        # Each run of axes with the same size on both sides is renumbered alone, which keeps the indices simple.
        index: list[hl.Expr] = []
        for old, new in matching_runs(x.shape, self.shape):
            index += unravel(ravel(at[new], self.shape[new]), x.shape[old])
        return x[index]


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def view(self, array: Array, copy: bool | None = None) -> Array:
        return array.transpose(self.order)

    def is_explicit(self, x: TensorType) -> bool:
        return min(self.order, default=0) == 0

    def inverse(self, x: TensorType) -> View:
        return Transpose(tuple(map(self.order.index, range(x.rank))))

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        return x[[at[self.order.index(axis)] for axis in range(len(at))]]


@dataclass(frozen=True)
class Slice(View):
    """Keeps the positions in `ranges` along each axis."""

    ranges: tuple[range, ...]

    def view(self, array: Array, copy: bool | None = None) -> Array:
        return array[
            *(slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step) for kept in self.ranges), ...
        ]

    def is_explicit(self, x: TensorType) -> bool:
        ends = zip(self.ranges, x.shape, strict=True)
        return all(kept[0] in range(extent) and kept[-1] in range(extent) for kept, extent in ends)

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        return x[[position * kept.step + kept.start for position, kept in zip(at, self.ranges, strict=True)]]


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def view(self, array: Array, copy: bool | None = None) -> Array:
        return np.broadcast_to(array, self.shape)

    def define(self, at: Coordinates, x: Source) -> hl.Expr:
        return x.broadcast(at)


def outline(shape: Sequence[int]) -> Array:
    """An array that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(False, shape)


def ravel(index: Index, shape: Shape) -> hl.Expr:
    """The row-major position of `index`."""
    return sum((at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index) if shape[axis] > 1), hl.i32(0))


def unravel(position: hl.Expr, shape: Shape) -> list[hl.Expr]:
    """The index at a row-major position."""
    index = [position // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return [
        at % extent if math.prod(shape[:axis]) > 1 else at
        for axis, (at, extent) in enumerate(zip(index, shape, strict=True))
    ]


def matching_runs(old: Shape, new: Shape) -> list[tuple[slice, slice]]:
    """Splits two shapes of one size into the shortest runs of axes that are of equal size."""
    runs, i, j = [], 0, 0
    for size in sorted(
        {math.prod(old[:k]) for k in range(len(old) + 1)} & {math.prod(new[:k]) for k in range(len(new) + 1)}
    ):
        old_end, new_end = (max(k for k in range(len(s) + 1) if math.prod(s[:k]) == size) for s in (old, new))
        runs.append((slice(i, old_end), slice(j, new_end)))
        i, j = old_end, new_end
    return runs


def reshape(x: Tensor, shape: Sequence[int], *, name: str | None = None) -> Tensor:
    """The same elements in row-major order. One extent may be -1."""
    with explained("reshape", name):
        layer = Reshape(tuple(map(int, shape)))
        with suppress(ValueError):  # the layer then says that it does not fit
            layer = Reshape(layer.view(outline(x.shape)).shape)
        return layer(x, name=name)


def flatten(x: Tensor, axis: int = 1, *, name: str | None = None) -> Tensor:
    """Merges `axis` and all later axes into one."""
    with explained("flatten", name):
        return reshape(x, (*x.shape[: x.type.axis(axis)], -1), name=name)


def transpose(x: Tensor, order: Sequence[int] | None = None, *, name: str | None = None) -> Tensor:
    """Output axis `i` is input axis `order[i]`. By default the axes are reversed."""
    with explained("transpose", name):
        return Transpose(tuple(map(x.type.axis, range(x.rank)[::-1] if order is None else order)))(x, name=name)


def transpose_matrices(x: Tensor) -> Tensor:
    """Swaps the last two axes."""
    return transpose(x, (*range(x.rank - 2), -1, -2))


def broadcast_to(x: Tensor, shape: Sequence[int], *, name: str | None = None) -> Tensor:
    """Repeats `x` along the axes where it has extent 1, as in NumPy."""
    return Broadcast(tuple(map(int, shape)))(x, name=name)


def index(x: Tensor, key: Any, *, name: str | None = None) -> Tensor:
    """`x[key]`, for NumPy's basic indexing: integers, slices, `...` and `None`."""
    items = key if isinstance(key, tuple) else (key,)
    with explained("index", name):
        if not all(item is None or item is ... or isinstance(item, int | np.integer | slice) for item in items):
            raise ShapeError("a tensor takes only integers, slices, `...` and None as indices")
        try:
            shape = outline(x.shape)[key].shape
        except (IndexError, TypeError, ValueError) as error:
            raise ShapeError(f"shape {x.shape} cannot take the index {key}: {error}") from None
        per_axis = [item for item in items if item is not None]
        gap = per_axis.index(...) if ... in per_axis else len(per_axis)
        per_axis[gap : gap + 1] = [slice(None)] * (x.rank - sum(item is not ... for item in per_axis))
        kept = [range(extent)[item] for extent, item in zip(x.shape, per_axis, strict=True)]
        if range(0) in kept:
            raise ShapeError(f"the index {key} leaves nothing of shape {x.shape}")
        ranges = tuple(map(_as_range, kept))
        if shape == tuple(map(len, ranges)):
            return Slice(ranges)(x, name=name)
        return reshape(Slice(ranges)(x), shape, name=name)


def _as_range(kept: int | range) -> range:
    """A step that is never taken may be of any size, so it is dropped."""
    if isinstance(kept, range):
        return kept if len(kept) > 1 else _as_range(kept[0])
    return range(kept, kept + 1)

"""The family of layers that gather statistics along some axes, and the plain reductions."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Definition, Index, Layer, Source
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Shape, TensorType, literal
from netkiln.errors import ShapeError
from netkiln.rounding import round_up

Axes = int | Sequence[int] | None

#: How each kind of fold takes in one more value.
FOLDS: dict[str, Callable[[hl.Expr, hl.Expr], hl.Expr]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": hl.max,
    "min": hl.min,
}
#: What a fold starts from. The others start from their first term, which may be infinite where no literal can be.
_IDENTITIES = {"sum": 0, "prod": 1}


@dataclass(frozen=True)
class AlongAxes(Layer):
    """A layer whose steps are folds along `axes`, made by `fold`, or plain Funcs over all or the other axes.

    Schedules rely on that form to vectorise it, whichever axis is contiguous.
    """

    axes: tuple[int, ...]

    def kept(self, at: Coordinates) -> Coordinates:
        """The coordinates that a statistic depends on."""
        return tuple(variable for axis, variable in enumerate(at) if axis not in self.axes)

    def count(self, x: Source | TensorType) -> int:
        return math.prod(x.shape[axis] for axis in self.axes)

    def fold(self, kind: str, at: Coordinates, x: Source, term: Callable[[Index], hl.Expr] | None = None) -> hl.Func:
        """A Func over `kept(at)` that folds `term(index)`, or `x` itself, along the axes."""
        along, width = x.run
        domain = hl.RDom([(0, round_up(x.shape[axis], width if axis == along else 1)) for axis in self.axes])
        index = [domain[self.axes.index(axis)] if axis in self.axes else at[axis] for axis in range(len(at))]
        term, is_new = term or x.__getitem__, hl.cast(hl.Bool(), 1)
        if along in self.axes and x.shape[along] % width:  # the last run steps back, which is quicker than a mask
            start = index[along] // width * width
            index[along] = hl.min(hl.likely(start), x.shape[along] - width) + index[along] % width
            is_new = index[along] >= start
        first = term([0 if axis in self.axes else variable for axis, variable in enumerate(at)])
        initial = hl.cast(first.type(), _IDENTITIES[kind]) if kind in _IDENTITIES else first
        total, row = hl.Func(kind), self.kept(at)
        total[row] = initial
        value = hl.select(is_new, term(index), initial) if kind in _IDENTITIES else term(index)
        total[row] = FOLDS[kind](total[row], value)
        return total

    def of_floats(self, x: TensorType) -> TensorType:
        x.check_axes(*self.axes)
        if x.dtype.kind != "f" or not self.axes:
            raise ShapeError(f"the input must hold floats along at least one axis, not {x}")
        return x

    def collapsed(self, x: TensorType) -> Shape:
        x.check_axes(*self.axes)
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x.shape))


@dataclass(frozen=True)
class Reduce(AlongAxes):
    """Leaves each reduced axis with extent 1."""

    statistic: str

    @property
    def kind(self) -> str:
        return f"reduce_{self.statistic}"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.collapsed(x), x.dtype)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return x.size

    def define(self, at: Coordinates, x: Source) -> Definition:
        total = self.fold("sum" if self.statistic == "mean" else self.statistic, at, x)
        value = total[self.kept(at)]
        if self.statistic == "mean":
            count = literal(self.count(x), x.dtype)
            value = value / count if x.dtype.kind == "f" else hl.div_round_to_zero(value, count)
        return Definition(value, (total,))


@dataclass(frozen=True)
class Variance(AlongAxes):
    """The mean squared distance from the mean. It leaves each reduced axis with extent 1."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.collapsed(self.of_floats(x)), x.dtype)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 4 * x.size

    def define(self, at: Coordinates, x: Source) -> Definition:
        row, share = self.kept(at), literal(1 / self.count(x), x.dtype)
        total = self.fold("sum", at, x)
        squares = self.fold("sum", at, x, lambda index: (x[index] - total[row] * share) ** 2)
        return Definition(squares[row] * share, (total, squares))


@dataclass(frozen=True)
class ArgReduce(AlongAxes):
    """The position of the extreme along one axis: first the extreme, then the first or last place that has it."""

    statistic: str
    prefers_last: bool

    @property
    def kind(self) -> str:
        return f"arg{self.statistic}"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.collapsed(x), np.dtype("int64"))

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 2 * x.size

    def define(self, at: Coordinates, x: Source) -> Definition:
        row, (axis,) = self.kept(at), self.axes
        extreme = self.fold(self.statistic, at, x)
        kind, otherwise = ("max", 0) if self.prefers_last else ("min", x.shape[axis] - 1)
        place = self.fold(kind, at, x, lambda index: hl.select(x[index] == extreme[row], index[axis], otherwise))
        return Definition(place[row], (extreme, place))


def resolve_axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
    """`axes` counted from the front, in order. None means all."""
    given = range(x.rank) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    resolved = sorted(map(x.type.axis, given))
    if len(set(resolved)) < len(resolved):
        raise ShapeError(f"axes {axes} name an axis of {x.shape} twice")
    return tuple(resolved)


def reduced(
    make: Callable[[tuple[int, ...]], Layer], x: Tensor, axes: Axes, keepdims: bool, name: str | None
) -> Tensor:
    """Applies a layer that leaves its axes with extent 1, and drops those unless `keepdims`."""
    with explained("reduction", name):
        resolved = resolve_axes(x, axes)
    if x.dtype.kind == "b":  # Halide cannot fold vectors of booleans
        counted = reduced(make, cast(x, "int32"), axes, keepdims, None)
        return cast(counted, bool if counted.dtype == np.int32 else counted.dtype, name=name)
    if not resolved:  # a fold needs an axis, so it gets one of extent 1
        return reduced(make, x[None], 0, False, name)
    if keepdims:
        return make(resolved)(x, name=name)
    return reshape(make(resolved)(x), [n for axis, n in enumerate(x.shape) if axis not in resolved], name=name)


def reduce_sum(x: Tensor, axes: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The sum along `axes`, all by default."""
    return reduced(lambda axes: Reduce(axes, "sum"), x, axes, keepdims, name)


def reduce_mean(x: Tensor, axes: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The mean along `axes`, all by default."""
    return reduced(lambda axes: Reduce(axes, "mean"), x, axes, keepdims, name)


def reduce_prod(x: Tensor, axes: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The product along `axes`, all by default."""
    return reduced(lambda axes: Reduce(axes, "prod"), x, axes, keepdims, name)


def reduce_max(x: Tensor, axes: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The largest value along `axes`, all by default."""
    return reduced(lambda axes: Reduce(axes, "max"), x, axes, keepdims, name)


def reduce_min(x: Tensor, axes: Axes = None, *, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The smallest value along `axes`, all by default."""
    return reduced(lambda axes: Reduce(axes, "min"), x, axes, keepdims, name)


def argmax(x: Tensor, axis: int = -1, *, keepdims: bool = False, last: bool = False, name: str | None = None) -> Tensor:
    """The int64 position of the largest value along `axis`: of equals the first, or the `last`."""
    return reduced(lambda axes: ArgReduce(axes, "max", bool(last)), x, [axis], keepdims, name)


def argmin(x: Tensor, axis: int = -1, *, keepdims: bool = False, last: bool = False, name: str | None = None) -> Tensor:
    """The int64 position of the smallest value along `axis`: of equals the first, or the `last`."""
    return reduced(lambda axes: ArgReduce(axes, "min", bool(last)), x, [axis], keepdims, name)

"""What a layer is: a shape rule, an operation count and a Halide definition on logical coordinates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import halide as hl

from netkiln.dsl.types import HALIDE_TYPES, DType, Shape, TensorType, arithmetic_type
from netkiln.errors import NetkilnError, ShapeError

if TYPE_CHECKING:
    from netkiln.dsl.tensor import Operand, Tensor

Index = Sequence[hl.Expr]
Coordinates = tuple[hl.Var, ...]


def coordinates(rank: int) -> Coordinates:
    """One variable per axis, in the shape's order. The same axis has the same variable in every Func."""
    return tuple(hl.Var(f"d{axis}") for axis in range(rank))


@dataclass(frozen=True)
class Source:
    """A layer's input. Indexed in the shape's order, it hides where and how the values are stored."""

    type: TensorType
    load: Callable[[Index], hl.Expr]
    #: The axis that the schedule reads it along, and how many elements at a time.
    run: tuple[int, int] = (0, 1)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def __getitem__(self, index: Index | hl.Expr) -> hl.Expr:
        index = index if isinstance(index, tuple | list) else [index]
        if len(index) != self.type.rank:
            raise ShapeError(f"a tensor of shape {self.shape} was read with {len(index)} indices")
        return hl.cast(arithmetic_type(self.dtype), self.load([hl.i32(position) for position in index]))

    def broadcast(self, at: Index) -> hl.Expr:
        """The value at `at` under NumPy's broadcasting rule."""
        trailing = at[len(at) - self.type.rank :]
        return self[[0 if extent == 1 else position for position, extent in zip(trailing, self.shape, strict=True)]]

    def clamped(self) -> "Source":
        """The same values, with the edges repeated outside the shape."""

        def load(index: Index) -> hl.Expr:
            return self.load([hl.clamp(at, 0, extent - 1) for at, extent in zip(index, self.shape, strict=True)])

        return replace(self, load=load)


class Definition(NamedTuple):
    """A layer's value at its coordinates, and the Funcs worth storing on the way to it, producers first."""

    value: hl.Expr
    steps: tuple[hl.Func, ...] = ()


class Layer(ABC):
    """Base of every layer. A subclass holds attributes only, usually as a frozen dataclass; weights are inputs.

    >>> class Difference(nk.Layer):
    ...     def define(self, at, x):
    ...         *rest, column = at
    ...         return x[*rest, column + 1] - x[at]
    >>> y = Difference()(x)
    """

    #: Whether the kernel must keep IEEE rules for NaN, infinity and the order of operations.
    strict_float: ClassVar[bool] = False

    # A subclass names its own inputs, so these three take any arguments.

    @abstractmethod
    def define(self, at: Coordinates, *inputs: Any, **_: Any) -> hl.Expr | Definition:
        """The output at coordinates `at`, given a Source per input: an expression, a Func or a Definition."""

    def infer(self, *inputs: Any, **_: Any) -> TensorType:
        """The output's type, given each input's TensorType; the first's by default. Raises ShapeError on a misfit."""
        first: TensorType = inputs[0]
        return first

    def operations(self, output: TensorType, *inputs: Any, **_: Any) -> int:
        """Arithmetic operations in one run, given each input's TensorType. A multiply-add counts as two."""
        return output.size

    def schedule(self, output: hl.Func, steps: tuple[hl.Func, ...], at: Coordinates, lanes: int) -> None:
        """Override to apply Halide directives of your own on CPU targets, in place of the generic schedule."""
        raise NotImplementedError

    @property
    def has_schedule(self) -> bool:
        return type(self).schedule is not Layer.schedule

    @property
    def kind(self) -> str:
        """A short name for messages, listings and automatic tensor names."""
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__).lstrip("_")

    @property
    def is_builtin(self) -> bool:
        """Built-in layers stay within their inputs' bounds, and their `repr` says all that they compute."""
        return str(type(self).__module__).startswith("netkiln.")

    def __call__(self, *inputs: "Operand", name: str | None = None) -> "Tensor":
        """Adds this layer to the network of its inputs. Arrays and numbers become constants."""
        from netkiln.dsl.network import network_of  # the graph is made of layers

        return network_of(inputs).apply(self, *inputs, name=name)


def instantiate(layer: Layer, output: TensorType, inputs: Sequence[Source]) -> Definition:
    """The layer's definition over `inputs`, with its value in the output's storage type."""
    at = coordinates(output.rank)
    result = layer.define(at, *(inputs if layer.is_builtin else [source.clamped() for source in inputs]))
    if result is None:
        raise NetkilnError(f"{type(layer).__name__}.define must return an expression, a Func or a Definition")
    if isinstance(result, hl.Func):
        result = Definition(result[at], (result,) if result.has_update_definition() else ())
    value, steps = result if isinstance(result, Definition) else (result, ())
    return Definition(hl.cast(HALIDE_TYPES[output.dtype], value), tuple(steps))


def sketch(layer: Layer, output: TensorType, inputs: Sequence[TensorType]) -> Definition:
    """The definition over inputs that lie nowhere: enough to see its steps, or that it cannot be made."""

    def placeholder(tensor: TensorType) -> Source:
        values = hl.ImageParam(HALIDE_TYPES[tensor.dtype], 1)
        return Source(tensor, lambda index: values[sum(index, hl.i32(0))])

    return instantiate(layer, output, [*map(placeholder, inputs)])

"""The family of layers whose every output depends on the inputs at the same place, with broadcasting."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import update_wrapper, wraps
from typing import Any

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from netkiln.dsl.layer import Coordinates, Layer, Source
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import FLOAT32, TensorType, arithmetic_type, dtype_of
from netkiln.errors import NetkilnError, ShapeError

Formula = Callable[..., hl.Expr]


@dataclass(frozen=True)
class Elementwise(Layer):
    function: str
    attributes: tuple[tuple[str, Any], ...]
    formula: Formula = field(repr=False, compare=False)
    strict_float: bool = False  # type: ignore[misc]

    @property
    def kind(self) -> str:
        return self.function

    @property
    def is_builtin(self) -> bool:
        return str(self.formula.__module__).startswith("netkiln.")

    def infer(self, *inputs: TensorType) -> TensorType:
        try:
            shape = np.broadcast_shapes(*(operand.shape for operand in inputs))
        except ValueError:
            raise ShapeError(f"shapes {' and '.join(str(x.shape) for x in inputs)} do not broadcast") from None
        return TensorType(shape, np.dtype(self.result_type(*inputs)))

    def result_type(self, *inputs: TensorType) -> DTypeLike:
        dtypes = {operand.dtype for operand in inputs if operand.dtype.kind != "b"}
        if len(dtypes) > 1:
            raise ShapeError(f"{' and '.join(map(str, inputs))} differ in element type; cast one of them")
        try:
            dtype = dtype_of(self.apply(*(hl.Expr(hl.Param(arithmetic_type(x.dtype))) for x in inputs)))
        except hl.HalideError as error:
            raise ShapeError(f"it is not defined for {' and '.join(map(str, inputs))}: {error}") from None
        return dtypes.pop() if dtypes == {np.dtype("float16")} and dtype == FLOAT32 else dtype

    def define(self, at: Coordinates, *inputs: Source) -> hl.Expr:
        return self.apply(*(source.broadcast(at) for source in inputs))

    def apply(self, *values: hl.Expr) -> hl.Expr:
        return self.formula(*values, **dict(self.attributes))


class ElementwiseFunction:
    """Adds an elementwise layer when called with tensors. `formula` is the Halide expression behind it."""

    def __init__(self, formula: Formula, strict_float: bool = False) -> None:
        self.formula = formula
        self.strict_float = strict_float
        self._signature = inspect.signature(formula)
        update_wrapper(self, formula)

    def __call__(self, *arguments: Any, name: str | None = None, **keywords: Any) -> Tensor:
        # Parameters without a default are tensors; those with one, and keyword-only ones, are attributes.
        try:
            given = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise NetkilnError(f"{self.formula.__name__}: {error}") from None
        given.apply_defaults()
        operands: list[Operand] = []
        attributes = []
        for key, value in given.arguments.items():
            parameter = self._signature.parameters[key]
            if parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
                operands.append(value)
            else:  # Halide takes a NumPy scalar for a boolean
                attributes.append((key, value.item() if isinstance(value, np.generic) else value))
        layer = Elementwise(self.formula.__name__, tuple(attributes), self.formula, self.strict_float)
        return layer(*operands, name=name)

    def made(self, tensor: Tensor) -> bool:
        """Whether `tensor` is an output of this function."""
        return isinstance(tensor.layer, Elementwise) and tensor.layer.formula is self.formula


def elementwise(formula: Formula) -> ElementwiseFunction:
    """Turns a function of Halide expressions into a layer that broadcasts, and fuses into its producer.

    >>> @nk.elementwise
    ... def squared_relu(x, scale=1.0):
    ...     return hl.max(x, 0) * x * hl.f32(scale)
    >>> y = squared_relu(x, scale=0.5)
    """
    return ElementwiseFunction(formula)


def strict_elementwise(formula: Formula) -> ElementwiseFunction:
    """Like `elementwise`, for a formula that must keep IEEE rules for NaN, infinity and rounding."""
    return ElementwiseFunction(formula, strict_float=True)


def real_elementwise(formula: Formula) -> ElementwiseFunction:
    """Like `elementwise`, for a function of one real number. Integers give float32, as they do for `exp`."""

    @wraps(formula)
    def of_floats(x: hl.Expr, *values: float, **attributes: float) -> hl.Expr:
        return formula(x if x.type().is_float() else hl.f32(x), *values, **attributes)

    return ElementwiseFunction(of_floats)

"""What the layers that take weights and a bias share. They add up in the type of the bias."""

import halide as hl
import numpy as np

from netkiln.dsl.layer import Source
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Array, DType, Shape, TensorType, arithmetic_type
from netkiln.errors import ShapeError


def shape_of(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, Tensor) else np.shape(operand)


def no_bias(shape: Shape, dtype: DType) -> Array:
    """One zero, broadcast. Unlike an array of zeros it has no values of its own, so training leaves it alone."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def check_weights(x: TensorType, weights: TensorType, bias: TensorType) -> None:
    if bias.shape != weights.shape[:1]:
        raise ShapeError(f"weights {weights.shape} need a bias of shape {weights.shape[:1]}, not {bias.shape}")
    widens = bias.dtype.kind == "i" and all(np.can_cast(factor.dtype, bias.dtype) for factor in (x, weights))
    if not (x.dtype == weights.dtype == bias.dtype or widens):
        raise ShapeError(f"input {x}, weights {weights} and bias {bias} differ in element type")


def term(value: hl.Expr, weight: hl.Expr, bias: Source) -> hl.Expr:
    """One product. Narrow integers are widened first, so it is exact."""
    return hl.cast(arithmetic_type(bias.dtype), value) * hl.cast(arithmetic_type(bias.dtype), weight)

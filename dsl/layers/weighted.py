"""Checks shared by the layers that take weights and a bias."""

import numpy as np

from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Shape, TensorType
from netkiln.errors import ShapeError


def shape_of(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, Tensor) else np.shape(operand)


def check_weights(x: TensorType, weights: TensorType, bias: TensorType) -> None:
    if bias.shape != weights.shape[:1]:
        raise ShapeError(f"weights {weights.shape} need a bias of shape {weights.shape[:1]}, not {bias.shape}")
    if not x.dtype == weights.dtype == bias.dtype:
        raise ShapeError(f"input {x}, weights {weights} and bias {bias} differ in element type")

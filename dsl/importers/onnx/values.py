"""Operators that make constants, or pass values on."""

import math

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Graph, Node, Value
from netkiln.dsl.importers.onnx.table import integers, operator, scalar
from netkiln.dsl.importers.onnx.tensors import element_type
from netkiln.dsl.importers.positions import progression
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, DType, TensorType


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Array:
    forms = [
        (value, None),
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    ]
    given = [np.asarray(values, dtype) for values, dtype in forms if values is not None]
    require(len(given) == 1, "it must have exactly one value")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape))


@operator("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    require(stash_type == 1, "only stash_type 1 is supported")
    return progression(start, limit, delta)


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size(x: Value) -> Array:
    return np.array(math.prod(x.shape), np.int64)


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("If")
def if_(condition: Array, *captured: Value, then_branch: Graph, else_branch: Graph) -> Graph:
    """The condition must be known at compile time, as a test of a shape is."""
    return then_branch if scalar(condition) else else_branch


@operator("Dropout")
def dropout(
    x: Value,
    ratio: Value | None = None,
    training_mode: Array | None = None,
    *,
    seed: int = 0,
    is_test: int = 0,
    node: Node,
) -> tuple[Value, Array]:
    """Inference only, where it does nothing."""
    is_training = not is_test if node.version < 7 else training_mode is not None and scalar(training_mode)
    drops_nothing = isinstance(ratio, np.ndarray) and not ratio.any()
    require(drops_nothing or not is_training, "training mode is not supported")
    return x, np.broadcast_to(np.ones((), x.dtype if node.version < 10 else bool), x.shape)


def _converted(x: Value, dtype: DType) -> Value:
    if isinstance(x, Tensor):
        return nk.cast(x, dtype)
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


# `saturate` and `round_mode` apply only to 8-bit floats, which are refused.
@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, element_type(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _converted(x, TensorType((), like.dtype).dtype)

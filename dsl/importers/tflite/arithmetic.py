"""Activations, elementwise arithmetic, reductions and matrix products."""

from collections.abc import Callable
from functools import reduce

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Translation, Value
from netkiln.dsl.importers.tflite.file import element_type
from netkiln.dsl.importers.tflite.table import OPERATORS, Frame, activated, framed, operator
from netkiln.dsl.layers.views import transpose_matrices
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array

_Function = Callable[..., Tensor]


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return nk.floor(a / b) if a.dtype.kind == "f" else nk.divide(a - nk.remainder(a, b), b)


_UNARY: dict[str, _Function] = {
    "ABS": nk.abs,
    "CEIL": nk.ceil,
    "COS": nk.cos,
    "ELU": nk.elu,
    "EXP": nk.exp,
    "FLOOR": nk.floor,
    "HARD_SWISH": nk.hard_swish,
    "LOG": nk.log,
    "LOGICAL_NOT": nk.logical_not,
    "LOGISTIC": nk.sigmoid,
    "NEG": nk.negative,
    "RELU": nk.relu,
    "RELU6": nk.relu6,
    "RELU_0_TO_1": lambda x: nk.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: nk.clip(x, -1, 1),
    "ROUND": nk.round,
    "RSQRT": nk.rsqrt,
    "SIGN": nk.sign,
    "SIN": nk.sin,
    "SQRT": nk.sqrt,
    "SQUARE": nk.square,
    "TANH": nk.tanh,
}
_BINARY: dict[str, _Function] = {
    "ATAN2": nk.atan2,
    "BITWISE_XOR": nk.logical_xor,
    "EQUAL": nk.equal,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": nk.remainder,
    "GREATER": nk.greater,
    "GREATER_EQUAL": nk.greater_equal,
    "LESS": nk.less,
    "LESS_EQUAL": nk.less_equal,
    "LOGICAL_AND": nk.logical_and,
    "LOGICAL_OR": nk.logical_or,
    "MAXIMUM": nk.maximum,
    "MINIMUM": nk.minimum,
    "NOT_EQUAL": nk.not_equal,
    "POW": nk.power,
    "PRELU": nk.prelu,
    "RIGHT_SHIFT": nk.shift_right,
    "SQUARED_DIFFERENCE": lambda a, b: nk.square(a - b),
}
_ARITHMETIC: dict[str, _Function] = {"ADD": nk.add, "SUB": nk.subtract, "MUL": nk.multiply, "DIV": nk.divide}
_REDUCTIONS: dict[str, _Function] = {
    "MEAN": nk.reduce_mean,
    "REDUCE_ALL": nk.reduce_min,
    "REDUCE_ANY": nk.reduce_max,
    "REDUCE_MAX": nk.reduce_max,
    "REDUCE_MIN": nk.reduce_min,
    "REDUCE_PROD": nk.reduce_prod,
    "SUM": nk.reduce_sum,
}


def _unary(function: _Function) -> Translation:
    return lambda x: framed(function, x)


def _binary(function: _Function) -> Translation:
    return lambda a, b: framed(function, a, b)


def _arithmetic(function: _Function) -> Translation:
    def translation(a: Tensor, b: Tensor, *, fused_activation_function: int = 0) -> Tensor:
        return framed(lambda a, b: activated(function(a, b), fused_activation_function), a, b)

    return translation


def _reduction(fold: _Function) -> Translation:
    def translation(x: Tensor, axes: Array, *, keep_dims: bool = False) -> Tensor:
        frame, folded = Frame.of(x), set(map(x.type.axis, axes.ravel().tolist()))
        y = frame.leave(fold(frame.enter(x), list(map(frame.axis, folded)), keepdims=True))
        return y if keep_dims else nk.reshape(y, [n for axis, n in enumerate(x.shape) if axis not in folded])

    return translation


def _position(find: _Function) -> Translation:
    def translation(x: Tensor, axis: Array, *, output_type: int = 0) -> Tensor:
        return nk.cast(find(x, axis.item()), element_type(output_type))

    return translation


for _make, _functions in (
    (_unary, _UNARY),
    (_binary, _BINARY),
    (_arithmetic, _ARITHMETIC),
    (_reduction, _REDUCTIONS),
    (_position, {"ARG_MAX": nk.argmax, "ARG_MIN": nk.argmin}),
):
    OPERATORS.update({name: _make(function) for name, function in _functions.items()})


@operator("ADD_N")
def add_n(*inputs: Tensor) -> Tensor:
    return framed(lambda *terms: reduce(nk.add, terms), *inputs)


@operator("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float = 0.0) -> Tensor:
    return framed(lambda x: nk.leaky_relu(x, alpha), x)


@operator("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return framed(nk.gelu_tanh if approximate else nk.gelu, x)


@operator("SELECT_V2")
def select_v2(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return framed(nk.where, condition, a, b)


@operator("SELECT")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return select_v2(condition[..., *[None] * (a.rank - condition.rank)], a, b)


@operator("CAST")
def cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    return framed(lambda x: nk.cast(x, dtype), x) if isinstance(x, Tensor) else x.astype(dtype)


@operator("DENSIFY")
def densify(x: Array) -> Array:
    """Sparse weights become dense when the file is read."""
    return x


@operator("SOFTMAX")
def softmax(x: Tensor, *, beta: float = 0.0) -> Tensor:
    return framed(lambda y: nk.softmax(y if beta == 1 else y * beta, Frame.of(x).axis(-1)), x)


@operator("LOG_SOFTMAX")
def log_softmax(x: Tensor) -> Tensor:
    return framed(lambda y: nk.log_softmax(y, Frame.of(x).axis(-1)), x)


@operator("L2_NORMALIZATION")
def l2_normalization(x: Tensor) -> Tensor:
    axis = Frame.of(x).axis(-1)
    return framed(lambda x: x / nk.maximum(nk.sqrt(nk.reduce_sum(nk.square(x), axis, keepdims=True)), 1e-6), x)


@operator("TOPK_V2")
def topk_v2(x: Tensor, k: Array) -> list[Tensor]:
    """The indices are int32."""
    values, indices = nk.top_k(x, k.item())
    return [values, nk.cast(indices, np.int32)]


@operator("FULLY_CONNECTED")
def fully_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
) -> Tensor:
    require(weights.rank == 2, f"its weights must be a matrix, not {weights.shape}")
    rows = x if keep_num_dims else nk.reshape(x, (-1, weights.shape[1]))
    bias = bias and nk.reshape(bias, [-1])
    return activated(nk.dense(rows, weights, bias, axis=-1), fused_activation_function)


@operator("BATCH_MATMUL")
def batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return (transpose_matrices(a) if adj_x else a) @ (transpose_matrices(b) if adj_y else b)

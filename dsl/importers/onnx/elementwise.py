"""Activations, arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Node, Translation, Value
from netkiln.dsl.importers.onnx.table import OPERATORS, operator, scalar
from netkiln.dsl.tensor import Tensor

_UNARY = {
    "Abs": nk.abs,
    "Acos": nk.acos,
    "Acosh": nk.acosh,
    "Asin": nk.asin,
    "Asinh": nk.asinh,
    "Atan": nk.atan,
    "Atanh": nk.atanh,
    "BitwiseNot": nk.logical_not,
    "Ceil": nk.ceil,
    "Cos": nk.cos,
    "Cosh": nk.cosh,
    "Erf": nk.erf,
    "Exp": nk.exp,
    "Floor": nk.floor,
    "HardSwish": nk.hard_swish,
    "IsNaN": nk.is_nan,
    "Log": nk.log,
    "Mish": nk.mish,
    "Neg": nk.negative,
    "Not": nk.logical_not,
    "Reciprocal": nk.reciprocal,
    "Relu": nk.relu,
    "Round": nk.round,
    "Sigmoid": nk.sigmoid,
    "Sign": nk.sign,
    "Sin": nk.sin,
    "Sinh": nk.sinh,
    "Softplus": nk.softplus,
    "Softsign": nk.softsign,
    "Sqrt": nk.sqrt,
    "Tan": nk.tan,
    "Tanh": nk.tanh,
}


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """The exponent may be of another type; the result is of the base's."""
    common = np.dtype("float64") if exponent.dtype.kind == "f" != base.dtype.kind else base.dtype
    return nk.cast(nk.power(nk.cast(base, common), nk.cast(exponent, common)), base.dtype)


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": nk.add,
    "And": nk.logical_and,
    "BitwiseAnd": nk.logical_and,
    "BitwiseOr": nk.logical_or,
    "BitwiseXor": nk.logical_xor,
    "Div": nk.divide,
    "Equal": nk.equal,
    "Greater": nk.greater,
    "GreaterOrEqual": nk.greater_equal,
    "Less": nk.less,
    "LessOrEqual": nk.less_equal,
    "Mul": nk.multiply,
    "Or": nk.logical_or,
    "Pow": _power,
    "Sub": nk.subtract,
    "Xor": nk.logical_xor,
}


def _aligned(operand: Tensor, axis: int, like: Tensor) -> Tensor:
    """Broadcasting before opset 7, where an operand's axes may start at any axis of the other."""
    return nk.reshape(operand, (*operand.shape, *[1] * (like.rank - like.type.axis(axis) - operand.rank)))


def _unary(function: Callable[[Tensor], Tensor]) -> Translation:
    return lambda x: function(x)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Translation:
    def translation(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        return function(a, _aligned(b, axis, a) if broadcast and axis is not None else b)

    return translation


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Translation:
    return lambda first, *rest: reduce(function, rest, first)


OPERATORS.update({name: _unary(function) for name, function in _UNARY.items()})
OPERATORS.update({name: _binary(function) for name, function in _BINARY.items()})
OPERATORS.update(Max=_variadic(nk.maximum), Min=_variadic(nk.minimum), Sum=_variadic(nk.add))


@operator("Mean")
def mean(first: Tensor, *rest: Tensor) -> Tensor:
    return reduce(nk.add, rest, first) / (1 + len(rest))


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return nk.fmod(a, b) if fmod else nk.remainder(a, b)


@operator("BitShift")
def bit_shift(x: Tensor, bits: Tensor, *, direction: str) -> Tensor:
    return choose("direction", direction, {"LEFT": nk.shift_left, "RIGHT": nk.shift_right})(x, bits)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return nk.is_inf(x)
    if detect_negative or detect_positive:
        return nk.equal(x, math.inf if detect_positive else -math.inf)
    return np.broadcast_to(False, x.shape)


@operator("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return nk.where(condition, a, b)


@operator("Clip")
def clip(x: Tensor, low: Value | None = None, high: Value | None = None) -> Tensor:
    if not isinstance(low, Tensor) and not isinstance(high, Tensor):
        return nk.clip(x, -math.inf if low is None else scalar(low), math.inf if high is None else scalar(high))
    x = x if low is None else nk.maximum(x, low)
    return x if high is None else nk.minimum(x, high)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nk.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, node: Node) -> Tensor:
    return nk.prelu(x, _aligned(slope, 1, x) if node.version < 7 and slope.rank == 1 < x.rank else slope)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nk.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha, "alpha must not be zero")
    return nk.celu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return nk.selu(x, alpha, gamma)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nk.thresholded_relu(x, alpha)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return nk.shrink(x, lambd, bias)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return nk.hard_sigmoid(x, alpha, beta)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nk.silu(x) if alpha == 1 else x * nk.sigmoid(x * alpha)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return choose("approximate", approximate, {"none": nk.gelu, "tanh": nk.gelu_tanh})(x)

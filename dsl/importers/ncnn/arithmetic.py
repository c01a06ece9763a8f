"""Activations, elementwise arithmetic and reductions."""

import math
from collections.abc import Callable, Sequence

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.ncnn.table import axis_of, layer
from netkiln.dsl.importers.ncnn.weights import Stored
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Array

_Unary = Callable[[Tensor], Tensor]
_Binary = Callable[[Operand, Operand], Tensor]


def _plain(function: _Unary) -> _Unary:
    return lambda x: function(x)


def _reversed(function: _Binary) -> _Binary:
    return lambda a, b: function(b, a)


def _floor_divide(a: Operand, b: Operand) -> Tensor:
    return nk.floor(nk.divide(a, b))


def _nearest_remainder(a: Operand, b: Operand) -> Tensor:
    return a - b * nk.round(nk.divide(a, b))


_PLAIN = {
    "AbsVal": nk.abs,
    "BNLL": nk.softplus,
    "Erf": nk.erf,
    "Mish": nk.mish,
    "Sigmoid": nk.sigmoid,
    "Softplus": nk.softplus,
    "Swish": nk.silu,
    "TanH": nk.tanh,
}
_UNARY: list[_Unary] = [
    *(nk.abs, nk.negative, nk.floor, nk.ceil, nk.square, nk.sqrt, nk.rsqrt, nk.exp, nk.log),
    *(nk.sin, nk.cos, nk.tan, nk.asin, nk.acos, nk.atan, nk.reciprocal, nk.tanh),
    lambda x: nk.log(x) * math.log10(math.e),
    nk.round,
    lambda x: nk.sign(x) * nk.floor(nk.abs(x)),
    nk.sign,
    lambda x: nk.sinh(x * 0.5) * nk.exp(x * 0.5) * 2,  # exp(x) - 1, without cancellation
    *(nk.sinh, nk.asinh, nk.cosh, nk.acosh, nk.atanh),
    lambda x: nk.log(x + 1),
]
_BINARY: list[_Binary] = [
    *(nk.add, nk.subtract, nk.multiply, nk.divide, nk.maximum, nk.minimum, nk.power),
    *map(_reversed, (nk.subtract, nk.divide, nk.power)),
    *(nk.atan2, _reversed(nk.atan2), nk.fmod, _reversed(nk.fmod)),
    lambda a, b: nk.maximum(a, b) + nk.softplus(-nk.abs(nk.subtract(a, b))),
    *(_floor_divide, _reversed(_floor_divide), _nearest_remainder, _reversed(_nearest_remainder)),
]
#: For each kind of Reduction: what is done to each element, how they are combined, and what is done to the result.
_REDUCTIONS: list[tuple[_Unary, Callable[..., Tensor], _Unary]] = [
    (nk.identity, nk.reduce_sum, nk.identity),
    (nk.abs, nk.reduce_sum, nk.identity),
    (nk.square, nk.reduce_sum, nk.identity),
    *((nk.identity, fold, nk.identity) for fold in (nk.reduce_mean, nk.reduce_max, nk.reduce_min, nk.reduce_prod)),
    (nk.abs, nk.reduce_sum, nk.identity),
    (nk.square, nk.reduce_sum, nk.sqrt),
    (nk.identity, nk.reduce_sum, nk.log),
    (nk.exp, nk.reduce_sum, nk.log),
]
_FUSED: list[Callable[..., Tensor]] = [nk.relu, nk.leaky_relu, nk.clip, nk.sigmoid, nk.mish, nk.hard_swish]

for _name, _function in _PLAIN.items():
    layer(_name)(_plain(_function))
layer("ReLU", negative_slope=0)(classic.relu)
layer("Threshold", threshold=0)(classic.threshold)
layer("Power", power=0, scale=1, shift=2)(classic.power)
layer("Exp", base=0, scale=1, shift=2)(classic.exp)
layer("Log", base=0, scale=1, shift=2)(classic.log)


def fused_activation(x: Tensor, kind: int, parameters: Sequence[float]) -> Tensor:
    if kind == 0:
        return x
    function = choose("activation", kind, dict(enumerate(_FUSED, start=1)))
    count = {2: 1, 3: 2, 6: 2}.get(kind, 0)
    require(len(parameters) >= count, f"activation {kind} needs {count} parameters")
    return function(x, *parameters[:count])


@layer("Clip", low=0, high=1)
def clip(x: Tensor, *, low: float = -math.inf, high: float = math.inf) -> Tensor:
    return nk.clip(x, low, high)


@layer("Dropout", scale=0)
def dropout(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return classic.affine(x, scale)


@layer("ELU", alpha=0)
def elu(x: Tensor, *, alpha: float = 0.1) -> Tensor:
    return nk.elu(x, alpha)


@layer("CELU", alpha=0)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nk.celu(x, alpha)


@layer("SELU", alpha=0, gamma=1)
def selu(x: Tensor, *, alpha: float = 1.67326324, gamma: float = 1.050700987) -> Tensor:
    return nk.selu(x, alpha, gamma)


@layer("GELU", fast=0)
def gelu(x: Tensor, *, fast: int = 0) -> Tensor:
    return nk.gelu_tanh(x) if fast else nk.gelu(x)


@layer("GLU", axis=0)
def glu(x: Tensor, *, axis: int = 0) -> Tensor:
    values, gates = nk.split(x, 2, axis_of(x, axis))
    return values * nk.sigmoid(gates)


@layer("HardSigmoid", alpha=0, beta=1)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return nk.hard_sigmoid(x, alpha, beta)


@layer("HardSwish", alpha=0, beta=1)
def hard_swish(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return nk.hard_swish(x, alpha, beta)


@layer("Shrink", bias=0, threshold=1)
def shrink(x: Tensor, *, bias: float = 0.0, threshold: float = 0.5) -> Tensor:
    return nk.shrink(x, threshold, bias)


@layer("PReLU", lambda p: [Stored(p.size)], size=0)
def prelu(x: Tensor, slopes: Array) -> Tensor:
    return nk.prelu(x, classic.shared_or_per_channel(slopes, x))


@layer("UnaryOp", kind=0)
def unary_op(x: Tensor, *, kind: int = 0) -> Tensor:
    """Kinds 0 to 27."""
    return choose("kind", kind, dict(enumerate(_UNARY)))(x)


@layer("BinaryOp", kind=0, with_scalar=1, scalar=2)
def binary_op(
    a: Tensor, b: Tensor | None = None, *, kind: int = 0, with_scalar: int = 0, scalar: float = 0.0
) -> Tensor:
    """Kinds 0 to 18, with ncnn's own broadcasting rule."""
    function = choose("kind", kind, dict(enumerate(_BINARY)))
    require(bool(with_scalar) == (b is None), "it needs either a second input or a scalar")
    return function(a, scalar) if b is None else function(_aligned(a, b), _aligned(b, a))


def _aligned(x: Tensor, other: Tensor) -> Tensor:
    """ncnn lines up the outermost axes. Only a vector that does not fit there goes innermost, as in NumPy."""
    ones = (1,) * (other.rank - x.rank)
    is_innermost = x.rank == 2 and x.shape[1] != other.shape[1]
    return nk.reshape(x, (*ones, *x.shape) if is_innermost else (*x.shape, *ones)) if ones else x


@layer("Eltwise", kind=0, coefficients=1)
def eltwise(*inputs: Tensor, kind: int = 0, coefficients: Sequence[float] = ()) -> Tensor:
    return classic.eltwise(inputs, choose("kind", kind, {0: "PROD", 1: "SUM", 2: "MAX"}), coefficients)


@layer("Reduction", kind=0, reduce_all=1, scale=2, axes=3, keepdims=4, is_current=5)
def reduction(
    x: Tensor,
    *,
    kind: int = 0,
    reduce_all: int = 1,
    scale: float = 1.0,
    axes: Sequence[int] = (),
    keepdims: int = 0,
    is_current: int = 0,
) -> Tensor:
    require(is_current or not axes, "its axes are from an old converter, which ncnn also refuses; convert it again")
    before, fold, after = choose("kind", kind, dict(enumerate(_REDUCTIONS)))
    folded = range(1, x.rank) if reduce_all else [axis_of(x, axis) for axis in axes]
    y = classic.affine(after(fold(before(x), folded, keepdims=bool(keepdims))), scale)
    return y if y.rank > 1 else y[None]


@layer("Softmax", axis=0, is_current=1)
def softmax(x: Tensor, *, axis: int = 0, is_current: int = 0) -> Tensor:
    require(is_current or not axis, "its axis is from an old converter, which ncnn also refuses; convert it again")
    return nk.softmax(x, axis_of(x, axis))

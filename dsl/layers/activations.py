"""Activation functions."""

import math
from collections.abc import Callable

import halide as hl

from netkiln.dsl import transcendental
from netkiln.dsl.layers.elementwise import ElementwiseFunction, elementwise, real_elementwise
from netkiln.dsl.network import named
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import dtype_of, literal
from netkiln.errors import ShapeError

Activation = str | Callable[[Tensor], Tensor] | None


def like(x: hl.Expr, value: float) -> hl.Expr:
    """`value` in the type of `x`."""
    return literal(value, dtype_of(x))


@elementwise
def relu(x: hl.Expr) -> hl.Expr:
    """max(x, 0)."""
    return hl.max(x, 0)


@elementwise
def relu6(x: hl.Expr) -> hl.Expr:
    """x held within 0 and 6."""
    return hl.clamp(x, 0, 6)


@elementwise
def clip(x: hl.Expr, low: float = -math.inf, high: float = math.inf) -> hl.Expr:
    """x held within `low` and `high`; `high` wins if they cross."""
    x = x if low == -math.inf else hl.max(x, like(x, low))
    return x if high == math.inf else hl.min(x, like(x, high))


@real_elementwise
def leaky_relu(x: hl.Expr, slope: float = 0.01) -> hl.Expr:
    """x, times `slope` where negative."""
    return hl.select(x < 0, x * like(x, slope), x)


@elementwise
def prelu(x: hl.Expr, slope: hl.Expr) -> hl.Expr:
    """x, times the tensor `slope` where negative. One slope per channel of an image has shape (C, 1, 1)."""
    return hl.select(x < 0, x * slope, x)


@real_elementwise
def elu(x: hl.Expr, alpha: float = 1.0) -> hl.Expr:
    """x, or alpha * (exp(x) - 1) where negative."""
    return hl.select(x < 0, transcendental.expm1(x) * like(x, alpha), x)


@real_elementwise
def selu(x: hl.Expr, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> hl.Expr:
    """gamma * elu(x, alpha)."""
    return elu.formula(x, alpha) * like(x, gamma)


@real_elementwise
def celu(x: hl.Expr, alpha: float = 1.0) -> hl.Expr:
    """x, or alpha * (exp(x / alpha) - 1) where negative."""
    return hl.select(x < 0, transcendental.expm1(x / like(x, alpha)) * like(x, alpha), x)


@elementwise
def thresholded_relu(x: hl.Expr, threshold: float = 1.0) -> hl.Expr:
    """x where it is above `threshold`, and 0 elsewhere."""
    return hl.select(x > like(x, threshold), x, 0)


@elementwise
def shrink(x: hl.Expr, threshold: float = 0.5, bias: float = 0.0) -> hl.Expr:
    """0 within `threshold` of zero; elsewhere x, moved `bias` towards zero."""
    wide = x if x.type().is_float() else hl.f64(x)
    limit, step = like(wide, threshold), like(wide, bias)
    return hl.cast(x.type(), hl.select(wide < -limit, wide + step, wide > limit, wide - step, 0))


@real_elementwise
def softsign(x: hl.Expr) -> hl.Expr:
    """x / (1 + |x|)."""
    return x / (1 + hl.abs(x))


@real_elementwise
def sigmoid(x: hl.Expr) -> hl.Expr:
    """1 / (1 + exp(-x))."""
    return transcendental.sigmoid(x)


@real_elementwise
def tanh(x: hl.Expr) -> hl.Expr:
    """The hyperbolic tangent."""
    return transcendental.tanh(x)


@real_elementwise
def silu(x: hl.Expr) -> hl.Expr:
    """x * sigmoid(x), also called swish."""
    return x / (1 + transcendental.bounded_exp(-x))


@real_elementwise
def hard_sigmoid(x: hl.Expr, slope: float = 1 / 6, offset: float = 0.5) -> hl.Expr:
    """x * slope + offset, held within 0 and 1."""
    return hl.clamp(x * like(x, slope) + like(x, offset), 0, 1)


@real_elementwise
def hard_swish(x: hl.Expr, slope: float = 1 / 6, offset: float = 0.5) -> hl.Expr:
    """x * hard_sigmoid(x)."""
    return x * hard_sigmoid.formula(x, slope, offset)


@real_elementwise
def softplus(x: hl.Expr) -> hl.Expr:
    """log(1 + exp(x))."""
    return transcendental.softplus(x)


@real_elementwise
def mish(x: hl.Expr) -> hl.Expr:
    """x * tanh(softplus(x))."""
    e = transcendental.bounded_exp(hl.min(x, 20))
    n = e * (e + 2)
    return x * (n / (n + 2))


@real_elementwise
def gelu(x: hl.Expr) -> hl.Expr:
    """x times the normal distribution function of x."""
    return transcendental.gelu(x)


@real_elementwise
def gelu_tanh(x: hl.Expr) -> hl.Expr:
    """GELU in its tanh approximation."""
    return x * transcendental.sigmoid(x * (1 + x * x * like(x, 0.044715)) * like(x, math.sqrt(8 / math.pi)))


def activated(make: Callable[[str | None], Tensor], activation: Activation, name: str | None) -> Tensor:
    """A layer, made by `make(name)`, then its activation. The name goes to the last of them."""
    if activation is None:
        return make(name)
    if isinstance(activation, str):
        known = {key: value for key, value in globals().items() if isinstance(value, ElementwiseFunction)}
        del known["prelu"]
        if activation not in known:
            raise ShapeError(f"activation {activation!r} is not a function or one of {', '.join(sorted(known))}")
        activation = known[activation]
    return named(activation(make(None)), name)

"""Elementwise gradients that are declared: they cost less than derived ones, or follow PyTorch at a kink."""

import math

import halide as hl

from netkiln.dsl import transcendental
from netkiln.dsl.layers import activations, arithmetic, maths
from netkiln.dsl.layers.activations import like
from netkiln.dsl.layers.elementwise import Elementwise, elementwise
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.rules import gradient_of
from netkiln.errors import NetkilnError


@elementwise
def passed_between(dy: hl.Expr, y: hl.Expr, low: float = -math.inf, high: float = math.inf) -> hl.Expr:
    """dy where y is strictly between the bounds."""
    dy = dy if low == -math.inf else hl.select(y > like(y, low), dy, 0)
    return dy if high == math.inf else hl.select(y < like(y, high), dy, 0)


@elementwise
def leaked(dy: hl.Expr, x: hl.Expr, slope: hl.Expr) -> hl.Expr:
    return hl.select(x > 0, dy, dy * slope)


@elementwise
def gelu_gradient(dy: hl.Expr, x: hl.Expr) -> hl.Expr:
    density = transcendental.exp(x * x * -0.5) * like(x, 1 / math.sqrt(2 * math.pi))
    return dy * (0.5 + 0.5 * maths.erf.formula(x * like(x, math.sqrt(0.5))) + x * density)


@elementwise
def silu_gradient(dy: hl.Expr, x: hl.Expr) -> hl.Expr:
    gate = transcendental.sigmoid(x)
    return dy * gate * (1 + x * (1 - gate))


def _attributes(y: Tensor) -> dict[str, float]:
    assert isinstance(y.layer, Elementwise)
    return dict(y.layer.attributes)


# Those that read the output leave the input unread, so the activation stays fused with the layer before it.
gradient_of(activations.relu)(lambda y, dy, _: passed_between(dy, y, 0))
gradient_of(activations.relu6)(lambda y, dy, _: passed_between(dy, y, 0, 6))
gradient_of(activations.clip)(lambda y, dy, _: passed_between(dy, y, *_attributes(y).values()))
gradient_of(activations.sigmoid)(lambda y, dy, _: dy * y * (1 - y))
gradient_of(activations.tanh)(lambda y, dy, _: dy * (1 - y * y))
gradient_of(maths.exp)(lambda y, dy, _: dy * y)

gradient_of(maths.sin)(lambda y, dy, _: dy * maths.cos(y.inputs[0]))
gradient_of(maths.cos)(lambda y, dy, _: -dy * maths.sin(y.inputs[0]))
gradient_of(activations.gelu)(lambda y, dy, _: gelu_gradient(dy, y.inputs[0]))
gradient_of(activations.silu)(lambda y, dy, _: silu_gradient(dy, y.inputs[0]))
gradient_of(activations.softplus)(lambda y, dy, _: dy * activations.sigmoid(y.inputs[0]))
gradient_of(maths.abs)(lambda y, dy, _: dy * maths.sign(y.inputs[0]))

gradient_of(arithmetic.identity, arithmetic.add)(lambda y, dy, _: dy)
gradient_of(arithmetic.subtract)(lambda y, dy, position: -dy if position else dy)
gradient_of(arithmetic.multiply)(lambda y, dy, position: dy * y.inputs[1 - position])
gradient_of(arithmetic.multiply_add)(lambda y, dy, position: dy if position == 2 else dy * y.inputs[1 - position])


@gradient_of(activations.leaky_relu)
def _leaky_relu(y: Tensor, dy: Tensor, position: int) -> Tensor:
    slope = float(_attributes(y)["slope"])
    return leaked(dy, y if slope >= 0 else y.inputs[0], slope)


@gradient_of(activations.prelu)
def _prelu(y: Tensor, dy: Tensor, position: int) -> Tensor:
    x, slope = y.inputs
    return dy * arithmetic.minimum(x, 0) if position else leaked(dy, x, slope)


@gradient_of(arithmetic.maximum, arithmetic.minimum)
def _extreme(y: Tensor, dy: Tensor, position: int) -> Tensor:
    """Equal inputs get half each."""
    lead = maths.sign(y.inputs[position] - y.inputs[1 - position])
    return dy * arithmetic.multiply_add(lead, 0.5 if arithmetic.maximum.made(y) else -0.5, 0.5)


@gradient_of(maths.sign, maths.floor, maths.ceil, maths.round)
def _step(y: Tensor, dy: Tensor, position: int) -> Tensor:
    raise NetkilnError("its slope is zero wherever it has one")

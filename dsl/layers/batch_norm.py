"""Batch normalisation with fixed statistics: one scale and one shift per channel."""

import halide as hl
import numpy as np

from netkiln.dsl.layers.activations import like
from netkiln.dsl.layers.arithmetic import multiply_add
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.layers.weighted import shape_of
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.errors import ShapeError


@elementwise
def norm_factor(scale: hl.Expr, variance: hl.Expr, *, epsilon: float) -> hl.Expr:
    return scale / hl.sqrt(variance + like(variance, epsilon))


@elementwise
def norm_shift(bias: hl.Expr, mean: hl.Expr, factor: hl.Expr) -> hl.Expr:
    return bias - mean * factor


def batch_norm(
    x: Tensor,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    axis: int = 1,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each per position along `axis`."""
    with explained("batch_norm", name):
        axis = x.type.axis(axis)
        given = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
        for what, values in given.items():
            if shape_of(values) != (x.shape[axis],):
                raise ShapeError(f"input {x.shape} needs a {what} of shape ({x.shape[axis]},), not {shape_of(values)}")
        per_channel = (-1, *[1] * (x.rank - axis - 1))
        gamma, beta = (_as_tensor(values, x) for values in (scale, bias))
        # The statistics are copied, since training moves the scale and bias, which may be the very same arrays.
        centre, spread = (_as_tensor(_copied(values), x) for values in (mean, variance))
        factor = norm_factor(gamma, spread, epsilon=epsilon)
        shift = norm_shift(beta, centre, factor)
        if shift.is_constant:  # known values are combined at once, in double precision
            exact = gamma.value / np.sqrt(spread.value.astype(np.float64) + epsilon)
            factor.array, shift.array = exact.astype(x.dtype), (beta.value - centre.value * exact).astype(x.dtype)
        return multiply_add(x, reshape(factor, per_channel), reshape(shift, per_channel), name=name)


def _as_tensor(values: Operand, x: Tensor) -> Tensor:
    return cast(x.network.tensor(values, x.dtype), x.dtype)


def _copied(values: Operand) -> Operand:
    if isinstance(values, Tensor):
        return np.array(values.value) if values.is_constant else values
    return np.array(values)

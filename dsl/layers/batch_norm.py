"""Batch normalisation with fixed statistics: one scale and one shift per channel."""

import numpy as np

from netkiln.dsl.layers.arithmetic import multiply_add
from netkiln.dsl.layers.cast import cast
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.layers.weighted import shape_of
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.errors import ShapeError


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
        # Arrays are combined at once, in double precision; tensors by layers.
        gamma, beta, centre, spread = (
            reshape(cast(v, x.dtype), per_channel)
            if isinstance(v, Tensor)
            else np.asarray(v, np.float64).reshape(per_channel)
            for v in given.values()
        )
        factor = gamma / (spread + epsilon) ** 0.5
        return multiply_add(x, factor, beta - centre * factor, name=name)

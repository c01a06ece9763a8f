"""Batch normalisation with fixed statistics: one scale and one shift per channel."""

import numpy as np
from numpy.typing import ArrayLike

from netkiln.dsl.layers.arithmetic import multiply_add
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.errors import ShapeError


def batch_norm(
    x: Tensor,
    scale: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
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
            if np.shape(values) != (x.shape[axis],):
                raise ShapeError(f"input {x.shape} needs a {what} of shape ({x.shape[axis]},), not {np.shape(values)}")
        per_channel = (-1, *[1] * (x.rank - axis - 1))
        gamma, beta, centre, spread = (np.asarray(values, np.float64).reshape(per_channel) for values in given.values())
        factor = gamma / np.sqrt(spread + epsilon)
        return multiply_add(x, factor, beta - centre * factor, name=name)

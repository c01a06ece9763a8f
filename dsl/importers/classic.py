"""The layers that ncnn took over from Caffe, which both importers list. Parameters have Caffe's names."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Node
from netkiln.dsl.layers.normalization import per_channel
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Array


def affine(x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """x * scale + shift, with no layer for a step that changes nothing."""
    if shift:
        return x + float(shift) if scale == 1 else nk.multiply_add(x, float(scale), float(shift))
    return x if scale == 1 else x * float(scale)


def shared_or_per_channel(values: Array, x: Tensor) -> Operand:
    return values.reshape(()) if values.size == 1 else per_channel(values.ravel(), x)


def split(x: Tensor, *, node: Node) -> list[Tensor]:
    return [x] * len(node.outputs)


def relu(x: Tensor, *, negative_slope: float = 0.0) -> Tensor:
    return nk.leaky_relu(x, negative_slope) if negative_slope else nk.relu(x)


def threshold(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return nk.cast(nk.greater(x, float(threshold)), x.dtype)


def power(x: Tensor, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    return affine(x, scale, shift) if power == 1 else affine(x, scale, shift) ** float(power)


def exp(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    return nk.exp(affine(x, scale * _logarithm(base), shift * _logarithm(base)))


def log(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    return affine(nk.log(affine(x, scale, shift)), 1 / _logarithm(base))


def _logarithm(base: float) -> float:
    return 1.0 if base == -1 else math.log(base)


def eltwise(inputs: Sequence[Tensor], operation: str, coefficients: Sequence[float]) -> Tensor:
    require(len({x.shape for x in inputs}) == 1, f"its inputs differ in shape: {[x.shape for x in inputs]}")
    if coefficients and operation == "SUM":
        require(len(coefficients) == len(inputs), f"it has {len(coefficients)} coefficients for {len(inputs)} inputs")
        inputs = list(map(affine, inputs, coefficients))
    return reduce({"PROD": nk.multiply, "SUM": nk.add, "MAX": nk.maximum}[operation], inputs)


def lrn_within_channel(x: Tensor, size: int, *, alpha: float, beta: float, bias: float) -> Tensor:
    squares = nk.average_pool(nk.square(x), size, stride=1, padding="same_lower", count_padding=True)
    return x * power(squares, power=-beta, scale=alpha, shift=bias)


def mvn(x: Tensor, *, normalize_variance: int = 1, across_channels: int = 0, eps: float = 1e-9) -> Tensor:
    axes = range(1 if across_channels else 2, x.rank)
    centred = x - nk.reduce_mean(x, axes, keepdims=True)
    if not normalize_variance:
        return centred
    return centred / (nk.sqrt(nk.reduce_mean(nk.square(centred), axes, keepdims=True)) + float(eps))


def prior_table(boxes: Tensor, variances: Sequence[float]) -> Tensor:
    """A PriorBox layer's output, (1, 2, 4 * priors): the corners, then their variances."""
    require(len(variances) in (1, 4), f"it takes one variance or four, not {len(variances)}")
    spread = np.full(boxes.shape, variances, boxes.dtype)
    return nk.concat([nk.reshape(boxes, (1, 1, -1)), spread.reshape(1, 1, -1)], axis=1)


def per_prior(x: Tensor, priors: int, width: int) -> Tensor:
    """A detector's predictions as (batch, priors, width)."""
    require(
        x.type.size == x.shape[0] * priors * width,
        f"an input of shape {x.shape} does not hold {width} values for each of {priors} priors",
    )
    return nk.reshape(x, (x.shape[0], priors, width))

"""Normalisation, and scales and biases per channel."""

import math
from typing import Any

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Value
from netkiln.dsl.importers.ncnn.table import UNSET, layer
from netkiln.dsl.importers.ncnn.weights import Stored
from netkiln.dsl.layers.normalization import per_channel
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, Shape


def _scale_and_bias(p: Any) -> list[Stored]:
    return [Stored(p.size if p.affine else 0)] * 2


@layer("BatchNorm", lambda p: [Stored(p.size)] * 4, size=0, eps=1)
def batch_norm(x: Tensor, scale: Array, mean: Array, variance: Array, bias: Array, *, eps: float = 0.0) -> Tensor:
    variance = variance + (variance + eps == 0) * 1e-8  # ncnn divides by 1e-4 in place of 0
    return nk.batch_norm(x, scale, bias, mean, variance, epsilon=eps)


@layer("Scale", lambda p: [Stored(0 if p.size == UNSET else p.size)] * (2 if p.has_bias else 1), size=0, has_bias=1)
def scale(x: Tensor, factors: Value, bias: Array | None = None) -> Tensor:
    factor = per_channel(nk.reshape(factors, [-1]) if isinstance(factors, Tensor) else factors, x)
    return x * factor if bias is None else nk.multiply_add(x, factor, per_channel(bias, x))


@layer("Bias", lambda p: [Stored(p.size)], size=0)
def bias(x: Tensor, offsets: Array) -> Tensor:
    return x + per_channel(offsets, x)


@layer("InstanceNorm", _scale_and_bias, size=0, eps=1, affine=2)
def instance_norm(
    x: Tensor, scale: Array | None = None, bias: Array | None = None, *, eps: float = 1e-3, affine: int = 1
) -> Tensor:
    return nk.instance_norm(x, scale, bias, epsilon=eps)


@layer("GroupNorm", _scale_and_bias, groups=0, size=1, eps=2, affine=3)
def group_norm(
    x: Tensor,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int = 1,
    eps: float = 1e-3,
    affine: int = 1,
) -> Tensor:
    return nk.group_norm(x, groups, scale, bias, epsilon=eps)


@layer("LayerNorm", _scale_and_bias, size=0, eps=1, affine=2)
def layer_norm(x: Tensor, *weights: Array, size: int = 0, eps: float = 1e-3, affine: int = 1) -> Tensor:
    row = _row(x, size)
    return nk.layer_norm(x, *(array.reshape(row) for array in weights), axes=range(-len(row), 0), epsilon=eps)


@layer("RMSNorm", lambda p: _scale_and_bias(p)[:1], size=0, eps=1, affine=2)
def rms_norm(x: Tensor, *weights: Array, size: int = 0, eps: float = 1e-3, affine: int = 1) -> Tensor:
    row = _row(x, size)
    return nk.rms_norm(x, *(array.reshape(row) for array in weights), axes=range(-len(row), 0), epsilon=eps)


def _row(x: Tensor, size: int) -> Shape:
    """The last extents, which hold `size` elements; failing that, a whole channel."""
    rows = [x.shape[-count:] for count in range(1, max(x.rank - 1, 2))]
    return next((row for row in rows if math.prod(row) == size), rows[-1])


@layer(
    "Normalize",
    lambda p: [Stored(p.size)],
    across_spatial=0,
    channel_shared=1,
    eps=2,
    size=3,
    across_channels=4,
    eps_mode=9,
)
def normalize(
    x: Tensor,
    scales: Array,
    *,
    across_spatial: int = 0,
    channel_shared: int = 0,
    eps: float = 1e-4,
    across_channels: int = 1,
    eps_mode: int = 0,
) -> Tensor:
    require(across_spatial or across_channels, "it must work across space, across channels or across both")
    image = x if x.rank > 3 else x[None]  # a blob of lower rank is one channel
    axes = range(1 if across_channels else 2, image.rank if across_spatial else 2)
    if (least := choose("eps_mode", eps_mode, {0: None, 1: eps * eps, 2: eps})) is None:
        unit = nk.lp_normalize(image, axes, epsilon=eps)
    else:
        unit = image * nk.rsqrt(nk.maximum(nk.reduce_sum(nk.square(image), axes, keepdims=True), least))
    return nk.reshape(unit * classic.shared_or_per_channel(scales[:1] if channel_shared else scales, image), x.shape)


@layer("LRN", within_channel=0, size=1, alpha=2, beta=3, bias=4)
def lrn(
    x: Tensor, *, within_channel: int = 0, size: int = 5, alpha: float = 1.0, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """Across channels, the size must be odd."""
    require(within_channel or size % 2, f"size {size} is not odd")
    return (classic.lrn_within_channel if within_channel else nk.lrn)(x, size, alpha=alpha, beta=beta, bias=bias)


@layer("MVN", normalize_variance=0, across_channels=1, eps=2)
def mvn(x: Tensor, *, normalize_variance: int = 0, across_channels: int = 0, eps: float = 1e-4) -> Tensor:
    return classic.mvn(x, normalize_variance=normalize_variance, across_channels=across_channels, eps=eps)

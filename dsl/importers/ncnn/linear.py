"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Value
from netkiln.dsl.importers.ncnn.arithmetic import fused_activation
from netkiln.dsl.importers.ncnn.quantized import Scales, weight_scale_count
from netkiln.dsl.importers.ncnn.table import layer
from netkiln.dsl.importers.ncnn.weights import Stored, tagged
from netkiln.dsl.layers.views import transpose_matrices
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, Shape


def weights_and_bias(p: Any) -> list[Stored]:
    """An int8 layer's bias and scales are read as one array."""
    biases, term, groups = p.outputs if p.has_bias else 0, getattr(p, "int8", 0), getattr(p, "groups", None)
    if not term:
        return [tagged(p.size), Stored(biases)]
    scales = weight_scale_count(term, p.outputs, groups) + 1 + (term > 100)
    surplus = groups - 1 if groups and term == 1 else 0
    return [Stored(p.size, is_tagged=True, has_scales=True), Stored(biases + scales, surplus_in_2018=surplus)]


@layer("InnerProduct", weights_and_bias, outputs=0, has_bias=1, size=2, int8=8, activation=9, activation_values=10)
def inner_product(
    x: Tensor,
    weights: Array,
    bias: Array | None = None,
    *,
    outputs: int = 0,
    has_bias: int = 0,
    int8: int = 0,
    activation: int = 0,
    activation_values: Sequence[float] = (),
) -> Tensor:
    matrix = weights.reshape(outputs, -1)
    is_by_row = x.rank == 3 and x.shape[2] == matrix.shape[1]
    operands: tuple[Tensor, Value, Array | None] = x, matrix, bias
    if int8 and bias is not None:
        scales = Scales.of(bias, int8, bool(has_bias), outputs, None)
        operands = *scales.dequantized(scales.quantized(x), matrix), scales.bias
    return fused_activation(nk.dense(*operands, axis=2 if is_by_row else 1), activation, activation_values)


def _addend_shape(kind: int, m: int, n: int) -> Shape:
    return choose("broadcast type", kind, {-1: (0,), 0: (1,), 1: (m, 1), 2: (m, 1), 3: (m, n), 4: (n,)})


def _gemm_constants(p: Any) -> list[Stored]:
    sizes = (p.m * p.k, p.n * p.k, math.prod(_addend_shape(p.c_broadcast, p.m, p.n)))
    return [tagged(size) for size, kept in zip(sizes, (p.constant_a, p.constant_b, p.constant_c), strict=True) if kept]


@layer(
    "Gemm",
    _gemm_constants,
    alpha=0,
    beta=1,
    transpose_a=2,
    transpose_b=3,
    constant_a=4,
    constant_b=5,
    constant_c=6,
    m=7,
    n=8,
    k=9,
    c_broadcast=10,
    output_n1m=11,
    transpose_output=14,
    int8=18,
    tiles=(20, 21, 22),
)
def gemm(
    *inputs: Value,
    net: Network,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: int = 0,
    transpose_b: int = 0,
    constant_a: int = 0,
    constant_b: int = 0,
    constant_c: int = 0,
    k: int = 0,
    c_broadcast: int = 0,
    output_n1m: int = 0,
    transpose_output: int = 0,
) -> Tensor:
    blobs = [x for x in inputs if isinstance(x, Tensor)]
    arrays = [x for x in inputs if not isinstance(x, Tensor)]

    def matrix(is_constant: int, is_k_last: bool) -> Tensor:
        """The next operand, as (rows, k)."""
        if is_constant:
            values = arrays.pop(0)
            return net.constant(values.reshape(-1, k) if is_k_last else values.reshape(k, -1).T)
        blob = blobs.pop(0)
        rows = nk.reshape(blob, (-1, blob.shape[-1]))
        return rows if is_k_last else transpose_matrices(rows)

    a, b = matrix(constant_a, not transpose_a), matrix(constant_b, bool(transpose_b))
    m, n = a.shape[0], b.shape[0]
    y = nk.dense(a[None], b, axis=2) if b.is_constant else a[None] @ transpose_matrices(b)
    if constant_c and arrays:
        y = y + arrays[0].reshape(_addend_shape(c_broadcast, m, n)) * np.float32(beta)
    elif blobs and not constant_c:
        is_column = blobs[0].shape[1:] == (m,) != (n,)
        y = y + classic.affine(blobs[0][..., None] if is_column else blobs[0], beta)
    y = classic.affine(transpose_matrices(y) if transpose_output else y, alpha)
    return y[:, :, None] if output_n1m else y


@layer("MatMul", transpose_b=0)
def matmul(a: Tensor, b: Tensor, *, transpose_b: int = 0) -> Tensor:
    b = transpose_matrices(b) if transpose_b and b.rank > 2 else b
    y = nk.matmul(*(x[0] if x.rank == 2 else x for x in (a, b)))
    return y if y.rank > 1 else nk.reshape(y, (1, -1))


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Each input is (1, heads, tokens, width)."""
    scores = (query @ transpose_matrices(key)) * (scale or query.shape[-1] ** -0.5)
    return nk.softmax(scores if mask is None else scores + mask) @ value


@layer("SDPA", has_mask=5, scale=6, int8=18)
def sdpa(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, has_mask: int = 0, scale: float = 0.0
) -> Tensor:
    """No cache of keys and values."""
    if (heads := query.shape[1]) != key.shape[1]:
        key, value = (nk.resize(x, heads, axes=[1], coordinates="asymmetric", rounding="floor") for x in (key, value))
    return _attention(query, key, value, mask if has_mask else None, scale)


def _projections(p: Any) -> list[Stored]:
    sizes = (p.size, p.width * (p.key_width or p.width), p.width * (p.value_width or p.width), p.size)
    biases = (p.width, p.width, p.width, p.size // p.width)
    return [stored for size, bias in zip(sizes, biases, strict=True) for stored in (tagged(size), Stored(bias))]


@layer(
    "MultiHeadAttention",
    _projections,
    width=0,
    heads=1,
    size=2,
    key_width=3,
    value_width=4,
    has_mask=5,
    scale=6,
    int8=18,
)
def multi_head_attention(*inputs: Value, heads: int = 1, has_mask: int = 0, scale: float = 0.0) -> Tensor:
    """No cache of keys and values."""
    blobs = [x for x in inputs if isinstance(x, Tensor)]
    arrays = [x for x in inputs if not isinstance(x, Tensor)]
    mask = blobs.pop() if has_mask else None
    require(1 <= len(blobs) <= 3, "it takes a query, then perhaps a key and a value")

    def projected(x: Tensor, index: int) -> Tensor:
        weights, bias = arrays[2 * index : 2 * index + 2]
        return nk.dense(x, weights.reshape(bias.size, -1), bias, axis=2)

    sources = [*blobs, *blobs[-1:] * (3 - len(blobs))]
    query, key, value = (
        nk.transpose(nk.reshape(projected(x, index), (*x.shape[:2], heads, -1)), (0, 2, 1, 3))
        for index, x in enumerate(sources)
    )
    return projected(nk.transpose(_attention(query, key, value, mask, scale), (0, 2, 1, 3)), 3)

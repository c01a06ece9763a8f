"""Activations, elementwise arithmetic, normalisation and reductions."""

from collections.abc import Callable

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.caffe.table import OPERATORS, Repeated, layer, listed, named
from netkiln.dsl.importers.checks import require
from netkiln.dsl.tensor import Tensor

OPERATORS.update(
    AbsVal=lambda x: nk.abs(x),
    BNLL=lambda x: nk.softplus(x),
    Exp=classic.exp,
    Log=classic.log,
    MVN=classic.mvn,
    Power=classic.power,
    ReLU=classic.relu,
    ReLU6=lambda x: nk.relu6(x),
    Sigmoid=lambda x: nk.sigmoid(x),
    TanH=lambda x: nk.tanh(x),
    Threshold=classic.threshold,
)


@layer("ELU")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nk.elu(x, alpha)


@layer("Swish")
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return nk.silu(x) if beta == 1 else x * nk.sigmoid(x * float(beta))


@layer("Clip")
def clip(x: Tensor, *, min: float, max: float) -> Tensor:
    return nk.clip(x, min, max)


@layer("Dropout")
def dropout(x: Tensor, *, dropout_ratio: float = 0.5, scale_train: bool = True) -> Tensor:
    return x if scale_train else x * (1.0 - dropout_ratio)


@layer("Eltwise")
def eltwise(*inputs: Tensor, operation: str = "SUM", coeff: Repeated[float] = ()) -> Tensor:
    return classic.eltwise(inputs, named("operation", operation, "PROD", "SUM", "MAX"), listed(coeff))


@layer("Axpy")
def axpy(scale: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return nk.multiply_add(x, scale[..., *[None] * (x.rank - scale.rank)], y)


@layer("Softmax")
def softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return nk.softmax(x, axis)


@layer("LRN")
def lrn(
    x: Tensor,
    *,
    local_size: int = 5,
    alpha: float = 1.0,
    beta: float = 0.75,
    k: float = 1.0,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    """As in Caffe, `k` applies only across channels."""
    require(local_size % 2, f"local_size {local_size} is not odd")
    if named("norm_region", norm_region, "ACROSS_CHANNELS", "WITHIN_CHANNEL") == "WITHIN_CHANNEL":
        return classic.lrn_within_channel(x, local_size, alpha=alpha, beta=beta, bias=1.0)
    return nk.lrn(x, local_size, alpha=alpha, beta=beta, bias=k)


@layer("Reduction")
def reduction(x: Tensor, *, operation: str = "SUM", axis: int = 0, coeff: float = 1.0) -> Tensor:
    operation = named("operation", operation, None, "SUM", "ASUM", "SUMSQ", "MEAN")
    terms: dict[str, Callable[[Tensor], Tensor]] = {"ASUM": nk.abs, "SUMSQ": nk.square}
    fold = nk.reduce_mean if operation == "MEAN" else nk.reduce_sum
    return classic.affine(fold(terms.get(operation, nk.identity)(x), range(x.type.axis(axis), x.rank)), coeff)


@layer("ArgMax")
def arg_max(x: Tensor, *, out_max_val: bool = False, top_k: int = 1, axis: int | None = None) -> Tensor:
    values, indices = nk.top_k(nk.flatten(x)[:, None] if axis is None else x, top_k, -1 if axis is None else axis)
    positions = nk.cast(indices, x.dtype)
    if axis is not None:
        return values if out_max_val else positions
    rows = nk.concat([positions, values]) if out_max_val else positions
    return rows[..., *[None] * (x.rank - 3)]

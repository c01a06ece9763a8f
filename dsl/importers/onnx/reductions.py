"""Reductions, softmax and selection."""

from collections.abc import Callable, Sequence

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.graph import Node, Translation, Value
from netkiln.dsl.importers.onnx.table import OPERATORS, integers, operator, scalar
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array


def _in_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a reduction of several steps, whose middle values an integer or a float16 cannot hold."""

    def widened(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        return nk.cast(function(nk.cast(x, np.promote_types(x.dtype, FLOAT32)), axes, keepdims), x.dtype)

    return widened


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    largest = float(np.finfo(x.dtype).max)
    peak = nk.clip(nk.reduce_max(x, axes, keepdims=True), -largest, largest)
    total = nk.reduce_sum(nk.exp(x - peak), axes, keepdims=keepdims)
    return nk.log(total) + nk.reshape(peak, total.shape)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": nk.reduce_sum,
    "ReduceMean": nk.reduce_mean,
    "ReduceProd": nk.reduce_prod,
    "ReduceMax": nk.reduce_max,
    "ReduceMin": nk.reduce_min,
    "ReduceL1": lambda x, axes, keepdims: nk.reduce_sum(nk.abs(x), axes, keepdims=keepdims),
    "ReduceSumSquare": lambda x, axes, keepdims: nk.reduce_sum(nk.square(x), axes, keepdims=keepdims),
    "ReduceL2": _in_floats(lambda x, axes, keepdims: nk.sqrt(nk.reduce_sum(nk.square(x), axes, keepdims=keepdims))),
    "ReduceLogSum": _in_floats(lambda x, axes, keepdims: nk.log(nk.reduce_sum(x, axes, keepdims=keepdims))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
}


def _reduction(function: Callable[..., Tensor]) -> Translation:
    def translation(
        x: Tensor, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        given = [] if axes is None else integers(axes)
        return function(x, given if given or noop_with_empty_axes else range(x.rank), keepdims=bool(keepdims))

    return translation


OPERATORS.update({name: _reduction(function) for name, function in _REDUCTIONS.items()})


@operator("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Node) -> Tensor:
    function = nk.argmax if node.operator == "ArgMax" else nk.argmin
    return function(x, axis, keepdims=bool(keepdims), last=bool(select_last_index))


@operator("CumSum")
def cum_sum(x: Tensor, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return nk.cumulative_sum(x, scalar(axis), exclusive=bool(exclusive), reverse=bool(reverse))


def _softmax_axes(x: Tensor, axis: int | None, node: Node) -> Sequence[int]:
    """Before opset 13, `axis` and all that follow it count as one."""
    if node.version < 13:
        return range(x.type.axis(1 if axis is None else axis), x.rank)
    return [x.type.axis(-1 if axis is None else axis)]


@operator("Softmax", "LogSoftmax")
def softmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    return (nk.softmax if node.operator == "Softmax" else nk.log_softmax)(x, _softmax_axes(x, axis, node))


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    first, *rest = _softmax_axes(x, axis, node)
    rows = nk.flatten(x, first) if rest else x
    positions = np.arange(rows.shape[first], dtype=np.int64).reshape(-1, *[1] * (rows.rank - first - 1))
    return nk.reshape(nk.cast(nk.equal(nk.argmax(rows, first, keepdims=True), positions), x.dtype), x.shape)


@operator("TopK")
def top_k(x: Tensor, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """Always sorted."""
    return nk.top_k(x, scalar(k), axis, largest=bool(largest))


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: Array,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """The result is padded to its capacity with rows of -1."""
    overlap, least = (scalar(v) if isinstance(v, np.ndarray) else v for v in (iou_threshold, score_threshold))
    return nk.non_max_suppression(
        boxes,
        scores,
        scalar(max_per_class),
        0.0 if overlap is None else overlap,
        least,
        centered=bool(center_point_box),
    )

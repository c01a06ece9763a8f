"""Convolution, pooling and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import choose, require
from netkiln.dsl.importers.graph import Node, Translation, Value, known
from netkiln.dsl.importers.ncnn.arithmetic import fused_activation
from netkiln.dsl.importers.ncnn.expressions import evaluate
from netkiln.dsl.importers.ncnn.linear import weights_and_bias
from netkiln.dsl.importers.ncnn.quantized import Scales
from netkiln.dsl.importers.ncnn.table import UNSET, Axes, layer, like_width
from netkiln.dsl.importers.ncnn.weights import Stored
from netkiln.dsl.importers.positions import output_positions, picked
from netkiln.dsl.layers.window import Padding, window
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.rounding import ceil_div

_SAME = {-233: "same", -234: "same_lower"}
_WEIGHTED = {"outputs": 0, "has_bias": 5, "size": 6, "activation": 9, "activation_values": 10}
_WINDOW = {
    "kernel": (21, 11, 1),
    "dilation": (22, 12, 2),
    "stride": (23, 13, 3),
    "before": (24, 14, 4),
    "after": (17, 16, 15),
}

#: Each is a layer of its own.
_MOST_UNEVEN_CELLS = 1024


def _family(
    operator: str, stored: Callable[[Any], Sequence[Stored]] = lambda _: (), **ids: int | tuple[int, ...]
) -> Callable[[Translation], Translation]:
    """Like `layer`, also for the 1D and 3D forms. An id per axis is given for depth, height and width."""

    def add(translation: Translation) -> Translation:
        for rank, suffix in ((1, "1D"), (2, ""), (3, "3D")):
            own = {name: key[-rank:] if isinstance(key, tuple) else key for name, key in ids.items()}
            layer(operator + suffix, stored, **own)(translation)
        return translation

    return add


def _stored(p: Any) -> list[Stored]:
    return [] if p.dynamic_weights else weights_and_bias(p)


def _pads(before: Axes, after: Axes) -> list[tuple[int, int]]:
    return [(start, start if end is None else end) for start, end in zip(like_width(before, 0), after, strict=True)]


def _padding(before: Axes, after: Axes) -> Padding:
    pads = _pads(before, after)
    return _SAME.get(pads[0][0], pads) if np.ptp(pads) == 0 else pads


def _image(x: Tensor, kernel: Axes) -> Tensor:
    """`x` with a channel axis, which a blob of one channel may lack."""
    require(
        x.rank - len(kernel) in (1, 2),
        f"it needs {len(kernel) + 1} axes, but the shape is {x.shape[1:]}; ncnn tensors have no batch axis",
    )
    return x if x.rank == len(kernel) + 2 else x[None]


def _unbatched(bias: Value | None) -> "Operand | None":
    return nk.reshape(bias, [-1]) if isinstance(bias, Tensor) else bias


@_family("Convolution", _stored, **_WEIGHTED, **_WINDOW, int8=8, pad_value=18, dynamic_weights=19)
@_family("ConvolutionDepthWise", _stored, **_WEIGHTED, **_WINDOW, groups=7, int8=8, pad_value=18, dynamic_weights=19)
def convolution(
    x: Tensor,
    weights: Value,
    bias: Value | None = None,
    *,
    node: Node,
    outputs: int = 0,
    has_bias: int = 0,
    int8: int = 0,
    kernel: Axes,
    dilation: Axes,
    stride: Axes,
    before: Axes,
    after: Axes,
    groups: int = 1,
    pad_value: float = 0.0,
    activation: int = 0,
    activation_values: Sequence[float] = (),
) -> Tensor:
    filters = weights[0] if isinstance(weights, Tensor) else weights.reshape(outputs, -1, *like_width(kernel, 0))
    is_vector = x.rank == 2 and len(kernel) == 2 and x.shape[1] == filters.shape[1] * groups
    x = x[..., None, None] if is_vector else _image(x, kernel)
    steps, gaps, padding = like_width(stride, 1), like_width(dilation, 1), _padding(before, after)
    scales = None
    if int8:
        require(not isinstance(weights, Tensor), "int8 is not supported with dynamic weights")
        assert bias is not None
        scales = Scales.of(known(bias), int8, bool(has_bias), outputs, groups if "DepthWise" in node.operator else None)
        x, bias = scales.quantized(x), scales.bias
    if pad_value:
        spans = window(x.shape, filters.shape[2:], steps, gaps, padding)
        x, padding = nk.pad(x, [(span.before, span.after) for span in spans], value=pad_value), 0
    if scales:
        x, filters = scales.dequantized(x, known(filters))
    y = nk.conv(x, filters, _unbatched(bias), stride=steps, padding=padding, dilation=gaps, groups=groups)
    y = fused_activation(y, activation, activation_values)
    y = scales.requantized(y) if scales else y
    return nk.flatten(y) if is_vector else y


def deconvolution(
    x: Tensor,
    weights: Value,
    bias: Value | None = None,
    *,
    outputs: int = 0,
    kernel: Axes,
    dilation: Axes,
    stride: Axes,
    before: Axes,
    after: Axes,
    extra: Axes,
    output_size: Axes,
    groups: int = 1,
    activation: int = 0,
    activation_values: Sequence[float] = (),
) -> Tensor:
    if isinstance(weights, Tensor):
        filters: Operand = weights[0]
    else:
        taps = like_width(kernel, 0)
        filters = (
            weights.reshape(groups, outputs // groups, -1, *taps).swapaxes(1, 2).reshape(-1, outputs // groups, *taps)
        )
    padding, size = _padding(before, after), like_width(output_size, 0)
    is_sized = isinstance(padding, str) and min(size) > 0
    y = nk.conv_transpose(
        _image(x, kernel),
        filters,
        _unbatched(bias),
        stride=like_width(stride, 1),
        padding=0 if isinstance(padding, str) and not is_sized else padding,
        output_padding=like_width(extra, 0),
        output_size=size if is_sized else None,
        dilation=like_width(dilation, 1),
        groups=groups,
    )
    return fused_activation(y, activation, activation_values)


for _suffix, _extra, _size in (("1D", (18,), (20,)), ("", (19, 18), (21, 20)), ("3D", (20, 19, 18), (27, 26, 25))):
    _ids = {name: key[-len(_size) :] for name, key in _WINDOW.items()} | {"extra": _extra, "output_size": _size}
    layer(f"Deconvolution{_suffix}", _stored, **_WEIGHTED, **_ids, dynamic_weights=28)(deconvolution)
    layer(f"DeconvolutionDepthWise{_suffix}", _stored, **_WEIGHTED, **_ids, groups=7, dynamic_weights=28)(deconvolution)


@_family(
    "Pooling",
    kind=0,
    kernel=(21, 11, 1),
    stride=(22, 12, 2),
    before=(23, 13, 3),
    after=(16, 15, 14),
    is_global=4,
    pad_mode=5,
    count_padding=6,
    is_adaptive=7,
    output_size=(28, 18, 8),
)
def pooling(
    x: Tensor,
    *,
    kind: int = 0,
    kernel: Axes,
    stride: Axes,
    before: Axes,
    after: Axes,
    is_global: int = 0,
    pad_mode: int = 0,
    count_padding: int = 0,
    is_adaptive: int = 0,
    output_size: Axes,
) -> Tensor:
    x = _image(x, kernel)
    fold = choose("kind", kind, {0: nk.reduce_max, 1: nk.reduce_mean})
    if is_global:
        return fold(x, range(2, x.rank))
    taps, steps, pads = like_width(kernel, 0), like_width(stride, 1), _pads(before, after)
    if is_adaptive:
        cells = [n if size == UNSET else size for n, size in zip(x.shape[2:], like_width(output_size, 0), strict=True)]
        if np.remainder(x.shape[2:], np.maximum(cells, 1)).any():
            return _uneven_pool(x, cells, fold)
        taps = steps = tuple(n // count for n, count in zip(x.shape[2:], cells, strict=True))
        pad_mode, pads = 1, [(0, 0)] * len(cells)
    # Unlike the DSL's ceil_mode, ncnn keeps a last window that lies wholly in the padding, and may count all of it.
    rounded_up = [
        (start, end + (k - n - start - end) % step)
        for (start, end), n, k, step in zip(pads, x.shape[2:], taps, steps, strict=True)
    ]
    modes: dict[int, Padding] = {0: rounded_up, 1: pads, 2: "same", 3: "same_lower"}
    padding = choose("pad_mode", pad_mode, modes)
    if kind == 0:
        return nk.max_pool(x, taps, stride=steps, padding=padding)
    require(pad_mode < 2 or count_padding or not np.any(pads), "it has both automatic and explicit padding")
    return nk.average_pool(x, taps, stride=steps, padding=padding, count_padding=bool(count_padding) or pad_mode > 1)


def _uneven_pool(x: Tensor, cells: Sequence[int], fold: Callable[..., Tensor]) -> Tensor:
    require(max(cells) <= _MOST_UNEVEN_CELLS, f"{cells} is over the limit of {_MOST_UNEVEN_CELLS} uneven cells an axis")
    for axis, (extent, count) in enumerate(zip(x.shape[2:], cells, strict=True), start=2):
        spans = [slice(cell * extent // count, ceil_div((cell + 1) * extent, count)) for cell in range(count)]
        x = nk.concat([fold(x[*[slice(None)] * axis, span], axis, keepdims=True) for span in spans], axis)
    return x


@layer("Interp", kind=0, scale_h=1, scale_w=2, height=3, width=4, has_reference=5, align_corners=6, expression=9)
def interp(
    x: Tensor,
    *references: Tensor,
    kind: int = 0,
    scale_h: float = 1.0,
    scale_w: float = 1.0,
    height: int = 0,
    width: int = 0,
    has_reference: int = 0,
    align_corners: int = 0,
    expression: str = "",
) -> Tensor:
    if expression:
        width, height, *_ = *evaluate(expression, [x, *references]), x.shape[-2]
    elif has_reference:
        height, width = references[0].shape[-2:]
    require(x.rank <= 4, f"it takes a blob of up to 3 axes, not {x.shape[1:]}")
    image = x[..., None, None] if x.rank == 2 else x
    count = 1 if x.rank == 3 else 2  # the rows of a matrix are its channels
    extents, scales = np.array(image.shape[-count:], np.float32), np.array([scale_h, scale_w][-count:], np.float32)
    is_sized = all((height, width)[-count:])
    sizes = [height, width][-count:] if is_sized else (extents * scales).astype(int).tolist()
    require(min(sizes) > 0, f"it would resize {x.shape[1:]} to {sizes}")
    if x.rank == 2:
        return nk.broadcast_to(image, (*x.shape, *sizes))
    if tuple(sizes) == x.shape[2:]:
        return x
    if (mode := choose("kind", kind, {1: "nearest", 2: "linear", 3: "cubic"})) == "nearest":
        steps = extents / np.array(sizes, np.float32) if is_sized else 1 / scales
        return picked(x, [at * step for at, step in zip(output_positions(x, sizes), steps, strict=True)])
    if mode == "linear":
        scales[extents == sizes] = 1
    coordinates = "align_corners" if align_corners else "half_pixel"
    return nk.resize(x, sizes, scale=None if is_sized else scales.tolist(), mode=mode, coordinates=coordinates)

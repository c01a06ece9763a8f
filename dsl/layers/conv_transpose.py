"""Transposed convolution, as a plain convolution with one set of outputs for each phase of the stride.

Output position `cell * stride + phase` sees only every stride-th tap, starting from `phase`. So no zeros are
inserted into the input, and the work gets the schedules of any other convolution.
"""

import math
from collections.abc import Sequence

import numpy as np

from netkiln.dsl.layers.activations import Activation, activated
from netkiln.dsl.layers.conv import conv
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.rearrange import DepthToSpace
from netkiln.dsl.layers.views import broadcast_to, index, reshape, transpose
from netkiln.dsl.layers.window import Padding, PerAxis, Window, per_axis, window
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import Shape
from netkiln.errors import ShapeError


def conv_transpose(
    x: Tensor,
    weights: Operand,
    bias: "Operand | None" = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    output_size: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: Activation = None,
    name: str | None = None,
) -> Tensor:
    """Spreads each pixel of `x` (batch, in, *spatial) over the output, through `weights` (in, out / groups, *kernel).

    `padding`, in any form that `conv` takes, is cut from the result, and `output_padding` extends its ends.
    "same" and "same_lower" give the input's size times the stride. `output_size` overrides the size.
    """
    with explained("conv_transpose", name):
        kernel = x.network.tensor(weights, x.dtype)
        if kernel.rank != x.rank or x.rank < 3 or kernel.shape[0] != x.shape[1] or groups < 1 or x.shape[1] % groups:
            raise ShapeError(f"input {x.shape} does not fit weights {kernel.shape} in {groups} groups")
        spans = window(x.shape, kernel.shape[2:], stride, dilation, padding)
        strides = tuple(span.stride for span in spans)
        wanted = _kept_positions(x.shape[2:], spans, padding, output_padding, output_size)
        by_phase = _phase_weights(kernel, spans, groups)
        bias = None if bias is None else x.network.tensor(bias, x.dtype)
        offsets = bias and _phase_bias(bias, kernel, math.prod(strides), groups)

        dilations = [span.dilation if span.stride == 1 else 1 for span in spans]
        pads, crop = [], []
        for axis, (kept, step) in enumerate(zip(wanted, strides, strict=True), start=2):
            extent, overhang = x.shape[axis], (by_phase.shape[axis] - 1) * dilations[axis - 2]
            first = min(kept.start // step, overhang)
            pads.append((overhang - first, max(kept[-1] // step - extent + 1, 0)))
            crop.append(range(kept.start - first * step, kept.stop - first * step))
        phases = conv(x, by_phase, offsets, padding=pads, dilation=dilations, groups=groups)
        if max(strides) == 1:
            return activated(lambda name: index(phases, (..., *map(_as_slice, crop)), name=name), activation, name)
        return activated(lambda name: DepthToSpace(strides, groups, tuple(crop))(phases, name=name), activation, name)


def _as_slice(kept: range) -> slice:
    return slice(kept.start, kept.stop)


def _kept_positions(
    extents: Shape, spans: Window, padding: Padding, output_padding: PerAxis, output_size: PerAxis | None
) -> list[range]:
    """The part of the uncropped result that is wanted, along each axis."""
    extras = np.asarray(output_padding)
    if extras.dtype.kind not in "iu" or extras.shape not in ((), (len(spans),)) or (extras < 0).any():
        raise ShapeError(f"output_padding must be 1 or {len(spans)} integers, none negative, not {output_padding}")
    sizes: Sequence[int] = [0] * len(spans) if output_size is None else per_axis("output_size", output_size, len(spans))
    wanted = []
    for extent, span, extra, size in zip(extents, spans, np.resize(extras, len(spans)).tolist(), sizes, strict=True):
        full = (extent - 1) * span.stride + span.reach + extra
        if isinstance(padding, str) and padding != "valid":
            size = size or extent * span.stride
            start = (max(full - size, 0) + (padding == "same_lower")) // 2
        else:
            start, size = span.before, size or full - span.before - span.after
        if size < 1:
            raise ShapeError(f"padding {padding} leaves nothing of the result")
        wanted.append(range(start, start + size))
    return wanted


def _phase_weights(weights: Tensor, spans: Window, groups: int) -> Tensor:
    """(in, out / groups, *kernel) as (groups * phases * out / groups, in / groups, *taps of one phase), flipped."""
    inputs, outputs = weights.shape[:2]
    for span in spans:  # each turn takes the first kernel axis, and puts what is left of it last
        _, depth, taps, *rest = weights.shape
        line = reshape(weights, (inputs * depth, taps, 1, -1))
        if span.stride > 1 and span.dilation > 1:  # the phases' taps are unevenly spaced, so the gaps become zeros
            taps, spaced = span.reach, pad(line, [(0, span.dilation - 1), (0, 0)])
            line = reshape(spaced, (inputs * depth, -1, 1, line.shape[3]))[:, :taps]
        if missing := -taps % span.stride:
            line = pad(line, [(0, missing), (0, 0), (0, 0)])
        cells = reshape(line, (inputs, depth // outputs, outputs, -1, span.stride, line.shape[3]))[:, :, :, ::-1]
        weights = reshape(transpose(cells, (0, 1, 4, 2, 5, 3)), (inputs, depth * span.stride, *rest, -1))
    grouped = reshape(weights, (groups, inputs // groups, weights.shape[1], -1))
    return reshape(transpose(grouped, (0, 2, 1, 3)), (-1, inputs // groups, *weights.shape[2:]))


def _phase_bias(bias: Tensor, weights: Tensor, phases: int, groups: int) -> Tensor:
    outputs = weights.shape[1]
    if bias.shape != (groups * outputs,):
        raise ShapeError(f"weights {weights.shape} need a bias of shape ({groups * outputs},), not {bias.shape}")
    return reshape(broadcast_to(reshape(bias, (groups, 1, outputs)), (groups, phases, outputs)), (-1,))

"""Constants, rearranged at compile time into the order in which a kernel reads them."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netkiln.dsl.layers.winograd import IntegerWinogradConv, WinogradConv
from netkiln.dsl.quantization.products import INT16
from netkiln.dsl.types import FLOAT32, Array, TensorType
from netkiln.rounding import round_up
from netkiln.schedules.families import WEIGHTS
from netkiln.schedules.integers import winograd_terms
from netkiln.schedules.layout import Layout
from netkiln.schedules.records import Tiling
from netkiln.schedules.spec import Operand, StageSpec


def scheduled(spec: StageSpec, tiling: Tiling) -> StageSpec:
    """The stage with the algorithm that `tiling` chooses, and its weights in panels as wide as the tile."""
    if not spec.packs_weights:
        return spec
    weights, nodes = spec.operands[WEIGHTS].type, spec.nodes
    if tiling.winograd:
        is_narrow = tiling.winograd.width == 1 and spec.shape[3] <= 2 * tiling.columns
        kind, dtype = (WinogradConv, weights.dtype) if weights.dtype.kind == "f" else (IntegerWinogradConv, INT16)
        layer = kind(spec.window, (tiling.winograd.height, tiling.winograd.width), is_narrow)
        weights = TensorType((*weights.shape[:2], *(len(part.weights) for part in layer.filters)), dtype)
        spec = replace(spec, terms=winograd_terms(spec))
        nodes = (replace(nodes[0], layer=layer), *nodes[1:])
    operands = list(spec.operands)
    operands[WEIGHTS] = Operand(weights, _in_panels(weights, tiling, spec.terms), True)
    return replace(spec, operands=tuple(operands), nodes=nodes)


def _in_panels(weights: TensorType, tiling: Tiling, terms: int) -> Layout:
    """Memory order: panel, taps, input channel, output channel within the panel."""
    outputs, depth, *taps = weights.shape
    panel = tiling.panel or (tiling.width if tiling.depth_lanes == 1 else 1)
    tap_strides = [panel * depth * math.prod(taps[axis + 1 :]) for axis in range(len(taps))]
    strides = (panel * depth * math.prod(taps), panel, *tap_strides)
    return Layout(strides, (round_up(round_up(outputs, tiling.width), panel), depth, *taps), panel=panel, terms=terms)


def packed_form(spec: StageSpec, position: int) -> Hashable:
    """All that `pack` goes by, but for the zeros after the last panel. Kernels share the constants of one form."""
    operand, anchor = spec.operands[position], spec.anchor
    if not operand.layout.panel:
        return operand
    transform = anchor.weight_transform().tobytes() if isinstance(anchor, WinogradConv) else None
    return operand.type.dtype, operand.layout.panel, operand.layout.terms, transform


def pack(values: Array, spec: StageSpec, position: int) -> Array:
    """The memory image of a constant operand of a scheduled stage."""
    layout = spec.operands[position].layout
    values = values.reshape(values.shape if layout.panel else spec.operands[position].type.shape)
    if not layout.panel:
        image: Array = np.zeros(layout.span, values.dtype)
        as_strided(image, values.shape, [stride * values.itemsize for stride in layout.strides])[...] = values
        return image
    if missing := layout.room[0] - len(values):
        values = np.concatenate([values, np.zeros((missing, *values.shape[1:]), values.dtype)])
    extents = len(values) // layout.panel, layout.panel, values.shape[1] // layout.terms, layout.terms, -1
    panels = values.reshape(extents).transpose(0, 4, 2, 1, 3)
    image = np.array(panels, order="C").reshape(*panels.shape[:2], -1)
    if image.dtype == np.float32:  # some CPUs take a hundred cycles over each subnormal
        image[abs(image) < np.finfo(np.float32).tiny] = 0
    if isinstance(spec.anchor, WinogradConv):
        transformed = spec.anchor.weight_transform().astype(FLOAT32) @ image  # exact for bytes
        image = transformed.astype(spec.operands[position].type.dtype, copy=False)
    return image.reshape(-1)

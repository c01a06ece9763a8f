"""A 1x1 convolution is a matrix product. Seen as one, its tiles run on from row to row and from image to image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.types import Shape, TensorType
from netkiln.schedules.families import is_pointwise
from netkiln.schedules.merging import merged
from netkiln.schedules.spec import Node, Operand, StageSpec


def as_tiled(specs: Sequence[StageSpec]) -> tuple[StageSpec, ...]:
    """A kernel's stages as its tilings see them. Chains slide over rows, so only a lone stage is flattened."""
    return (_flattened(specs[0]) or merged(specs[0]),) if len(specs) == 1 else tuple(specs)


def _flattened(spec: StageSpec) -> StageSpec | None:
    anchor, axis = spec.anchor, spec.channel_axis
    is_by_row = isinstance(anchor, Dense) and anchor.axis == spec.operands[0].type.rank - 1
    if not (is_pointwise(anchor) or is_by_row) or not spec.packs_weights or axis is None:
        return None
    image, weights, bias, *sides = spec.operands
    if any(position in (1, 2) for node in spec.nodes[1:] for position in node.inputs):
        return None
    flat = [_as_matrix(operand, spec.shape, axis) for operand in (spec.output, image, *sides)]
    matrices = [operand for operand in flat if operand]
    if len(matrices) < len(flat):
        return None
    output, image, *sides = matrices
    weights = replace(weights, type=TensorType(weights.type.shape[:2], weights.type.dtype))
    nodes = [Node(node.layer, node.inputs, TensorType(output.type.shape, node.type.dtype)) for node in spec.nodes]
    return StageSpec(
        (image, weights, bias, *sides), (replace(nodes[0], layer=Dense(1)), *nodes[1:]), output, spec.terms
    )


def _as_matrix(operand: Operand, whole: Shape, axis: int) -> Operand | None:
    """The operand as (pixels, channels), if one stride steps through all its pixels or it is the same for all."""
    missing, layout = len(whole) - operand.type.rank, operand.layout
    shape, room, strides = (
        (fill,) * missing + values for fill, values in ((1, operand.type.shape), (1, layout.room), (0, layout.strides))
    )
    axes = [other for other in range(len(whole)) if other != axis and whole[other] > 1]
    pixels = math.prod(shape[other] for other in axes)
    if pixels > 1:
        is_even = all(strides[outer] == strides[inner] * shape[inner] for outer, inner in pairwise(axes))
        if operand.is_constant or not is_even or any(shape[other] == 1 for other in axes):
            return None
    layout = replace(layout, strides=(strides[axes[-1]] if pixels > 1 else 0, strides[axis]), room=(pixels, room[axis]))
    return replace(operand, type=TensorType((pixels, shape[axis]), operand.type.dtype), layout=layout)

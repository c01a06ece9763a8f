"""Joins the axes that continue each other in memory, so that vectors run on from row to row.

The innermost axis of a run takes its whole extent and the others keep an extent of 1, so no axis is renumbered.
"""

from dataclasses import replace
from itertools import pairwise

from netkiln.dsl.layers.arithmetic import identity
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.views import Transpose
from netkiln.dsl.types import Shape, TensorType
from netkiln.schedules.families import alike_axes
from netkiln.schedules.spec import Operand, StageSpec


def merged(spec: StageSpec) -> StageSpec:
    if not spec.operands or not spec.shape:
        return spec
    spec = _as_copy(spec)
    walked = spec.output if isinstance(spec.anchor, Elementwise) else spec.operands[0]
    for inner, outer in reversed(list(pairwise(walked.layout.order))):
        spec = _joined(spec, inner, outer) or spec
    return spec


def _as_copy(spec: StageSpec) -> StageSpec:
    """A transpose is a copy from other strides."""
    (anchor, *rest), (source, *sides) = spec.nodes, spec.operands
    if not isinstance(anchor.layer, Transpose) or source.is_constant or any(0 in node.inputs for node in rest):
        return spec
    order = anchor.layer.order
    strides, room = (tuple(values[axis] for axis in order) for values in (source.layout.strides, source.layout.room))
    source = Operand(anchor.type, replace(source.layout, strides=strides, room=room))
    copy = Elementwise("identity", (), identity.formula)
    return replace(spec, operands=(source, *sides), nodes=(replace(anchor, layer=copy), *rest))


def _joined(spec: StageSpec, inner: int, outer: int) -> StageSpec | None:
    if not any({inner, outer} <= axes for axes in alike_axes(spec.anchor, spec.anchor_inputs, spec.output.type)):
        return None
    # Counted from the end, they are the same axes in an operand that is broadcast.
    inner, outer = inner - len(spec.shape), outer - len(spec.shape)
    aligned = {0, *(at for node in spec.nodes if isinstance(node.layer, Elementwise) for at in node.inputs)}
    tables = set() if isinstance(spec.anchor, Elementwise) else set(spec.nodes[0].inputs[1:])
    operands = [x if at in tables else _joined_operand(x, inner, outer) for at, x in enumerate(spec.operands)]
    output, kept = _joined_operand(spec.output, inner, outer), [operand for operand in operands if operand]
    if not output or len(kept) < len(operands) or aligned & tables:
        return None
    nodes = tuple(replace(node, type=TensorType(output.type.shape, node.type.dtype)) for node in spec.nodes)
    return replace(spec, operands=tuple(kept), nodes=nodes, output=output)


def _joined_operand(operand: Operand, inner: int, outer: int) -> Operand | None:
    """None unless one stride steps through both axes, or it is the same all along both."""
    shape, layout = operand.type.shape, operand.layout
    near, far = (shape[axis] if -axis <= len(shape) else 1 for axis in (inner, outer))
    if near == far == 1:
        return operand
    if 1 in (near, far) or layout.strides[outer] != layout.strides[inner] * near:
        return None
    if operand.is_constant and (outer > inner or max(shape[outer + 1 : inner], default=1) > 1):
        return None  # its values are packed from their row-major order

    def moved(values: Shape, whole: int, none: int) -> Shape:
        changes = {inner: whole, outer: none}
        return tuple(changes.get(axis, value) for axis, value in enumerate(values, -len(values)))

    strides, room = moved(layout.strides, layout.strides[inner], 0), moved(layout.room, near * far, 1)
    joined = TensorType(moved(shape, near * far, 1), operand.type.dtype)
    return replace(operand, type=joined, layout=replace(layout, strides=strides, room=room))

"""How wide a thread's loads and stores may be."""

import re
from collections.abc import Iterable

from netkiln.schedules.pipeline import define_chain
from netkiln.schedules.records import Tiling
from netkiln.schedules.spec import Operand, StageSpec


def aligned_lanes(operands: Iterable[Operand]) -> int:
    """The widest vector that is safe. Halide's GPU code takes every buffer to be aligned to its vectors."""
    return min(operand.layout.alignment // operand.type.dtype.itemsize for operand in operands)


def is_dense_along(spec: StageSpec, axis: int, positions: Iterable[int]) -> bool:
    """Whether vectors along this axis of the result read those operands without gaps.

    Halide reads across gaps with wider vectors, of sizes that no shading language has. So too when it writes.
    """
    reads = ((spec.operands[at].layout, own) for at in positions for own in spec.axes_along(at, axis))
    return all(layout.panel or layout.is_contiguous(own) for layout, own in reads)


def is_dense(spec: StageSpec, axis: int) -> bool:
    """The same for all of its operands, and for the result."""
    return spec.output.layout.is_contiguous(axis) and is_dense_along(spec, axis, range(len(spec.operands)))


def type_names(spec: StageSpec) -> set[str]:
    return {operand.type.dtype.name for operand in spec.operands} | {node.type.dtype.name for node in spec.nodes}


def is_vectorisable(spec: StageSpec) -> bool:
    """The shading languages agree on vectors of floats, but hardly on those of narrow integers and booleans."""
    is_plain = all(node.layer.is_builtin and not node.layer.strict_float for node in spec.nodes)
    return is_plain and type_names(spec) <= {"float16", "float32"}


def types_used(spec: StageSpec) -> set[str]:
    """The types that the stage stores, and those that it computes with on the way."""
    (stage,), _ = define_chain([spec], [Tiling()])
    expressions = [value for func in (stage.result, *stage.steps) for value in func.values()]
    for func in stage.steps:
        for index in range(func.num_update_definitions()):
            expressions += [*func.update_values(index), *func.update_args(index)]
    return type_names(spec) | set(re.findall(r"(?:u?int|float)\d+", " ".join(map(repr, expressions))))

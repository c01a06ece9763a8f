"""How wide a thread's loads and stores may be."""

from collections.abc import Iterable

from netkiln.schedules.spec import Operand, StageSpec


def aligned_lanes(operands: Iterable[Operand]) -> int:
    """The widest vector that is safe. Halide's GPU code takes every buffer to be aligned to its vectors."""
    return min(operand.layout.alignment // operand.type.dtype.itemsize for operand in operands)


def type_names(spec: StageSpec) -> set[str]:
    return {operand.type.dtype.name for operand in spec.operands} | {node.type.dtype.name for node in spec.nodes}


def is_vectorisable(spec: StageSpec) -> bool:
    """The shading languages agree on vectors of floats, but hardly on those of narrow integers and booleans."""
    is_plain = all(node.layer.is_builtin and not node.layer.strict_float for node in spec.nodes)
    return is_plain and type_names(spec) <= {"float16", "float32"}

"""Exporters' shape arithmetic, worked out at once with ONNX's reference operators so that it builds no kernels."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from netkiln.dsl.importers.graph import Node
from netkiln.dsl.types import MAX_RANK, Array

#: The operators of shape arithmetic, besides the views, which NumPy does anyway.
_FOLDED = frozenset(
    [
        "Abs",
        "Add",
        "And",
        "Ceil",
        "Concat",
        "Div",
        "Equal",
        "Floor",
        "Gather",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Max",
        "Min",
        "Mod",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "Pow",
        "Reciprocal",
        "ReduceMax",
        "ReduceMin",
        "ReduceProd",
        "ReduceSum",
        "Round",
        "Sqrt",
        "Sub",
        "Where",
        "Xor",
    ]
)
#: The opset whose operators take all their arguments in the form that nodes are parsed into.
_FORM = 18
#: Anything larger is weights, which stay as layers until they are needed.
_MOST_ELEMENTS = 4096


def fold(node: Node, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The outputs of a node whose inputs are all known, or None to translate it."""
    sizes = [values.size for values in inputs if values is not None]
    largest_result = sum(sizes) if node.operator == "Concat" else math.prod(sizes)  # as they may broadcast
    is_small = max(sizes, default=0) <= _MOST_ELEMENTS and largest_result <= _MOST_ELEMENTS**2
    if node.operator not in _FOLDED or not is_small or "broadcast" in node.attributes:
        return None
    if abs(node.attributes.get("axis", 0)) > MAX_RANK:  # the reference Concat would add axes until it has that one
        return None
    from onnx.reference import ReferenceEvaluator  # slow to import, and most files never need it

    names = ["" if values is None else f"input{position}" for position, values in enumerate(inputs)]
    proto = onnx.helper.make_node(node.operator, names, ["output"], **node.attributes)
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": _FORM}).run(None, dict(zip(names, inputs, strict=True)))
    except (TypeError, RuntimeError, ValueError, IndexError, AttributeError):
        return None  # the translation says what is wrong with it
    return [np.asarray(result) for result in results]

"""Quantised tensors. An operator on them is its float operator between a dequantise and a quantise."""

from collections.abc import Mapping
from dataclasses import replace

import netkiln.dsl as nk
from netkiln.dsl.importers.graph import Graph, Node, Value
from netkiln.dsl.importers.tflite.arithmetic import cast
from netkiln.dsl.importers.tflite.file import Scaling
from netkiln.dsl.importers.tflite.table import framed, operator
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor

#: These see the stored integers, not what they stand for.
_RAW = ("CAST", "DENSIFY", "RANK", "SHAPE")


def with_conversions(graph: Graph, scalings: Mapping[str, Scaling]) -> Graph:
    """Each quantised tensor keeps its name and its integers, and the operators around it see floats."""
    nodes, converted = [], set()
    for node in graph.nodes:
        if node.operator in _RAW or not scalings.keys() & {*node.inputs, *node.outputs}:
            nodes.append(node)
            continue
        for name in dict.fromkeys(name for name in node.inputs if name in scalings and name not in converted):
            nodes.append(Node("DEQUANTIZE", name, [name], [f"{name}:dequantized"], {"scaling": scalings[name]}))
            converted.add(name)
        inputs = [f"{name}:dequantized" if name in scalings else name for name in node.inputs]
        outputs = [f"{name}:unrounded" if name in scalings else name for name in node.outputs]
        nodes.append(replace(node, inputs=inputs, outputs=outputs))
        for name, real in zip(node.outputs, outputs, strict=True):
            if name in scalings:
                nodes.append(Node("QUANTIZE", name, [real], [name], {"scaling": scalings[name]}))
    return replace(graph, nodes=nodes)


@operator("QUANTIZE")
def quantize(x: Tensor, *, scaling: Scaling | None = None) -> Tensor:
    """To int8, uint8 or int16."""
    if scaling is None:  # the file's own node, whose result `with_conversions` rounds
        return x
    return framed(lambda x: nk.quantize_linear(x, scaling.scale, scaling.zero, scaling.dtype), x)


@operator("DEQUANTIZE")
def dequantize(x: Value, *, net: Network, scaling: Scaling | None = None) -> Value:
    """From int8, uint8, int16 or float16."""
    if scaling is None:
        return cast(x, to=0)
    if isinstance(x, Tensor) and not x.is_constant:
        return framed(lambda x: nk.dequantize_linear(x, scaling.scale, scaling.zero), x)
    stored = net.tensor(x)
    # Older converters give a depthwise bias the axis of its weights.
    return nk.dequantize_linear(stored, scaling.scale, scaling.zero, axis=min(scaling.axis, stored.rank - 1))

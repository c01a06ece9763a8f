"""An ONNX file as a `Graph`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto

from netkiln.dsl.importers.common import Graph, Node, Port, blamed, require
from netkiln.dsl.importers.onnx.tensors import Tensors, element_type
from netkiln.errors import ModelFileError

_STANDARD_DOMAINS = ("", "ai.onnx")
#: Attributes that later opsets made inputs, in the order of those inputs. Translations see only the later form.
_NOW_INPUTS = {
    "Clip": ("min", "max"),
    "Dropout": ("ratio",),
    "Pad": ("pads", "value"),
    "Reduce": ("axes",),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
}


def parse(path: Path) -> Graph:
    model = _load(path)
    opsets = {_domain(opset.domain): opset.version for opset in model.opset_import}
    constants = Tensors(path, model.graph.initializer)
    nodes = []
    for proto in model.graph.node:
        name = proto.name or next(filter(None, proto.output), proto.op_type)
        with blamed(f"{path}: {proto.op_type} {name!r}"):
            node = _node(proto, name, opsets.get(_domain(proto.domain), 0), constants)
            nodes.append(_with_attributes_as_inputs(node, constants))
    inputs = {}
    for port in model.graph.input:
        if port.name not in constants:  # old files list their weights as inputs
            with blamed(f"{path}: input {port.name!r}"):
                inputs[port.name] = _port(port.type)
    return Graph(inputs, _in_order(nodes, path), [port.name for port in model.graph.output], constants)


def _load(path: Path) -> onnx.ModelProto:
    damaged = f"{path} is truncated or damaged, or is not an ONNX model"
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ModelFileError(damaged) from None
    require(model.HasField("graph") and model.opset_import, damaged)
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelFileError(f"{path} has functions that cannot be inlined: {error}") from None


def _domain(name: str) -> str:
    return "" if name in _STANDARD_DOMAINS else name


def _port(declared: onnx.TypeProto) -> Port:
    require(declared.HasField("tensor_type"), f"it is a {declared.WhichOneof('value')}, and only tensors are supported")
    tensor = declared.tensor_type
    shape = [extent.dim_param or extent.dim_value for extent in tensor.shape.dim]
    return Port(shape if tensor.HasField("shape") else None, element_type(tensor.elem_type))


def _node(proto: onnx.NodeProto, name: str, opset: int, constants: Tensors) -> Node:
    operator = ".".join(filter(None, (_domain(proto.domain), proto.op_type)))
    is_standard = onnx.defs.has(operator, opset)
    declared = onnx.defs.get_schema(operator, opset).attributes if is_standard else {}
    attributes = {}
    for attribute in proto.attribute:
        if attribute.name in declared:
            wanted = declared[attribute.name].type
            require(int(wanted) == attribute.type, f"its attribute {attribute.name} must be of type {wanted.name}")
        attributes[attribute.name] = _value(attribute, constants)
    return Node(operator, name, list(proto.input), list(proto.output), attributes, opset)


def _value(attribute: AttributeProto, constants: Tensors) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return constants.array(attribute.t)
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _with_attributes_as_inputs(node: Node, constants: Tensors) -> Node:
    keys = _NOW_INPUTS.get("Reduce" if node.operator.startswith("Reduce") else node.operator, ())
    if len(node.inputs) != 1 or not node.attributes.keys() & keys:
        return node
    attributes = dict(node.attributes)
    moved = [
        constants.add(f"{node.name}:{key}", np.array(attributes.pop(key))) if key in attributes else "" for key in keys
    ]
    return replace(node, inputs=[*node.inputs, *moved], attributes=attributes)


def _in_order(nodes: list[Node], path: Path) -> list[Node]:
    """The standard asks for sorted nodes, but graph editors often leave them unsorted."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(nodes)))
    graph.add_edges_from((writers[name], i) for i, node in enumerate(nodes) for name in node.inputs if name in writers)
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(graph)]
    except nx.NetworkXUnfeasible:
        raise ModelFileError(f"{path} has nodes that depend on their own outputs") from None

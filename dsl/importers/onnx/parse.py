"""An ONNX file as a `Graph`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto

from netkiln.dsl.importers.checks import blamed, require
from netkiln.dsl.importers.graph import Graph, Node, Port
from netkiln.dsl.importers.onnx.tensors import Tensors, element_type
from netkiln.dsl.network import MAX_TENSORS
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
    with blamed(str(path)):
        return _Parser(opsets, Tensors(path)).graph(model.graph, {}, "")


def _load(path: Path) -> onnx.ModelProto:
    damaged = f"{path} is truncated or damaged, or is not an ONNX model"
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ModelFileError(damaged) from None
    require(model.HasField("graph") and model.opset_import, damaged)
    with blamed(f"{path} has functions that cannot be inlined", RuntimeError, onnx.checker.ValidationError):
        count = _inlined_node_count(model)
        if model.functions and count <= MAX_TENSORS:
            model = onnx.inliner.inline_local_functions(model)
    require(count <= MAX_TENSORS, f"{path} has {count:,} nodes, which is over the limit of {MAX_TENSORS:,}")
    return model


def _inlined_node_count(model: onnx.ModelProto) -> int:
    """Functions that each call the next one twice make a small file into a vast graph."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in model.functions}

    @cache
    def of_operator(key: tuple[str, str, str]) -> int:
        return of_nodes(bodies[key]) if key in bodies else 1

    def of_nodes(nodes: Iterable[onnx.NodeProto]) -> int:
        branches = (attribute.g.node for node in nodes for attribute in node.attribute if attribute.HasField("g"))
        return sum(of_operator((n.domain, n.op_type, n.overload)) for n in nodes) + sum(map(of_nodes, branches))

    return of_nodes(model.graph.node)


def _domain(name: str) -> str:
    return "" if name in _STANDARD_DOMAINS else name


def _port(declared: onnx.TypeProto) -> Port:
    require(declared.HasField("tensor_type"), f"it is a {declared.WhichOneof('value')}, and only tensors are supported")
    tensor = declared.tensor_type
    shape = [extent.dim_param or extent.dim_value for extent in tensor.shape.dim]
    return Port(shape if tensor.HasField("shape") else None, element_type(tensor.elem_type))


@dataclass(frozen=True)
class _Parser:
    opsets: dict[str, int]
    constants: Tensors

    def graph(self, proto: onnx.GraphProto, outer: Mapping[str, str], prefix: str) -> Graph:
        """A subgraph's own names get `prefix`, as they are unique only within it. `outer` has the names around it."""
        own = [port.name for port in proto.input] + [tensor.name for tensor in proto.initializer]
        own += [name for node in proto.node for name in node.output if name]
        names = {**outer, **{name: prefix + name for name in own}}
        for tensor in proto.initializer:
            self.constants.add(names[tensor.name], tensor)
        inputs = {}
        for port in proto.input:
            if names[port.name] not in self.constants:  # old files list their weights as inputs
                with blamed(f"input {port.name!r}"):
                    inputs[names[port.name]] = _port(port.type)
        nodes = _in_order([self.node(node, names) for node in proto.node])
        return Graph(inputs, nodes, [names.get(port.name, port.name) for port in proto.output], self.constants)

    def node(self, proto: onnx.NodeProto, names: Mapping[str, str]) -> Node:
        inputs, outputs = ([names.get(name, name) for name in ports] for ports in (proto.input, proto.output))
        operator = ".".join(filter(None, (_domain(proto.domain), proto.op_type)))
        label, opset = next(filter(None, outputs), operator), self.opsets.get(_domain(proto.domain), 0)
        declared = onnx.defs.get_schema(operator, opset).attributes if onnx.defs.has(operator, opset) else {}
        attributes: dict[str, Any] = {}
        with blamed(f"{operator} {proto.name or label!r}"):
            for attribute in proto.attribute:
                if attribute.name in declared:
                    wanted: Any = declared[attribute.name].type
                    require(int(wanted) == attribute.type, f"its {attribute.name} must be of type {wanted.name}")
                if attribute.type == AttributeProto.GRAPH:
                    attributes[attribute.name] = inner = self.graph(attribute.g, names, f"{label}/{attribute.name}/")
                    inputs += _captured(inner)
                else:
                    attributes[attribute.name] = self.value(attribute)
        keys = _NOW_INPUTS.get("Reduce" if operator.startswith("Reduce") else operator, ())
        if len(inputs) == 1 and attributes.keys() & keys:
            for key in keys:
                is_given = key in attributes
                inputs.append(self.constants.add(f"{label}::{key}", np.array(attributes.pop(key))) if is_given else "")
        return Node(operator, proto.name or label, inputs, outputs, attributes, opset)

    def value(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self.constants.array(attribute.t)
        value = onnx.helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _captured(graph: Graph) -> list[str]:
    """The names that a subgraph takes from around it."""
    read = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    own = {"", *graph.inputs, *(name for node in graph.nodes for name in node.outputs)}
    return sorted(name for name in read - own if name not in graph.constants)


def _in_order(nodes: list[Node]) -> list[Node]:
    """The standard asks for sorted nodes, but graph editors often leave them unsorted."""
    writers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(nodes)))
    graph.add_edges_from((writers[name], i) for i, node in enumerate(nodes) for name in node.inputs if name in writers)
    try:
        return [nodes[index] for index in nx.lexicographical_topological_sort(graph)]
    except nx.NetworkXUnfeasible:
        raise ModelFileError("some nodes depend on their own outputs") from None

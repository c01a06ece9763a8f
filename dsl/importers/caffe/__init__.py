"""Caffe models: a .prototxt text, with its weights in the .caffemodel file of the same stem."""

import inspect
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from netkiln.dsl.importers.caffe import arithmetic, detection, shapes, weighted  # noqa: F401
from netkiln.dsl.importers.caffe.caffemodel import read_caffemodel
from netkiln.dsl.importers.caffe.prototxt import Message, read_prototxt
from netkiln.dsl.importers.caffe.table import OPERATORS as OPERATORS
from netkiln.dsl.importers.checks import blamed, require
from netkiln.dsl.importers.graph import Graph, Node, Port, Request, needed_nodes, unread
from netkiln.dsl.importers.translation import check_support, translate
from netkiln.dsl.network import Network
from netkiln.errors import ModelFileError
from netkiln.files import beside

#: Fields that matter only in training, or only choose among implementations or reports.
_INERT = {
    *("param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down", "phase"),
    *("transform_param", "loss_param", "filler", "weight_filler", "bias_filler", "scale_filler"),
    *("moving_average_fraction", "engine", "force_nd_im2col", "stable_prod_grad"),
    *("visualize", "visualize_threshold", "save_file", "save_output_param"),
}
_STRUCTURE = {"name", "type", "bottom", "top", "include", "exclude"}
#: The layers whose `*_param` is not named after them.
_BORROWED = {
    **dict.fromkeys(("Deconvolution", "ConvolutionDepthwise", "DepthwiseConvolution"), "convolution"),
    "Normalize": "norm",
}
#: V1 spells InnerProduct as INNER_PRODUCT.
_V1_TYPES = {operator.upper(): operator for operator in OPERATORS}


def read(request: Request) -> Network:
    text = read_prototxt(request.path)
    with blamed(str(request.path)):
        layers = [layer for layer in (*text.get("layers", ()), *text.get("layer", ())) if _is_deployed(layer)]
        require(all("type" in layer for layer in layers), "a layer has no type; the V0 format is not supported")
        inputs = _inputs(text, layers)
        nodes = _renamed([_node(layer) for layer in layers if layer["type"] != ["Input"]], list(inputs))
    graph = Graph(inputs, nodes, unread(nodes))
    needed = needed_nodes(graph, request)
    check_support(needed, OPERATORS, request)
    return translate(_with_weights(graph, needed, request), OPERATORS, request)


def _is_deployed(layer: Message) -> bool:
    """Applies the layer's rules to Caffe's default state: the TEST phase, at level 0, with no stages."""

    def holds(rule: Message) -> bool:
        is_level = rule.get("min_level", [0])[0] <= 0 <= rule.get("max_level", [0])[0]
        return rule.get("phase", ["TEST"])[0] in ("TEST", 1) and is_level and "stage" not in rule

    return any(map(holds, layer.get("include", [{}]))) and not any(map(holds, layer.get("exclude", ())))


def _inputs(text: Message, layers: Sequence[Message]) -> dict[str, Port]:
    def ports(names: list[str], given: list[list[int]]) -> dict[str, Port]:
        require(len(given) in (0, 1, len(names)), f"inputs {names} have {len(given)} shapes")
        return {name: Port(given[index % len(given)] if given else None) for index, name in enumerate(names)}

    extents = text.get("input_dim", [])
    quads = [extents[start : start + 4] for start in range(0, len(extents), 4)]
    inputs = ports(text.get("input", []), quads or [shape.get("dim") for shape in text.get("input_shape", ())])
    for layer in layers:
        if layer["type"] == ["Input"]:
            given = layer.get("input_param", [{}])[0].get("shape", ())
            inputs |= ports(layer.get("top", []), [shape.get("dim") for shape in given])
    return inputs


def _node(layer: Message) -> Node:
    kind = str(layer["type"][0])
    kind = _V1_TYPES.get(kind.replace("_", ""), kind)
    own = _BORROWED.get(kind, kind.lower()) + "param"
    fields: Message = {}
    for key, values in layer.items():
        is_own = key.replace("_", "") == own if kind in OPERATORS else key.endswith("_param") and key not in _INERT
        for part in values if is_own else [{key: values}] if key not in _STRUCTURE else []:
            fields |= part
    return Node(kind, layer.get("name", [""])[0], layer.get("bottom", []), layer.get("top", []), _attributes(fields))


def _attributes(fields: Message) -> dict[str, Any]:
    """A field that is given once becomes its value."""
    attributes = {}
    for key, values in fields.items():
        items = [_attributes(value) if isinstance(value, dict) else value for value in values]
        if key not in _INERT:
            attributes[key] = items[0] if len(items) == 1 else items
    return attributes


def _renamed(nodes: Sequence[Node], inputs: Sequence[str]) -> list[Node]:
    """Gives each result of in-place layers a name of its own, BLOB:LAYER. As in Caffe, BLOB means the last."""
    writes_left = Counter([*inputs, *(name for node in nodes for name in node.outputs)])
    current = {name: name for name in inputs}
    taken = set(writes_left)
    renamed = []
    for node in nodes:
        reads = [current.get(name, name) for name in node.inputs]
        for name in node.outputs:
            writes_left[name] -= 1
            current[name] = f"{name}:{node.name}" if writes_left[name] else name
            while writes_left[name] and current[name] in taken:  # layers may share a name
                current[name] += "'"
            taken.add(current[name])
        renamed.append(replace(node, inputs=reads, outputs=[current[name] for name in node.outputs]))
    return renamed


def _with_weights(graph: Graph, needed: Sequence[Node], request: Request) -> Graph:
    """Appends each layer's blobs to its inputs."""
    path = beside(request.path, ".caffemodel")
    weighted_nodes = [node for node in needed if _lacks_inputs(node, request)]
    blobs = read_caffemodel(path) if weighted_nodes or path.exists() else {}
    if missing := [node.name for node in weighted_nodes if node.name not in blobs]:
        more = f" or {len(missing) - 1} other layers" if len(missing) > 1 else ""
        raise ModelFileError(f"{path} has no weights for {missing[0]!r}{more}, so it is truncated or of another model")
    names = {layer: [f"{layer} blob {index}" for index in range(len(arrays))] for layer, arrays in blobs.items()}
    return replace(
        graph,
        nodes=[_extended(node, names.get(node.name, []), request) for node in graph.nodes],
        constants={name: array for layer in blobs for name, array in zip(names[layer], blobs[layer], strict=True)},
    )


def _positional(node: Node, request: Request) -> list[inspect.Parameter]:
    translation = request.operators.get(node.operator) or OPERATORS.get(node.operator)
    parameters = inspect.signature(translation).parameters.values() if translation else ()
    return [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]


def _lacks_inputs(node: Node, request: Request) -> bool:
    return sum(parameter.default is parameter.empty for parameter in _positional(node, request)) > len(node.inputs)


def _extended(node: Node, blobs: Sequence[str], request: Request) -> Node:
    """A layer with no room for weights may share its name with one that has them."""
    return replace(node, inputs=[*node.inputs, *blobs]) if len(_positional(node, request)) > len(node.inputs) else node

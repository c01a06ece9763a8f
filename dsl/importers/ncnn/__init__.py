"""ncnn models: a .param text, with its weights in the .bin file of the same stem."""

from collections.abc import Sequence
from dataclasses import replace

from netkiln.dsl.importers.checks import blamed, require
from netkiln.dsl.importers.graph import Graph, Node, Port, Request, needed_nodes, unread
from netkiln.dsl.importers.ncnn import arithmetic, detection, linear, normalization, shapes, windows  # noqa: F401
from netkiln.dsl.importers.ncnn.expressions import letters
from netkiln.dsl.importers.ncnn.param import Record, read_param
from netkiln.dsl.importers.ncnn.quantized import with_table
from netkiln.dsl.importers.ncnn.table import OPERATORS as OPERATORS
from netkiln.dsl.importers.ncnn.weights import Stored, WeightFile
from netkiln.dsl.importers.translation import check_support, name_sources, translate
from netkiln.dsl.network import Network
from netkiln.dsl.types import Array
from netkiln.errors import ModelFileError
from netkiln.files import beside


def read(request: Request) -> Network:
    records = read_param(request.path)
    inputs = {
        name: Port(None) if name in request.shapes else _port(record)
        for record in records
        if record.type == "Input"
        for name in record.outputs
    }
    layers = [_layer(record, request) for record in records if record.type != "Input"]
    graph = Graph(inputs, [node for node, _ in layers], unread([node for node, _ in layers]))
    needed = needed_nodes(graph, request)
    check_support(needed, OPERATORS, request)

    try:
        constants = _weights(layers, needed, request)
    except ModelFileError as error:
        constants = _weights_of_2018(layers, needed, request, error)
    nodes = [replace(node, inputs=[*node.inputs, *arrays]) for node, arrays in layers]
    graph = replace(graph, nodes=nodes, constants=constants)
    graph = with_table(graph, request.table) if request.table else graph
    return name_sources(translate(graph, OPERATORS, request), graph)


def _port(record: Record) -> Port:
    """The size is only a hint to ncnn, and is often absent, or partly so."""
    given = {letter: record.parameters.get(key, 0) for letter, key in zip("cdhw", (2, 11, 1, 0), strict=True)}
    shape = {letter: extent for letter, extent in given.items() if isinstance(extent, int) and extent}
    return Port(list(shape.values()) if shape and "".join(shape) == letters(len(shape)) else None)


def _layer(record: Record, request: Request) -> tuple[Node, dict[str, Stored]]:
    """The node, and the arrays that it keeps in the .bin file, by the names that they will have."""
    attributes = {f"p{key}": value for key, value in record.parameters.items()}
    arrays: Sequence[Stored] = ()
    if declaration := OPERATORS.declarations.get(record.type):
        with blamed(f"{request.path}: {record.type} {record.name!r}"):
            arrays = declaration.arrays(record.parameters)
            if record.type not in request.operators:
                attributes = declaration.attributes(record.parameters)
    node = Node(record.type, record.name, record.inputs, record.outputs, attributes)
    return node, {f"{' '.join(record.outputs)} weights {index}": stored for index, stored in enumerate(arrays)}


def _weights_of_2018(
    layers: Sequence[tuple[Node, dict[str, Stored]]], needed: Sequence[Node], request: Request, error: ModelFileError
) -> dict[str, Array]:
    """Nothing but its length tells that a file has the older layout of int8 scales. If not, `error` stands."""
    older = [
        (node, {name: stored._replace(size=stored.size + stored.surplus_in_2018) for name, stored in arrays.items()})
        for node, arrays in layers
    ]
    try:
        return _weights(older, needed, request)
    except ModelFileError:
        raise error from None


def _weights(
    layers: Sequence[tuple[Node, dict[str, Stored]]], needed: Sequence[Node], request: Request
) -> dict[str, Array]:
    """Only its type tells how much of the file a layer takes, so an unknown layer is taken to have no weights."""
    used = set(map(id, needed))
    last = max((index for index, (node, arrays) in enumerate(layers) if arrays and id(node) in used), default=-1)
    if last < 0:
        return {}
    unknown = [index for index, (node, _) in enumerate(layers) if node.operator not in OPERATORS]
    # Unknown layers past a cut may well have weights. The rest of the file then goes unread, and unchecked.
    is_cut = bool(unknown) and unknown[0] > last and not any(id(layers[index][0]) in used for index in unknown)

    path = beside(request.path, ".bin")
    file = WeightFile(path)
    constants: dict[str, Array] = {}
    for node, arrays in layers[: unknown[0]] if is_cut else layers:
        with blamed(f"{path}: {node.operator} {node.name!r}"):
            constants |= {name: file.read(stored) for name, stored in arrays.items()}
    suspects = ", ".join(sorted({layers[index][0].operator for index in unknown}))
    require(
        is_cut or file.remaining == 0,
        f"{path} holds {file.remaining} bytes more than {request.path.name} describes, so they are the weights of "
        f"another model{suspects and f', or of {suspects}, which netkiln cannot read'}",
    )
    return constants

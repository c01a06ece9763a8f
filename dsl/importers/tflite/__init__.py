"""TFLite (LiteRT) models in float32 or float16."""

from netkiln.dsl.importers import common
from netkiln.dsl.importers.common import QUANTISED, Request, require
from netkiln.dsl.importers.tflite import arithmetic, detection, shapes, windows  # noqa: F401
from netkiln.dsl.importers.tflite.file import ModelFile
from netkiln.dsl.importers.tflite.table import OPERATORS as OPERATORS
from netkiln.dsl.network import Network


def read(request: Request) -> Network:
    file = ModelFile(request.path)
    for node in common.needed_nodes(file.graph, request):
        for name in (*node.inputs, *node.outputs):
            require(name not in file.quantised, f"{request.path}: tensor {name!r} holds scaled integers: {QUANTISED}")
            kind = file.unsupported.get(name)
            require(not kind, f"{request.path}: tensor {name!r} has the element type {kind}, which is not supported")
    graph = detection.with_one_output(file.graph, request)
    return common.name_sources(common.translate(graph, OPERATORS, request), graph)

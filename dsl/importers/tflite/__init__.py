"""TFLite (LiteRT) models in float32, float16, int8 or uint8."""

from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Request, needed_nodes
from netkiln.dsl.importers.tflite import arithmetic, detection, quantized, shapes, windows  # noqa: F401
from netkiln.dsl.importers.tflite.file import ModelFile
from netkiln.dsl.importers.tflite.table import OPERATORS as OPERATORS
from netkiln.dsl.importers.translation import name_sources, translate
from netkiln.dsl.network import Network


def read(request: Request) -> Network:
    file = ModelFile(request.path)
    for node in needed_nodes(file.graph, request):
        for name in (*node.inputs, *node.outputs):
            kind = file.unsupported.get(name)
            require(not kind, f"{request.path}: tensor {name!r} has the element type {kind}, which is not supported")
    graph = quantized.with_conversions(detection.with_one_output(file.graph, request), file.scalings)
    return name_sources(translate(graph, OPERATORS, request), graph)

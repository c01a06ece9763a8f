"""ONNX models. Each module of operators adds its family to the table when imported."""

from netkiln.dsl.importers.graph import Request
from netkiln.dsl.importers.onnx import elementwise, movement, neural, quantized, reductions, values  # noqa: F401
from netkiln.dsl.importers.onnx.folding import fold
from netkiln.dsl.importers.onnx.parse import parse
from netkiln.dsl.importers.onnx.table import OPERATORS as OPERATORS
from netkiln.dsl.importers.translation import translate
from netkiln.dsl.network import Network


def read(request: Request) -> Network:
    return translate(parse(request.path), OPERATORS, request, fold)

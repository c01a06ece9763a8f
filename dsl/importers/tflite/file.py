"""The .tflite flatbuffer, parsed into a Graph."""

import re
import struct
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers import flexbuffers

from netkiln.dsl.importers.checks import blamed, choose, require
from netkiln.dsl.importers.graph import Graph, Node, Port
from netkiln.dsl.importers.tflite.sparse import densified
from netkiln.dsl.types import HALIDE_TYPES, Array, DType

#: A flatbuffer table with no fields, from which an accessor reads the schema's default.
_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)
#: Options that only tell how to compute in integers, or repeat what the tensors say.
_REDUNDANT = (
    *("pot_scale_int16", "asymmetric_quantize_inputs", "quantized_bias_type"),
    *("in_data_type", "out_data_type", "depth_multiplier", "values_count", "num"),
)
_TYPES = {str(dtype): dtype for dtype in HALIDE_TYPES}


@cache
def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if isinstance(code, int)}


def element_type(code: int) -> DType:
    return choose("element type", _type_name(code), _TYPES)


def _type_name(code: int) -> str:
    return _names(tflite.TensorType).get(code, str(code)).lower()


class Scaling(NamedTuple):
    """What a tensor's integers stand for: (integer - zero) * scale, with one of each or one along `axis`."""

    dtype: str
    scale: list[float]
    zero: list[int]
    axis: int


class ModelFile:
    """The first subgraph of a file, which is the one that an interpreter runs."""

    graph: Graph
    #: The tensors that hold quantised numbers, by name.
    scalings: dict[str, Scaling]
    #: The element type of each tensor that netkiln has no type for.
    unsupported: dict[str, str]

    def __init__(self, path: Path) -> None:
        self._bytes = path.read_bytes()
        require(self._bytes[4:8] == b"TFL3", f"{path} is not a TFLite model, which has TFL3 from its fifth byte")
        with blamed(f"{path} is truncated or damaged", struct.error, AttributeError):
            self._parse()

    def _parse(self) -> None:
        self._model = tflite.Model.GetRootAs(self._bytes)
        subgraph = self._model.Subgraphs(0)
        self._tensors = _vector(subgraph, "Tensors")
        self._names = _unique([(tensor.Name() or b"").decode(errors="replace") for tensor in self._tensors])
        named = dict(zip(self._names, self._tensors, strict=True))
        self.scalings = {name: _scaling(tensor) for name, tensor in named.items() if _is_quantised(tensor)}
        # A tensor of an unsupported type may lie past a cut, so it is only left out here.
        self.unsupported = {
            name: _type_name(t.Type()) for name, t in named.items() if _type_name(t.Type()) not in _TYPES
        }
        stored = {name: self._data(tensor) for name, tensor in named.items() if name not in self.unsupported}
        self.graph = Graph(
            inputs={name: _port(named[name]) for name in self._named(subgraph, "Inputs")},
            nodes=[self._node(operator) for operator in _vector(subgraph, "Operators")],
            outputs=self._named(subgraph, "Outputs"),
            constants={name: _decoded(name, named[name], data) for name, data in stored.items() if data is not None},
        )

    def _named(self, table: Any, field: str) -> list[str]:
        return [self._names[index] if index >= 0 else "" for index in _vector(table, field)]

    def _data(self, tensor: Any) -> Array | None:
        buffer = self._model.Buffers(tensor.Buffer())
        if buffer.Offset() > 1:  # large models keep their weights after the flatbuffer
            return np.frombuffer(self._bytes, np.uint8, buffer.Size(), buffer.Offset())
        if buffer.DataLength():
            return np.asarray(buffer.DataAsNumpy())
        return np.empty(0, np.uint8) if 0 in _vector(tensor, "Shape") else None

    def _node(self, operator: Any) -> Node:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        outputs = self._named(operator, "Outputs")
        if code.BuiltinCode() == tflite.BuiltinOperator.CUSTOM:
            kind = code.CustomCode().decode(errors="replace")
            attributes = (
                _custom_options(kind, operator.CustomOptionsAsNumpy().tobytes())
                if operator.CustomOptionsLength()
                else {}
            )
        else:
            kind = _names(tflite.BuiltinOperator).get(code.BuiltinCode(), f"builtin {code.BuiltinCode()}")
            attributes = _builtin_options(operator)
        if kind == "CAST":
            attributes["to"] = self._tensors[operator.Outputs(0)].Type()
        return Node(kind, outputs[0] if outputs else kind, self._named(operator, "Inputs"), outputs, attributes)


def _decoded(name: str, tensor: Any, data: Array) -> Array:
    with blamed(f"tensor {name!r}"):
        values, shape = data.view(element_type(tensor.Type())), _vector(tensor, "Shape")
        return densified(values, shape, tensor.Sparsity()) if tensor.Sparsity() else values.reshape(shape)


def _vector(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _unique(names: Sequence[str]) -> list[str]:
    """A file refers to tensors by number, so their names may be empty or repeat. Those get the number added."""
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _is_quantised(tensor: Any) -> bool:
    is_float = tensor.Type() in (tflite.TensorType.FLOAT32, tflite.TensorType.FLOAT16)
    return not is_float and tensor.Quantization() is not None and any(_vector(tensor.Quantization(), "Scale"))


def _scaling(tensor: Any) -> Scaling:
    parameters = tensor.Quantization()
    scale, zero = _vector(parameters, "Scale"), _vector(parameters, "ZeroPoint")
    return Scaling(_type_name(tensor.Type()), scale, zero or [0], parameters.QuantizedDimension())


def _port(tensor: Any) -> Port:
    shape = _vector(tensor, "Shape")
    # An open extent is stored as 1. That suits the batch, but no other axis.
    extents = shape[:1] + (_vector(tensor, "ShapeSignature") or shape)[1:]
    return Port([extent if extent > 0 else None for extent in extents], _type_name(tensor.Type()))


def _builtin_options(operator: Any) -> dict[str, Any]:
    """The options that differ from the schema's defaults, in snake case."""
    kind = getattr(tflite, _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), ""), None)
    if kind is None or (table := operator.BuiltinOptions()) is None:
        return {}
    options, defaults = kind(), kind.GetRootAs(_EMPTY_TABLE)
    options.Init(table.Bytes, table.Pos)
    attributes = {}
    for accessor in vars(kind):
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower()
        if name in _REDUNDANT or re.search("^_|^Init$|^GetRootAs|(Identifier|AsNumpy|Length|IsNone)$", accessor):
            continue
        is_vector = hasattr(kind, f"{accessor}Length")
        value, default = (_vector(t, accessor) if is_vector else getattr(t, accessor)() for t in (options, defaults))
        if value != default:
            attributes[name] = value
    return attributes


def _custom_options(kind: str, data: bytes) -> dict[str, Any]:
    """Custom options are usually a flexbuffer map. Any others are passed on as they are."""
    if kind != "Convolution2DTransposeBias" and data[-2:-1] and data[-2] >> 2 == flexbuffers.Type.MAP:
        return dict(flexbuffers.Loads(data))
    return {"options": data}

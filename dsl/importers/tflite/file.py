"""The .tflite flatbuffer, parsed into a Graph."""

import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from netkiln.dsl.importers.common import Graph, Node, Port, choose, require
from netkiln.dsl.importers.tflite.sparse import densified
from netkiln.dsl.types import HALIDE_TYPES, Array, DType
from netkiln.errors import ModelFileError

#: A flatbuffer table with no fields, from which an accessor reads the schema's default.
_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)
#: Options that only tell how to compute in integers, or repeat what the tensors say.
_REDUNDANT = (
    *("pot_scale_int16", "asymmetric_quantize_inputs", "quantized_bias_type"),
    *("in_data_type", "out_data_type", "depth_multiplier", "values_count", "num"),
)


@cache
def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if isinstance(code, int)}


def element_type(code: int) -> DType:
    name = _names(tflite.TensorType).get(code, str(code)).lower()
    return choose("element type", name, {str(dtype): dtype for dtype in HALIDE_TYPES})


class ModelFile:
    """The first subgraph of a file, which is the one that an interpreter runs."""

    graph: Graph
    #: The names of the tensors that hold quantised numbers.
    quantised: set[str]

    def __init__(self, path: Path) -> None:
        self._bytes = path.read_bytes()
        require(self._bytes[4:8] == b"TFL3", f"{path} is not a TFLite model, which has TFL3 from its fifth byte")
        try:
            self._parse()
        except (struct.error, ValueError, TypeError, LookupError, AttributeError) as error:
            raise ModelFileError(f"{path} is truncated or damaged: {error}") from error

    def _parse(self) -> None:
        self._model = tflite.Model.GetRootAs(self._bytes)
        subgraph = self._model.Subgraphs(0)
        self._tensors = _vector(subgraph, "Tensors")
        self._names = _unique([(tensor.Name() or b"").decode(errors="replace") for tensor in self._tensors])
        named = dict(zip(self._names, self._tensors, strict=True))
        self.quantised = {name for name, tensor in named.items() if _is_quantised(tensor)}
        stored = {name: (tensor, data) for name, tensor in named.items() if (data := self._data(tensor)) is not None}
        self.graph = Graph(
            inputs={name: _port(named[name]) for name in self._named(subgraph, "Inputs")},
            nodes=[self._node(operator) for operator in _vector(subgraph, "Operators")],
            outputs=self._named(subgraph, "Outputs"),
            constants=_Constants(stored),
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


class _Constants(Mapping[str, Array]):
    """Decodes a tensor only when it is read, so that one of an unsupported type may lie past a cut."""

    def __init__(self, stored: Mapping[str, tuple[Any, Array]]) -> None:
        self._stored = stored

    def __getitem__(self, name: str) -> Array:
        tensor, data = self._stored[name]
        values, shape = data.view(element_type(tensor.Type())), _vector(tensor, "Shape")
        return densified(values, shape, tensor.Sparsity()) if tensor.Sparsity() else values.reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def _vector(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _unique(names: Sequence[str]) -> list[str]:
    """A file refers to tensors by number, so their names may be empty or repeat. Those get the number added."""
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _is_quantised(tensor: Any) -> bool:
    is_float = tensor.Type() in (tflite.TensorType.FLOAT32, tflite.TensorType.FLOAT16)
    return not is_float and tensor.Quantization() is not None and any(_vector(tensor.Quantization(), "Scale"))


def _port(tensor: Any) -> Port:
    shape = _vector(tensor, "Shape")
    # An open extent is stored as 1. That suits the batch, but no other axis.
    extents = shape[:1] + (_vector(tensor, "ShapeSignature") or shape)[1:]
    return Port([extent if extent > 0 else None for extent in extents], element_type(tensor.Type()))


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

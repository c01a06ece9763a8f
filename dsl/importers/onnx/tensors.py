"""The stored tensors of a model, whether in its file or beside it."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from netkiln.dsl.importers.checks import check_file, require
from netkiln.dsl.types import HALIDE_TYPES, Array, DType


def stored_type(code: int) -> DType:
    require(code in onnx.helper.get_all_tensor_dtypes(), f"element type {code} is unknown")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def element_type(code: int) -> DType:
    """The type of a tensor that layers compute with."""
    dtype = stored_type(code)
    require(dtype in list(HALIDE_TYPES), f"element type {TensorProto.DataType.Name(code)} is not supported")
    return dtype


class Tensors(Mapping[str, Array]):
    """Constants by name, decoded when asked for. External data is mapped, not read."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._tensors: dict[str, TensorProto | Array] = {}
        self._files: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        tensor = self._tensors[name]
        return self.array(tensor) if isinstance(tensor, TensorProto) else tensor

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def add(self, name: str, values: TensorProto | Array) -> str:
        self._tensors[name] = values
        return name

    def array(self, tensor: TensorProto) -> Array:
        dtype = stored_type(tensor.data_type)
        if tensor.data_location != TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, size = entries.get("location", ""), math.prod(tensor.dims) * dtype.itemsize
        start, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        require(length == size, f"{tensor.name!r} needs {size} bytes, but is given {length} of {location}")
        data = self._file(location)
        require(
            0 <= start <= len(data) - size,
            f"{location} has {len(data)} bytes, but {tensor.name!r} ends at {start + size}; "
            "it is truncated, or holds the weights of another model",
        )
        return np.frombuffer(data[start : start + size], dtype).reshape(tensor.dims)

    def _file(self, location: str) -> Array:
        if location not in self._files:
            path = (self._model.parent / location).resolve()
            # Download caches make a model and its data links into one store, so the model's real folder counts too.
            folders = (self._model.parent.resolve(), self._model.resolve().parent)
            require(any(map(path.is_relative_to, folders)), f"external data {location!r} is outside the model's folder")
            check_file(path)
            self._files[location] = np.memmap(path, np.uint8, "r")
        return self._files[location]

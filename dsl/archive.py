"""A network in one file: safetensors for the constants, with the graph as JSON in its header.

Reading one runs no code from it. It can name only netkiln's own layers, whose attributes are plain data.
"""

import json
import sys
from dataclasses import fields, is_dataclass
from inspect import isfunction
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
import safetensors
import safetensors.numpy

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.quantize import Dequantize
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, supported_dtype
from netkiln.errors import ModelFileError, NetkilnError
from netkiln.files import replacing

SUFFIX = ".nkq"
FORMAT_VERSION = 1

_PACKAGE = "netkiln.dsl."


def write_archive(net: Network, path: Path) -> None:
    """An existing file is replaced only once the new one is whole."""
    if path.suffix.lower() != SUFFIX:
        raise NetkilnError(f"a quantised network is saved as a {SUFFIX} file, not as {path}")
    net = _with_constants_folded(net)
    tensors = net.tensors([*net.inputs.values(), *net.outputs.values()])
    numbers = {tensor: number for number, tensor in enumerate(tensors)}
    graph = {
        "name": net.name,
        "tensors": [_entry(tensor, numbers) for tensor in tensors],
        "outputs": {name: numbers[tensor] for name, tensor in net.outputs.items()},
    }
    stored = [tensor for tensor in tensors if tensor.is_constant and not tensor.layer]
    arrays = {str(numbers[tensor]): np.array(tensor.value, order="C") for tensor in stored}
    header = {"format_version": str(FORMAT_VERSION), "graph": json.dumps(graph)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, header))


def read_archive(path: Path) -> Network:
    try:
        with safetensors.safe_open(path, "np") as file:
            header, arrays = file.metadata() or {}, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if (version := header.get("format_version")) == str(FORMAT_VERSION):
            return _network(json.loads(header["graph"]), arrays)
    except (safetensors.SafetensorError, NetkilnError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ModelFileError(f"{path} is truncated or damaged: {error}") from error
    raise ModelFileError(f"{path} has format_version {version}, but this netkiln reads {FORMAT_VERSION}")


def _with_constants_folded(net: Network) -> Network:
    """Quantised weights stay integers, and any other constant becomes its values."""
    net, scaled = net.copy(), set[Tensor]()
    for tensor in net.tensors():
        if isinstance(tensor.layer, Dequantize) or scaled.intersection(tensor.inputs):
            scaled.add(tensor)
        elif tensor.is_constant:
            tensor.array, tensor.layer, tensor.inputs = tensor.value, None, ()
    return net


def _entry(tensor: Tensor, numbers: dict[Tensor, int]) -> dict[str, Any]:
    entry = {"name": tensor.name, "shape": tensor.shape, "dtype": tensor.dtype.name}
    if not tensor.layer:
        return entry
    if not tensor.layer.is_builtin:
        raise NetkilnError(f"{tensor.name!r} is a layer of your own, which a file cannot hold; compile the network")
    return entry | {"layer": _encoded(tensor.layer), "inputs": [numbers[source] for source in tensor.inputs]}


def _network(graph: dict[str, Any], arrays: dict[str, Array]) -> Network:
    net, tensors = Network(str(graph["name"])), list[Tensor]()
    for number, entry in enumerate(graph["tensors"]):
        if "layer" in entry:
            if not isinstance(layer := _decoded(entry["layer"]), Layer):
                raise TypeError(f"{entry['name']!r} has no layer")
            tensor = net.apply(layer, *(tensors[source] for source in entry["inputs"]), name=entry["name"])
        elif str(number) in arrays:
            tensor = net.constant(arrays[str(number)])
        else:
            tensor = net.input(entry["name"], entry["shape"], entry["dtype"])
        if (list(tensor.shape), tensor.dtype.name) != (entry["shape"], entry["dtype"]):
            raise ValueError(f"{entry['name']!r} comes out as {tensor.type}, which is not what was saved")
        tensors.append(tensor)
    for name, number in graph["outputs"].items():
        net.output(name, tensors[number])
    return net


def _encoded(value: Any) -> Any:
    if is_dataclass(value):
        given = {field.name: _encoded(getattr(value, field.name)) for field in fields(value) if field.init}
        return {"record": _name_of(type(value)), "fields": given}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, tuple | list):
        return list(map(_encoded, value))
    if isfunction(value):
        return {"formula": _name_of(value)}
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decoded, value))
        case {"record": name, "fields": given} if is_dataclass(kind := _named(name)):
            return kind(**{key: _decoded(item) for key, item in given.items()})  # type: ignore[operator]
        case {"range": bounds}:
            return range(*bounds)
        case {"dtype": name}:
            return supported_dtype(name)
        case {"formula": name} if isfunction(found := _named(name)) and found.__annotations__["return"] is hl.Expr:
            return found
        case dict():
            raise ValueError(f"{value} is not an attribute of a layer")
    return value


def _name_of(definition: Any) -> str:
    return f"{definition.__module__.removeprefix(_PACKAGE)}.{definition.__name__}"


def _named(name: str) -> Any:
    module, _, member = name.rpartition(".")
    found = getattr(sys.modules[_PACKAGE + module], member)
    found = getattr(found, "formula", found)
    if _name_of(found) != name:
        raise ValueError(f"{name} is not part of netkiln")
    return found

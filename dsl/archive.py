"""A network in one file: safetensors for the constants, with the graph as JSON in its header.

Reading one runs no code from it. It can name only netkiln's own layers, whose attributes are plain data. Kernels
have no checks, so each layer's shape rule refuses the attributes that would take it outside its inputs.
"""

import json
import re
import sys
from dataclasses import fields, is_dataclass
from inspect import isfunction
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import halide as hl
import numpy as np
import safetensors
import safetensors.numpy

from netkiln.dsl.layer import Layer, sketch
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.quantize import Dequantize
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, supported_dtype
from netkiln.errors import ModelFileError, NetkilnError
from netkiln.files import replacing

SUFFIX = ".nkq"
FORMAT_VERSION = 1

_PACKAGE = "netkiln.dsl."
#: The modules of the layers that users' networks are made of. The rest are the compiler's own, and trust it.
_STORED = re.compile(r"(layers|detection)\.(?!winograd)\w+")
_DAMAGE = (NetkilnError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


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
    except (safetensors.SafetensorError, hl.HalideError, *_DAMAGE) as error:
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
            layer, inputs = _decoded(entry["layer"], Layer), [tensors[source] for source in entry["inputs"]]
            if isinstance(layer, Elementwise) and not _is_own_formula(layer):
                raise ValueError(f"{entry['name']!r} has the formula of another layer")
            tensor = net.apply(layer, *inputs, name=_decoded(entry["name"], str))
            sketch(layer, tensor.type, [source.type for source in inputs])
        elif str(number) in arrays:
            tensor = net.constant(arrays[str(number)])
        else:
            tensor = net.input(_decoded(entry["name"], str), entry["shape"], entry["dtype"])
        if (list(tensor.shape), tensor.dtype.name) != (entry["shape"], entry["dtype"]):
            raise ValueError(f"{entry['name']!r} comes out as {tensor.type}, which is not what was saved")
        tensors.append(tensor)
    for name, number in graph["outputs"].items():
        net.output(name, tensors[number])
    return net


def _is_own_formula(layer: Elementwise) -> bool:
    """Kernels are cached under the function's name."""
    if type(layer) is Elementwise:
        return layer.function == layer.formula.__name__
    return (layer.function, layer.formula.__module__) == (type(layer).__name__.lower(), type(layer).__module__)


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


def _decoded(value: Any, wanted: Any = Any) -> Any:
    """An attribute, which must be of the type `wanted`."""
    match value:
        case list():
            value = tuple(map(_decoded, value))
        case {"record": name, "fields": given} if is_dataclass(kind := _named(name)):
            types = get_type_hints(kind)
            value = kind(**{key: _decoded(item, types[key]) for key, item in given.items()})  # type: ignore[operator]
        case {"range": bounds}:
            value = range(*_decoded(bounds, tuple[int, ...]))
        case {"dtype": name}:
            value = supported_dtype(name)
        case {"formula": name} if isfunction(found := _named(name)) and found.__annotations__["return"] is hl.Expr:
            value = found
        case dict():
            raise ValueError(f"{value} is not an attribute of a layer")
    if not _is_instance(value, wanted):
        raise TypeError(f"{value!r} stands where {wanted} belongs")
    return value


def _is_instance(value: Any, wanted: Any) -> bool:
    kind, parts = get_origin(wanted) or wanted, get_args(wanted)
    if kind is UnionType:
        return any(_is_instance(value, part) for part in parts)
    if kind is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_is_instance, value, parts))
    if kind is int:  # Halide's indices have 32 bits
        return isinstance(value, int) and abs(value) < 2**31
    return kind is Any or isinstance(value, int | float if kind is float else kind)


def _name_of(definition: Any) -> str:
    return f"{definition.__module__.removeprefix(_PACKAGE)}.{definition.__name__}"


def _named(name: str) -> Any:
    module, _, member = name.rpartition(".")
    found = getattr(sys.modules[_PACKAGE + module], member)
    found = getattr(found, "formula", found)
    if _name_of(found) != name or not _STORED.fullmatch(module):
        raise ValueError(f"{name} is not part of netkiln")
    return found

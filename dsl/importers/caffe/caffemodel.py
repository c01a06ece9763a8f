"""The .caffemodel file: a binary NetParameter, of which only the layers' names and blobs are needed."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from netkiln.dsl.importers.checks import blamed, check_file
from netkiln.dsl.types import Array
from netkiln.errors import ModelFileError

#: Each message's fields, as name, number and type. Protobuf can read any field as a repeated one, and packed
#: numbers as bytes, which spares making a Python float of each weight.
_MESSAGES = {
    "Net": [("layer", 100, "Layer"), ("layers", 2, "V1Layer")],
    "Layer": [("name", 1, "bytes"), ("blobs", 7, "Blob")],
    "V1Layer": [("name", 4, "bytes"), ("blobs", 6, "Blob")],
    "Blob": [
        *[("data", 5, "bytes"), ("double_data", 8, "bytes"), ("shape", 7, "Shape")],
        *[("num", 1, "int32"), ("channels", 2, "int32"), ("height", 3, "int32"), ("width", 4, "int32")],
    ],
    "Shape": [("dim", 1, "int64")],
}


@cache
def _net_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field, number, kind in fields:
            types: Any = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            declared.field.add(name=field, number=number, label="LABEL_REPEATED", **types)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.Net"))


def read_caffemodel(path: Path) -> dict[str, list[Array]]:
    """The blobs of each layer that has any, by its name."""
    check_file(path)
    try:
        net = _net_class().FromString(path.read_bytes())
    except message.DecodeError as error:
        raise ModelFileError(f"{path} is truncated, or is not a .caffemodel file") from error
    blobs = {}
    for layer in (*net.layers, *net.layer):
        if layer.blobs:
            name = b"".join(layer.name).decode(errors="replace")
            with blamed(f"{path}: layer {name!r}"):
                blobs[name] = list(map(_array, layer.blobs))
    return blobs


def _array(blob: Any) -> Array:
    shape = blob.shape[0].dim if blob.shape else [*blob.num, *blob.channels, *blob.height, *blob.width]
    values = np.frombuffer(b"".join(blob.data or blob.double_data), "<f4" if blob.data else "<f8")
    return values.astype(np.float32, copy=False).reshape(list(shape))

"""Model files, translated into the DSL."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from netkiln.dsl.network import Network
from netkiln.errors import ModelFileError

#: The module that reads each kind of file. Each has `read(path, shapes, outputs) -> Network`.
_READERS = {".onnx": "onnx"}


def read(
    path: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Network:
    """Imports a model file. `shapes` fixes inputs' shapes by name, and `outputs` cuts the graph at those tensors."""
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ModelFileError(f"{path} is not a kind of model that netkiln reads: {', '.join(_READERS)}")
    if not path.is_file():
        raise ModelFileError(f"{path} does not exist")
    reader = import_module(f"{__name__}.{_READERS[path.suffix.lower()]}")
    network: Network = reader.read(path, shapes or {}, outputs)
    return network

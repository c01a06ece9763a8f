"""Model files, translated into the DSL."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from netkiln.dsl import archive
from netkiln.dsl.importers.checks import check_file
from netkiln.dsl.importers.graph import Request, Translation
from netkiln.dsl.network import Network
from netkiln.errors import ModelFileError

#: The package that reads each kind of file. Each has `read(request) -> Network` and its table, `OPERATORS`.
FORMATS = {".onnx": "onnx", ".param": "ncnn", ".prototxt": "caffe", ".tflite": "tflite"}
_WEIGHTS = (".bin", ".caffemodel")


def read(
    path: str | os.PathLike[str],
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    operators: Mapping[str, Translation] | None = None,
    table: str | os.PathLike[str] | None = None,
) -> Network:
    """Imports an ONNX, ncnn, Caffe or TFLite model, or reads one that `nk.quantize` saved.

    `shapes` fixes inputs' shapes by name, and `outputs` cuts the graph at those tensors. `operators` adds translations:
    each function gets a node's inputs, then its attributes as keywords, and returns its outputs. `table` is a
    calibration table from ncnn2table, which makes a float ncnn model compute in int8.

    >>> net = nk.read("model.onnx", operators={"Swish": lambda x, *, alpha=1.0: x * nk.sigmoid(x * alpha)})
    """
    path = Path(path)
    if not isinstance(shapes, Mapping | None) or any(isinstance(shape, str) for shape in (shapes or {}).values()):
        raise ModelFileError(f"shapes must give sizes by input name, as in {{'x': (1, 3, 224, 224)}}, not {shapes!r}")
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if path.suffix.lower() not in (suffixes := [*FORMATS, archive.SUFFIX]):
        hint = "; for ncnn or Caffe, name the text file beside it" if path.suffix.lower() in _WEIGHTS else ""
        raise ModelFileError(f"{path} is not a kind of model that netkiln reads: {', '.join(suffixes)}{hint}")
    if table is not None and path.suffix.lower() != ".param":
        raise ModelFileError(f"the calibration table {table} is for an ncnn model, and {path} is not one")
    check_file(path)
    if path.suffix.lower() == archive.SUFFIX:
        return _saved(path, shapes or {}, outputs)
    reader = import_module(f"{__name__}.{FORMATS[path.suffix.lower()]}")
    network: Network = reader.read(
        Request(path, shapes or {}, outputs, operators or {}, None if table is None else Path(table))
    )
    return network


def _saved(path: Path, shapes: Mapping[str, Sequence[int]], outputs: Sequence[str] | None) -> Network:
    net = archive.read_archive(path)
    fixed = {name: tensor.shape for name, tensor in net.inputs.items()}
    if any(fixed.get(name) != tuple(shape) for name, shape in shapes.items()):
        raise ModelFileError(f"{path} was quantised with the inputs {fixed}; for others, quantise the model again")
    return net.cut(outputs)

"""`nk.quantize`: a float network and sample inputs in, an int8 network and each layer's error out."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np

from netkiln.dsl.archive import write_archive
from netkiln.dsl.importers import read
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.views import View
from netkiln.dsl.network import Network
from netkiln.dsl.quantization import is_quantized
from netkiln.dsl.rewrites import simplify
from netkiln.dsl.rewrites.matching import behind, label
from netkiln.dsl.tensor import Tensor
from netkiln.errors import NetkilnError
from netkiln.photos import read_photo
from netkiln.quantizing.conversion import convert, quantizable, rounded, rounded_parameters, rounded_reads
from netkiln.quantizing.ranges import Method, measure
from netkiln.quantizing.samples import Calibration, Probe, Samples
from netkiln.subject import ModelLike, Shapes, open_subject
from netkiln.targets.runners import Array


@dataclass(frozen=True)
class LayerError:
    """Each error is the root mean square of the difference from float, over that of the float values."""

    name: str
    is_int8: bool
    #: With only this layer in int8.
    alone: float
    #: In the quantised network, with all that the layers before it lost.
    accumulated: float


class QuantizedNetwork(Network):
    """A network like any other, which can also be saved and can say where its accuracy went."""

    def __init__(self, net: Network, measure_errors: Callable[[], list[LayerError]] = list) -> None:
        vars(self).update(vars(net.copy()))
        for tensor in self.graph:
            tensor.network = self
        self._measure_errors = measure_errors

    @cached_property
    def errors(self) -> list[LayerError]:
        """For each layer with weights, on the calibration samples. They are measured on first use."""
        return self._measure_errors()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .nkq file, which `nk.read` and every command take as a model."""
        write_archive(self, Path(path))


def quantize(
    model: ModelLike,
    calibration: Calibration,
    *,
    method: Method = "minmax",
    percentile: float = 99.999,
    keep_float: Collection[str] = (),
    keep_worst: int = 0,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    mean: float | Sequence[float] = 0,
    scale: float | Sequence[float] = 1,
    bgr: bool = False,
) -> QuantizedNetwork:
    """A copy of a float32 model whose convolutions and fully connected layers run in int8. Its ports do not change.

    `calibration` is typical inputs: arrays, dicts of them by input name, or a folder of .npy files, .npz files and
    images, which `mean`, `scale` and `bgr` prepare as in `read_photo`. For an ncnn model it may be a .table file.
    The layers named in `keep_float` stay in float, and so do the `keep_worst` others with the largest errors.

    >>> small = nk.quantize("resnet18.onnx", "photos", mean=[124, 116, 104], scale=1 / 58)
    >>> nk.compile(small)
    """
    if method not in get_args(Method) or not 0 < percentile <= 100 or keep_worst < 0:
        raise NetkilnError("method is minmax, percentile or kl, percentile is up to 100, and keep_worst is 0 or more")
    subject = open_subject(model, shapes, outputs)
    if is_quantized(subject.network):
        raise NetkilnError(f"{subject.network.name!r} is already quantised")
    if isinstance(calibration, str | os.PathLike) and Path(calibration).suffix.lower() == ".table":
        if not subject.file or keep_float or keep_worst or method != "minmax":
            raise NetkilnError("a calibration table takes an ncnn file, and itself decides the scales and the layers")
        return QuantizedNetwork(read(subject.file, shapes, outputs or None, table=calibration))
    samples = Samples(
        calibration,
        subject.inputs,
        lambda path, port: read_photo(path, port.shape, port.dtype, mean=mean, scale=scale, bgr=bgr),
    )
    work = _Quantizer(subject.network, samples)
    names = [keep_float] if isinstance(keep_float, str) else keep_float
    chosen = set(work.layers) - set(map(work.layer_named, names))
    work.calibrate(method, percentile)
    if keep_worst:
        chosen -= set(sorted(chosen, key=lambda layer: (-work.errors_alone[layer], layer.name))[:keep_worst])
    return work.result(chosen)


class _Quantizer:
    def __init__(self, net: Network, samples: Samples) -> None:
        self.net, self.samples = net.copy(), samples
        simplify(self.net)  # batch norm goes into the weights before they are rounded
        self.layers = quantizable(self.net)
        if not self.layers:
            raise NetkilnError(f"{net.name!r} has no float32 convolution or fully connected layer to quantise")

    def layer_named(self, name: str) -> Tensor:
        """A name may also be that of the activation after the layer."""
        labelled = {_label(layer): layer for layer in self.layers}
        tensor = behind(labelled.get(name) or self.net.heir(self.net[name]), Elementwise | View)
        if tensor not in self.layers:
            raise NetkilnError(
                f"{name!r} is not a convolution or a fully connected layer, so it has no weights to keep"
            )
        return tensor

    def calibrate(self, method: Method, percentile: float) -> None:
        tensors = list(rounded_reads(self.net, self.layers))
        with Probe(self.net, tensors, self.samples) as runs:
            found = measure(runs, [tensor.name for tensor in tensors], method, percentile)
        self.ranges = dict(zip(tensors, found, strict=True))

    @cached_property
    def errors_alone(self) -> dict[Tensor, float]:
        net, twins = self._copy()
        versions = []
        for layer in self.layers:
            twin, grid = twins[layer], self.ranges[layer.inputs[0]]
            assert twin.layer
            versions.append(twin.layer(rounded(twin.inputs[0], grid), *rounded_parameters(twin, grid.scale, grid)))
        return self._errors(net, versions)

    def result(self, chosen: Collection[Tensor]) -> QuantizedNetwork:
        net, twins = self._copy()
        ranges = {twins[tensor]: found for tensor, found in self.ranges.items()}
        convert(net, [twins[layer] for layer in self.layers if layer in chosen], ranges)

        def errors() -> list[LayerError]:
            sums = self._errors(net, [twins[layer] for layer in self.layers])
            return [LayerError(_label(x), x in chosen, self.errors_alone[x], sums[x]) for x in self.layers]

        return QuantizedNetwork(net, errors)

    def _copy(self) -> tuple[Network, dict[Tensor, Tensor]]:
        net = self.net.copy()
        net.names |= {tensor.name: tensor for tensor in net.tensors() if tensor.name not in net.names}
        return net, dict(zip(self.net.tensors(), net.tensors(), strict=True))

    def _errors(self, net: Network, versions: Sequence[Tensor]) -> dict[Tensor, float]:
        with Probe(net, versions, self.samples) as actual, Probe(self.net, self.layers, self.samples) as expected:
            squares = sum(_squares(zip(*pair, strict=True)) for pair in zip(actual, expected, strict=True))
        lost, whole = np.transpose(squares)
        return dict(zip(self.layers, np.sqrt(lost / np.where(whole, whole, 1)).tolist(), strict=True))


def _squares(pairs: Iterable[tuple[Array, Array]]) -> Array:
    return np.array([[np.square(x, dtype=float).sum() for x in (ours - exact, exact)] for ours, exact in pairs])


def _label(layer: Tensor) -> str:
    return label(layer, lambda reader: isinstance(reader.layer, Elementwise | View))

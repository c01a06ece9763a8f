"""Decides which tensors become int8, and puts the conversions into the network."""

from collections.abc import Collection, Mapping

import numpy as np

from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.quantize import dequantize_linear, quantize_linear
from netkiln.dsl.layers.reduce import Reduce
from netkiln.dsl.layers.resize import Resample
from netkiln.dsl.network import Network
from netkiln.dsl.quantization.moves import picked_inputs
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32
from netkiln.errors import NetkilnError
from netkiln.quantizing.ranges import Range

#: In steps of the sums. A larger bias would leave the range in which float32 holds every integer.
_LARGEST_BIAS = 2**22


def quantizable(net: Network) -> list[Tensor]:
    """The float32 convolutions and fully connected layers with constant weights."""
    weighted = [tensor for tensor in net.layers() if isinstance(tensor.layer, Conv | Dense) and tensor.dtype == FLOAT32]
    return [tensor for tensor in weighted if all(source.is_constant for source in tensor.inputs[1:])]


def rounded_reads(net: Network, layers: Collection[Tensor]) -> dict[Tensor, list[Tensor]]:
    """The tensors to store as int8 if `layers` are, each with the readers that take it in that form.

    They are the inputs of `layers`, and what else would be stored on the way to one. Values that pass from a layer to
    the next in registers are not rounded, nor is anything on a way to an output or to a float layer.
    """
    takers = set(layers)
    for tensor in reversed(net.layers()):
        is_inner = tensor not in net.outputs.values() and not isinstance(tensor.layer, Conv | Dense)
        if is_inner and tensor.dtype == FLOAT32 and takers.issuperset(tensor.readers):
            takers.add(tensor)
    stored, derived = dict.fromkeys(layer.inputs[0] for layer in layers), set(layers)
    for tensor in net.layers():
        if tensor in takers and tensor not in derived and derived.intersection(tensor.inputs):
            derived.add(tensor)
            stored |= dict.fromkeys(x for x in _read_from_memory(tensor) if x in derived)
    return {tensor: [reader for reader in tensor.readers if reader in takers] for tensor in stored}


def _read_from_memory(tensor: Tensor) -> list[Tensor]:
    variables = [source for source in dict.fromkeys(tensor.inputs) if not source.is_constant]
    if isinstance(tensor.layer, AveragePool | Reduce):
        return variables
    if isinstance(tensor.layer, Resample):
        return [source for source in variables if not isinstance(source.layer, Resample)]
    if not isinstance(tensor.layer, Elementwise) or len(set(map(_anchor, variables))) < 2:
        return []
    fused = [source for source in variables if is_private(source)][-1:]
    return [source for source in variables if source not in fused]


def _anchor(tensor: Tensor) -> Tensor:
    """The tensor that this one is a function of, element by element."""
    while (
        isinstance(tensor.layer, Elementwise) and len(sources := {x for x in tensor.inputs if not x.is_constant}) == 1
    ):
        (tensor,) = sources
    return tensor


def convert(net: Network, layers: Collection[Tensor], ranges: Mapping[Tensor, Range]) -> None:
    """Makes `layers` compute in int8, in place."""
    reads = rounded_reads(net, layers)
    grids = {tensor: ranges[_first_of_its_values(tensor, reads)] for tensor in reads}
    for layer in layers:
        image = layer.inputs[0]
        net.rewire(layer, [image, *rounded_parameters(layer, grids[image].scale, ranges[image])])
    for tensor, readers in reads.items():
        real = rounded(tensor, grids[tensor])
        for reader in readers:
            net.rewire(reader, [real if source is tensor else source for source in reader.inputs])


def _first_of_its_values(tensor: Tensor, stored: Collection[Tensor]) -> Tensor:
    """What is only picked from int8 values, as by a max pool, keeps their scale and needs no second rounding."""
    first = tensor
    while picked_inputs(tensor) == 1:
        tensor = tensor.inputs[0]
        first = tensor if tensor in stored else first
    return first


def rounded(x: Tensor, grid: Range) -> Tensor:
    return dequantize_linear(quantize_linear(x, grid.scale, grid.zero), grid.scale, grid.zero)


def rounded_parameters(layer: Tensor, step: float, image: Range) -> list[Tensor]:
    """Weights with a scale for each output, and an int32 bias that also cancels their mean error.

    `step` is the scale of the layer's input.
    """
    shape, bias = layer.inputs[1].shape, layer.inputs[2].value.astype(np.float64)
    weights = layer.inputs[1].value.reshape(len(bias), -1)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise NetkilnError(f"{layer.name!r} has a weight that is not finite, so it can only be kept in float")
    scales = np.maximum(abs(weights).max(axis=1) / 127, abs(bias) / step / _LARGEST_BIAS)
    scales = np.where(scales * step < np.finfo(FLOAT32).tiny, 1, scales).astype(FLOAT32)
    integers = np.rint(weights / scales[:, None])
    error = integers * scales[:, None] - weights
    if isinstance(layer.layer, Conv):
        groups, means = layer.layer.groups, image.mean.mean(axis=(0, *range(2, layer.rank)))
        by_channel = error.reshape(groups, len(bias) // groups, shape[1], -1).sum(axis=3)
        bias -= (by_channel @ means.reshape(groups, -1, 1)).ravel()
    else:
        bias -= error @ image.mean.reshape(-1, shape[1]).mean(axis=0)
    net, steps = layer.network, scales * np.float32(step)
    return [
        dequantize_linear(net.constant(integers.astype(np.int8).reshape(shape)), scales, axis=0),
        dequantize_linear(net.constant(np.rint(bias / steps).astype(np.int32)), steps, axis=0),
    ]

"""Computes the tensors that depend on no input, from the layers' own definitions."""

from collections.abc import Sequence

import halide as hl
import numpy as np

from netkiln.dsl.layer import Index, Layer, Source, coordinates, instantiate
from netkiln.dsl.layers.views import View, ravel
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array, TensorType
from netkiln.errors import NetkilnError


def constant_value(tensor: Tensor) -> Array:
    if not tensor.is_constant:
        raise NetkilnError(f"{tensor.name!r} depends on an input, so its values are not known at compile time")
    pending = [tensor]
    while tensor.array is None:
        step = pending[-1]
        if missing := [source for source in step.inputs if source.array is None]:
            pending += missing
            continue
        if step.array is None:
            assert step.layer
            step.array = evaluate(step.layer, step.type, [source.value for source in step.inputs])
        pending.pop()
    return tensor.array


def evaluate(layer: Layer, output: TensorType, inputs: Sequence[Array]) -> Array:
    """Runs one layer through Halide's just-in-time compiler."""
    if isinstance(layer, View):
        return layer.view(inputs[0])
    sources = [_source(array) for array in inputs]  # they own the memory that the pipeline reads
    value, steps = instantiate(layer, output, sources)
    result = hl.Func("result")
    result[coordinates(output.rank)[::-1]] = value
    for step in steps:
        step.compute_root()
    target = hl.get_host_target().with_feature(hl.TargetFeature.StrictFloat)
    return np.array(result.realize(output.shape[::-1], target))


def _source(array: Array) -> Source:
    flat = np.array(array, order="C").reshape(-1)
    buffer = hl.Buffer(flat.view(np.ulonglong) if flat.dtype == np.uint64 else flat)  # Halide knows only that alias

    def load(index: Index) -> hl.Expr:
        return buffer[hl.clamp(ravel(index, array.shape), 0, array.size - 1)]

    return Source(TensorType(array.shape, array.dtype), load)

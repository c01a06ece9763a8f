"""Merges arithmetic with constants, batch norm included, and folds it into weights."""

from typing import NamedTuple

import numpy as np

from netkiln.dsl.layers.arithmetic import add, divide, multiply, multiply_add, negative, subtract
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.rewrites.matching import along_axis, is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, Array

_ONE, _ZERO = np.ones(()), np.zeros(())


class Affine(NamedTuple):
    """x * scale + shift."""

    x: Tensor
    scale: Array
    shift: Array


def as_affine(tensor: Tensor) -> Affine | None:
    variables = [source for source in tensor.inputs if not source.is_constant]
    functions = (add, subtract, multiply, divide, negative, multiply_add)
    if tensor.dtype != FLOAT32 or len(variables) != 1 or not any(function.made(tensor) for function in functions):
        return None
    (x,), is_first = variables, tensor.inputs[0] is variables[0]
    known = [source.value.astype(np.float64) for source in tensor.inputs if source.is_constant]
    if x.type != tensor.type or not all(np.isfinite(values).all() for values in known):
        return None
    if add.made(tensor):
        return Affine(x, _ONE, known[0])
    if subtract.made(tensor):
        return Affine(x, _ONE, -known[0]) if is_first else Affine(x, -_ONE, known[0])
    if multiply.made(tensor):
        return Affine(x, known[0], _ZERO)
    if negative.made(tensor):
        return Affine(x, -_ONE, _ZERO)
    if divide.made(tensor):
        return Affine(x, 1 / known[0], _ZERO) if is_first and (abs(known[0]) > 1e-30).all() else None
    return Affine(x, *known) if is_first else None


def merge_affines(tensor: Tensor) -> Tensor | None:
    if not (outer := as_affine(tensor)) or not is_private(outer.x) or not (inner := as_affine(outer.x)):
        return None
    parts = (*inner[1:], *outer[1:])
    if np.prod(np.broadcast_shapes(*(part.shape for part in parts))) > max(part.size for part in parts):
        return None
    return multiply_add(inner.x, inner.scale * outer.scale, inner.shift * outer.scale + outer.shift)


def _weights_of(tensor: Tensor, scale: Array) -> tuple[Tensor, Array] | None:
    """The weights and bias of a layer that can absorb `scale`. Shared weights stay as they are, to be stored once."""
    if not isinstance(tensor.layer, Conv | Dense):
        return None
    _, weights, bias = tensor.inputs
    if not (weights.is_constant and bias.is_constant) or not (is_private(weights) or (scale == 1).all()):
        return None
    return weights, bias.value


def _scaled(weights: Tensor, scale: Array) -> Tensor | Array:
    if (scale == 1).all():
        return weights
    return weights.value * scale.astype(FLOAT32).reshape(*scale.shape, *[1] * (weights.rank - scale.ndim))


def fold_into_producer(tensor: Tensor) -> Tensor | None:
    """conv(x) * scale + shift."""
    if not (affine := as_affine(tensor)) or not is_private(producer := affine.x):
        return None
    if not (parameters := _weights_of(producer, affine.scale)):
        return None
    axis = 1 if isinstance(producer.layer, Conv) else producer.rank - 1
    scale, shift = along_axis(affine.scale, axis, producer), along_axis(affine.shift, axis, producer)
    if scale is None or shift is None:
        return None
    assert producer.layer
    return producer.layer(producer.inputs[0], _scaled(parameters[0], scale), parameters[1] * scale + shift)


def fold_into_reader(tensor: Tensor) -> Tensor | None:
    """conv(x * scale + shift). Padding is not shifted, so a padded convolution absorbs only a scale."""
    layer = tensor.layer
    if not isinstance(layer, Conv) or not is_private(image := tensor.inputs[0]) or not (affine := as_affine(image)):
        return None
    scale, shift = along_axis(affine.scale, 1, image), along_axis(affine.shift, 1, image)
    if scale is None or shift is None or not (parameters := _weights_of(tensor, scale)):
        return None
    if shift.any() and any(span.before or span.after for span in layer.window):
        return None
    weights, bias = parameters
    scale, shift = (np.repeat(v.reshape(layer.groups, -1), len(bias) // layer.groups, axis=0) for v in (scale, shift))
    per_channel = weights.value.reshape(*weights.shape[:2], -1).sum(axis=2, dtype=np.float64)
    return layer(affine.x, _scaled(weights, scale), bias + (per_channel * shift).sum(axis=1))


RULES = (merge_affines, fold_into_producer, fold_into_reader)

"""Which of a network's constants are weights, what they are called, and putting new values into them."""

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from netkiln.dsl.layers.activations import prelu
from netkiln.dsl.layers.arithmetic import add, multiply, multiply_add
from netkiln.dsl.layers.batch_norm import norm_factor, norm_shift
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.gather import Gather
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.normalization import Standardize
from netkiln.dsl.layers.rearrange import DepthToSpace
from netkiln.dsl.layers.views import View
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites.matching import behind_views, is_named, label
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32
from netkiln.dsl.weights import load_safetensors
from netkiln.errors import NetkilnError, did_you_mean


def named_constants(net: Network) -> dict[str, Tensor]:
    """Every constant that could be trained. One without a name of its own is LAYER.weights, LAYER.bias and so on."""
    names: dict[Tensor, str] = {}
    taken = set(net.names)
    for layer in net.layers():
        unnamed = [tensor for tensor in dict.fromkeys(_constants(layer)) if tensor not in names]
        names |= {tensor: tensor.name for tensor in unnamed if is_named(tensor)}
        roles = ["bias"] if add.made(layer) else ["weights", "bias"]
        for index, tensor in enumerate(dict.fromkeys(_constants(layer))):
            if tensor not in names:
                name = f"{label(layer, _only_finishes)}.{roles[index] if index < len(roles) else index}"
                names[tensor] = tensor.name if name in taken else name
    return {name: tensor for tensor, name in names.items()}


def trained_constants(net: Network, trainable: Sequence[str] | None) -> dict[str, Tensor]:
    """Those that `trainable` names, itself or by their layers; with None, the weights of every layer that has some."""
    named = named_constants(net)
    if trainable is None:
        chosen = {tensor for layer in net.layers() if _has_weights(layer) for tensor in _constants(layer)}
    elif isinstance(trainable, str):
        raise NetkilnError(f"trainable takes a list of names, such as [{trainable!r}]")
    else:
        chosen = {tensor for name in trainable for tensor in _constants_named(net, name, named)}
    if not chosen:
        raise NetkilnError(f"network {net.name!r} has no float32 weights to train")
    return {name: tensor for name, tensor in named.items() if tensor in chosen}


def with_weights(net: Network, weights: Mapping[str, ArrayLike] | str | os.PathLike[str]) -> Network:
    """A copy of `net` with trained weights: those of `trainer.weights()`, or of a checkpoint file."""
    if not isinstance(weights, Mapping):
        weights = {
            name: array for name, array in load_safetensors(weights).items() if not name.startswith("optimizer/")
        }
    twin = net.copy()
    named, changed = named_constants(twin), set()
    for name, values in weights.items():
        if name not in named:
            raise NetkilnError(f"network {net.name!r} has no weights named {name!r}{did_you_mean(name, named)}")
        if np.shape(values) != named[name].shape:
            raise NetkilnError(f"weights {name!r} must have shape {named[name].shape}, not {np.shape(values)}")
        named[name].array = np.array(values, FLOAT32)
        changed.add(named[name])
    for tensor in twin.tensors():
        if changed.intersection(tensor.inputs):
            tensor.array = None  # it is computed again when it is needed
            changed.add(tensor)
    return twin


def _constants(layer: Tensor) -> Iterator[Tensor]:
    """The arrays that a layer's constant inputs are made from. Scalars, broadcast or not, and statistics are fixed."""
    is_norm = norm_factor.made(layer) or norm_shift.made(layer)
    for source in layer.inputs[:1] if is_norm else layer.inputs:
        if source.is_constant and source.dtype.kind == "f":
            if source.layer:
                yield from _constants(source)
            elif source.dtype == FLOAT32 and any(source.value.strides):
                yield source


def _has_weights(layer: Tensor) -> bool:
    """Other arithmetic with constants is more often preprocessing or a mask."""
    assert layer.layer
    if isinstance(layer.layer, Conv | Dense | Matmul | Gather) or prelu.made(layer) or not layer.layer.is_builtin:
        return True
    sources = [behind_views(source) for source in layer.inputs]
    if any(norm_factor.made(source) for source in sources):
        return True
    if multiply.made(layer) or multiply_add.made(layer):
        return any(isinstance(source.layer, Standardize) for source in sources)
    return add.made(layer) and any(
        isinstance(source.layer, Matmul | Standardize) or (multiply.made(source) and _has_weights(source))
        for source in sources
    )


def _only_finishes(tensor: Tensor) -> bool:
    """Whether it is such a layer as an activation, which takes the name given to the layer before it."""
    return isinstance(tensor.layer, Elementwise | View | DepthToSpace) and len(tensor.inputs) == 1


def _constants_named(net: Network, name: str, named: Mapping[str, Tensor]) -> list[Tensor]:
    if name in named:
        return [named[name]]
    if name not in net.names:
        hint = did_you_mean(name, {**net.names, **named})
        raise NetkilnError(f"network {net.name!r} has no layer named {name!r}{hint}")
    layer = net[name]
    while _only_finishes(layer):
        layer = layer.inputs[0]
    if not (found := [tensor for tensor in (layer, *_constants(layer)) if tensor in named.values()]):
        raise NetkilnError(f"{name!r} has no float32 weights to train")
    return found

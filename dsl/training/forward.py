"""The forward pass of a network in training, which takes its trained weights as inputs."""

from collections.abc import Mapping

import numpy as np

from netkiln.dsl.layers.arithmetic import multiply_add
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.views import reshape, transpose
from netkiln.dsl.network import Network
from netkiln.dsl.rewrites import apply_rules, simplify
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.parameters import named_constants


def stored_order(weights: Tensor) -> tuple[int, ...]:
    """The order of the axes in memory, outermost first. Products read a vector of outputs at a time."""
    if any(isinstance(reader.layer, Conv | Dense) and reader.inputs[1] is weights for reader in weights.readers):
        return (*range(2, weights.rank), 1, 0)
    return tuple(range(weights.rank))


def with_weights_as_inputs(net: Network, ports: Mapping[str, str]) -> Network:
    """A rewritten copy, in which the weights named by the keys of `ports` are inputs, with their axes as stored."""
    twin = net.copy()
    named = named_constants(twin)
    for name, port in ports.items():
        order = stored_order(named[name])
        stored = twin.input(port, [named[name].shape[axis] for axis in order])
        twin.replace(named[name], transpose(stored, np.argsort(order).tolist()))
    for tensor in twin.tensors():
        if not all(source.is_constant for source in tensor.inputs):
            tensor.is_constant, tensor.array = False, None
    simplify(twin)
    apply_rules(twin, [fold_into_trained_weights])
    return twin


def fold_into_trained_weights(tensor: Tensor) -> Tensor | None:
    """conv(x) * scale + shift, as batch norm has it. Scaling the weights at each step spares passes over the images."""
    if not multiply_add.made(tensor):
        return None
    product, scale, shift = tensor.inputs
    if not isinstance(product.layer, Conv | Dense) or not is_private(product) or product.shape != tensor.shape:
        return None
    x, weights, bias = product.inputs
    per_channel = (*bias.shape, *[1] * (weights.rank - 2))
    if weights.is_constant or weights.nbytes > product.nbytes or not scale.shape == shift.shape == per_channel:
        return None
    scale, shift = reshape(scale, bias.shape), reshape(shift, bias.shape)
    offsets = shift if bias.is_constant and not bias.value.any() else multiply_add(bias, scale, shift)
    return product.layer(x, weights * reshape(scale, (*per_channel, 1)), offsets)

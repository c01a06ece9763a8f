"""What schedules know of the layers whose vectors run across channels."""

from collections.abc import Sequence

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.dense import Dense
from netkiln.dsl.layers.matmul import Matmul
from netkiln.dsl.layers.pool import Pool
from netkiln.dsl.layers.winograd import WinogradConv
from netkiln.dsl.types import TensorType

#: The position of the weights among the inputs of a layer that has them.
WEIGHTS = 1


def has_weights(layer: Layer | None) -> bool:
    return isinstance(layer, Conv | WinogradConv | Dense)


def channel_axis(layer: Layer | None, output: TensorType) -> int | None:
    """The output axis that the layer must be vectorised along, if any."""
    if isinstance(layer, Conv | WinogradConv | Pool):
        return 1
    return output.rank - 1 if isinstance(layer, Dense | Matmul) else None


def is_channelwise(layer: Layer | None, inputs: Sequence[TensorType], output: TensorType) -> bool:
    """Whether it is a window in which each output channel reads only the same input channel."""
    if isinstance(layer, Conv):
        return layer.groups > 1 and layer.groups == inputs[0].shape[1] == output.shape[1]
    return isinstance(layer, Pool)


def vector_reads(layer: Layer | None, inputs: Sequence[TensorType], output: TensorType) -> dict[int, int]:
    """The inputs that are read a vector at a time, and along which axis of each."""
    reads = {0: 1} if is_channelwise(layer, inputs, output) else {}
    if has_weights(layer):
        reads |= {WEIGHTS: 0, WEIGHTS + 1: 0}
    return {1: inputs[1].rank - 1} if isinstance(layer, Matmul) else reads


def is_deep_window(layer: Layer | None, inputs: Sequence[TensorType]) -> bool:
    """Whether it is a convolution that gains more from Winograd's algorithm than a change of layout costs."""
    if not isinstance(layer, Conv) or layer.groups > 1 or len(layer.window) != 2 or min(inputs[WEIGHTS].shape[:2]) < 16:
        return False
    return layer.window[0].taps > layer.window[0].stride and all(span.dilation == 1 for span in layer.window)

"""Questions that rules, and other passes, ask of the graph."""

import re
from collections.abc import Callable
from types import UnionType

import numpy as np

from netkiln.dsl.layer import Layer
from netkiln.dsl.layers.views import View
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import Array


def is_private(tensor: Tensor) -> bool:
    """Whether only one layer sees this tensor, so that a rule may change or drop it."""
    return len(tensor.readers) == 1 and tensor not in tensor.network.outputs.values()


def along_axis(values: Array, axis: int, like: Tensor) -> Array | None:
    """One value for each position along `axis`, if `values`, broadcast against `like`, vary along no other."""
    shape = (1,) * (like.rank - values.ndim) + values.shape
    if any(extent > 1 for other, extent in enumerate(shape) if other != axis):
        return None
    return np.broadcast_to(values.reshape(-1), like.shape[axis])


def behind_views(tensor: Tensor) -> Tensor:
    """The tensor that holds a view's values."""
    while isinstance(tensor.layer, View):
        tensor = tensor.inputs[0]
    return tensor


def behind(tensor: Tensor, kinds: type[Layer] | UnionType) -> Tensor:
    """The nearest tensor up to this one whose layer is of none of `kinds`, going by inputs that are not constants."""
    while isinstance(tensor.layer, kinds) and not tensor.is_constant:
        tensor = next(source for source in tensor.inputs if not source.is_constant)
    return tensor


def is_named(tensor: Tensor) -> bool:
    """Whether its name was given to it, and not made from the kind of its layer."""
    return not re.fullmatch(rf"{tensor.layer.kind if tensor.layer else 'constant'}_\d+", tensor.name)


def label(layer: Tensor, passes_on: Callable[[Tensor], bool]) -> str:
    """A layer's name; or if it was given none, the first one given to the layers after it for which `passes_on`."""
    last = layer
    while not is_named(last) and is_private(last) and passes_on(last.readers[0]):
        last = last.readers[0]
    return last.name if is_named(last) else layer.name

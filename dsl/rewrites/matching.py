"""Questions that rules ask of the graph."""

import numpy as np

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

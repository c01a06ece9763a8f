"""Running totals."""

from netkiln.dsl.layers.pad import pad
from netkiln.dsl.layers.views import index
from netkiln.dsl.network import explained, named
from netkiln.dsl.tensor import Tensor


def cumulative_sum(
    x: Tensor, axis: int = -1, *, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Each element plus all before it along `axis`, or after it if `reverse`. `exclusive` leaves the element out."""
    with explained("cumulative_sum", name):
        axis = x.type.axis(axis)

    def delayed(x: Tensor, steps: int) -> Tensor:
        padded = pad(x, [(0, steps) if reverse else (steps, 0), *[(0, 0)] * (x.rank - axis - 1)])
        return index(padded, (*[slice(None)] * axis, slice(steps, None) if reverse else slice(-steps)))

    totals = delayed(x, 1) if exclusive else x
    for doubling in range((x.shape[axis] - 1).bit_length()):  # unlike a serial scan, these passes vectorise
        totals = totals + delayed(totals, 2**doubling)
    return named(totals, name)

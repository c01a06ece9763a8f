"""Running totals."""

from functools import reduce

from netkiln.dsl.layers.arithmetic import add
from netkiln.dsl.layers.pad import pad
from netkiln.dsl.network import explained, named
from netkiln.dsl.tensor import Tensor

#: How many totals each pass adds together.
_TERMS = 8


def cumulative_sum(
    x: Tensor, axis: int = -1, *, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Each element plus all before it along `axis`, or after it if `reverse`. `exclusive` leaves the element out."""
    with explained("cumulative_sum", name):
        axis = x.type.axis(axis)

    extent = x.shape[axis]

    def delayed(x: Tensor, delays: range) -> Tensor:
        """The sum of copies of `x`, each moved along by one of `delays`."""
        padded = pad(x, [(0, delays[-1]) if reverse else (delays[-1], 0), *[(0, 0)] * (x.rank - axis - 1)])
        starts = (delay if reverse else delays[-1] - delay for delay in delays)
        return reduce(add, (padded[*[slice(None)] * axis, start : start + extent] for start in starts))

    totals, reach = delayed(x, range(1, 2)) if exclusive else x, 1
    while reach < extent:  # unlike a serial scan, these passes vectorise
        totals = delayed(totals, range(0, min(reach * _TERMS, extent), reach))
        reach *= _TERMS
    return named(totals, name)

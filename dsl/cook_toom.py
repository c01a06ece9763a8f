"""Cook and Toom's fast filters, which Winograd convolution applies along each axis."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from netkiln.dsl.types import Array
from netkiln.rounding import ceil_div

#: Where the polynomials are evaluated, besides infinity, by the number of products. These keep rounding small.
POINTS = {
    1: (),
    2: (0,),
    3: (1, -1),
    4: (0, 1, -1),
    5: (1 / 2, -1 / 2, 3 / 2, -3 / 2),
    6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (3 / 8, -3 / 8, 1, -1, 2, -2),
    8: (0, 1 / 2, -1 / 2, 1, -1, 2, -2),
}


@dataclass(frozen=True)
class FastFilter:
    """A filter as `outputs @ ((weights @ taps) * (inputs @ patch)).reshape(planes, depth).sum(1)`."""

    inputs: Array
    weights: Array
    outputs: Array
    #: The multiple of the result that it gives.
    gain: int = 1

    @property
    def planes(self) -> int:
        return int(self.outputs.shape[1])

    @property
    def depth(self) -> int:
        return len(self.inputs) // self.planes

    @property
    def reach(self) -> int:
        """The length of the patch."""
        return int(self.inputs.shape[1])


#: For 3 taps, by the number of outputs: the points 0, 1, -1 and then 2, -2, scaled until no fraction is left.
#: No row of `inputs` adds up to more than 10 in magnitude, and none of `weights` to more than 12.
INTEGER_FILTERS = {
    2: FastFilter(
        np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]]),
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
        np.array([[1, 1, 1, 0], [0, 1, -1, 1]]),
        gain=2,
    ),
    4: FastFilter(
        np.array(
            [
                [4, 0, -5, 0, 1, 0],
                [0, -4, -4, 1, 1, 0],
                [0, 4, -4, -1, 1, 0],
                [0, -2, -1, 2, 1, 0],
                [0, 2, -1, -2, 1, 0],
                [0, 4, 0, -5, 0, 1],
            ]
        ),
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]),
        np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 4]]),
        gain=24,
    ),
}


def is_available(outputs: int, taps: int, stride: int) -> bool:
    return outputs == 1 or (taps > stride and outputs + ceil_div(taps, stride) - 1 in POINTS)


@cache
def fast_filter(outputs: int, taps: int, stride: int) -> FastFilter:
    """Computes `outputs` results of a filter at once. With a stride, each phase of the taps is a filter of its own."""
    if outputs == 1:
        return FastFilter(np.eye(taps), np.eye(taps), np.ones((1, 1)))
    longest = ceil_div(taps, stride)
    # Long phases are padded to one length and summed before one output transform. Short ones gain too little for that.
    shared = longest > 2 or taps % stride == 0
    lengths = [longest if shared else len(range(phase, taps, stride)) for phase in range(stride)]
    phases = [_unit_stride(outputs, length) for length in lengths]
    positions, kernel = np.eye((outputs + longest) * stride), np.eye(longest * stride, taps)
    reach = (outputs - 1) * stride + taps
    inputs = [part.inputs @ positions[p::stride, :reach][: part.reach] for p, part in enumerate(phases)]
    weights = [part.weights @ kernel[p::stride][: lengths[p]] for p, part in enumerate(phases)]
    if shared:
        return FastFilter(np.hstack(inputs).reshape(-1, reach), np.hstack(weights).reshape(-1, taps), phases[0].outputs)
    return FastFilter(np.vstack(inputs), np.vstack(weights), np.hstack([part.outputs for part in phases]))


def _unit_stride(outputs: int, taps: int) -> FastFilter:
    if taps == 1:
        return FastFilter(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    size = outputs + taps - 1
    points = np.array(POINTS[size], np.float64)

    def powers(count: int) -> Array:
        """Evaluates a polynomial at each point; its value at infinity is its leading coefficient."""
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    interpolation = np.linalg.inv(powers(size)).T
    interpolation[abs(interpolation) < 1e-12] = 0
    # Scaling each row to end in 1 saves a multiply, and the weights absorb the difference.
    scale = np.array([row[np.flatnonzero(row)[-1]] for row in interpolation])[:, None]
    return FastFilter(interpolation / scale, powers(taps) * scale, powers(outputs).T)

"""Tries a derived gradient on the host before it is trusted.

Where one Func of a definition reads another at a quotient and a remainder of the same coordinate, Halide derives a
wrong gradient and says nothing.
"""

import numpy as np

from netkiln.dsl.evaluate import evaluate
from netkiln.dsl.tensor import Tensor

_PROBES, _STEP = 10, 2**-9
#: A probe may straddle a kink or a jump, so this many are allowed to miss.
_MISSES = 1


def agrees_with_differences(y: Tensor, gradient: Tensor, position: int) -> bool:
    """Compares `gradient`, a layer on `y`'s gradient and inputs, with central differences at a few elements."""
    assert y.layer and gradient.layer
    random = np.random.default_rng(0)
    # Within these bounds most functions are defined, and integers are 0.
    dy, *inputs = (
        x.value.copy() if x.is_constant else random.uniform(0.25, 0.75, x.shape).astype(x.dtype)
        for x in gradient.inputs
    )
    dy = random.standard_normal(dy.shape).astype(dy.dtype)
    derived = evaluate(gradient.layer, gradient.type, [dy, *inputs]).reshape(-1)
    values, misses = inputs[position].reshape(-1), 0
    for at in random.integers(values.size, size=_PROBES):
        ends, middle = [], values[at]
        for values[at] in (middle - _STEP, middle + _STEP):
            ends.append(evaluate(y.layer, y.type, inputs) * dy.astype(np.float64) / (2 * _STEP))
        values[at] = middle
        slope, rounding = (ends[1] - ends[0]).sum(), 1e-6 * abs(ends[0][ends[0] != ends[1]]).sum()
        misses += abs(derived[at] - slope) > 0.05 * (abs(slope) + derived.std()) + rounding
    return bool(misses <= _MISSES)

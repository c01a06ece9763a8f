"""Recognises what exporters spell out in several layers, and puts the single layer in its place."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from netkiln.dsl.layers import activations
from netkiln.dsl.layers.arithmetic import add, divide, identity, multiply, multiply_add, negative, power, subtract
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.layers.gather import Gather
from netkiln.dsl.layers.maths import erf, reciprocal, rsqrt, sqrt, square
from netkiln.dsl.layers.normalization import Standardize
from netkiln.dsl.layers.pad import Pad
from netkiln.dsl.layers.pool import AveragePool
from netkiln.dsl.layers.reduce import Reduce
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.rewrites.matching import is_private
from netkiln.dsl.tensor import Tensor

#: Files hold constants such as 1 / 6 and sqrt(2) to as few as six digits.
_TOLERANCE = 5e-6
#: No spelling is deeper than this, and stopping there keeps long chains of arithmetic cheap to pass over.
_MOST_DEPTH = 6

_POWERS: dict[float | None, Callable[[Tensor], Tensor]] = {
    1: identity,
    2: square,
    3: lambda x: square(x) * x,
    4: lambda x: square(square(x)),
    0.5: sqrt,
    -0.5: rsqrt,
    -0.75: lambda x: (root := rsqrt(x)) * sqrt(root),
    -1: reciprocal,
    -2: lambda x: square(reciprocal(x)),
}
_ARITHMETIC = (add, subtract, multiply, multiply_add, negative, square)
#: x * (outer polynomial of gate(inner polynomial of x)), with coefficients from the constant term up.
_GATED = (
    (activations.silu, (0, 1), activations.sigmoid, (0, 1)),
    (activations.gelu, (0.5, 0.5), erf, (0, math.sqrt(0.5))),
    (activations.gelu_tanh, (0.5, 0.5), activations.tanh, np.multiply((0, 1, 0, 0.044715), math.sqrt(2 / math.pi))),
)


def _number(tensor: Tensor) -> float | None:
    """The value of a constant that is a single finite float."""
    if not tensor.is_constant or tensor.type.size != 1 or tensor.dtype.kind != "f":
        return None
    value = float(tensor.value.item())
    return value if math.isfinite(value) else None


def cheaper_power(tensor: Tensor) -> Tensor | None:
    """Small constant exponents, however they are written, need no logarithm."""
    first, last = tensor.inputs[0], tensor.inputs[-1]
    if power.made(tensor) and first.type == tensor.type and _number(last) in _POWERS:
        return _POWERS[_number(last)](first)
    if multiply.made(tensor) and first is last:
        return square(first)
    is_inverse = reciprocal.made(tensor) or (divide.made(tensor) and _number(first) == 1)
    if is_inverse and sqrt.made(last) and is_private(last) and last.type == tensor.type:
        return rsqrt(last.inputs[0])
    return None


def _factors(tensor: Tensor, depth: int = 0) -> tuple[float, list[Tensor]]:
    """`tensor` as a number times some tensors."""
    if (number := _number(tensor)) is not None:
        return number, []
    if depth == 0 or (depth < _MOST_DEPTH and is_private(tensor)):
        if multiply.made(tensor):
            (a, left), (b, right) = (_factors(operand, depth + 1) for operand in tensor.inputs)
            return a * b, left + right
        if divide.made(tensor) and (divisor := _number(tensor.inputs[1])):
            coefficient, factors = _factors(tensor.inputs[0], depth + 1)
            return coefficient / divisor, factors
    return 1.0, [tensor]


def _polynomial(tensor: Tensor, x: Tensor, depth: int = 0) -> Polynomial | None:
    """`tensor` as a polynomial in `x`, if nothing else reads the steps between them."""
    if tensor is x:
        return Polynomial([0, 1])
    if (number := _number(tensor)) is not None:
        return Polynomial([number])
    is_scaling = divide.made(tensor) and bool(_number(tensor.inputs[1]))
    if depth > _MOST_DEPTH or not (is_scaling or any(f.made(tensor) for f in _ARITHMETIC)) or not is_private(tensor):
        return None
    terms = [term for operand in tensor.inputs if (term := _polynomial(operand, x, depth + 1)) is not None]
    if len(terms) < len(tensor.inputs):
        return None
    assert isinstance(tensor.layer, Elementwise)
    result: Polynomial = terms[0] / terms[1].coef[0] if is_scaling else tensor.layer.apply(*terms)
    return result


def _core(tensor: Tensor) -> Tensor:
    """What is left under the numbers added to `tensor`."""
    variables = [source for source in tensor.inputs if not source.is_constant]
    return variables[0] if add.made(tensor) and len(variables) == 1 else tensor


def _equals(polynomial: Polynomial, coefficients: ArrayLike) -> bool:
    found = polynomial.coef
    return found.shape == np.shape(coefficients) and np.allclose(found, coefficients, rtol=_TOLERANCE, atol=0)


def _gated(x: Tensor, factor: Tensor, coefficient: float) -> Tensor | None:
    gate = _core(factor)
    if not isinstance(gate.layer, Elementwise) or not is_private(gate) or (outer := _polynomial(factor, gate)) is None:
        return None
    outer, argument = outer * coefficient, gate.inputs[0]
    is_mish = activations.tanh.made(gate) and activations.softplus.made(argument) and argument.inputs[0] is x
    if is_mish and is_private(argument) and _equals(outer, (0, 1)):
        return activations.mish(x)
    if (inner := _polynomial(argument, x)) is None:
        return None
    for activation, wanted_outer, function, wanted_inner in _GATED:
        if function.made(gate) and _equals(outer, wanted_outer) and _equals(inner, wanted_inner):
            return activation(x)

    attributes = dict(gate.layer.attributes)
    if activations.hard_sigmoid.made(gate):
        inner, ceiling = inner * attributes["slope"] + attributes["offset"], 1.0
    elif activations.relu6.made(gate) or (activations.clip.made(gate) and attributes["low"] == 0):
        ceiling = attributes.get("high", 6.0)
    else:
        return None
    if inner.degree() != 1 or not 0 < ceiling < math.inf or not _equals(outer, (0, 1 / ceiling)):
        return None
    offset, slope = (inner / ceiling).coef
    return activations.hard_swish(x, slope, offset)


def gated_activation(tensor: Tensor) -> Tensor | None:
    """x times a function of x: SiLU, GELU, Mish and hard-swish, with their constants in any order."""
    coefficient, factors = _factors(tensor)
    if len(factors) != 2 or tensor.dtype.kind != "f":
        return None
    candidates = (_gated(x, factor, coefficient) for x, factor in (factors, factors[::-1]) if x.type == tensor.type)
    return next(filter(None, candidates), None)


def _mean_axes(tensor: Tensor) -> tuple[int, ...] | None:
    return tensor.layer.axes if isinstance(tensor.layer, Reduce) and tensor.layer.statistic == "mean" else None


def _standardized(x: Tensor, root: Tensor) -> Tensor | None:
    """`x` over the square root of what `root` reads."""
    padded = root.inputs[0]
    variance = _core(padded)
    shifted = _polynomial(padded, variance)
    if shifted is None or not (axes := _mean_axes(variance)) or not square.made(squares := variance.inputs[0]):
        return None
    twin = squares.inputs[0]  # some exporters subtract the mean twice
    is_same = twin is x or (subtract.made(twin) and subtract.made(x) and twin.inputs == x.inputs)
    if not is_same or not all(map(is_private, (root, variance, squares))):
        return None
    epsilon = float(shifted.coef[0])
    if subtract.made(x) and _mean_axes(mean := x.inputs[1]) == axes and mean.inputs[0] is x.inputs[0]:
        return Standardize(axes, epsilon)(x.inputs[0])
    return Standardize(axes, epsilon, is_centred=False)(x)


def normalization(tensor: Tensor) -> Tensor | None:
    """x / sqrt(mean(x ** 2) + epsilon), which is layer norm where x has had its own mean subtracted."""
    if not (divide.made(tensor) or multiply.made(tensor)) or tensor.dtype.kind != "f":
        return None
    root, orders = (sqrt, [tensor.inputs]) if divide.made(tensor) else (rsqrt, [tensor.inputs, tensor.inputs[::-1]])
    candidates = (_standardized(x, other) for x, other in orders if root.made(other) and x.type == tensor.type)
    return next(filter(None, candidates), None)


def pad_into_window(tensor: Tensor) -> Tensor | None:
    """Zeros round the map become the padding of a convolution or an average. To a maximum, padding is not zero."""
    layer, (padded, *parameters) = tensor.layer, tensor.inputs
    if not isinstance(layer, Conv | AveragePool) or not isinstance(padded.layer, Pad) or not is_private(padded):
        return None
    (image, value), widths = padded.inputs, padded.layer.widths[2:]
    if padded.layer.mode != "constant" or _number(value) != 0 or image.shape[:2] != padded.shape[:2]:
        return None
    window = tuple(
        replace(span, before=span.before + before, after=span.after + after)
        for span, (before, after) in zip(layer.window, widths, strict=True)
    )
    if isinstance(layer, Conv):
        return replace(layer, window=window)(image, *parameters)
    counted = (range(r.start - before, r.stop - before) for r, (before, _) in zip(layer.counted, widths, strict=True))
    return AveragePool(window, tuple(counted))(image)


def gather_to_view(tensor: Tensor) -> Tensor | None:
    """Constant indices at even steps are a slice."""
    if not isinstance(tensor.layer, Gather) or not (indices := tensor.inputs[1]).is_constant:
        return None
    x, axis = tensor.inputs[0], tensor.layer.axis
    positions = indices.value.ravel().astype(np.int64) % x.shape[axis]
    step = int(positions[1] - positions[0]) if positions.size > 1 else 1
    if step < 1 or (np.diff(positions) != step).any():
        return None
    return reshape(x[*[slice(None)] * axis, int(positions[0]) : int(positions[-1]) + 1 : step], tensor.shape)


RULES = (cheaper_power, gated_activation, normalization, pad_into_window, gather_to_view)

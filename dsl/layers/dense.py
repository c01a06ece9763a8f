"""The fully connected layer."""

import math
from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.activations import Activation, activated
from netkiln.dsl.layers.views import ravel
from netkiln.dsl.layers.weighted import check_weights, no_bias, shape_of, term
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class Dense(Layer):
    axis: int

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        x.check_axes(self.axis)
        features = math.prod(x.shape[self.axis :])
        if weights.shape[1:] != (features,):
            raise ShapeError(
                f"input {x.shape} has {features} values from axis {self.axis} on, "
                f"so it needs weights of shape (outputs, {features}), not {weights.shape}"
            )
        check_weights(x, weights, bias)
        return TensorType((*x.shape[: self.axis], weights.shape[0]), bias.dtype)

    def operations(self, output: TensorType, x: TensorType, weights: TensorType, bias: TensorType) -> int:
        return 2 * output.size * weights.shape[1]

    def define(self, at: Coordinates, x: Source, weights: Source, bias: Source) -> Definition:
        *row, o = at
        extents = x.shape[self.axis :]
        domain = hl.RDom([(0, extent) for extent in extents])
        feature = [domain[axis] for axis in range(len(extents))]

        sums = hl.Func("sums")
        sums[at] = bias[o]
        sums[at] += term(x[*row, *feature], weights[o, ravel([hl.Expr(f) for f in feature], extents)], bias)
        return Definition(sums[at], (sums,))


def dense(
    x: Tensor,
    weights: Operand,
    bias: "Operand | None" = None,
    *,
    axis: int = 1,
    activation: Activation = None,
    name: str | None = None,
) -> Tensor:
    """Multiplies by `weights` (out, in). The axes of `x` from `axis` on are flattened, in row-major order."""
    with explained("dense", name):
        layer = Dense(x.type.axis(axis))
        offsets = no_bias(shape_of(weights)[:1], x.dtype) if bias is None else bias
        return activated(lambda name: layer(x, weights, offsets, name=name), activation, name)

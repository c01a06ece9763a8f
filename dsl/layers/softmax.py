"""Softmax and its logarithm."""

from dataclasses import dataclass

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Source
from netkiln.dsl.layers.reduce import AlongAxes, Axes, resolve_axes
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.transcendental import bounded_exp
from netkiln.dsl.types import TensorType


@dataclass(frozen=True)
class Softmax(AlongAxes):
    logarithm: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return self.of_floats(x)

    def operations(self, output: TensorType, x: TensorType) -> int:
        return 5 * x.size

    def define(self, at: Coordinates, x: Source) -> Definition:
        row = self.kept(at)
        peak = self.fold("max", at, x)
        shifted = x[at] - peak[row]
        powers = hl.Func("powers")
        powers[at] = hl.select(shifted < -87, 0, bounded_exp(shifted))
        total = self.fold("sum", at, x, lambda index: hl.Expr(powers[index]))
        value = shifted - hl.log(total[row]) if self.logarithm else powers[at] * (1 / total[row])
        return Definition(value, (peak, powers, total))


def softmax(x: Tensor, axis: Axes = -1, *, name: str | None = None) -> Tensor:
    """exp(x) over its sum along `axis`, or along several axes together."""
    with explained("softmax", name):
        return Softmax(resolve_axes(x, axis))(x, name=name)


def log_softmax(x: Tensor, axis: Axes = -1, *, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    with explained("log_softmax", name):
        return Softmax(resolve_axes(x, axis), logarithm=True)(x, name=name)

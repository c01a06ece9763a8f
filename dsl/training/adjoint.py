"""Gradients that Halide derives from a layer's own definition."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Index, Layer, Source, coordinates, instantiate, sketch
from netkiln.dsl.layers.elementwise import Elementwise
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.training.probing import agrees_with_differences
from netkiln.dsl.types import Shape, TensorType
from netkiln.errors import NetkilnError


@dataclass(frozen=True)
class Adjoint(Layer):
    """The gradient with respect to input `position` of `layer`, given its output's gradient and all its inputs."""

    layer: Layer
    position: int

    @property
    def kind(self) -> str:
        return f"{self.layer.kind}_gradient"

    @property
    def is_builtin(self) -> bool:
        return self.layer.is_builtin

    @property
    def strict_float(self) -> bool:  # type: ignore[override]
        return self.layer.strict_float

    def infer(self, dy: TensorType, *inputs: TensorType) -> TensorType:
        return inputs[self.position]

    def operations(self, output: TensorType, dy: TensorType, *inputs: TensorType) -> int:
        return self.layer.operations(dy, *inputs)

    def define(self, at: Coordinates, dy: Source, *inputs: Source) -> Definition:
        sources = [source.clamped() for source in inputs]
        varied = _as_func(sources[self.position])
        sources[self.position] = _scattering(varied, inputs[self.position].type)
        output = hl.Func("output")
        output[_reversed(coordinates(dy.type.rank), hl.Var())] = instantiate(self.layer, dy.type, sources).value
        region = [(0, extent - 1) for extent in _reversed(dy.shape, 1)]
        gradient = hl.propagate_adjoints(output, _as_func(dy.clamped(), zero_outside=True), region)[varied]
        steps = [func for func in _producers(gradient) if func.has_update_definition()]
        return Definition(gradient[_reversed(at)], tuple(steps))


class ElementwiseAdjoint(Elementwise):
    """The same for an elementwise layer, before any sum over broadcast axes. It fuses like any other."""

    @property
    def is_builtin(self) -> bool:
        return bool(dict(self.attributes)["layer"].is_builtin)


def _times_slope(dy: hl.Expr, *values: hl.Expr, layer: Elementwise, position: int) -> hl.Expr:
    """Halide would follow the values back through the layers fused before this one, and differentiate those too.

    So the formula is differentiated alone, as a Func whose coordinates are the halves of its arguments' bits.
    """
    halves = [(hl.Var(), hl.Var()) for _ in values]
    arguments = [
        hl.cast(value.type(), hl.reinterpret(hl.Float(32), (hl.u32(high) << 16) | hl.u32(low)))
        for value, (high, low) in zip(values, halves, strict=True)
    ]
    place, varied, output, one = [*chain(*halves)], hl.Func("varied"), hl.Func("output"), hl.Func("one")
    varied[place], one[place] = arguments[position], hl.f32(1)
    arguments[position] = hl.Expr(varied[place])
    output[place] = layer.apply(*arguments)
    slope = hl.propagate_adjoints(output, one, [(0, 0xFFFF)] * len(place))[varied]
    bits = [hl.reinterpret(hl.UInt(32), hl.f32(value)) for value in values]
    return dy * slope[[hl.i32(half) for word in bits for half in (word >> 16, word & 0xFFFF)]]


def derived_gradient(y: Tensor, dy: Tensor, position: int) -> Tensor:
    """Raises HalideError or NetkilnError if the definition cannot be differentiated."""
    assert y.layer
    adjoint: Layer = Adjoint(y.layer, position)
    if isinstance(y.layer, Elementwise):
        attributes = (("layer", y.layer), ("position", position))
        adjoint = ElementwiseAdjoint(adjoint.kind, attributes, _times_slope, y.layer.strict_float)
    gradient = adjoint(dy, *y.inputs)
    sketch(adjoint, gradient.type, [source.type for source in gradient.inputs])
    if isinstance(adjoint, Adjoint) and not adjoint.is_builtin and not agrees_with_differences(y, gradient, position):
        raise NetkilnError("the one that Halide derives disagrees with finite differences")
    return gradient


def _reversed(index: Index | Shape, scalar: object = 0) -> list[hl.Expr]:
    """Halide's first axis is innermost, and it differentiates only Funcs that have one."""
    return list(index)[::-1] or [scalar]


def _as_func(source: Source, zero_outside: bool = False) -> hl.Func:
    func, at = hl.Func("values"), [hl.Var() for _ in source.shape]
    value = source[at]
    for position, extent in zip(at, source.shape if zero_outside else (), strict=False):
        value = hl.select((position >= 0) & (position < extent), value, 0)
    func[_reversed(at, hl.Var())] = value
    return func


def _scattering(func: hl.Func, tensor: TensorType) -> Source:
    """Reads `func` at indices that Halide cannot invert, since its inverses of quotients and remainders are wrong."""
    hidden, position = hl.Func("hidden"), hl.Var()
    hidden[position] = position

    def load(index: Index) -> hl.Expr:
        inside = [hl.clamp(hidden[at], 0, extent - 1) for at, extent in zip(index, tensor.shape, strict=True)]
        return hl.Expr(func[_reversed(inside)])

    return Source(tensor, load)


def _producers(func: hl.Func) -> Iterator[hl.Func]:
    """Every Func that `func` needs, and then itself. Halide gives them by number, but not how many there are."""
    pipeline = hl.Pipeline(func)
    with suppress(hl.HalideError):
        yield from map(pipeline.get_func, count())

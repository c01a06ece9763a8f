"""Stages as plain expressions, for use at coordinates that are computed from a thread's number."""

from collections.abc import Sequence
from itertools import product

import halide as hl

from netkiln.dsl.layer import Index, Source
from netkiln.dsl.types import HALIDE_TYPES, literal
from netkiln.schedules.padding import padded
from netkiln.schedules.spec import StageSpec


def finished(spec: StageSpec, sources: Sequence[Source], at: Index, value: hl.Expr) -> hl.Expr:
    """The stage's result at `at`, given its anchor's."""
    values = list(sources)
    for number, node in enumerate(spec.nodes):
        if number:
            value = node.layer.define(tuple(at), *(values[position] for position in node.inputs))
        value = hl.cast(HALIDE_TYPES[node.type.dtype], value)
        values.append(Source(node.type, lambda _, value=value: value))  # type: ignore[misc]
    return value


def depthwise(spec: StageSpec, sources: Sequence[Source]) -> Source:
    """A depthwise convolution's stage, computed wherever it is read."""
    image, weights, bias = sources[:3]
    image = padded(image, spec.window, literal(0, image.dtype))

    def load(index: Index) -> hl.Expr:
        n, channel, *pixel = index
        value = bias[channel]
        for taps in product(*(range(span.taps) for span in spec.window)):
            at = [span.position(*pair) + span.before for span, *pair in zip(spec.window, pixel, taps, strict=True)]
            value += image[n, channel, *at] * weights[channel, 0, *taps]
        return finished(spec, sources, index, value)

    return Source(spec.output.type, load)

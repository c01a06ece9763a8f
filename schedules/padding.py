"""Windows whose padding is a value rather than a branch.

A GPU's thread can then have all its loads in flight at once, and a CPU's vectors can run along the rows.
"""

from dataclasses import dataclass, replace

import halide as hl

from netkiln.dsl.layer import Coordinates, Definition, Index, Layer, Source
from netkiln.dsl.layers.conv import Conv
from netkiln.dsl.layers.pool import AveragePool, MaxPool, Pool
from netkiln.dsl.layers.window import Window, unpadded
from netkiln.dsl.types import TensorType, literal, lowest


def padded(image: Source, window: Window, filler: hl.Expr, beyond: int = 0, peels: bool = False) -> Source:
    """`image` with `filler` around it, and `beyond` more at the ends. Position 0 is the first of the padding.

    With `peels`, the inside of each row gets a loop of its own.
    """
    window = tuple(replace(span, after=span.after + beyond) for span in window)

    def load(index: Index) -> hl.Expr:
        inside, positions = hl.cast(hl.Bool(), 1), []
        for span, extent, at in zip(window, image.shape[2:], index[2:], strict=True):
            position = at - span.before
            inside = inside & (position >= 0) if span.before else inside
            inside = inside & (position < extent) if span.after else inside
            position = hl.likely(position) if peels else position
            positions.append(hl.clamp(position, 0, extent - 1) if span.before or span.after else position)
        return hl.select(inside, image[*index[:2], *positions], filler)

    extents = [span.before + extent + span.after for span, extent in zip(window, image.shape[2:], strict=True)]
    return Source(TensorType((*image.shape[:2], *extents), image.dtype), load)


@dataclass(frozen=True)
class Branchless(Layer):
    """`layer` with no padding of its own, over an input that supplies it."""

    layer: Conv | Pool
    peels: bool = False

    @property
    def kind(self) -> str:
        return self.layer.kind

    @property
    def keeps_channels(self) -> bool:
        """Whether each output reads only some channels of the input."""
        return not isinstance(self.layer, Conv) or self.layer.groups > 1

    def operations(self, output: TensorType, *inputs: TensorType) -> int:
        return self.layer.operations(output, *inputs)

    def define(self, at: Coordinates, image: Source, *others: Source) -> hl.Expr | Definition:
        window = self.layer.window
        bare = replace(self.layer, window=unpadded(window))
        if isinstance(bare, AveragePool):
            pairs = zip(bare.counted, window, strict=True)
            bare = replace(bare, counted=tuple(range(c.start + s.before, c.stop + s.before) for c, s in pairs))
        zero = (bare.zero or 0) if isinstance(bare, AveragePool) else 0
        filler = lowest(image.dtype) if isinstance(bare, MaxPool) else literal(zero, image.dtype)
        return bare.define(at, padded(image, window, filler, peels=self.peels), *others)

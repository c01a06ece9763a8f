"""Prior boxes. They depend on shapes alone, so they are constants by the time a network is compiled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import halide as hl
import numpy as np

from netkiln.dsl.layer import Coordinates, Layer
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError

#: Height, then width.
Pair = tuple[float, float]
Convention = Literal["paddle", "paddle_min_max", "caffe", "ncnn"]

SSD_VARIANCES = (0.1, 0.1, 0.2, 0.2)


@dataclass(frozen=True)
class PriorBox(Layer):
    cells: tuple[int, ...]
    image: Pair
    steps: Pair
    #: Each box of a cell: its size in pixels, and its centre as a fraction of a step.
    boxes: tuple[tuple[Pair, Pair], ...]
    clip: bool

    def infer(self) -> TensorType:
        return TensorType((*self.cells, len(self.boxes), 4))

    def define(self, at: Coordinates) -> hl.Expr:
        *cell, box, corner = at

        def edge(axis: int, side: float) -> hl.Expr:
            size = hl.mux(box, [hl.f32(size[axis]) for size, _ in self.boxes])
            offset = hl.mux(box, [hl.f32(offset[axis]) for _, offset in self.boxes])
            return ((cell[axis] + offset) * hl.f32(self.steps[axis]) + side * size) / hl.f32(self.image[axis])

        value = hl.mux(corner, [edge(axis, side) for side in (-0.5, 0.5) for axis in (1, 0)])
        return hl.clamp(value, 0, 1) if self.clip else value


def anchor_grid(
    features: Tensor,
    image: Tensor | Pair,
    sizes: Sequence[Pair],
    *,
    steps: float | Pair = 0,
    offsets: Sequence[float | Pair] = (0.5,),
    clip: bool = False,
    name: str | None = None,
) -> Tensor:
    """Boxes of the given `sizes` in pixels, at each of `offsets`, in every cell of `features`: (H, W, P, 4).

    Pairs are (height, width), and a tensor stands for its last two extents. A step of 0 is image size / map size.
    A box is (xmin, ymin, xmax, ymax) as fractions of the image.
    """
    with explained("anchor_grid", name):
        cells, pixels, given = _pair(features), _pair(image), _pair(steps)
        boxes = tuple((_pair(size), _pair(offset)) for size in sizes for offset in offsets)
        if not boxes or min(*pixels, *(min(size) for size, _ in boxes)) <= 0 or min(given) < 0:
            raise ShapeError(f"sizes {sizes}, image size {pixels} and steps {steps} must be positive")
        step_y, step_x = (step or extent / count for step, extent, count in zip(given, pixels, cells, strict=True))
        layer = PriorBox(features.shape[-2:], pixels, (step_y, step_x), boxes, bool(clip))
        return features.network.apply(layer, name=name)


def prior_boxes(
    features: Tensor,
    image: Tensor | Pair,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    *,
    flip: bool = False,
    clip: bool = False,
    steps: float | Pair = 0,
    offset: float | Pair = 0.5,
    variances: Sequence[float] = SSD_VARIANCES,
    convention: Convention = "paddle",
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's prior boxes and their variances (one or four), both (H, W, P, 4). See `anchor_grid` for the units.

    Each min size gives a square, a box per aspect ratio (width / height; with `flip` also its reciprocal), and a
    square of side sqrt(min * max). The `convention` decides the rest:

    - "paddle": the large square comes last, and repeated ratios are dropped. If either step is 0, both are automatic.
    - "paddle_min_max": the large square comes second, as with Paddle's `min_max_aspect_ratios_order`.
    - "caffe": the same order, but each step is automatic on its own, as in OpenCV.
    - "ncnn": as Caffe, but every ratio is used as given, even 1.
    """
    with explained("prior_boxes", name):
        if convention not in get_args(Convention):
            raise ShapeError(f"convention {convention!r} is not one of {', '.join(get_args(Convention))}")
        if len(max_sizes) not in (0, len(min_sizes)):
            raise ShapeError(f"max sizes {max_sizes} must pair up with min sizes {min_sizes}")
        if not len(min_sizes) or not all(value > 0 for value in (*min_sizes, *max_sizes, *aspect_ratios)):
            raise ShapeError("it needs a min size, and every size and aspect ratio must be positive")
        if len(variances) not in (1, 4):
            raise ShapeError(f"it takes one variance or four, not {len(variances)}")
        roots = [math.sqrt(ratio) for ratio in _other_ratios(aspect_ratios, flip, convention)]
        sizes: list[Pair] = []
        for index, side in enumerate(min_sizes):
            oblongs = [(side / root, side * root) for root in roots]
            large = [_pair(math.sqrt(side * max_sizes[index]))] if len(max_sizes) else []
            sizes += [(side, side), *(oblongs + large if convention == "paddle" else large + oblongs)]
        if convention.startswith("paddle") and 0 in _pair(steps):
            steps = 0
        boxes = anchor_grid(features, image, sizes, steps=steps, offsets=[offset], clip=clip, name=name)
    return boxes, features.network.constant(np.full(boxes.shape, variances, np.float32))


def _other_ratios(given: Sequence[float], flip: bool, convention: Convention) -> list[float]:
    """The ratios that follow the first square."""
    ratios: list[float] = []
    for ratio in given:
        if convention == "ncnn" or all(abs(ratio - known) >= 1e-6 for known in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _pair(value: Tensor | float | Pair) -> Pair:
    values = np.asarray(value.shape[-2:] if isinstance(value, Tensor) else value, float)
    if values.shape not in ((), (2,)) or not np.isfinite(values).all():
        raise ShapeError(f"{value} does not give a height and a width")
    height, width = np.broadcast_to(values, 2).tolist()
    return height, width

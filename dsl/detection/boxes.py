"""Layers that give boxes. Selection reads through them, so only the boxes that it looks at are ever decoded."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import halide as hl

from netkiln.dsl.detection.priors import SSD_VARIANCES
from netkiln.dsl.layer import Coordinates, Index, Layer, Source
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Operand, Tensor
from netkiln.dsl.transcendental import bounded_exp, sigmoid
from netkiln.dsl.types import FLOAT32, TensorType
from netkiln.errors import ShapeError


class Span(NamedTuple):
    """A box along one axis."""

    low: hl.Expr
    high: hl.Expr

    @classmethod
    def around(cls, center: hl.Expr, size: hl.Expr) -> "Span":
        return cls(center - size * 0.5, center + size * 0.5)

    @property
    def center(self) -> hl.Expr:
        return (self.low + self.high) * 0.5

    @property
    def size(self) -> hl.Expr:
        return self.high - self.low


#: Ways to write a span as two numbers.
FORMS: dict[str, Callable[[hl.Expr, hl.Expr], Span]] = {
    "corners": Span,
    "any_corners": lambda a, b: Span(hl.min(a, b), hl.max(a, b)),
    "center_size": Span.around,
}

#: How two predicted numbers, each with its variance, move a prior's span.
CODINGS: dict[str, Callable[[Span, hl.Expr, hl.Expr, hl.Expr, hl.Expr], Span]] = {
    "center_size": lambda p, a, va, b, vb: Span.around(p.center + va * a * p.size, p.size * bounded_exp(vb * b)),
    "corner": lambda p, a, va, b, vb: Span(p.low + va * a, p.high + vb * b),
    "corner_size": lambda p, a, va, b, vb: Span(p.low + va * a * p.size, p.high + vb * b * p.size),
    "yolo": lambda p, a, va, b, vb: Span.around(p.center + va * sigmoid(a), p.size * bounded_exp(vb * b)),
}


class Boxes(Layer):
    """A layer whose last axis is (xmin, ymin, xmax, ymax)."""

    @abstractmethod
    def span(self, box: Index, axis: int, *inputs: Any, **_: Any) -> Span:
        """The box at `box` along x (axis 0) or y (axis 1)."""

    def corners(self, box: Index, *inputs: Source) -> list[hl.Expr]:
        x, y = (self.span(box, axis, *inputs) for axis in (0, 1))
        return [x.low, y.low, x.high, y.high]

    def candidate(self, image: hl.Expr, box: hl.Expr, label: hl.Expr, *inputs: Source) -> list[hl.Expr]:
        """The corners that a score stands for. Boxes are shared by the classes unless they have an axis for them."""
        return self.corners([image, box, label][: inputs[0].type.rank - 1], *inputs)

    def check_candidates(self, images: int, count: int, classes: int, *inputs: TensorType) -> None:
        """Whether there is a candidate for each of `count` boxes and each class, in every image."""
        shape = self.infer(*inputs).shape
        if shape[2:] not in ((4,), (classes, 4)):
            raise ShapeError(f"boxes must be floats of shape (batch, boxes, 4), not {shape}")
        if shape[:2] != (images, count):
            raise ShapeError(f"the scores are not for {shape[0]} images of {shape[1]} boxes each")

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        if first.rank < 2 or first.shape[-1] != 4 or any(x.dtype.kind != "f" for x in (first, *others)):
            raise ShapeError(f"boxes must be rows of 4 floats, not {first}")
        for other in others:
            if other.rank > first.rank or any(
                n not in (1, wanted) for n, wanted in zip(other.shape[::-1], first.shape[::-1], strict=False)
            ):
                raise ShapeError(f"priors or variances of shape {other.shape} do not fit boxes of shape {first.shape}")
        return TensorType(first.shape, FLOAT32)

    def define(self, at: Coordinates, *inputs: Source) -> hl.Expr:
        return hl.mux(at[-1], self.corners(at[:-1], *inputs))

    def schedule(self, output: hl.Func, steps: tuple[hl.Func, ...], at: Coordinates, lanes: int) -> None:
        output.reorder(*at[::-1]).unroll(at[-1]).vectorize(at[-2], lanes, hl.TailStrategy.GuardWithIf)


@dataclass(frozen=True)
class BoxCorners(Boxes):
    form: str = "corners"

    def span(self, box: Index, axis: int, boxes: Source) -> Span:
        return FORMS[self.form](hl.f32(boxes[*box, axis]), hl.f32(boxes[*box, axis + 2]))


@dataclass(frozen=True)
class DecodeBoxes(Boxes):
    coding: str
    clip: bool = False
    y_first: bool = False

    def span(self, box: Index, axis: int, offsets: Source, priors: Source, variances: Source) -> Span:
        first = 1 - axis if self.y_first else axis
        (a, b), prior, (va, vb) = (
            [hl.f32(x.broadcast([*box, column])) for column in (first, first + 2)] for x in (offsets, priors, variances)
        )
        span = CODINGS[self.coding](Span(*prior), a, va, b, vb)
        return Span(*(hl.clamp(edge, 0, 1) for edge in span)) if self.clip else span


def box_source(boxes: Tensor) -> tuple[Boxes, tuple[Tensor, ...]]:
    """The layer and inputs from which any one of `boxes` can be computed."""
    if isinstance(boxes.layer, Boxes) and not boxes.is_constant:
        return boxes.layer, boxes.inputs
    return BoxCorners(), (boxes,)


def box_corners(boxes: Tensor, *, name: str | None = None) -> Tensor:
    """Turns rows of (x centre, y centre, width, height) into (xmin, ymin, xmax, ymax)."""
    return BoxCorners("center_size")(boxes, name=name)


def decode_boxes(
    offsets: Tensor,
    priors: Operand,
    variances: Operand = SSD_VARIANCES,
    *,
    coding: Literal["center_size", "corner", "corner_size", "yolo"] = "center_size",
    clip: bool = False,
    y_first: bool = False,
    name: str | None = None,
) -> Tensor:
    """Moves M `priors` by predicted `offsets` (batch, M, 4), giving rows of (xmin, ymin, xmax, ymax).

    Priors are corners, in any shape that holds M rows of 4; variances are one number, four, or four for each prior.
    The codings are Caffe's. With `y_first`, every input has y before x, as in TensorFlow; the result does not.
    Offsets for each class are (batch, M, classes, 4).
    """

    def as_rows(table: Operand) -> Operand:
        tensor = offsets.network.tensor(table, FLOAT32)
        rows = (offsets.shape[1], 1, 4) if offsets.rank == 4 else offsets.shape[-2:]
        return reshape(tensor, rows) if tensor.type.size == math.prod(rows) else tensor

    with explained("decode_boxes", name):
        if coding not in CODINGS:
            raise ShapeError(f"coding {coding!r} is not one of {', '.join(CODINGS)}")
        return DecodeBoxes(coding, bool(clip), bool(y_first))(offsets, as_rows(priors), as_rows(variances), name=name)

"""Non-maximum suppression that gives indices, as ONNX defines it."""

import math
from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.detection.boxes import BoxCorners
from netkiln.dsl.detection.suppression import Rules, Threshold, check_counts, check_scores, suppress
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.views import unravel
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType


@dataclass(frozen=True)
class ListKept(Layer):
    """Closes the gaps in (batch, classes, places) of kept boxes, giving rows of (image, class, box) and then -1s."""

    def infer(self, kept: TensorType) -> TensorType:
        return TensorType((kept.size, 3), np.dtype("int64"))

    def define(self, at: Coordinates, kept: Source) -> Definition:
        row, column = at
        size = kept.type.size
        r = hl.RDom([(0, extent) for extent in kept.shape[::-1]])
        entry = (r.z, r.y, kept[r.z, r.y, r.x])
        r.where(entry[2] >= 0)
        position = (r.z * kept.shape[1] + r.y) * kept.shape[2] + r.x
        counts, rows = hl.Func("counts"), hl.Func("rows")
        counts[row] = 0
        scan = hl.RDom([(0, size)]).x
        counts[scan + 1] = counts[scan] + hl.i32(kept[unravel(scan, kept.shape)] >= 0)
        rows[row] = (-1, -1, -1)
        rows[hl.clamp(counts[position], 0, size - 1)] = entry
        return Definition(hl.mux(column, [rows[row][part] for part in range(3)]), (counts, rows))


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: int,
    iou_threshold: Threshold = 0.0,
    score_threshold: Threshold | None = None,
    *,
    centered: bool = False,
    name: str | None = None,
) -> Tensor:
    """ONNX's NonMaxSuppression: int64 rows of (image, class, box), by image, then class, then score.

    `boxes` is (batch, M, 4): any two opposite corners, or if `centered` the centre and the size. `scores` is
    (batch, classes, M). There are batch * classes * min(max_per_class, M) rows, and the unused ones, last, hold -1.
    """
    with explained("non_max_suppression", name):
        check_scores(scores, "batch, classes, boxes")
        check_counts(max_per_class=max_per_class)
        corners = BoxCorners("center_size" if centered else "any_corners")(boxes)
        rules = Rules(min(int(max_per_class), scores.shape[2]), inclusive=score_threshold is None)
        least = -math.inf if score_threshold is None else score_threshold
        return ListKept()(suppress(corners, scores, least, iou_threshold, rules), name=name)

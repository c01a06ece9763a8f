"""The detection head of YOLOv3 and its descendants."""

from collections.abc import Sequence
from typing import Literal

import halide as hl
import numpy as np

from netkiln.dsl.detection.boxes import decode_boxes
from netkiln.dsl.detection.detections import BestClasses, detection_rows
from netkiln.dsl.detection.priors import Pair, anchor_grid
from netkiln.dsl.detection.suppression import Rules, Threshold, check_counts, suppress
from netkiln.dsl.layers.concat import concat
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.reduce import reduce_max
from netkiln.dsl.layers.views import reshape, transpose
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.transcendental import sigmoid, softplus
from netkiln.errors import ShapeError


@elementwise
def darknet_score(objectness: hl.Expr, best_class: hl.Expr) -> hl.Expr:
    return sigmoid(objectness) * sigmoid(best_class)


@elementwise
def ncnn_score(objectness: hl.Expr, best_class: hl.Expr) -> hl.Expr:
    return sigmoid(objectness - softplus(-best_class))


_SCORES = {"darknet": darknet_score, "ncnn": ncnn_score}


def detect_yolo(
    heads: Sequence[Tensor],
    anchors: Sequence[Sequence[Pair]],
    strides: Sequence[float],
    *,
    score_threshold: Threshold = 0.5,
    iou_threshold: Threshold = 0.45,
    top_k: int = 100,
    first_label: int = 0,
    convention: Literal["darknet", "ncnn"] = "darknet",
    name: str | None = None,
) -> Tensor:
    """Detections, as `detect` gives them, from heads of shape (batch, anchors * (5 + classes), H, W).

    Each head has its `anchors`, as (height, width) in pixels, and its stride. An anchor's channels are the logits of
    x, y, width, height, objectness and the classes. From objectness o and best class c, Darknet's score is
    sigmoid(o) * sigmoid(c), and ncnn's is 1 / (1 + exp(-o) * (1 + exp(-c))). A score equal to the threshold passes,
    and boxes suppress each other whatever their classes.
    """
    with explained("detect_yolo", name):
        check_counts(top_k=top_k)
        if not len(heads) == len(anchors) == len(strides) > 0:
            raise ShapeError("it needs at least one head, and a list of anchors and a stride for each")
        if convention not in _SCORES:
            raise ShapeError(f"convention {convention!r} is not one of {', '.join(_SCORES)}")
        parts = [_per_anchor(*level) for level in zip(heads, anchors, strides, strict=True)]
        logits, priors, cell_sizes = (concat(column, axis=-2) for column in zip(*parts, strict=True))
        boxes, classes = decode_boxes(logits[..., :4], priors, cell_sizes, coding="yolo"), logits[..., 5:]
        scores = _SCORES[convention](logits[..., 4], reduce_max(classes, 2))
        kept = suppress(boxes, scores, score_threshold, iou_threshold, Rules(int(top_k), inclusive=True))
        labelled = BestClasses(1)(kept, classes)
        return detection_rows(labelled, boxes, scores[..., None], classes.shape[2], first_label, name)


def _per_anchor(head: Tensor, anchors: Sequence[Pair], stride: float) -> tuple[Tensor, Tensor, Tensor]:
    """A row for each anchor of each cell: its logits, its prior box, and the variances that scale a move to a cell."""
    if head.rank != 4 or not len(anchors) or head.shape[1] % len(anchors) or head.shape[1] // len(anchors) <= 5:
        raise ShapeError(f"a head of shape {head.shape} is not (batch, {len(anchors)} anchors * (5 + classes), H, W)")
    batch, _, height, width = head.shape
    count = height * width * len(anchors)
    priors = anchor_grid(head, (int(height * stride), int(width * stride)), anchors, offsets=[0])
    cell_sizes = head.network.constant(np.full((count, 4), (1 / width, 1 / height, 1, 1), np.float32))
    return reshape(transpose(head, (0, 2, 3, 1)), (batch, count, -1)), reshape(priors, (count, 4)), cell_sizes

"""Prior boxes and the ends of detectors. Detections keep their batch axis, so they look the same in every format."""

import math
from collections.abc import Sequence

import numpy as np

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.ncnn.table import UNSET, layer
from netkiln.dsl.tensor import Tensor

#: ncnn's YOLO layer has no limit, but a compiled output needs one.
_YOLO_ROWS = 300


@layer(
    "PriorBox",
    min_sizes=0,
    max_sizes=1,
    ratios=2,
    variance_x=3,
    variance_y=4,
    variance_w=5,
    variance_h=6,
    flip=7,
    clip=8,
    image_w=9,
    image_h=10,
    step_w=11,
    step_h=12,
    offset=13,
    round_steps=14,
    centre_on_pixels=15,
)
def prior_box(
    features: Tensor,
    image: Tensor | None = None,
    *,
    min_sizes: Sequence[float] = (),
    max_sizes: Sequence[float] = (),
    ratios: Sequence[float] = (),
    variance_x: float = 0.1,
    variance_y: float = 0.1,
    variance_w: float = 0.2,
    variance_h: float = 0.2,
    flip: int = 1,
    clip: int = 0,
    image_w: int = 0,
    image_h: int = 0,
    step_w: float = UNSET,
    step_h: float = UNSET,
    offset: float = 0.0,
    round_steps: int = 0,
    centre_on_pixels: int = 0,
) -> Tensor:
    """MXNet's mode too."""
    rows, columns = features.shape[-2:]
    if image is None and image_w == image_h == UNSET and not max_sizes:
        sides = [(size, 1.0) for size in min_sizes] + [(min_sizes[0], math.sqrt(ratio)) for ratio in ratios[1:]]
        sizes = [(size / root, size * root * rows / columns) for size, root in sides]
        given = (max(step_h, 0), max(step_w, 0))
        return nk.reshape(
            nk.anchor_grid(features, (1, 1), sizes, steps=given, offsets=[offset], clip=bool(clip)), (1, -1)
        )

    def along(axis: int, pixels: int, step: float) -> tuple[int, float, float]:
        pixels = image.shape[axis] if pixels == UNSET and image else pixels
        if step == UNSET:
            step = math.ceil(pixels / features.shape[axis]) if round_steps else pixels / features.shape[axis]
        return pixels, step, offset * (step - 1) / step if centre_on_pixels else offset

    size, steps, offsets = zip(along(-2, image_h, step_h), along(-1, image_w, step_w), strict=True)
    boxes, _ = nk.prior_boxes(
        *(features, size, min_sizes, max_sizes, ratios),
        flip=bool(flip),
        clip=bool(clip),
        steps=steps,
        offset=offsets,
        convention="ncnn",
    )
    return classic.prior_table(boxes, [variance_x, variance_y, variance_w, variance_h])


@layer(
    "DetectionOutput",
    classes=0,
    iou_threshold=1,
    candidates_per_class=2,
    top_k=3,
    score_threshold=4,
    variance_x=5,
    variance_y=6,
    variance_w=7,
    variance_h=8,
)
def detection_output(
    locations: Tensor,
    confidences: Tensor,
    priors: Tensor,
    *,
    classes: int = 0,
    iou_threshold: float = 0.05,
    candidates_per_class: int = 300,
    top_k: int = 100,
    score_threshold: float = 0.5,
    variance_x: float = 0.1,
    variance_y: float = 0.1,
    variance_w: float = 0.2,
    variance_h: float = 0.2,
) -> Tensor:
    """Gives (1, top_k, 6). MXNet's layout too."""
    count = locations.type.size // 4
    offsets = classic.per_prior(locations, count, 4)
    if classes == UNSET:
        boxes = nk.decode_boxes(offsets, priors, [variance_x, variance_y, variance_w, variance_h])
        scores = nk.transpose(nk.reshape(confidences, (1, -1, count)), (0, 2, 1))
    else:
        boxes = nk.decode_boxes(offsets, priors[:, 0], priors[:, 1])
        scores = classic.per_prior(confidences, count, classes)
    return nk.detect(
        boxes,
        scores,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        top_k=top_k,
        candidates_per_class=candidates_per_class,
    )[None]


@layer("Yolov3DetectionOutput", classes=0, boxes=1, score_threshold=2, iou_threshold=3, anchors=4, mask=5, strides=6)
def yolov3_detection_output(
    *heads: Tensor,
    classes: int = 20,
    boxes: int = 5,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    anchors: Sequence[float] = (),
    mask: Sequence[float] = (),
    strides: Sequence[float] = (),
) -> Tensor:
    """Gives the best 300 detections, as (1, 300, 6)."""
    for head in heads:
        require(head.shape[1] == boxes * (5 + classes), f"{head.shape[1:]} is not {boxes} boxes of {classes} classes")
    chosen = np.array(mask[: len(heads) * boxes], np.int32).reshape(len(heads), boxes)
    if chosen.max() >= len(anchors):  # ncnn's optimiser prints the bits of these floats as integers
        chosen = chosen.view(np.float32).astype(np.int32)
    return nk.detect_yolo(
        heads,
        np.reshape(anchors, (-1, 2))[chosen, ::-1].tolist(),
        strides[: len(heads)],
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        top_k=_YOLO_ROWS,
        first_label=1,
        convention="ncnn",
    )[None]

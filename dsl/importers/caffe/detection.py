"""The layers of Caffe-SSD."""

from collections.abc import Mapping
from typing import Any

import netkiln.dsl as nk
from netkiln.dsl.importers import classic
from netkiln.dsl.importers.caffe.table import Repeated, layer, listed, named
from netkiln.dsl.importers.checks import require
from netkiln.dsl.tensor import Tensor


@layer("PriorBox")
def prior_box(
    features: Tensor,
    image: Tensor,
    *,
    min_size: Repeated[float] = (),
    max_size: Repeated[float] = (),
    aspect_ratio: Repeated[float] = (),
    flip: bool = True,
    clip: bool = False,
    variance: Repeated[float] = 0.1,
    img_size: int = 0,
    img_h: int = 0,
    img_w: int = 0,
    step: float = 0,
    step_h: float = 0,
    step_w: float = 0,
    offset: float = 0.5,
    width: Repeated[float] = (),
    height: Repeated[float] = (),
) -> Tensor:
    """Sizes keep their fractions, as in OpenCV and ncnn. `clip` is off by default, as in Caffe."""
    pixels = (img_h or img_size or image.shape[2], img_w or img_size or image.shape[3])
    steps = (step_h or step, step_w or step)
    if width or height:
        require(not (min_size or max_size or aspect_ratio), "it has both widths and heights, and sizes or ratios")
        sizes = list(zip(listed(height), listed(width), strict=True))
        boxes = nk.anchor_grid(features, pixels, sizes, steps=steps, offsets=[offset], clip=clip)
    else:
        sides = map(listed, (min_size, max_size, aspect_ratio))
        boxes, _ = nk.prior_boxes(
            features, pixels, *sides, flip=flip, clip=clip, steps=steps, offset=offset, convention="caffe"
        )
    return classic.prior_table(boxes, listed(variance))


@layer("DetectionOutput")
def detection_output(
    locations: Tensor,
    confidences: Tensor,
    priors: Tensor,
    image: Tensor | None = None,
    *,
    num_classes: int,
    share_location: bool = True,
    background_label_id: int = 0,
    nms_param: Mapping[str, Any] | None = None,
    code_type: str = "CORNER",
    variance_encoded_in_target: bool = False,
    keep_top_k: int = -1,
    confidence_threshold: float = -3.4e38,
    clip: bool = False,
) -> Tensor:
    """Gives (batch, keep_top_k, 6)."""
    nms = {"nms_threshold": 0.3, "top_k": -1, "eta": 1.0, **(nms_param or {})}
    require(len(nms) == 3, f"nms_param {', '.join(list(nms)[3:])} is not supported")
    count = priors.shape[2] // 4
    candidates = min(nms["top_k"], count) if nms["top_k"] >= 0 else count
    background = background_label_id if 0 <= background_label_id < num_classes else None
    coding: Any = named("code_type", code_type, None, "CORNER", "CENTER_SIZE", "CORNER_SIZE").lower()
    variances = 1.0 if variance_encoded_in_target else priors[0, 1]
    offsets = classic.per_prior(locations, count, 4 if share_location else 4 * num_classes)
    offsets = offsets if share_location else nk.reshape(offsets, (-1, count, num_classes, 4))
    return nk.detect(
        nk.decode_boxes(offsets, priors[0, 0], variances, coding=coding, clip=clip),
        classic.per_prior(confidences, count, num_classes),
        score_threshold=float(confidence_threshold),
        iou_threshold=float(nms["nms_threshold"]),
        top_k=keep_top_k if keep_top_k >= 0 else candidates * (num_classes - (background is not None)),
        background=background,
        candidates_per_class=candidates,
        eta=nms["eta"],
    )

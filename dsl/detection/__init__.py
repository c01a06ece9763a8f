"""Prior boxes, box decoding and selection. Every name here is also `netkiln.NAME`."""

from netkiln.dsl.detection.boxes import box_corners, decode_boxes
from netkiln.dsl.detection.detections import detect, detect_best_class
from netkiln.dsl.detection.indices import non_max_suppression
from netkiln.dsl.detection.priors import anchor_grid, prior_boxes
from netkiln.dsl.detection.ranking import top_k
from netkiln.dsl.detection.yolo import detect_yolo

__all__ = [
    "anchor_grid",
    "box_corners",
    "decode_boxes",
    "detect",
    "detect_best_class",
    "detect_yolo",
    "non_max_suppression",
    "prior_boxes",
    "top_k",
]

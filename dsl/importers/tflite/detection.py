"""The custom operator that ends the detectors of TensorFlow's Object Detection API."""

from dataclasses import replace

import netkiln.dsl as nk
from netkiln.dsl.importers.checks import require
from netkiln.dsl.importers.graph import Graph, Request
from netkiln.dsl.importers.tflite.table import operator
from netkiln.dsl.tensor import Tensor

_OPERATOR = "TFLite_Detection_PostProcess"


def with_one_output(graph: Graph, request: Request) -> Graph:
    """Detections are one array in every format. It takes the name of the first of the operator's four outputs."""
    ends = [node for node in graph.nodes if node.operator == _OPERATOR and _OPERATOR not in request.operators]
    read = {name for node in graph.nodes for name in node.inputs}
    for node in ends:
        require(node.outputs, f"{request.path}: {_OPERATOR} has no outputs")
        is_last = request.outputs is not None or not read.intersection(node.outputs)
        require(
            is_last, f"{request.path}: {_OPERATOR} must come last; cut the graph with outputs=[{node.outputs[0]!r}]"
        )
    merged = {name: node.outputs[0] for node in ends for name in node.outputs}
    nodes = [replace(node, outputs=node.outputs[:1]) if node in ends else node for node in graph.nodes]
    return replace(
        graph,
        nodes=[node for node in nodes if not merged.keys() & node.inputs],
        outputs=list(dict.fromkeys(merged.get(name, name) for name in graph.outputs)),
    )


@operator(_OPERATOR)
def detection_post_process(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    num_classes: int,
    max_detections: int,
    max_classes_per_detection: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    use_regular_nms: bool = False,
    detections_per_class: int = 100,
    _output_quantized: bool = False,
    _support_output_type_float_in_quantized_op: bool = False,
    _output_types: object = None,
) -> Tensor:
    """Gives one (batch, rows, 6) array, under the name of its first output."""
    backgrounds = scores.shape[-1] - num_classes
    require(backgrounds in (0, 1), f"scores {scores.shape} are not for {num_classes} classes")
    variances = [1 / scale for scale in (y_scale, x_scale, h_scale, w_scale)]
    boxes = nk.decode_boxes(encodings[..., :4], nk.box_corners(anchors), variances, y_first=True)
    if use_regular_nms:
        return nk.detect(
            boxes,
            scores,
            score_threshold=nms_score_threshold,
            iou_threshold=nms_iou_threshold,
            top_k=max_detections,
            background=0 if backgrounds else None,
            kept_per_class=detections_per_class,
            inclusive=True,
            first_label=-backgrounds,
        )
    return nk.detect_best_class(
        boxes,
        scores[..., backgrounds:],
        score_threshold=nms_score_threshold,
        iou_threshold=nms_iou_threshold,
        top_k=max_detections,
        classes_per_box=min(max_classes_per_detection, num_classes),
        inclusive=True,
    )

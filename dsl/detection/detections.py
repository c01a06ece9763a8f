"""Detections: a fixed (batch, top_k, 6) array of label, score and corners, best first, with label -1 on unused rows."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.detection.boxes import Boxes, box_source
from netkiln.dsl.detection.suppression import Rules, Threshold, check_counts, check_scores, suppress
from netkiln.dsl.detection.tournament import NOTHING, index_in, key_of, rank_of
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.reduce import reduce_max
from netkiln.dsl.layers.views import flatten
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class Detections(Layer):
    """A row for each of `kept`, which holds box * classes + class, or -1. A box may have one score for all classes."""

    boxes: Boxes
    classes: int
    first_label: int

    strict_float = True

    def infer(self, kept: TensorType, scores: TensorType, *box_inputs: TensorType) -> TensorType:
        _check_kept(kept, scores)
        if self.classes < 1 or scores.shape[2] not in (1, self.classes):
            raise ShapeError(f"scores {scores} are not for {self.classes} classes")
        self.boxes.check_candidates(scores.shape[0], scores.shape[1], self.classes, *box_inputs)
        return TensorType((*kept.shape, 6))

    def define(self, at: Coordinates, kept: Source, scores: Source, *box_inputs: Source) -> Definition:
        image, row, column = at
        box = hl.clamp(kept[image, row] // self.classes, 0, scores.shape[1] - 1)
        label = kept[image, row] % self.classes
        fields = [label + self.first_label, scores.broadcast([image, box, label])]
        found = hl.Func("found")
        found[at] = hl.mux(column, [*map(hl.f32, fields), *self.boxes.candidate(image, box, label, *box_inputs)])
        return Definition(hl.select(kept[image, row] >= 0, found[at], hl.select(column == 0, -1.0, 0.0)), (found,))

    def schedule(self, output: hl.Func, steps: tuple[hl.Func, ...], at: Coordinates, lanes: int) -> None:
        _, row, column = at
        output.reorder(*at[::-1]).unroll(column)
        steps[0].compute_at(output, row).unroll(column)  # as a stage, it is skipped for unused rows


@dataclass(frozen=True)
class BestClasses(Layer):
    """Turns each kept box into `count` entries of box * classes + class, for its best classes."""

    count: int

    def infer(self, kept: TensorType, scores: TensorType) -> TensorType:
        _check_kept(kept, scores)
        return TensorType((kept.shape[0], kept.shape[1] * self.count), kept.dtype)

    def define(self, at: Coordinates, kept: Source, scores: Source) -> Definition:
        image, row = at
        _, boxes, classes = scores.shape
        best, place = hl.Func("best"), hl.Var("place")
        r = hl.RDom([(0, classes), (0, self.count)])
        r.where(kept[image, row] >= 0)
        box = hl.clamp(kept[image, row], 0, boxes - 1)
        key = key_of(rank_of(hl.f32(scores[image, box, r.x])), box * classes + r.x)
        best[place, row, image] = hl.select(place < 0, ~NOTHING, NOTHING)
        remaining = hl.select(key < best[r.y - 1, row, image], key, NOTHING)
        best[r.y, row, image] = hl.max(best[r.y, row, image], remaining)
        return Definition(index_in(best[row % self.count, row // self.count, image]), (best,))


def _check_kept(kept: TensorType, scores: TensorType) -> None:
    if (kept.rank, kept.dtype, scores.rank, scores.shape[:1]) != (2, np.dtype("int32"), 3, kept.shape[:1]):
        raise ShapeError(f"{kept} is not a choice among the scores {scores}")


def detect(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: Threshold = 0.5,
    iou_threshold: Threshold = 0.45,
    top_k: int = 100,
    background: int | None = 0,
    candidates_per_class: int | None = None,
    kept_per_class: int | None = None,
    eta: float = 1.0,
    inclusive: bool = False,
    first_label: int = 0,
    name: str | None = None,
) -> Tensor:
    """Suppresses overlaps within each class, and gives the best `top_k` as rows of label, score and corners.

    `scores` is (batch, M, classes), and `boxes` (batch, M, 4) or (batch, M, classes, 4). The result is
    (batch, top_k, 6), best first; unused rows are (-1, 0, 0, 0, 0, 0).

    In each class but `background`, the best `candidates_per_class` of the scores above
    `score_threshold` (or equal to it, if `inclusive`) are visited in order, until `kept_per_class` are kept. A box is
    dropped if its IoU with a kept one is above `iou_threshold`, which each kept box multiplies by `eta` while it is
    above 0.5. A threshold may be a tensor of one element. Class c gets the label `first_label` + c.
    """
    with explained("detect", name):
        check_scores(scores, "batch, boxes, classes")
        check_counts(top_k=top_k, candidates_per_class=candidates_per_class, kept_per_class=kept_per_class)
        _, count, classes = scores.shape
        if background is not None and (background not in range(classes) or classes == 1):
            raise ShapeError(f"background must be None, or one of several classes, but is {background} of {classes}")
        if not 0 < eta <= 1:
            raise ShapeError(f"eta must be above 0 and at most 1, not {eta}")
        quotas = [int(most) if most and most < count else None for most in (candidates_per_class, kept_per_class)]
        skipped = None if background is None else int(background)
        rules = Rules(int(top_k), classes, skipped, quotas[0], quotas[1], bool(inclusive), float(eta))
        kept = suppress(boxes, flatten(scores), score_threshold, iou_threshold, rules)
        return detection_rows(kept, boxes, scores, classes, first_label, name)


def detect_best_class(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: Threshold = 0.5,
    iou_threshold: Threshold = 0.45,
    top_k: int = 100,
    classes_per_box: int = 1,
    inclusive: bool = False,
    first_label: int = 0,
    name: str | None = None,
) -> Tensor:
    """Like `detect`, but each box competes with all others by its best score, whatever their classes.

    There is no background class: slice it off. Each kept box gives a row for each of its best `classes_per_box`
    classes, so the result is (batch, top_k * classes_per_box, 6).
    """
    with explained("detect_best_class", name):
        check_scores(scores, "batch, boxes, classes")
        check_counts(top_k=top_k, classes_per_box=classes_per_box)
        classes = scores.shape[2]
        if classes_per_box > classes:
            raise ShapeError(f"classes_per_box is {classes_per_box}, but there are only {classes} classes")
        rules = Rules(int(top_k), inclusive=bool(inclusive))
        kept = suppress(boxes, reduce_max(scores, 2), score_threshold, iou_threshold, rules)
        return detection_rows(
            BestClasses(int(classes_per_box))(kept, scores), boxes, scores, classes, first_label, name
        )


def detection_rows(
    kept: Tensor, boxes: Tensor, scores: Tensor, classes: int, first_label: int, name: str | None
) -> Tensor:
    layer, box_inputs = box_source(boxes)
    return Detections(layer, classes, int(first_label))(kept, scores, *box_inputs, name=name)

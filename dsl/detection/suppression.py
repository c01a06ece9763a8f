"""Greedy non-maximum suppression.

Candidates of all classes are taken best first, and each is compared with the boxes kept so far. That gives what
suppressing class by class and then cutting to the best gives, but can stop as soon as the output is full.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import halide as hl
import numpy as np

from netkiln.dsl.detection.boxes import Boxes, box_source
from netkiln.dsl.detection.procedure import LANES, REAL, WORD, Procedure, Statement
from netkiln.dsl.detection.tournament import Tournament, rank_in, rank_of, schedule_tournament
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.views import reshape
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import FLOAT32, TensorType
from netkiln.errors import ShapeError

Threshold = float | Tensor


@dataclass(frozen=True)
class Rules:
    """Which candidates are kept, besides the thresholds. A limit of None is no limit."""

    capacity: int
    classes: int = 1
    background: int | None = None
    candidates_per_class: int | None = None
    kept_per_class: int | None = None
    #: Whether a score equal to the threshold passes.
    inclusive: bool = False
    eta: float = 1.0


@dataclass(frozen=True)
class Suppress(Layer):
    """From scores (batch, ..., boxes * classes), the positions of those that are kept: best first, then -1."""

    boxes: Boxes
    rules: Rules

    strict_float = True

    def infer(self, scores: TensorType, least: TensorType, most: TensorType, *box_inputs: TensorType) -> TensorType:
        classes, background = self.rules.classes, self.rules.background
        if scores.rank < 2 or classes < 1 or scores.shape[-1] % classes or not 0 <= (background or 0) < classes:
            raise ShapeError(f"scores {scores} do not fit {self.rules}")
        self.boxes.check_candidates(scores.shape[0], scores.shape[-1] // classes, classes, *box_inputs)
        return TensorType((*scores.shape[:-1], self.rules.capacity), np.dtype("int32"))

    def operations(self, output: TensorType, scores: TensorType, *_: TensorType) -> int:
        return scores.size

    def define(
        self, at: Coordinates, scores: Source, least_score: Source, most_overlap: Source, *box_inputs: Source
    ) -> Definition:
        rules, row, size = self.rules, at[:-1], scores.shape[-1]
        procedure = Procedure(row)
        queue = Tournament(
            procedure, size, lambda index: rank_of(hl.f32(scores[*row, index])), rules.classes, rules.background
        )
        groups = math.ceil(rules.capacity / LANES)
        kept, count = procedure.array(WORD, rules.capacity), procedure.array(WORD)
        labels, *corners = (procedure.array(REAL, groups * LANES) for _ in range(5))
        overlaps, is_kept = procedure.array(REAL, LANES), procedure.array(WORD)
        seen_in_class, kept_in_class = (procedure.array(WORD, rules.classes) for _ in range(2))
        tightening = procedure.array(REAL, rules.classes)

        newest, label = hl.i32(count[0]), queue.taken % rules.classes
        quotas = [(seen_in_class, rules.candidates_per_class), (kept_in_class, rules.kept_per_class)]
        is_open = _all(used[label] < most for used, most in quotas if most)
        limit = hl.f32(most_overlap[()])
        if rules.eta < 1:
            limit = hl.select(kept_in_class[label] == 0, limit, tightening[label])

        def consider_next(trip: hl.Expr, lane: hl.Expr) -> list[Statement]:
            # The candidate is written after the kept boxes, and joins them if the count then grows.
            candidate = self.boxes.candidate(row[0], queue.taken // rules.classes, label, *box_inputs)
            other_label, *other = (array.at(trip * LANES, lane).value for array in (labels, *corners))
            is_rival = (trip * LANES + lane < newest) & (other_label == labels[newest])
            overlap, worst = _overlap([array[newest] for array in corners], other), overlaps.at(0, lane)
            greater = hl.select(is_rival & (overlap > worst.value), overlap, worst.value)
            is_clear = _all(overlaps[i] <= limit for i in range(LANES))
            statements = [
                *queue.take(trip, keep_block=is_open),
                Statement(kept.at(newest), queue.taken),
                *(Statement(a.at(newest), v) for a, v in zip((labels, *corners), (label, *candidate), strict=True)),
                Statement(worst, hl.f32(0), lanes=LANES),
                Statement(worst, greater, trip * LANES < newest, trips=groups, lanes=LANES),
                Statement(is_kept.at(), is_clear & is_open),
                Statement(count.at(), count[0] + is_kept[0]),
            ]
            if rules.eta < 1:
                tighter = hl.select((is_kept[0] != 0) & (limit > 0.5), limit * hl.f32(rules.eta), limit)
                statements.append(Statement(tightening.at(label), tighter))
            if rules.kept_per_class or rules.eta < 1:
                statements.append(Statement(kept_in_class.at(label), kept_in_class[label] + is_kept[0]))
            if rules.candidates_per_class:
                statements.append(Statement(seen_in_class.at(label), seen_in_class[label] + 1))
            return statements

        best, least = rank_in(queue.best), rank_of(hl.f32(least_score[()]), nan_first=True)
        passes = best >= least if rules.inclusive else best > least
        procedure.repeat_while(passes & (newest < rules.capacity), size, consider_next)
        return Definition(hl.select(at[-1] < newest, hl.i32(kept[at[-1]]), -1), queue.steps)

    def schedule(self, output: hl.Func, steps: tuple[hl.Func, ...], at: Coordinates, lanes: int) -> None:
        schedule_tournament(output, steps, list(at[::-1]), lanes)


def _all(conditions: Iterable[hl.Expr]) -> hl.Expr:
    return reduce(operator.and_, conditions, hl.cast(hl.Bool(), 1))


def _overlap(a: Sequence[hl.Expr], b: Sequence[hl.Expr]) -> hl.Expr:
    """Intersection over union. It is NaN, which exceeds no threshold, for two empty boxes."""
    width, height = (hl.max(hl.min(a[i + 2], b[i + 2]) - hl.max(a[i], b[i]), 0) for i in (0, 1))
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (area_a + area_b - width * height)


def suppress(
    boxes: Tensor, scores: Tensor, score_threshold: Threshold, iou_threshold: Threshold, rules: Rules
) -> Tensor:
    """Checks what every kind of suppression is given, and adds the layer."""
    if not isinstance(iou_threshold, Tensor) and not 0 <= iou_threshold <= 1:
        raise ShapeError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    if not isinstance(score_threshold, Tensor) and math.isnan(score_threshold):
        raise ShapeError("score_threshold is not a number")
    thresholds = [reshape(scores.network.tensor(value, FLOAT32), ()) for value in (score_threshold, iou_threshold)]
    layer, box_inputs = box_source(boxes)
    return Suppress(layer, rules)(scores, *thresholds, *box_inputs)


def check_scores(scores: Tensor, axes: str) -> None:
    if scores.rank != 3 or scores.dtype.kind != "f":
        raise ShapeError(f"scores must be floats of shape ({axes}), not {scores.type}")


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int | np.integer) and count > 0):
            raise ShapeError(f"{name} must be a positive integer, not {count}")

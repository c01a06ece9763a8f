"""The k largest or smallest values along an axis."""

from dataclasses import dataclass

import halide as hl
import numpy as np

from netkiln.dsl.detection.procedure import WORD, Procedure, Statement
from netkiln.dsl.detection.tournament import Tournament, rank_of, schedule_tournament
from netkiln.dsl.layer import Coordinates, Definition, Layer, Source
from netkiln.dsl.layers.elementwise import elementwise
from netkiln.dsl.layers.gather import gather_elements
from netkiln.dsl.network import explained
from netkiln.dsl.tensor import Tensor
from netkiln.dsl.types import TensorType
from netkiln.errors import ShapeError


@dataclass(frozen=True)
class TopK(Layer):
    """The indices of the first `k` values in order. The values have at most 32 bits."""

    k: int
    axis: int
    largest: bool

    def infer(self, x: TensorType) -> TensorType:
        x.check_axes(self.axis)
        return TensorType((*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :]), np.dtype("int64"))

    def operations(self, output: TensorType, x: TensorType) -> int:
        return x.size

    def define(self, at: Coordinates, x: Source) -> Definition:
        before, after = at[: self.axis], at[self.axis + 1 :]

        def rank(index: hl.Expr) -> hl.Expr:
            ascending = rank_of(x[*before, index, *after], nan_first=True)
            return ascending if self.largest else ~ascending

        procedure = Procedure((*before, *after))
        queue = Tournament(procedure, x.shape[self.axis], rank)
        order, count = procedure.array(WORD, self.k), procedure.array(WORD)

        def take_one(trip: hl.Expr, _: hl.Expr) -> list[Statement]:
            return [*queue.take(trip), Statement(order.at(count[0]), queue.taken), Statement(count.at(), count[0] + 1)]

        procedure.repeat_while(count[0] < self.k, self.k, take_one)
        return Definition(order[at[self.axis]], queue.steps)

    def schedule(self, output: hl.Func, steps: tuple[hl.Func, ...], at: Coordinates, lanes: int) -> None:
        schedule_tournament(output, steps, [at[self.axis], *(at[: self.axis] + at[self.axis + 1 :])[::-1]], lanes)


@elementwise
def half_of_rank(x: hl.Expr, *, upper: bool) -> hl.Expr:
    rank = rank_of(x, nan_first=True)
    return hl.i32(rank >> 32) if upper else hl.u32(rank)


def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The `k` largest (or smallest) values along `axis` in order, and their int64 indices.

    Ties go to the lower index, and NaN counts as the largest value.
    """
    with explained("top_k", name):
        axis, largest = x.type.axis(axis), bool(largest)
        if not isinstance(k, int | np.integer) or not 0 < k <= x.shape[axis]:
            raise ShapeError(f"k must be an integer from 1 to {x.shape[axis]} along axis {axis} of {x.shape}, not {k}")
        first = TopK(int(k), axis, largest)
        if x.dtype.itemsize <= 4:
            indices = first(x)
        else:  # the order is stable, so sorting by the lower half and then by the upper sorts by both
            by_lower = TopK(x.shape[axis], axis, largest)(half_of_rank(x, upper=False))
            indices = gather_elements(
                by_lower, first(gather_elements(half_of_rank(x, upper=True), by_lower, axis)), axis
            )
        return gather_elements(x, indices, axis, name=name), indices

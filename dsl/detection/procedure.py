"""A sequential loop of several statements, as one Halide Func.

Greedy selection is a loop in which each statement reads what the others wrote. Funcs cannot depend on each other
in a circle, so all the variables share one Func, and the loop is a single update of it over the domain

    for round:  for turn:  for statement (unrolled):  for trip:  for lane (a vector):
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import halide as hl

from netkiln.dsl.layer import Coordinates

#: The Func is a tuple, with one element for each type that a variable can have.
WORD, REAL = TYPES = hl.UInt(64), hl.Float(32)
LANES = 8

slot = hl.Var("slot")


class Place(NamedTuple):
    """One element of an array."""

    array: "Array"
    address: hl.Expr

    @property
    def value(self) -> hl.Expr:
        return self.array.procedure.load(self.address)[self.array.part]


@dataclass(frozen=True)
class Array:
    """A variable of a procedure. It starts as zeros, and its users keep their indices within `size`."""

    procedure: "Procedure"
    part: int
    start: int
    size: int

    def at(self, index: hl.Expr | int = 0, lane: hl.Expr | None = None) -> Place:
        last = self.size - (1 if lane is None else LANES)
        address = self.start + (index if isinstance(index, int) else hl.unsafe_promise_clamped(hl.i32(index), 0, last))
        return Place(self, hl.i32(address if lane is None else address + lane))

    def __getitem__(self, index: hl.Expr | int) -> hl.Expr:
        return self.at(index).value


class Statement(NamedTuple):
    """`place = value` if `condition`, for each of `trips` and `lanes`."""

    place: Place
    value: hl.Expr
    condition: hl.Expr | bool = True
    trips: int = 1
    lanes: int = 1


#: Gives a loop's statements, from the counters of the trips and of the lanes within each.
Body = Callable[[hl.Expr, hl.Expr], list[Statement]]


class Procedure:
    """Runs once for each `row`, on variables of its own."""

    def __init__(self, row: Coordinates) -> None:
        self.row = row
        self.memory = hl.Func("memory")
        self.memory[slot, *row] = tuple(hl.cast(part, 0) for part in TYPES)
        self._used = [0] * len(TYPES)
        self._skipped = self.array(WORD)

    def array(self, element: hl.Type, size: int = 1) -> Array:
        part = TYPES.index(element)
        self._used[part] += size
        return Array(self, part, self._used[part] - size, size)

    def load(self, address: hl.Expr) -> hl.FuncRef:
        return self.memory[address, *self.row]

    def assign(self, place: Place, value: hl.Expr) -> None:
        """An ordinary update, which may run over an RDom."""
        self.memory[place.address, *self.row] = tuple(self._stored(place, value))

    def repeat_while(self, condition: hl.Expr, most_turns: int, body: Body) -> None:
        """Runs `body` for as long as `condition` holds at the start of a turn."""
        outline = body(hl.i32(0), hl.i32(0))  # the counters cannot exist until their extents are known
        count, most_trips = len(outline) + 1, max(statement.trips for statement in outline)
        # A Halide loop cannot break, but its extent is trimmed to fit a `where`, so later rounds have no turns.
        turns = math.isqrt(most_turns - 1) + 1
        domain = hl.RDom([(0, extent) for extent in (LANES, most_trips, count, turns, turns)])
        lane, trip, which, turn = (domain[axis] for axis in range(4))
        domain.where(turn < turns - hl.i32(self._skipped[0]))
        running = self._skipped[0] == 0
        statements = [Statement(self._skipped.at(), hl.select(condition, 0, turns))]
        statements += [s._replace(condition=running & s.condition) for s in body(trip, lane)]

        def current(values: list[hl.Expr]) -> hl.Expr:
            return hl.mux(which, values)

        domain.where(lane < current([hl.i32(s.lanes) for s in statements]))
        domain.where(trip < current([hl.i32(s.trips) for s in statements]))
        domain.where(current([hl.cast(hl.Bool(), s.condition) for s in statements]))
        stored = zip(*(self._stored(s.place, s.value) for s in statements), strict=True)
        self.memory[current([s.place.address for s in statements]), *self.row] = tuple(current([*v]) for v in stored)
        # On every target, since a statement's indices are only in range when it is its turn.
        self.memory.update(self.memory.num_update_definitions() - 1).unroll(which)

    def _stored(self, place: Place, value: hl.Expr) -> list[hl.Expr]:
        """The tuple to store. Its other elements are written back unchanged, which compiles to nothing."""
        return [
            hl.cast(element, value) if part == place.array.part else self.load(place.address)[part]
            for part, element in enumerate(TYPES)
        ]


def vectorize_procedure(memory: hl.Func, lanes: int) -> None:
    """Vectorises the clearing of the variables, and the lanes of the loop, which is the last update."""
    last = memory.num_update_definitions() - 1
    memory.vectorize(slot, lanes)
    memory.update(last).allow_race_conditions().vectorize(memory.rvars(last)[0])

"""A priority queue that gives scores best first, and sorts no more of them than are taken.

One vectorised pass finds the best of each block of scores. Those are the leaves of a tree whose nodes hold the best
of their children. Taking the root means searching one block again, and replaying the nodes above it.
"""

import math
from collections.abc import Callable
from functools import reduce

import halide as hl

from netkiln.dsl.detection.procedure import WORD, Procedure, Statement, vectorize_procedure

_BLOCK_SIZE = 16
_CHILDREN = 8
_LOWEST = -(2**31)

#: The key that is below every entry's.
NOTHING = hl.u64(0)


def rank_of(value: hl.Expr, nan_first: bool = False) -> hl.Expr:
    """A signed integer, 32 bits or wider, that orders as `value` does. NaN comes last, or first."""
    signed = hl.Int(max(value.type().bits(), 32))
    if not value.type().is_float():
        is_too_wide = value.type().is_uint() and value.type().bits() == signed.bits()
        return hl.cast(signed, value) ^ signed.min() if is_too_wide else hl.cast(signed, value)
    bits = hl.reinterpret(signed, value)
    magnitude = bits & signed.max()
    infinity = hl.i32(0x7F8) << 20 if signed.bits() == 32 else hl.i64(0x7FF) << 52
    nan = signed.max() if nan_first else signed.min()
    return hl.select(magnitude > infinity, nan, hl.select(bits < 0, -magnitude, magnitude))


def key_of(rank: hl.Expr, index: hl.Expr) -> hl.Expr:
    """One word that orders by rank, then prefers the lower index."""
    return (hl.u64(hl.u32(rank ^ _LOWEST)) << 32) | hl.u64(~hl.u32(index))


def index_in(key: hl.Expr) -> hl.Expr:
    """The index in a key; -1 for NOTHING."""
    return hl.i32(~hl.u32(key))


def rank_in(key: hl.Expr) -> hl.Expr:
    return hl.i32(hl.u32(key >> 32)) ^ _LOWEST


class Tournament:
    """Orders `size` entries by `rank(index)`. Entry i is of class i % `classes`, and no block mixes classes."""

    def __init__(
        self,
        procedure: Procedure,
        size: int,
        rank: Callable[[hl.Expr], hl.Expr],
        classes: int = 1,
        excluded: int | None = None,
    ) -> None:
        self.size, self.rank = size, rank
        self.blocks = math.ceil(size // classes / _BLOCK_SIZE) * classes
        self.block_size = math.ceil(size / self.blocks)
        self.first_leaf = math.ceil((self.blocks - 1) / (_CHILDREN - 1))
        self.tree = procedure.array(WORD, self.first_leaf * _CHILDREN + 1)
        self._taken, self._next = procedure.array(WORD), procedure.array(WORD)

        block, member = hl.Var("block"), hl.RDom([(0, self.block_size)])
        here = (block, *procedure.row)
        winners = hl.Func("winners")
        winners[here] = (hl.i32(_LOWEST), block)
        index, exists = self._member(block, member.x)
        wins = exists & (rank(index) > winners[here][0])
        winners[here] = (hl.select(wins, rank(index), winners[here][0]), hl.select(wins, index, winners[here][1]))

        leaf = hl.RDom([(0, self.blocks)]).x
        key = key_of(*(winners[leaf, *procedure.row][part] for part in (0, 1)))
        procedure.assign(self.tree.at(self.first_leaf + leaf), key)
        # An update of its own: as a select within the vectors above, this gave wrong code for ARMv7.
        if excluded is not None:
            leaf = hl.RDom([(0, self.blocks // classes)]).x * classes + excluded
            procedure.assign(self.tree.at(self.first_leaf + leaf), NOTHING)
        if self.first_leaf:
            node = self.first_leaf - 1 - hl.RDom([(0, self.first_leaf)]).x
            procedure.assign(self.tree.at(node), self._best_child(node))
        #: What a layer's Definition lists, for `schedule_tournament`.
        self.steps = (winners, procedure.memory)

    @property
    def best(self) -> hl.Expr:
        """The key that will be taken next."""
        return self.tree[0]

    @property
    def taken(self) -> hl.Expr:
        """The index of the entry that was last taken."""
        return hl.clamp(index_in(self._taken[0]), 0, self.size - 1)

    def take(self, trip: hl.Expr, keep_block: hl.Expr | bool = True) -> list[Statement]:
        """Statements that remove the best entry, and unless `keep_block` the rest of its block too."""
        is_in_last_row = self.taken >= (self.block_size - 1) * self.blocks
        block = hl.select(is_in_last_row, self.taken - self.size, self.taken) % self.blocks
        index, exists = self._member(block, trip)
        key = key_of(self.rank(index), index)
        remaining = hl.select(exists & (key < self._taken[0]), key, NOTHING)
        node, deepest = self.first_leaf + block, self.tree.size - 1
        statements = [
            Statement(self._taken.at(), self.best),
            Statement(self._next.at(), NOTHING),
            Statement(self._next.at(), hl.max(self._next[0], remaining), trips=self.block_size),
            Statement(self.tree.at(node), hl.select(keep_block, self._next[0], NOTHING)),
        ]
        while deepest:
            node, deepest = hl.max(node - 1, 0) // _CHILDREN, (deepest - 1) // _CHILDREN
            statements.append(Statement(self.tree.at(node), self._best_child(node)))
        return statements

    def _member(self, block: hl.Expr, position: hl.Expr) -> tuple[hl.Expr, hl.Expr]:
        """The index of a block's member, and whether it has one there.

        Neighbouring blocks hold neighbouring entries, for dense vectors. The last row of them is shifted inwards.
        """
        index = hl.min(position * self.blocks, self.size - self.blocks) + block
        return index, index >= position * self.blocks

    def _best_child(self, node: hl.Expr) -> hl.Expr:
        keys = [self.tree[node * _CHILDREN + 1 + child] for child in range(_CHILDREN)]
        return hl.max(reduce(hl.max, keys[::2]), reduce(hl.max, keys[1::2]))


def schedule_tournament(output: hl.Func, steps: tuple[hl.Func, ...], at: list[hl.Var], lanes: int) -> None:
    """Runs the procedure for one row at a time. `at` is the output's variables, those of a row last."""
    winners, memory = steps
    output.reorder(*at)
    memory.compute_at(output, at[1]) if len(at) > 1 else memory.compute_root()
    vectorize_procedure(memory, lanes)
    for update in range(1, memory.num_update_definitions() - 1):
        memory.update(update).unscheduled()
    leaves, leaf, block = hl.RVar("leaves"), hl.RVar("leaf"), winners.args()[0]
    memory.update(0).split(memory.rvars(0)[0], leaves, leaf, lanes).allow_race_conditions().vectorize(leaf)
    winners.compute_at(memory, leaves).vectorize(block, lanes, hl.TailStrategy.GuardWithIf)
    winners.update().vectorize(block, lanes, hl.TailStrategy.GuardWithIf)

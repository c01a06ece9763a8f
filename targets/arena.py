"""The memory plan: where each block lies in the arena. It knows only sizes and lifetimes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from netkiln.rounding import round_up


class Block(NamedTuple):
    """`size` bytes, needed from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_arena(blocks: Sequence[Block], alignment: int) -> tuple[list[int], int]:
    """An offset for each block, such that blocks alive at the same step never overlap, and the arena's size."""
    orders = [
        sorted(range(len(blocks)), key=lambda i: -blocks[i].size),
        sorted(range(len(blocks)), key=lambda i: -blocks[i].size * (blocks[i].last - blocks[i].first + 1)),
        sorted(range(len(blocks)), key=lambda i: blocks[i].first),
    ]
    return min((_first_fit(blocks, order, alignment) for order in orders), key=lambda plan: plan[1])


def _first_fit(blocks: Sequence[Block], order: Sequence[int], alignment: int) -> tuple[list[int], int]:
    offsets, total = [0] * len(blocks), 0
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for index in order:
        size, steps = round_up(blocks[index].size, alignment), range(blocks[index].first, blocks[index].last + 1)
        offset = 0
        for start, end in sorted({span for step in steps for span in taken[step]}):
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[index], total = offset, max(total, offset + size)
        for step in steps:
            taken[step].append((offset, offset + size))
    return offsets, total


def stack_blocks(blocks: Sequence[Block], alignment: int) -> tuple[list[int], int]:
    """The plan in which no block ever shares memory."""
    offsets = [0]
    for block in blocks:
        offsets.append(offsets[-1] + round_up(block.size, alignment))
    return offsets[:-1], offsets[-1]

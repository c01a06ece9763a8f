"""Facts read from a lowered Halide statement, whose text is all that Python gets of it."""

import math
import re
from typing import NamedTuple


class Allocation(NamedTuple):
    name: str
    size: int
    #: Halide's word for the memory that the schedule asked for, such as "Stack", or "" for its own choice.
    place: str


def allocations(statement: str) -> list[Allocation]:
    """Those of constant size, in bytes."""
    found = re.findall(r"allocate (\S+)\[[a-z]+(\d+)((?: \* \d+)*)\](?: in (\w+))?", statement)
    return [Allocation(name, max(int(bits) // 8, 1) * constant(extents), place) for name, bits, extents, place in found]


def constant(expression: str) -> int:
    """The value of a sum of products of integers."""
    return sum(math.prod(map(int, re.findall(r"\d+", product))) for product in expression.split("+"))

"""All that a library is made from: kernels, the order to call them in, and the memory that they work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from netkiln.targets.manifest import Manifest

#: Every address lies in one of these spaces. Port `i`, counting inputs and then outputs, is space FIRST_PORT + i.
ARENA, WEIGHTS, STATE, FIRST_PORT = range(4)
#: Kernels may read this far past the end of a tensor in the arena or the weights, and ignore what they find.
SLACK_BYTES = 2048


@dataclass(frozen=True)
class Argument:
    """A kernel's view of memory: a byte offset in a space, and an (extent, stride) for each axis."""

    space: int
    offset: int
    dtype: str
    axes: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Step:
    symbol: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Program:
    manifest: Manifest
    steps: Sequence[Step]
    #: Object code by kernel symbol.
    kernels: dict[str, bytes]
    #: Packed arrays by their offset in the weights.
    weights: dict[int, NDArray[Any]]

"""All that a library is made from: kernels, the orders to call them in, and the memory that they work on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from netkiln.targets.description import Target
from netkiln.targets.manifest import Manifest

#: Every address lies in one of these spaces. An entry's port `i`, counting inputs and then outputs, is FIRST_PORT + i.
#: The state is an instance's own, may be written, and lasts from run to run.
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
class Level:
    """The code for one kind of CPU: the steps of each of the manifest's entries, then the same for each block."""

    target: Target
    entries: Sequence[Sequence[Step]]


@dataclass(frozen=True)
class Program:
    manifest: Manifest
    #: Best first. An instance runs the first that its CPU can.
    levels: Sequence[Level]
    #: Object code by kernel symbol.
    kernels: dict[str, bytes]
    #: By their offsets, what makes each of the packed arrays. Few are held at once, and threads share the work.
    weights: dict[int, Callable[[], NDArray[Any]]]
    #: Where in the weights lie the bytes that each instance's state begins with. The rest of it starts as zeros.
    initial_state: int = 0
    initial_state_bytes: int = 0
    #: The kernels that run on a GPU, by symbol, as `Shader.to_bytes` gives them.
    shaders: dict[str, bytes] = field(default_factory=dict)
    #: The numbers of items, smallest first, that a batch can be run in.
    blocks: tuple[int, ...] = ()

"""Schedules as data: small frozen records that print, compare and go to JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import halide as hl

from netkiln.schedules.gpu.records import GpuTiling

AUTOSCHEDULERS = ("adams2019", "li2018", "mullapudi2016")
#: "tiled" follows a group's records, "naive" is plain loops, "own" is the layer's `schedule`; the rest are Halide's.
METHODS = ("tiled", "naive", "own", *AUTOSCHEDULERS)

#: Raw Halide directives for a stage, given its result, its steps, its coordinates and the CPU's float lanes.
Directives = Callable[[hl.Func, tuple[hl.Func, ...], tuple[hl.Var, ...], int], None]


@dataclass(frozen=True)
class Winograd:
    """Winograd's algorithm, for tiles of `height` by `width` outputs, on blocks of `down` by `across` tiles."""

    height: int
    width: int
    down: int
    across: int


@dataclass(frozen=True)
class Tiling:
    """A stage's register tile: `vectors` of `lanes` along `axis`, by `columns` and `rows` along the next two axes."""

    axis: int = 0
    lanes: int = 1
    vectors: int = 1
    columns: int = 1
    rows: int = 1
    #: Which tiles the outer loop walks. With "channels" a panel of weights meets every pixel before the next does.
    outer: Literal["pixels", "channels"] = "pixels"
    #: This many neighbours along `axis` are computed as separate vectors, then interleaved.
    phases: int = 1
    #: Whether the tile is computed along `axis` and turned in registers, for an output laid out along another.
    transposed: bool = False
    #: With few outputs, vectors of this many run along the input channels instead, and are summed at the end.
    depth_lanes: int = 1
    #: Whether each panel of weights is fetched while the one before it is in use.
    prefetch: bool = False
    winograd: Winograd | None = None
    #: The width of the weights' panels, where they are shared with a kernel of another tile; 0 is this tile's.
    panel: int = 0

    @property
    def width(self) -> int:
        return self.lanes * self.vectors * self.phases


@dataclass(frozen=True)
class GroupSchedule:
    """How one kernel runs a chain of stages. All but the last stay in cache, and never reach the arena."""

    stages: tuple[Tiling, ...] = (Tiling(),)
    #: A chain makes this many rows of its output at a time, sliding down; 0 is all of them.
    band: int = 0
    #: A chain makes this many channels at a time; 0 is all of them.
    channels: int = 0
    parallel: bool = True
    method: str | Directives = "tiled"
    #: With the method "gpu". On a GPU target, a group without it runs on the CPU.
    gpu: GpuTiling | None = None

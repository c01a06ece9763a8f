"""What schedules and the toolchain need to know of a target."""

from dataclasses import dataclass, field

from netkiln.targets.gpu.description import Gpu
from netkiln.targets.platforms import Platform

KIB = 1024


@dataclass(frozen=True)
class Cpu:
    """The facts that CPU schedules are chosen from. Rates are per cycle, on one core."""

    vector_bytes: int
    registers: int
    #: The instruction sets that the code assumes, which a library checks for before it runs any.
    features: tuple[str, ...] = ()
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    multiply_adds: float = 2
    loads: float = 2
    multiply_add_latency: int = 4
    l2_bytes_per_cycle: float = 32
    l3_bytes_per_cycle: float = 20
    memory_bytes_per_cycle: float = 8
    #: Weights up to this size stay in the last-level cache from one run to the next.
    l3_bytes: int = 24 * KIB * KIB
    #: Whether prefetching weights is worth its instructions and registers. Narrow vectors seldom wait for memory.
    prefetches: bool = True

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // itemsize


@dataclass(frozen=True)
class Target:
    name: str
    #: Halide's target string.
    halide: str
    platform: Platform
    cpu: Cpu
    gpu: Gpu | None = None
    #: Where one library holds code for several kinds of CPU: those, best first. The other facts are the first's.
    levels: tuple["Target", ...] = ()
    #: For the host: the optional features that it has. Otherwise a library must be ready for a CPU with or without.
    present: tuple[str, ...] | None = field(default=None, repr=False, compare=False)

    @property
    def machine(self) -> str:
        return self.platform.name

"""What schedules and the glue need to know of a GPU."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Gpu:
    """The facts that GPU schedules are chosen from. Rates are per cycle, on one unit."""

    api: Literal["opencl", "cuda", "metal"]
    #: Multiprocessors, compute units or cores: what runs a block.
    units: int
    #: The threads that run in step. It is 1 on a CPU, where only vectors fill the hardware.
    warp: int = 32
    #: The widest vector of floats, and the widest worth loading along a reduction.
    lanes: int = 4
    chunk_lanes: int = 4
    multiply_adds: int = 128
    #: Registers of 32 bits, for one thread and for all that a unit holds.
    registers: int = 128
    unit_registers: int = 65536
    #: Limits on one block.
    threads: int = 256
    shared_bytes: int = 32 * 1024
    l2_bytes_per_cycle: float = 32
    #: In cycles: a load that misses the nearest cache, and the gap between two launches.
    latency: int = 400
    launch: int = 4000
    #: Element types that its shading language lacks. Layers that use them run on the CPU.
    lacks: tuple[str, ...] = ()
    #: Halide's target features.
    features: tuple[str, ...] = ()
    #: Whether the shaders run on the CPU, in the emulator.
    is_emulated: bool = False
    #: Where a block of memory may start within an allocation.
    alignment: int = 256

    @property
    def is_cpu(self) -> bool:
        return self.warp == 1

    @property
    def busy_threads(self) -> int:
        """Enough threads for every unit to have a few warps to choose from while others wait for memory."""
        return self.units * self.warp * 8

"""What schedules and the glue need to know of a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """The facts that GPU schedules are chosen from."""

    api: str
    threads_per_block: int = 64
    #: Where a tensor may start within an allocation. OpenCL devices ask at most this of a sub-buffer.
    alignment: int = 512

"""What every way of calling a library offers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


class Runner(ABC):
    """One instance of a library. `tensors` are an entry's inputs and then its outputs, all contiguous and aligned."""

    #: Which of the manifest's levels it runs, and what it runs on, in words.
    level: str
    place: str

    @abstractmethod
    def run(self, entry: int, batch: int, tensors: Sequence[Array]) -> None:
        """Reads the inputs and fills the outputs."""

    @abstractmethod
    def time(self, entry: int, tensors: Sequence[Array], steps: int, stride: int) -> list[float]:
        """Runs the entry's `steps`, `stride` at a time, and returns the seconds that each such part took."""

    @abstractmethod
    def arena(self) -> bytes | memoryview: ...


def time_parts(run_steps: Callable[[int, int], object], steps: int, stride: int) -> list[float]:
    """`Runner.time`, for a library in this process."""
    seconds = []
    for first in range(0, steps, stride):
        start = time.perf_counter()
        run_steps(first, first + stride)
        seconds.append(time.perf_counter() - start)
    return seconds

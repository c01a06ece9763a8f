"""A GPU schedule as data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GpuTiling:
    """What one thread computes, and how many threads make a block. docs/gpu.md says which layers use which fields."""

    #: A thread's register tile: `vectors` of `lanes` channels, by `pixels`.
    lanes: int = 1
    vectors: int = 1
    pixels: int = 1
    #: A block's threads: `across` the channels, `down` the pixels, and `slices` that share each sum.
    across: int = 1
    down: int = 1
    slices: int = 1
    #: How many turns of the reduction are in flight at once.
    unroll: int = 1
    #: Whether the block first gathers its input into shared memory.
    staged: bool = False
    #: The side of Winograd's tiles, or 1 for none. The other fields are then those of its products.
    winograd: int = 1

    @property
    def threads(self) -> int:
        return self.across * self.down * self.slices

    @property
    def width(self) -> int:
        """The channels of a block."""
        return self.lanes * self.vectors * self.across

    @property
    def height(self) -> int:
        """The pixels of a block."""
        return self.pixels * self.down

    def __str__(self) -> str:
        split = f", sums split {self.slices} ways" if self.slices > 1 else ""
        tile = f"tile {self.pixels}x{self.lanes * self.vectors}, {self.threads} threads"
        algorithm = f"Winograd {self.winograd}x{self.winograd}, " if self.winograd > 1 else ""
        return algorithm + tile + split + (", input in shared memory" if self.staged else "")

"""What a benchmark finds. Times are in seconds, and a multiply-add is two operations."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Literal

from netkiln.inspection import ArenaBlock


@dataclass(frozen=True)
class Roofline:
    """What this machine can do at best, as measured with the benchmark's threads."""

    operations_per_second: float
    #: The rate of reading `footprint_bytes` over and over: the model's weights and arena.
    bytes_per_second: float
    footprint_bytes: int

    def floor(self, operations: int, bytes_moved: int) -> float:
        """The least time that this work could take."""
        return max(operations / self.operations_per_second, bytes_moved / self.bytes_per_second)


@dataclass(frozen=True)
class KernelTime:
    name: str
    layers: list[str]
    operations: int
    bytes_moved: int
    seconds: float
    gflops: float
    #: The roofline's floor over the time taken. Winograd, or data that stays in a near cache, can pass 1.
    #: None for a build that runs elsewhere.
    roofline_share: float | None

    @property
    def intensity(self) -> float:
        return self.operations / self.bytes_moved


@dataclass
class Entrant:
    """One of netkiln's schedules, or a peer. Only one whose status is "ok" is timed."""

    name: str
    is_peer: bool
    status: Literal["ok", "wrong", "failed"] = "ok"
    #: Why it is not "ok".
    note: str = ""
    #: From the reference's outputs, relative to their largest magnitude.
    distance: float | None = None
    median: float | None = None
    #: The interquartile range over the median.
    spread: float | None = None
    gflops: float | None = None
    runs: int = 0
    #: From opening the model to its first outputs, in a new process that has imported the engine.
    first_result: float | None = None
    #: How far that process's resident memory rose meanwhile.
    peak_bytes: int | None = None
    #: Its time over that of netkiln's first timed entrant.
    ratio: float | None = None
    kernels: list[KernelTime] = field(default_factory=list)
    arena: list[ArenaBlock] = field(default_factory=list)


@dataclass(frozen=True)
class Benchmark:
    model: str
    cpu: str
    threads: int
    operations: int
    #: The engine whose outputs the entrants were checked against.
    reference: str
    entrants: list[Entrant]
    roofline: Roofline | None = None
    #: Whether the times are an emulator's, and so say little of the real machine.
    is_emulated: bool = False

    def __getitem__(self, name: str) -> Entrant:
        return {entrant.name: entrant for entrant in self.entrants}[name]

    @property
    def check(self) -> str:
        """What the outputs were checked against, as a sentence."""
        ours = [entrant.name for entrant in self.entrants if not entrant.is_peer]
        if self.reference not in ours:
            return f"Outputs were checked against those of {self.reference}."
        alone = "No other engine ran this model, so its outputs "
        return alone + (f"were checked only against {self.reference}'s." if len(ours) > 1 else "are unchecked.")

    @property
    def fastest_peer(self) -> Entrant | None:
        timed = [entrant for entrant in self.entrants if entrant.is_peer and entrant.median]
        return min(timed, key=lambda entrant: entrant.median or 0, default=None)

    def to_json(self) -> str:
        def finite(items: list[tuple[str, object]]) -> dict[str, object]:  # JSON has no infinity
            return {key: None if value == math.inf else value for key, value in items}

        return json.dumps(asdict(self, dict_factory=finite), indent=1)

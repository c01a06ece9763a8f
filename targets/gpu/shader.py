"""A kernel for a GPU: its text, and how to launch it."""

import json
from dataclasses import asdict, dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Launch:
    SCRATCH: ClassVar[int] = -1

    entry: str
    blocks: list[int]
    threads: list[int]
    shared_bytes: int
    #: For each buffer, its position among the step's arguments, or SCRATCH, and a byte offset from there.
    buffers: list[tuple[int, int]]


@dataclass(frozen=True)
class Shader:
    """`source` is OpenCL C, Metal or PTX. `scratch_bytes` is the device memory that its launches pass results in."""

    source: str
    launches: list[Launch]
    scratch_bytes: int

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def from_bytes(data: bytes) -> "Shader":
        fields = json.loads(data)
        return Shader(fields["source"], [Launch(**launch) for launch in fields["launches"]], fields["scratch_bytes"])

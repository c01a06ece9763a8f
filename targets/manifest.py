"""manifest.json: what a build folder holds and how to call it. Reading one needs only the standard library."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from netkiln.errors import BuildError

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class Port:
    """An input or an output: a dense row-major array."""

    name: str
    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class KeptTensor:
    """Where a layer's output stays in the arena after a run. `offset` is in bytes, `strides` in elements."""

    name: str
    shape: list[int]
    dtype: str
    offset: int
    strides: list[int]


@dataclass(frozen=True)
class StepSummary:
    """One kernel launch: the fused group that it runs, and its work."""

    name: str
    layers: list[str]
    operations: int
    bytes_moved: int


@dataclass(frozen=True)
class Manifest:
    name: str
    #: The start of every C name and file name.
    prefix: str
    target: str
    machine: str
    inputs: list[Port]
    outputs: list[Port]
    operations: int
    weight_bytes: int
    arena_bytes: int
    scratch_bytes: int
    steps: list[StepSummary]
    kept: list[KeptTensor]

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n"


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    if not path.is_file():
        raise BuildError(f"{folder} is not a netkiln build: it has no {FILE_NAME}")
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields.pop("format_version")) != FORMAT_VERSION:
            raise BuildError(f"{path} has format version {version}, but this netkiln reads version {FORMAT_VERSION}")
        for key, record in (("inputs", Port), ("outputs", Port), ("steps", StepSummary), ("kept", KeptTensor)):
            fields[key] = [record(**item) for item in fields[key]]
        return Manifest(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BuildError(f"{path} is damaged: {error!r}") from error

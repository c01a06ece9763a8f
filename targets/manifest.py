"""manifest.json: what a build folder holds and how to call it. Reading one needs only the standard library."""

import json
import math
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from netkiln.errors import BuildError
from netkiln.targets.platforms import PLATFORMS

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class Port:
    """An input or an output: a dense row-major array."""

    name: str
    shape: list[int]
    dtype: str

    @property
    def count(self) -> int:
        return math.prod(self.shape)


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
class Entry:
    """One way to call a build, such as for one size of input. Its C function is PREFIX_`name`."""

    name: str
    inputs: list[Port]
    outputs: list[Port]
    operations: int
    #: Both by level.
    steps: dict[str, list[StepSummary]]
    kept: dict[str, list[KeptTensor]]


@dataclass(frozen=True)
class Parameter:
    """Trained float32 weights: `offset` values into the state, with their axes in `order`, outermost first."""

    name: str
    shape: list[int]
    offset: int
    order: list[int]


@dataclass(frozen=True)
class Manifest:
    """`inputs`, `outputs`, `operations` and `steps` are those of the first entry, at the first level."""

    name: str
    #: The start of every C name and file name.
    prefix: str
    target: str
    #: A key of PLATFORMS.
    machine: str
    #: The targets that it holds code for, best first.
    levels: list[str]
    #: None for a build that takes no batches.
    max_batch: int | None
    weight_bytes: int
    arena_bytes: int
    scratch_bytes: int
    state_bytes: int
    entries: list[Entry]
    #: Empty unless the build trains.
    parameters: list[Parameter] = field(default_factory=list)

    @property
    def library(self) -> str:
        """The file that a program loads; "" if there is only a static library."""
        return PLATFORMS[self.machine].library.format(self.prefix)

    @property
    def inputs(self) -> list[Port]:
        return self.entries[0].inputs

    @property
    def outputs(self) -> list[Port]:
        return self.entries[0].outputs

    @property
    def operations(self) -> int:
        return self.entries[0].operations

    @property
    def steps(self) -> list[StepSummary]:
        return self.entries[0].steps[self.levels[0]]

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
        fields["parameters"] = [Parameter(**item) for item in fields["parameters"]]
        manifest = Manifest(**fields | {"entries": [_entry(entry) for entry in fields["entries"]]})
        if manifest.machine not in PLATFORMS or not re.fullmatch(r"\w+", manifest.prefix) or not manifest.entries:
            raise ValueError("its machine, prefix or entries")
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BuildError(f"{path} is damaged: {error!r}") from error


def _entry(fields: dict[str, Any]) -> Entry:
    for key in ("inputs", "outputs"):
        fields[key] = [Port(**item) for item in fields[key]]
    for key, record in (("steps", StepSummary), ("kept", KeptTensor)):
        fields[key] = {level: [record(**item) for item in items] for level, items in fields[key].items()}
    return Entry(**fields)

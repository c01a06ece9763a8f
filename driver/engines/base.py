"""What netkiln needs of an engine in order to time it, or to compare with it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from netkiln.errors import RunError
from netkiln.targets.runners import Array


@dataclass(frozen=True)
class Job:
    """A file to run, with the inputs and the outputs' names of the model that netkiln read, perhaps from a twin."""

    path: Path
    inputs: dict[str, Array]
    outputs: list[str]
    threads: int = 1
    #: False for a model from ncnn, whose tensors have no batch axis.
    is_batched: bool = True
    #: Where a netkiln build runs, as `nk.load` takes it.
    on: str | None = None
    #: Whether only its results matter, and not its speed.
    is_oracle: bool = False


class Engine(ABC):
    """One model loaded in one engine, with its best ordinary settings for float32."""

    #: What to import, and what to install for that.
    module: ClassVar[str]
    package: ClassVar[str]
    #: The kinds of file that it reads.
    suffixes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def __init__(self, job: Job) -> None: ...

    @abstractmethod
    def run(self) -> list[Array]:
        """The job's outputs, in order."""

    @classmethod
    def library(cls) -> Any:
        return import_module(cls.module)

    @classmethod
    def prepared(cls, job: Job, folder: Path) -> Job:
        """The job after whatever a user would do once, before shipping. It may leave a new file in `folder`."""
        return job

    @classmethod
    def trace(cls, job: Job) -> dict[str, Array]:
        """Runs once, and returns whichever of the job's outputs it has a tensor for, inner ones included."""
        raise NotImplementedError


def paired(wanted: Sequence[str], own: Sequence[str]) -> list[str]:
    """An engine's names for the `wanted` tensors: the same ones, or those in the same places if it renamed them."""
    if set(wanted) <= set(own):
        return list(wanted)
    if len(wanted) != len(own):
        raise RunError(f"it has the tensors {list(own)} where the model has {list(wanted)}")
    return list(own)


def feeds(job: Job, own: Sequence[str]) -> dict[str, Array]:
    """The inputs under an engine's names for them, each with a batch axis."""
    arrays = [array if job.is_batched else array[None] for array in job.inputs.values()]
    return dict(zip(paired(list(job.inputs), own), arrays, strict=True))

"""Talks to server.c, which has the protocol, through the pipes of an emulator or of ssh."""

import os
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from netkiln.errors import RunError
from netkiln.targets.manifest import Manifest
from netkiln.targets.runners.base import Array, Runner

_QUIT, _RUN, _TIME, _ARENA = range(4)
_SECONDS_TO_QUIT = 5


@dataclass(frozen=True)
class Launch:
    """How to start a server."""

    place: str
    command: Sequence[str | Path]
    folder: Path
    #: Sent first, each once the command has written the line "ready".
    uploads: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


class PipedRunner(Runner):
    def __init__(self, manifest: Manifest, launch: Launch) -> None:
        self._manifest, self._launch, self.place = manifest, launch, launch.place
        self._start()

    def run(self, entry: int, batch: int, tensors: Sequence[Array]) -> None:
        outputs = tensors[len(self._manifest.entries[entry].inputs) :]
        self._ask(_RUN, entry, batch, 0, tensors, outputs)

    def time(self, entry: int, tensors: Sequence[Array], steps: int, stride: int) -> list[float]:
        self._ask(_TIME, entry, steps, stride, tensors, [seconds := np.empty(steps // stride)])
        return list(seconds.tolist())

    def arena(self) -> memoryview:
        self._ask(
            _ARENA, 0, self._manifest.arena_bytes, 0, [], [arena := np.empty(self._manifest.arena_bytes, np.uint8)]
        )
        return arena.data

    def _start(self) -> None:
        launch, pipe = self._launch, subprocess.PIPE
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        environment = {**launch.environment, **os.environ}
        self._process = subprocess.Popen(
            launch.command, stdin=pipe, stdout=pipe, stderr=self._complaints, cwd=launch.folder, env=environment
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._stop = weakref.finalize(self, _stop, self._process, self._complaints, os.getpid())
        for upload in launch.uploads:
            self._await_ready()
            self._send(upload.read_bytes())
        self._await_ready()
        self._check_status()
        self.level = self._line()
        #: The process that may use the pipes; none while an answer is outstanding.
        self._owner: int | None = os.getpid()

    def _ask(
        self, kind: int, entry: int, count: int, stride: int, tensors: Sequence[Array], results: Sequence[Array]
    ) -> None:
        if self._owner != os.getpid():  # this is a forked child, or the last call was interrupted
            self._stop()
            self._start()
        self._owner = None
        inputs = tensors[: len(self._manifest.entries[entry].inputs)]
        words = [kind, entry, count, stride, len(inputs), len(tensors), *(array.nbytes for array in tensors)]
        self._send(b"".join([struct.pack(f"<{len(words)}q", *words), *(array.tobytes() for array in inputs)]))
        self._check_status()
        for array in results:
            array[...] = np.frombuffer(self._read(array.nbytes), array.dtype).reshape(array.shape)
        self._owner = os.getpid()

    def _await_ready(self) -> None:
        while not self._line().endswith("ready"):  # a login script may print something first
            pass

    def _check_status(self) -> None:
        if any(self._read(4)):
            reason, self._owner = self._line(), os.getpid()  # the answer is complete, so the instance lives on
            raise RunError(f"{self._manifest.name}: {reason}")

    def _send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # the next read reports it
            self._requests.write(data)
            self._requests.flush()

    def _line(self) -> str:
        return (self._answers.readline() or self._read(1)).decode(errors="replace").strip()

    def _read(self, size: int) -> bytes:
        if len(answer := self._answers.read(size)) == size:
            return answer
        status = self._process.wait()
        self._complaints.seek(0)
        reason = " ".join(self._complaints.read().decode(errors="replace").split()) or f"status {status}"
        raise RunError(f"{self._manifest.name} stopped on {self.place}: {reason}")


def _stop(process: subprocess.Popen[bytes], complaints: IO[bytes], owner: int) -> None:
    """Asks first, so that a remote shell can remove its files."""
    if os.getpid() == owner:
        with suppress(OSError), complaints, process:
            try:
                process.communicate(struct.pack("<6q", _QUIT, *[0] * 5), _SECONDS_TO_QUIT)
            except subprocess.TimeoutExpired:
                process.kill()

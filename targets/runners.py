"""Ways to call a built library: in this process, or through an emulator."""

import ctypes
import platform
import shutil
import subprocess
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from netkiln.errors import BuildError, RunError
from netkiln.targets.manifest import Manifest

Array = NDArray[Any]

#: For each machine, its emulator and the Debian packages that provide it.
EMULATORS = {
    "aarch64": (["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"], "qemu-user and libc6-arm64-cross"),
    "x86_64": (["qemu-x86_64", "-L", "/usr/x86_64-linux-gnu"], "qemu-user and libc6-amd64-cross"),
}


class Runner(Protocol):
    def run(self, tensors: Sequence[Array]) -> None:
        """Reads the inputs and fills the outputs, which follow them. All are contiguous and aligned."""

    def arena(self) -> bytes | memoryview: ...


def runs_natively(machine: str) -> bool:
    return machine == platform.machine()


def runner_name(prefix: str) -> str:
    return f"{prefix}_runner"


class NativeRunner:
    """Calls the shared library through ctypes, which releases the GIL."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        library = _open_library(folder / f"lib{manifest.prefix}.so")

        def function(name: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)((f"{manifest.prefix}_{name}", library))

        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._manifest = manifest
        self._status_text = function("status_text", ctypes.c_char_p, integer)
        self._arena = function("arena", pointer, pointer)
        self._run_steps = function("run_steps", integer, pointer, pointer, integer, integer)
        self._addresses = (pointer * (len(manifest.inputs) + len(manifest.outputs)))()
        self._steps = len(manifest.steps)
        self._instance = pointer()
        self._check(function("create", integer, pointer, integer)(ctypes.byref(self._instance), threads))
        weakref.finalize(self, function("destroy", None, pointer), self._instance).atexit = False

    def run(self, tensors: Sequence[Array]) -> None:
        self._addresses[:] = [_address(array) for array in tensors]
        if status := self._run_steps(self._instance, self._addresses, 0, self._steps):
            self._check(status)

    def time_steps(self, tensors: Sequence[Array]) -> list[float]:
        """Runs once, a step at a time, and returns the seconds that each took."""
        self._addresses[:] = [_address(array) for array in tensors]
        marks = [time.perf_counter()]
        for step in range(self._steps):
            self._check(self._run_steps(self._instance, self._addresses, step, step + 1))
            marks.append(time.perf_counter())
        return list(np.diff(marks).tolist())

    def arena(self) -> memoryview:
        return memoryview((ctypes.c_char * self._manifest.arena_bytes).from_address(self._arena(self._instance)))

    def _check(self, status: int) -> None:
        if status:
            raise RunError(f"{self._manifest.name}: {self._status_text(status).decode(errors='replace')}")


def _address(array: Array) -> int:
    if array.flags.writeable:  # several times quicker than `array.ctypes`
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data


_opened: dict[tuple[int, int], ctypes.CDLL] = {}


def _open_library(path: Path) -> ctypes.CDLL:
    try:
        status = path.stat()
        identity = (status.st_dev, status.st_ino)
        if identity not in _opened:
            # The loader knows a library by its spelling, so a rebuilt one needs a spelling never used before.
            unique = "".join("/." if bit == "1" else "//." for bit in f"{len(_opened):b}")
            _opened[identity] = ctypes.CDLL(f"{path.parent.resolve()}{unique}/{path.name}")
        return _opened[identity]
    except OSError as error:
        raise BuildError(f"cannot load {path}: {error}") from error


class EmulatedRunner:
    """Talks to the build's runner program, under an emulator. glue/runner.c.j2 has the protocol."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        emulator, packages = EMULATORS[manifest.machine]
        if not shutil.which(emulator[0]):
            raise RunError(f"a build for {manifest.target} runs here under {emulator[0]}: install {packages}")
        self._manifest = manifest
        command = [*emulator, str(folder.resolve() / runner_name(manifest.prefix)), str(threads)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._requests: IO[bytes] = process.stdin
        self._answers: IO[bytes] = process.stdout
        weakref.finalize(self, _stop, process)
        self._ask(b"")

    def run(self, tensors: Sequence[Array]) -> None:
        inputs = len(self._manifest.inputs)
        self._ask(b"r" + b"".join(array.tobytes() for array in tensors[:inputs]))
        for array in tensors[inputs:]:
            array[...] = np.frombuffer(self._read(array.nbytes), array.dtype).reshape(array.shape)

    def arena(self) -> bytes:
        self._ask(b"a")
        return self._read(self._manifest.arena_bytes)

    def _ask(self, request: bytes) -> None:
        self._requests.write(request)
        self._requests.flush()
        if any(self._read(4)):
            raise RunError(f"{self._manifest.name}: {self._answers.readline().decode(errors='replace').strip()}")

    def _read(self, size: int) -> bytes:
        answer = self._answers.read(size)
        if len(answer) < size:
            raise RunError(f"{self._manifest.name}: the emulator for {self._manifest.target} stopped")
        return answer


def _stop(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()

"""Calls a shared library in this process, through ctypes, which releases the GIL."""

import ctypes
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netkiln.errors import BuildError, RunError
from netkiln.targets.manifest import Manifest
from netkiln.targets.runners.base import Array, Runner, time_parts


class NativeRunner(Runner):
    place = "this machine"

    def __init__(self, folder: Path, manifest: Manifest, threads: int) -> None:
        library = _open_library(folder / manifest.library)

        def function(name: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)((f"{manifest.prefix}_{name}", library))

        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._manifest = manifest
        self._status_text = function("status_text", ctypes.c_char_p, integer)
        self._arena = function("arena", pointer, pointer)
        self._run_steps = function("run_steps", integer, pointer, integer, pointer, integer, integer)
        # With no argument types declared, ctypes passes ints and its own objects as they are, in half the time.
        self._run_entry = library[f"{manifest.prefix}_run_entry"]
        self._addresses = [(pointer * (len(entry.inputs) + len(entry.outputs)))() for entry in manifest.entries]
        self._instance = pointer()
        self._check(function("create", integer, pointer, integer)(ctypes.byref(self._instance), threads))
        weakref.finalize(self, function("destroy", None, pointer), self._instance).atexit = False
        self.level = function("level", ctypes.c_char_p, pointer)(self._instance).decode()

    def run(self, entry: int, batch: int, tensors: Sequence[Array]) -> None:
        addresses = self._addresses[entry]
        addresses[:] = [*map(_address, tensors)]
        if status := self._run_entry(self._instance, entry, batch, addresses):
            self._check(status)

    def time(self, entry: int, tensors: Sequence[Array], steps: int, stride: int) -> list[float]:
        addresses = self._addresses[entry]
        addresses[:] = [*map(_address, tensors)]
        return time_parts(
            lambda *ends: self._check(self._run_steps(self._instance, entry, addresses, *ends)), steps, stride
        )

    def arena(self) -> memoryview:
        return memoryview((ctypes.c_char * self._manifest.arena_bytes).from_address(self._arena(self._instance)))

    def _check(self, status: int) -> None:
        if status:
            raise RunError(f"{self._manifest.name}: {self._status_text(status).decode(errors='replace')}")


_first_byte: Any = ctypes.c_char.from_buffer


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(_first_byte(array))  # several times quicker than `array.ctypes`
    except TypeError:  # it is read-only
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

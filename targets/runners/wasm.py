"""Calls a WebAssembly module in this process, under Wasmtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import wasmtime

from netkiln.errors import BuildError, RunError
from netkiln.targets.manifest import Manifest
from netkiln.targets.runners.base import Array, Runner, time_parts


class WasmRunner(Runner):
    place = "Wasmtime"

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._manifest, self._store, path = manifest, wasmtime.Store(), folder / manifest.library
        try:
            module = wasmtime.Module(self._store.engine, path.read_bytes())
            exports = wasmtime.Instance(self._store, module, []).exports(self._store)
        except (OSError, wasmtime.WasmtimeError) as error:
            raise BuildError(f"cannot load {path}: {error}") from error
        self._exports = cast(Any, exports)
        self._exports["_initialize"](self._store)
        #: For each entry that has run: where its table of addresses is, and those addresses.
        self._buffers: dict[int, tuple[int, list[int]]] = {}
        handle = self._allocate(4)
        self._check(self._call("create", handle, 1))
        self._instance = int(self._view(handle, 4).view(np.int32)[0])
        self.level = self._text(self._call("level", self._instance))

    def run(self, entry: int, batch: int, tensors: Sequence[Array]) -> None:
        table, addresses = self._send(entry, tensors)
        self._check(self._call("run_entry", self._instance, entry, batch, table))
        for array, address in list(zip(tensors, addresses, strict=True))[len(self._manifest.entries[entry].inputs) :]:
            array[...] = self._view(address, array.nbytes).view(array.dtype).reshape(array.shape)

    def time(self, entry: int, tensors: Sequence[Array], steps: int, stride: int) -> list[float]:
        table, _ = self._send(entry, tensors)
        return time_parts(lambda *ends: self._call("run_steps", self._instance, entry, table, *ends), steps, stride)

    def arena(self) -> bytes:
        return self._view(self._call("arena", self._instance), self._manifest.arena_bytes).tobytes()

    def _send(self, number: int, tensors: Sequence[Array]) -> tuple[int, list[int]]:
        entry = self._manifest.entries[number]
        if number not in self._buffers:
            sizes = [port.count * np.dtype(port.dtype).itemsize for port in (*entry.inputs, *entry.outputs)]
            addresses = [self._allocate(size * (self._manifest.max_batch or 1)) for size in sizes]
            table = self._allocate(4 * len(sizes))
            self._view(table, 4 * len(sizes)).view(np.int32)[:] = addresses
            self._buffers[number] = table, addresses
        for array, address in zip(tensors[: len(entry.inputs)], self._buffers[number][1], strict=False):
            self._view(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)
        return self._buffers[number]

    def _call(self, name: str, *arguments: int) -> int:
        try:
            return int(self._exports[f"{self._manifest.prefix}_{name}"](self._store, *arguments))
        except wasmtime.Trap as trap:
            raise RunError(f"{self._manifest.name}: {trap}") from None

    def _allocate(self, size: int) -> int:
        if size >= 2**31 or not (address := self._exports["malloc"](self._store, size)):
            raise RunError(f"{self._manifest.name}: out of memory")
        return int(address)

    def _view(self, address: int, size: int | None = None) -> Array:
        """Addresses come as signed numbers."""
        return np.frombuffer(self._exports["memory"].get_buffer_ptr(self._store), np.uint8)[address % 2**32 :][:size]

    def _text(self, address: int) -> str:
        return self._view(address, 256).tobytes().partition(b"\0")[0].decode()

    def _check(self, status: int) -> None:
        if status:
            raise RunError(f"{self._manifest.name}: {self._text(self._call('status_text', status))}")

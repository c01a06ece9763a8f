"""A compiled network, loaded and ready to run. This module needs only NumPy."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from netkiln.errors import RunError
from netkiln.targets.calls import Call, Signature, choose_call
from netkiln.targets.manifest import KeptTensor, read_manifest
from netkiln.targets.outputs import allocator
from netkiln.targets.runners import Array, is_emulated, open_runner

_MOST_THREADS = 1024
Allocators = list[tuple[str, Callable[[], Array]]]


@dataclass(frozen=True)
class Statistics:
    """A summary of one tensor. The first four fields leave out NaN and infinity, which the last counts."""

    minimum: float
    maximum: float
    mean: float
    deviation: float
    zeros: int
    non_finite: int


class Model:
    """One instance of a build. Calls from several threads take turns; load it once per thread to run them at once."""

    def __init__(self, folder: Path, threads: int = 0, on: str | None = None) -> None:
        if not isinstance(threads, int | np.integer) or not 0 <= threads <= _MOST_THREADS:
            raise RunError(f"threads must be an integer from 0 to {_MOST_THREADS}, not {threads!r}")
        manifest = read_manifest(folder)
        self._runner = open_runner(folder, manifest, int(threads), on)
        #: Which of the build's levels the CPU chose, such as "x86-64-avx2", and what it runs on, in words.
        self.level, self.place = self._runner.level, self._runner.place
        self.is_emulated = is_emulated(manifest.machine, on)
        self.manifest = replace(manifest, levels=[self.level])
        self._calls: dict[Signature, tuple[Call, Allocators]] = {}
        self._spare_blocks = {port.name: deque[Array](maxlen=1) for port in manifest.outputs}
        self._latest: Call | None = None
        self._lock = threading.Lock()
        self._only_input = manifest.inputs[0].name if len(manifest.inputs) == len(manifest.outputs) == 1 else None
        _LOADED.add(self)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs the network, and returns new arrays by output name. The inputs' shapes choose the size and the batch."""
        call, allocators, tensors = self._prepare(inputs)
        outputs = {name: allocate() for name, allocate in allocators}
        tensors += outputs.values()
        with self._lock:
            self._runner.run(call.entry, call.batch, tensors)
            self._latest = call
        return outputs

    def __call__(self, array: ArrayLike) -> Array:
        """Runs a network that has one input and one output."""
        if self._only_input is None:
            inputs, outputs = ([port.name for port in ports] for ports in (self.manifest.inputs, self.manifest.outputs))
            raise RunError(f"with inputs {inputs} and outputs {outputs}, call run() instead")
        return self.run({self._only_input: array}).popitem()[1]

    def time_run(self, inputs: Mapping[str, ArrayLike]) -> float:
        """Runs one item, and returns the seconds that the library took, which leaves out any copying to reach it."""
        return self._time(inputs, by_step=False)[0]

    def time_steps(self, inputs: Mapping[str, ArrayLike]) -> list[float]:
        """Runs one item, and returns the seconds taken by each of `manifest.steps`."""
        return self._time(inputs, by_step=True)

    def tensor(self, name: str) -> Array:
        """A copy of a layer's output in the latest run. The build needs `memory="keep"`."""
        for kept in self._kept():
            if kept.name == name:
                return _copy_out(kept, self._arena())
        raise RunError(f"no layer of {self.manifest.name} is named {name!r}")

    def tensors(self) -> dict[str, Array]:
        """Copies of every layer's output in the latest run, by name. The build needs `memory="keep"`."""
        kept, arena = self._kept(), self._arena()
        return {tensor.name: _copy_out(tensor, arena) for tensor in kept}

    def statistics(self) -> dict[str, Statistics]:
        """A summary of every layer's output in the latest run, by name. The build needs `memory="keep"`."""
        return {name: _summarise(array) for name, array in self.tensors().items()}

    def _kept(self) -> list[KeptTensor]:
        kept = self.manifest.entries[self._latest.entry if self._latest else 0].kept[self.level]
        if not kept:
            raise RunError('layers\' outputs are kept only by a build made with memory="keep"')
        if not self._latest:
            raise RunError("run the model before reading its layers' outputs")
        return kept

    def _time(self, inputs: Mapping[str, ArrayLike], by_step: bool) -> list[float]:
        call, allocators, tensors = self._prepare(inputs)
        tensors += [allocate() for _, allocate in allocators]
        steps = len(self.manifest.entries[call.entry].steps[self.level])
        with self._lock:
            return self._runner.time(call.entry, tensors, steps, 1 if by_step else steps)

    def _arena(self) -> bytes | memoryview:
        with self._lock:
            return self._runner.arena()

    def _prepare(self, inputs: Mapping[str, ArrayLike]) -> tuple[Call, Allocators, list[Array]]:
        if not hasattr(inputs, "keys"):
            names = [port.name for port in self.manifest.inputs]
            raise RunError(f"{self.manifest.name} takes a dict with the inputs {names}, not a {type(inputs).__name__}")
        arrays, forms = [], []
        for name in inputs:
            array = np.asarray(inputs[name])
            flags = array.flags
            arrays.append(array if flags.c_contiguous and flags.aligned else array.copy())
            forms.append((name, array.shape, array.dtype))
        if (known := self._calls.get(signature := tuple(forms))) is None:
            call, spare = choose_call(self.manifest, signature), self._spare_blocks
            allocators = [(name, allocator(shape, dtype, spare[name])) for name, shape, dtype in call.outputs]
            known = self._calls[signature] = call, allocators
        call, allocators = known
        return call, allocators, [arrays[position] for position in call.order] if call.order else arrays


_LOADED: weakref.WeakSet[Model] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    """A thread that was in the middle of a run does not exist in the child, so it would never release the lock."""
    for model in _LOADED:
        model._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)


def _copy_out(kept: KeptTensor, arena: bytes | memoryview) -> Array:
    strides = [stride * np.dtype(kept.dtype).itemsize for stride in kept.strides]
    return np.ndarray(kept.shape, kept.dtype, arena, kept.offset, strides).copy()


def _summarise(array: Array) -> Statistics:
    finite = array[np.isfinite(array)].astype(np.float64)
    low, high, mean, deviation = (
        float(f(finite)) if finite.size else np.nan for f in (np.min, np.max, np.mean, np.std)
    )
    return Statistics(low, high, mean, deviation, int((finite == 0).sum()), array.size - finite.size)


def load(folder: str | os.PathLike[str], threads: int = 0, *, on: str | None = None) -> Model:
    """Opens a build. With `threads` 0 it uses as many as the CPUs that the process may use.

    A build for another machine runs through its emulator, or with `on="ssh://[user@]host[:port]"` on that machine.
    `on="qemu:Nehalem"` emulates one particular CPU.
    A build made with `memory="train"` gives a Trainer.
    """
    from netkiln.targets.trainer import Trainer  # it is a Model

    return (Trainer if read_manifest(Path(folder)).parameters else Model)(Path(folder), threads, on)

"""A compiled network, loaded and ready to run. This module needs only NumPy."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from netkiln.errors import RunError
from netkiln.targets.manifest import KeptTensor, read_manifest
from netkiln.targets.runners import Array, EmulatedRunner, NativeRunner, Runner, runs_natively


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

    def __init__(self, folder: Path, threads: int = 0) -> None:
        self.manifest = read_manifest(folder)
        self.is_emulated = not runs_natively(self.manifest.machine)
        self._inputs = {port.name: (tuple(port.shape), np.dtype(port.dtype)) for port in self.manifest.inputs}
        self._outputs = {port.name: (tuple(port.shape), np.dtype(port.dtype)) for port in self.manifest.outputs}
        self._runner: Runner = (EmulatedRunner if self.is_emulated else NativeRunner)(folder, self.manifest, threads)
        self._lock = threading.Lock()
        self._has_run = False

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Runs the network, and returns new arrays by output name."""
        tensors = self._checked(inputs)
        outputs = {name: np.empty(*form) for name, form in self._outputs.items()}
        tensors += outputs.values()
        with self._lock:
            self._runner.run(tensors)
        self._has_run = True
        return outputs

    def __call__(self, array: ArrayLike) -> Array:
        """Runs a network that has one input and one output."""
        if len(self._inputs) != 1 or len(self._outputs) != 1:
            raise RunError(f"with inputs {list(self._inputs)} and outputs {list(self._outputs)}, call run() instead")
        (output,) = self.run(dict.fromkeys(self._inputs, array)).values()
        return output

    def time_steps(self, inputs: Mapping[str, ArrayLike]) -> list[float]:
        """Runs once, and returns the seconds taken by each of `manifest.steps`."""
        if not isinstance(self._runner, NativeRunner):
            raise RunError("steps can be timed only on the machine that a build is for")
        with self._lock:
            return self._runner.time_steps([*self._checked(inputs), *(np.empty(*f) for f in self._outputs.values())])

    def tensor(self, name: str) -> Array:
        """A copy of a layer's output in the latest run. The build needs `memory="keep"`."""
        for kept in self._kept():
            if kept.name == name:
                return _copy_out(kept, self._runner.arena())
        raise RunError(f"no layer of {self.manifest.name} is named {name!r}")

    def tensors(self) -> dict[str, Array]:
        """Copies of every layer's output in the latest run, by name. The build needs `memory="keep"`."""
        kept, arena = self._kept(), self._runner.arena()
        return {tensor.name: _copy_out(tensor, arena) for tensor in kept}

    def statistics(self) -> dict[str, Statistics]:
        """A summary of every layer's output in the latest run, by name. The build needs `memory="keep"`."""
        return {name: _summarise(array) for name, array in self.tensors().items()}

    def _kept(self) -> list[KeptTensor]:
        if not self.manifest.kept:
            raise RunError('layers\' outputs are kept only by a build made with memory="keep"')
        if not self._has_run:
            raise RunError("run the model before reading its layers' outputs")
        return self.manifest.kept

    def _checked(self, inputs: Mapping[str, ArrayLike]) -> list[Array]:
        if not hasattr(inputs, "keys") or inputs.keys() != self._inputs.keys():
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise RunError(f"{self.manifest.name} takes a dict with the inputs {list(self._inputs)}, not {given}")
        arrays = []
        for name, (shape, dtype) in self._inputs.items():
            array = np.asarray(inputs[name])
            if array.shape != shape or array.dtype != dtype:
                raise RunError(f"input {name!r} must be {dtype} {shape}, not {array.dtype} {array.shape}")
            flags = array.flags
            arrays.append(array if flags.c_contiguous and flags.aligned else array.copy())
        return arrays


def _copy_out(kept: KeptTensor, arena: bytes | memoryview) -> Array:
    strides = [stride * np.dtype(kept.dtype).itemsize for stride in kept.strides]
    return np.ndarray(kept.shape, kept.dtype, arena, kept.offset, strides).copy()


def _summarise(array: Array) -> Statistics:
    finite = array[np.isfinite(array)].astype(np.float64)
    low, high, mean, deviation = (
        float(f(finite)) if finite.size else np.nan for f in (np.min, np.max, np.mean, np.std)
    )
    return Statistics(low, high, mean, deviation, int((finite == 0).sum()), array.size - finite.size)


def load(folder: str | os.PathLike[str], threads: int = 0) -> Model:
    """Opens a build. With `threads` 0 it uses as many as the CPUs that this process may use.

    A build for another machine runs through its emulator.
    """
    return Model(Path(folder), threads)

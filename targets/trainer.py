"""A build made with memory="train", loaded and ready to learn. Only checkpoints need more than NumPy."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from netkiln.errors import RunError
from netkiln.targets.calls import choose_call
from netkiln.targets.checkpoint import read_checkpoint, write_checkpoint
from netkiln.targets.model import Model
from netkiln.targets.runners import Array

Inputs = Mapping[str, ArrayLike] | ArrayLike
#: The state has a part for each of these, all laid out alike, and then the count. They start the names in a checkpoint.
_WEIGHTS, _MOMENTUM, _GRADIENTS = _PARTS = ("", "optimizer/momentum/", "optimizer/gradients/")
_BATCHES = "optimizer/batches"


class Trainer(Model):
    """A Model whose weights are its own, and change. `inputs` are as for `run`, or one array if there is one input."""

    def __init__(self, folder: Path, threads: int = 0, on: str | None = None) -> None:
        super().__init__(folder, threads, on)
        self._entries = {entry.name: (number, entry) for number, entry in enumerate(self.manifest.entries)}
        self.manifest = replace(self.manifest, entries=self.manifest.entries[:1])  # or `run` could choose the others

    def train_step(
        self, inputs: Inputs, targets: ArrayLike, *, learning_rate: float, momentum: float = 0, weight_decay: float = 0
    ) -> float:
        """One step of SGD. Returns the batch's mean loss before it. If it raises, nothing has changed."""
        settings = _settings(learning_rate=learning_rate, momentum=momentum, weight_decay=weight_decay)
        return float(self._call("train_step", self._batch(inputs, targets) | settings)[0])

    def accumulate(self, inputs: Inputs, targets: ArrayLike) -> float:
        """Adds the gradients of the batch's mean loss to a sum, and returns that loss."""
        return float(self._call("accumulate", self._batch(inputs, targets))[0])

    def update(self, *, learning_rate: float, momentum: float = 0, weight_decay: float = 0) -> None:
        """One step of SGD by the accumulated sum, which it then empties."""
        self._call("update", _settings(learning_rate=learning_rate, momentum=momentum, weight_decay=weight_decay))

    def weights(self) -> dict[str, Array]:
        """Copies of the trained weights, by name, for `nk.with_weights`."""
        return self._copies(self._state(), _WEIGHTS)

    def gradients(self) -> dict[str, Array]:
        """Copies of the accumulated sums, by their weights' names."""
        return self._copies(self._state(), _GRADIENTS)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the weights and the optimiser's state as safetensors. An old file is replaced only by a whole one."""
        write_checkpoint(Path(path), self._state())

    def load(self, path: str | os.PathLike[str]) -> None:
        """Continues from a file that `save` wrote, in a build of the same weights for any target or batch."""
        state = np.zeros(self._entries["set_state"][1].inputs[0].shape, np.float32)
        read_checkpoint(Path(path), self._views(state))
        self._call("set_state", {"state": state})

    def _state(self) -> dict[str, Array]:
        views = self._views(self._call("get_state", {})[0])
        if not views[_BATCHES]:  # an empty sum is left as it was, until the next batch overwrites it
            for parameter in self.manifest.parameters:
                views[_GRADIENTS + parameter.name][...] = 0
        return views

    def _views(self, state: Array) -> dict[str, Array]:
        views = {_BATCHES: state[-1:]}
        for part, values in zip(_PARTS, np.split(state[:-1], len(_PARTS)), strict=True):
            for parameter in self.manifest.parameters:
                shape = [parameter.shape[axis] for axis in parameter.order]
                stored = values[parameter.offset :][: math.prod(shape)].reshape(shape)
                views[part + parameter.name] = stored.transpose(np.argsort(parameter.order))
        return views

    def _copies(self, views: Mapping[str, Array], part: str) -> dict[str, Array]:
        return {parameter.name: views[part + parameter.name].copy() for parameter in self.manifest.parameters}

    def _batch(self, inputs: Inputs, targets: ArrayLike) -> dict[str, ArrayLike]:
        names = [port.name for port in self.manifest.inputs]
        given = dict(inputs) if isinstance(inputs, Mapping) else {names[0]: inputs}
        if given.keys() != set(names):
            raise RunError(f"{self.manifest.name} takes a dict with the inputs {names}, not {list(given)}")
        labels = np.asarray(targets)
        if labels.dtype.kind in "iu" and labels.dtype != np.int32:  # one that does not fit must stay out of range
            labels = np.where((labels < 0) | (labels >= 2**31), np.int32(-1), labels.astype(np.int32))
        return {**given, "targets": labels}

    def _call(self, name: str, inputs: Mapping[str, ArrayLike]) -> list[Array]:
        number, entry = self._entries[name]
        arrays = [np.require(inputs[port.name], requirements=("C", "A")) for port in entry.inputs]
        forms = tuple((port.name, array.shape, array.dtype) for port, array in zip(entry.inputs, arrays, strict=True))
        call = choose_call(replace(self.manifest, entries=[entry]), forms)
        outputs = [np.empty(shape, dtype) for _, shape, dtype in call.outputs]
        with self._lock:
            self._runner.run(number, 1, [*arrays, *outputs])
        return outputs


def _settings(**settings: float) -> dict[str, ArrayLike]:
    for name, value in settings.items():
        if not isinstance(value, int | float | np.integer | np.floating):
            raise RunError(f"{name} must be a number, not {value!r}")
    return {name: np.float32(value + 0.0) for name, value in settings.items()}

"""Calibration inputs, from arrays or from a folder, and a network's inner values on them."""

import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from netkiln.arrays import read_array, sample_inputs
from netkiln.compiler import compile
from netkiln.dsl.network import Network
from netkiln.dsl.tensor import Tensor
from netkiln.errors import RunError
from netkiln.targets.manifest import Port
from netkiln.targets.model import load
from netkiln.targets.runners import Array

Sample: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
Calibration: TypeAlias = str | os.PathLike[str] | Iterable[Sample]


class Samples:
    """Files are read again for each pass, so a folder may hold more than memory does."""

    def __init__(self, given: Calibration, ports: Sequence[Port], read_photo: Callable[[Path, Port], Array]) -> None:
        self.ports, self.read_photo = ports, read_photo
        self.items: Sequence[Sample | Path]
        if isinstance(given, str | os.PathLike):
            self.items = _files_in(Path(given))
        else:
            self.items = [given] if isinstance(given, Mapping) else list(given)
            if not self.items:
                raise RunError("calibration needs at least one sample input")

    def __iter__(self) -> Iterator[dict[str, Array]]:
        names = [port.name for port in self.ports]
        for number, item in enumerate(self.items):
            try:
                given = self._read(item) if isinstance(item, Path) else item
                given = given if isinstance(given, Mapping) else {names[0]: given}
                if missing := [name for name in names if name not in given]:
                    raise RunError(f"it has no input {missing[0]!r}; give them all by name, in a dict or a .npz file")
                inputs = sample_inputs(self.ports, given)
                if not all(np.isfinite(array).all() for array in inputs.values()):
                    raise RunError("it holds a NaN or an infinity")
            except RunError as error:
                raise RunError(f"calibration sample {item if isinstance(item, Path) else number}: {error}") from error
            yield inputs

    def _read(self, path: Path) -> Sample:
        if path.suffix.lower() != ".npz":
            return (read_array if path.suffix.lower() == ".npy" else self.read_photo)(path, self.ports[0])
        try:
            with np.load(path) as arrays:
                return dict(arrays)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise RunError(f"cannot read it: {error}") from error


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise RunError(f"the calibration folder {folder} does not exist, or is not a folder")
    images = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in {*images, ".npy", ".npz"}]
    if not (visible := [path for path in files if path.is_file() and not path.name.startswith(".")]):
        raise RunError(f"the calibration folder {folder} holds no images, .npy or .npz files")
    return visible


class Probe:
    """A build whose outputs are `tensors`. Iterating gives their values for each sample."""

    def __init__(self, net: Network, tensors: Sequence[Tensor], samples: Samples) -> None:
        next(iter(samples))  # a sample of the wrong shape is refused before the build, not after it
        self.samples, self.folder = samples, tempfile.TemporaryDirectory(prefix="netkiln-")
        outputs = {f"probe:{number}": tensor for number, tensor in enumerate(tensors)}
        self.model = load(compile(net.copy(outputs), out=self.folder.name))

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        del self.model
        self.folder.cleanup()

    def __iter__(self) -> Iterator[list[Array]]:
        return (list(self.model.run(inputs).values()) for inputs in self.samples)

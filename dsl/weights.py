"""Weights from files."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from netkiln.dsl.types import Array, Shape
from netkiln.errors import ModelFileError


def load_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays of a .safetensors file, by name."""
    try:
        return safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise ModelFileError(f"cannot read weights from {path}: {error}") from error


class RawWeights:
    """A folder of bare float32 files, `weights_NAME.dat` and `bias_NAME.dat`, in the order of Apple's MPS samples.

    >>> files = nk.RawWeights("parameters")
    >>> x = nk.conv(x, *files.conv("conv1", (32, 1, 3, 3)))
    >>> x = nk.dense(x, *files.dense("fc1", 128, x.shape[1:]))
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def conv(self, name: str, shape: Sequence[int]) -> tuple[Array, Array]:
        """Weights of `shape` (out, in / groups, *kernel), and the bias. The file has the input channels last."""
        outputs, depth, *kernel = shape
        weights = self._map(f"weights_{name}.dat", (outputs, *kernel, depth))
        return np.moveaxis(weights, -1, 1), self._map(f"bias_{name}.dat", (outputs,))

    def dense(self, name: str, outputs: int, inputs: int | Sequence[int]) -> tuple[Array, Array]:
        """Weights (out, in) and bias. For an image, give `inputs` as (C, H, W): the file has it in H, W, C order."""
        weights, bias = self.conv(name, (outputs, *np.atleast_1d(inputs).tolist()))
        return weights.reshape(outputs, -1), bias

    def _map(self, file: str, shape: Shape) -> Array:
        path, expected = self.folder / file, 4 * math.prod(shape)
        if not path.is_file():
            raise ModelFileError(f"{path} does not exist")
        if path.stat().st_size != expected:
            raise ModelFileError(f"{path} holds {path.stat().st_size} bytes, but float32 {shape} needs {expected}")
        return np.memmap(path, "<f4", "r", shape=shape)

"""A network's inputs from files or from a seed, and its outputs into files."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netkiln.errors import RunError
from netkiln.files import replacing
from netkiln.targets.manifest import Port
from netkiln.targets.runners import Array

#: Arrays by input name, or a function that makes them once the inputs' shapes are known.
Inputs: TypeAlias = Mapping[str, ArrayLike] | Callable[[Sequence[Port]], Mapping[str, ArrayLike]] | None


def sample_inputs(ports: Sequence[Port], given: Inputs = None) -> dict[str, Array]:
    """The `given` inputs, and seeded noise for the rest."""
    given = given(ports) if callable(given) else given or {}
    if unknown := given.keys() - {port.name for port in ports}:
        raise RunError(f"there is no input named {min(unknown)!r}; the inputs are {[port.name for port in ports]}")
    random = np.random.default_rng(0)
    return {
        port.name: _fitted(np.asarray(given[port.name]), port) if port.name in given else _noise(port, random)
        for port in ports
    }


def _noise(port: Port, random: np.random.Generator) -> Array:
    dtype = np.dtype(port.dtype)
    if dtype.kind == "f":
        return random.uniform(-1, 1, port.shape).astype(dtype)
    # Bytes are pixels. Wider integers are mostly indices or masks, for which 0 and 1 are safe.
    return random.integers(0, 256 if dtype in (np.uint8, np.int8) else 2, port.shape).astype(dtype)


def read_array(path: Path, port: Port) -> Array:
    """A .npy file as the input `port`."""
    try:
        with path.open("rb") as file:
            return _fitted(np.lib.format.read_array(file), port)
    except (OSError, ValueError, MemoryError) as error:
        raise RunError(f"cannot read the array {path}: {error}") from error


def _fitted(array: Array, port: Port) -> Array:
    """Adds leading axes of 1, and converts the type where that loses only a float's last digits."""
    if [1] * (len(port.shape) - array.ndim) + list(array.shape) == port.shape and array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            fitted = array.astype(port.dtype, order="C").reshape(port.shape)
        if fitted.dtype.kind == "f" or (fitted == array).all():
            return fitted
    raise RunError(f"input {port.name!r} must be {port.dtype} {tuple(port.shape)}, not {array.dtype} {array.shape}")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """One array into a .npy file, or any number by name into a .npz file."""
    if path.suffix.lower() == ".npz":
        # np.savez would take some names for its own arguments.
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)
    elif path.suffix.lower() == ".npy" and len(arrays) == 1:
        with replacing(path) as file:
            np.lib.format.write_array(file, next(iter(arrays.values())))
    else:
        raise RunError(f"cannot save {list(arrays)} as {path}: use .npz, or .npy for a single output")

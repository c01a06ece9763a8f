"""Checkpoints: safetensors files of float32 arrays, with a format version in their metadata."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from netkiln.errors import ModelFileError
from netkiln.files import replacing
from netkiln.targets.runners import Array

FORMAT_VERSION = "1"
_VERSION_KEY = "netkiln_checkpoint"


def write_checkpoint(path: Path, arrays: Mapping[str, Array]) -> None:
    import safetensors.numpy  # loading and training a build need only NumPy

    dense = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(dense, {_VERSION_KEY: FORMAT_VERSION}))


def read_checkpoint(path: Path, arrays: Mapping[str, Array]) -> None:
    """Fills `arrays`, which the file must match in names and shapes."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (version := (file.metadata() or {}).get(_VERSION_KEY)) != FORMAT_VERSION:
                other = f"has format version {version}, but this netkiln reads version {FORMAT_VERSION}"
                raise ModelFileError(f"{path} {'is not a checkpoint' if version is None else other}")
            if odd := sorted(arrays.keys() ^ set(file.keys()), key=len):
                verb = "lacks" if odd[0] in arrays else "holds"
                raise ModelFileError(f"{path} is a checkpoint of other weights: it {verb} {odd[0]!r}")
            for name, array in arrays.items():
                values = file.get_tensor(name)
                if (values.dtype, values.shape) != (array.dtype, array.shape):
                    raise ModelFileError(
                        f"{path}: {name!r} is {values.dtype} {values.shape}, not float32 {array.shape}"
                    )
                if not np.isfinite(values).all():
                    raise ModelFileError(f"{path}: {name!r} is not finite")
                array[...] = values
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise ModelFileError(f"cannot read the checkpoint {path}: {error}") from error

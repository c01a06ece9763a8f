"""Photos as network inputs."""

import os
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageOps

from netkiln.errors import RunError
from netkiln.targets.runners import Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_photo(
    path: str | os.PathLike[str],
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    *,
    mean: float | Sequence[float] = 0,
    scale: float | Sequence[float] = 1,
    bgr: bool = False,
) -> Array:
    """A photo, turned upright and stretched to `shape`, as (pixel - mean) * scale with pixels from 0 to 255.

    `shape` has 1, 3 or 4 channels before or after its height and width, and any batch is filled with copies.
    `mean` and `scale` are one number or one per channel, in the network's order. Transparent parts become white.
    """
    axis = _channel_axis(shape)
    extents = list(shape[-3:]) if len(shape) > 2 else [1, *shape]
    channels = extents.pop(axis)
    height, width = extents
    planes = [np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in _planes(path, channels)]
    if bgr:
        planes[:3] = planes[:3][::-1]
    for what, given in (("mean", mean), ("scale", scale)):
        if np.size(given) not in (1, channels):
            raise RunError(f"the {what} has {np.size(given)} values, but the input has {channels} channels")
    values = np.moveaxis((np.stack(planes, -1) - np.asarray(mean)) * np.asarray(scale), -1, axis)
    return _stored(np.broadcast_to(values if len(shape) > 2 else values[0], shape), np.dtype(dtype))


def _channel_axis(shape: Sequence[int]) -> int:
    if len(shape) == 2:
        return -3
    axes = [axis for axis in (-3, -1) if len(shape) in (3, 4) and shape[axis] in _MODES]
    if not axes:
        raise RunError(f"an input of shape {tuple(shape)} is not an image with 1, 3 or 4 channels; give a .npy file")
    return min(axes, key=lambda axis: shape[axis])


def _planes(path: str | os.PathLike[str], channels: int) -> list[Image.Image]:
    """One float image per channel."""
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # which is a program, for Ghostscript to run
    try:
        # Pillow warns from 89 megapixels, which phones exceed, and refuses twice that.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=formats) as stored,
        ):
            photo = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RunError(f"cannot read the image {path}: {error}") from error
    if photo.mode == "F":
        raise RunError(f"{path} holds floating-point pixels, whose range is unknown; give a .npy file")
    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversions would clip at 255
        levels = np.asarray(photo, np.float32)
        if levels.min() < 0 or levels.max() >= 2**16:
            raise RunError(f"{path} holds signed or 32-bit pixels, whose range is unknown; give a .npy file")
        grey = Image.fromarray(levels / 257)
        return [grey, grey, grey, Image.new("F", grey.size, 255)][:channels]
    if photo.has_transparency_data and channels < 4:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return [plane.convert("F") for plane in photo.convert(_MODES[channels]).split()]


def _stored(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind == "f":
        return values.astype(dtype, order="C")
    rounded = np.rint(values)
    stored = rounded.astype(np.int64).astype(dtype, order="C")
    if (stored != rounded).any():
        raise RunError(f"pixels from {rounded.min():g} to {rounded.max():g} do not fit {dtype}; set a mean or a scale")
    return stored

"""Draws what a Caffe SSD finds in a photo. Decoding and suppression run inside the compiled library.

Faces, with libfacedetection's model:
    python examples/detect.py yufacedetectnet-open-v1.prototxt people.jpg found.png

A QR code, with WeChat's model, which takes grey levels from 0 to 1:
    python examples/detect.py detect.prototxt poster.jpg found.png --mean 0 --divisor 255
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import netkiln as nk


def as_input(photo: Image.Image, shape: tuple[int, ...], mean: list[float], divisor: float) -> NDArray[np.float32]:
    """The photo as Caffe takes it: NCHW, in grey or BGR."""
    _, channels, height, width = shape
    if len(mean) not in (1, channels):
        raise nk.NetkilnError(f"the model takes {channels} channel(s), but --mean has {len(mean)} values")
    resized = photo.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    pixels = (np.atleast_3d(np.asarray(resized))[..., ::-1] - np.array(mean)) / divisor
    return np.broadcast_to(pixels.transpose(2, 0, 1), shape).astype(np.float32)


def find(model: Path, photo: Image.Image, mean: list[float], divisor: float) -> NDArray[np.float32]:
    """Rows of label, score and corners, the corners as fractions of the photo."""
    net = nk.read(model)
    if len(net.inputs) != 1 or [output.shape[2:] for output in net.outputs.values()] != [(6,)]:
        raise nk.NetkilnError(f"{model} is no SSD: it must take one image and end in a DetectionOutput layer")
    (image,) = net.inputs.values()
    pixels = as_input(photo, image.shape, mean, divisor)
    with tempfile.TemporaryDirectory() as folder:
        rows: NDArray[np.float32] = nk.load(nk.compile(net, out=folder))(pixels)[0]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a .prototxt, with its .caffemodel beside it")
    parser.add_argument("photo", type=Path)
    parser.add_argument("output", type=Path, help="the image to write")
    parser.add_argument("--mean", type=float, nargs="+", default=[104, 117, 123], help="subtracted from B, G and R")
    parser.add_argument("--divisor", type=float, default=1, help="divides the pixels after that")
    parser.add_argument("--threshold", type=float, default=0.8, help="the lowest score to draw")
    options = parser.parse_args()
    try:
        photo = ImageOps.exif_transpose(Image.open(options.photo)).convert("RGB")
        rows = find(options.model, photo, options.mean, options.divisor)
        pen = ImageDraw.Draw(photo)
        for label, score, *corners in rows[(rows[:, 0] >= 0) & (rows[:, 1] >= options.threshold)]:
            left, top, right, bottom = np.round(np.multiply(corners, photo.size * 2)).astype(int).tolist()
            pen.rectangle((left, top, right, bottom), outline="lime", width=3)
            pen.text((left + 6, top + 4), f"{score:.2f}", fill="lime", stroke_width=1, stroke_fill="black")
            print(f"label {label:.0f}, score {score:.3f}, from ({left}, {top}) to ({right}, {bottom})")
        photo.save(options.output)
    except (nk.NetkilnError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()

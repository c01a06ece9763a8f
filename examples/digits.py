"""An MNIST-sized network with no download: learns to read digits in a second, then ships as a C library.

    python examples/digits.py [TARGET]
    cc examples/digits.c -Ibuild/digits build/digits/libdigits.a -lm -lpthread -o build/read_digit
    build/read_digit < build/digits/seven.raw

The convolution's filters are random and stay so. Only the last layer is fitted, by least squares, on features that
a first build computes.
"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import netkiln as nk

SIDE = 28
random = np.random.default_rng(0)
FILTERS = random.standard_normal((32, 1, 5, 5)).astype("float32") / 5


def draw(digit: int) -> np.ndarray:
    """White on black, in a random size, place and tilt."""
    canvas = Image.new("L", (SIDE, SIDE))
    font = ImageFont.load_default(random.uniform(18, 26))
    ImageDraw.Draw(canvas).text(tuple(SIDE / 2 + random.uniform(-2, 2, 2)), str(digit), 255, font, anchor="mm")
    tilted = canvas.rotate(random.uniform(-20, 20), Image.Resampling.BILINEAR)
    return np.asarray(tilted, "float32").reshape(1, 1, SIDE, SIDE) / 255


def features(net: nk.Network) -> nk.Tensor:
    x = net.input("image", (1, 1, SIDE, SIDE))
    x = nk.conv(x, FILTERS, padding="same", activation="relu")
    return nk.flatten(nk.max_pool(x, 7))


def fit(digits: np.ndarray) -> np.ndarray:
    """Weights (10, features) that map each drawing's features to a logit of 10 for its digit, and 0 for the rest."""
    net = nk.Network("digit_features")
    net.output("features", features(net))
    model = nk.load(nk.compile(net))
    seen = np.concatenate([model(draw(digit)) for digit in digits]).astype("float64")
    return np.linalg.solve(seen.T @ seen + np.eye(seen.shape[1]), seen.T @ (10 * np.eye(10)[digits])).T


def main(target: str = "host") -> None:
    net = nk.Network("digits")
    net.output("scores", nk.softmax(nk.dense(features(net), fit(np.arange(2000) % 10))))
    folder = nk.compile(net, target)

    model, unseen = nk.load(folder), np.arange(500) % 10
    right = sum(model(draw(digit)).argmax() == digit for digit in unseen)
    print(f"{folder} reads {right} of {len(unseen)} new drawings rightly")
    draw(7).tofile(folder / "seven.raw")


if __name__ == "__main__":
    main(*sys.argv[1:])

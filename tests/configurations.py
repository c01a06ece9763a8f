"""Random layer configurations, each with its NumPy twin."""

from typing import Any, NamedTuple

import numpy as np
import reference

import netkiln as nk

CHANNELS = [1, 3, 4, 12, 13, 15, 16, 24, 32, 40, 70]


class Case(NamedTuple):
    description: Any
    layer: Any
    expected: Any


def _window(rng, extents, most_taps):
    while True:
        kernel, stride, dilation = (
            rng.choice(c, len(extents)).tolist() for c in (most_taps, [1, 1, 2, 3], [1, 1, 1, 2])
        )
        if rng.random() < 0.4:
            kernel, stride, dilation = ([values[0]] * len(extents) for values in (kernel, stride, dilation))
        pads = [rng.integers(0, taps, 2).tolist() for taps in kernel]
        if all((k - 1) * d < n for k, d, n in zip(kernel, dilation, extents, strict=True)):
            return kernel, {"stride": stride, "dilation": dilation}, pads


def conv(rng, shape):
    channels = shape[1]
    kernel, steps, pads = _window(rng, shape[2:], [1, 1, 2, 3, 3, 3, 5, 7])
    groups = int(rng.choice([1, 1, channels, rng.choice([g for g in range(1, channels + 1) if channels % g == 0])]))
    outputs = groups * int(rng.choice(CHANNELS if groups == 1 else [1, 1, 1, 2] if groups == channels else [2, 3, 16]))
    weights = rng.standard_normal((outputs, channels // groups, *kernel)).astype("float32")
    weights /= np.sqrt(weights[0].size)
    bias = rng.standard_normal(outputs).astype("float32") if rng.random() < 0.7 else None
    return Case(
        ("conv", shape, weights.shape, steps, pads, groups),
        lambda x: nk.conv(x, weights, bias, padding=pads, groups=groups, **steps),
        lambda x: reference.conv(x, weights, bias, pads=pads, groups=groups, **steps),
    )


def pool(rng, shape):
    kernel, steps, pads = _window(rng, shape[2:], [1, 2, 3, 3, 5])
    name = str(rng.choice(["max_pool", "average_pool"]))
    steps |= {"count_padding": bool(rng.integers(2))} if name == "average_pool" else {}
    return Case(
        (name, shape, kernel, steps, pads),
        lambda x: getattr(nk, name)(x, kernel, padding=pads, **steps),
        lambda x: getattr(reference, name)(x, kernel, pads=pads, **steps),
    )


def dense(rng, shape):
    axis = int(rng.integers(len(shape)))
    weights = rng.standard_normal((rng.choice(CHANNELS), np.prod(shape[axis:]))).astype("float32")
    bias = rng.standard_normal(len(weights)).astype("float32")
    return Case(
        ("dense", shape, weights.shape, axis),
        lambda x: nk.dense(x, weights, bias, axis=axis, activation="relu"),
        lambda x: np.maximum(x.reshape(*shape[:axis], -1) @ weights.T + bias, 0),
    )


def image_shape(rng):
    rank = rng.choice([1, 2, 2, 2, 2, 3])
    return (
        int(rng.choice([1, 1, 2])),
        int(rng.choice(CHANNELS)),
        *rng.integers(1, [60, 34, 9][rank - 1], rank).tolist(),
    )
